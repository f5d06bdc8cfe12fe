"""Finds an attention block: two products, with a softmax and element-wise steps between them."""

from __future__ import annotations

from typing import NamedTuple

from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import made_by, unscaled
from onnxwright.analysis.parameters import scalar
from onnxwright.analysis.views import with_rank
from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Value
from onnxwright.ops.element_types import IEEE_FLOATS
from onnxwright.ops.traits import PIECEWISE_LINEAR, VIEWS, any_of

SECOND_PRODUCT = f"MatMul({any_of({'Softmax', 'Where', 'Cast', *VIEWS})}(_, ...), _)"
"""Matches the product of the softmax's result with the values, from which `find_block` works backwards."""

_ON_SCORES = PIECEWISE_LINEAR | VIEWS | {"Tanh"}
"""The operators that may scale, mask or cap the scores."""
_MOST_STEPS = 10


class Link(NamedTuple):
    """One node on the way from the first product to the second."""

    node: Node
    scores: Value
    """The input through which the scores come."""

    @property
    def others(self) -> list[Value]:
        return [value for value in self.node.operands if value is not self.scores]


class Block(NamedTuple):
    """An attention block: `steps(scale * queries @ keys) @ values`, in which the keys are already transposed."""

    queries: Value
    keys: Value
    values: Value
    scale: float
    steps: list[Link]
    """The nodes between the two products in order, including the softmax."""
    is_guarded: bool
    """Whether weights that are NaN become 0, as PyTorch does for rows that are wholly masked."""


def find_block(context: Context, product: Node) -> Block:
    weights, values = product.operands
    require(values.const is None, "the values are constant")
    after, is_guarded = [], False
    while not (softmax := made_by(weights, "Softmax")):
        require(len(weights.uses) == 1, "something else reads the weights")
        if node := made_by(weights, "Cast", *VIEWS):
            weights = node.operand()
            after.append(Link(node, weights))
        elif not is_guarded and (guarded := _guarded(weights)):
            weights, is_guarded = guarded, True
            require(made_by(weights, "Softmax"), "the guard is not on the softmax")
        else:
            raise Declined("the weights do not come from a softmax")
    require(len(weights.uses) == 1 + is_guarded, "something else reads the weights")
    require(context.get(softmax, "axis") == weights.rank - 1, "the softmax is not over the keys")
    scores = softmax.operand()
    before = _links_from_product(scores, _MOST_STEPS)
    if before is None:
        raise Declined("the scores are no product, or something else reads them")
    steps = [*before, Link(softmax, scores), *reversed(after)]
    first = steps[0].scores.producer
    assert first is not None
    (queries, query_scale), (keys, key_scale) = map(unscaled, first.operands)
    scale = query_scale * key_scale
    require(queries.elem_type in IEEE_FLOATS and 1e-30 < abs(scale) < 1e30, "the product is not one of ordinary floats")
    require(min(queries.rank, keys.rank, values.rank) >= 2, "a product has a vector")
    require(
        len({steps[0].scores.shape[-1], weights.shape[-1], values.shape[-2]}) == 1,
        "the keys and values may not pair up",
    )
    rows = first.output.shape[:-1]
    require(with_rank(queries.shape[:-1], len(rows)) == rows, "the queries are broadcast")
    for node, scores in steps:
        shape = node.output.shape
        require(
            shape[-1:] == scores.shape[-1:] if node.op in VIEWS else shape == scores.shape, "the scores change shape"
        )
    return Block(queries, keys, values, scale, steps, is_guarded)


def _guarded(value: Value) -> Value | None:
    """Returns x if the value is `Where(IsNaN(x), 0, x)`."""
    if not (where := made_by(value, "Where")):
        return None
    condition, fill, x = where.operands
    test = made_by(condition, "IsNaN")
    return x if test and test.inputs[0] is x and len(condition.uses) == 1 and scalar(fill, where) == 0 else None


def _links_from_product(value: Value, budget: int) -> list[Link] | None:
    node = value.producer
    if node is None or len(value.uses) != 1 or not budget:
        return None
    if node.op == "MatMul":
        return [] if all(operand.const is None for operand in node.operands) else None
    if node.op not in _ON_SCORES:
        return None
    for scores in dict.fromkeys(node.operands[: 1 if node.op in VIEWS else None]):
        if (links := _links_from_product(scores, budget - 1)) is not None:
            return [*links, Link(node, scores)]
    return None
