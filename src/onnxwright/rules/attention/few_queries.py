"""Reorders the products of attention that has very few queries, as in a classifier's last layer.

The scores `q @ (x @ K)ᵀ` equal `(q @ Kᵀ) @ xᵀ`, and the result `p @ (x @ V)` equals `(p @ x) @ V`. In the second forms
the weights K and V multiply one row for each head, and not one for each token. A bias becomes one more row of the
weights, and x gets a column of ones to match.
"""

from __future__ import annotations

from math import isfinite, sqrt
from typing import NamedTuple

from onnxwright.analysis.attention import SECOND_PRODUCT, find_block
from onnxwright.analysis.bounds import Bounds
from onnxwright.analysis.demand import places_before
from onnxwright.analysis.neighbours import factor_of, made_by, only_reader, other_operand
from onnxwright.analysis.parts import Place
from onnxwright.analysis.views import fixed_size
from onnxwright.dim import Dim, exact_div, product
from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Value
from onnxwright.ops.traits import MOVES_DATA, VIEWS
from onnxwright.rewrite import Draft, Stage, pattern
from onnxwright.rules.attention.grouped_queries import grouped
from onnxwright.rules.attention.head_layout import transposed

_MOST_STEPS = 8
_BY_HEAD = (0, 2, 1, 3)
_HEADS_FIRST = (1, 0, 2, 3)


class _Projection(NamedTuple):
    """Keys or values that are computed as `x @ weights + bias`, and then split into heads."""

    tokens: Value
    """x as [batch, 1, length, width], with the column of ones if there is a bias."""
    weights: Value
    """The weights in the layout of the keys or values, with a batch of 1 and the columns of x in place of tokens."""
    nodes: list[Node]
    """The nodes that compute the keys or values now."""


@pattern(SECOND_PRODUCT, opset=11, rounds=True, shared=True, grows=True, stage=Stage.LAYOUT)
def project_queries(op: Draft, root: Node) -> dict[Value, Value]:
    """Softmax(q @ (x @ K)ᵀ) @ (x @ V) = (Softmax((q @ Kᵀ) @ xᵀ) @ x) @ V, for one query or very few

    This adds small nodes, and saves the two large products that compute keys and values for every token.
    """
    first = find_block(op, root).steps[0].scores.producer
    assert first is not None
    (q, k), (p, v) = first.operands, root.operands
    require(len({value.shape[:-2] for value in (q, k, p, v)}) == 1 and q.rank == 4, "the scores are not by head")
    _require_cheaper(op, q.shape[2], k.shape[3], k.shape[2], v.shape[3])
    keys, values = _projection(op, k, 3), _projection(op, v, 2)
    _require_unread([*keys.nodes, *values.nodes], [first, root], q)
    scores = _by_item(op, _by_head(op, q, keys.weights), transposed(op, keys.tokens))
    _require_no_overflow(op, first.output, scores, v)
    return {first.output: scores, root.output: _by_head(op, _by_item(op, p, values.tokens), values.weights)}


@pattern("Attention(q, k, v, ...)", opset=23, rounds=True, grows=True, stage=Stage.LAYOUT)
def project_attention_queries(op: Draft, root: Node, q: Value, k: Value, v: Value) -> Value:
    """Attention(q, x @ K, x @ V) = Attention(q @ Kᵀ, x, x) @ V, for one query or very few

    This adds small nodes, and saves the two large products that compute keys and values for every token.
    """
    require(not any(root.inputs[4:]) and not any(root.outputs[1:]), "it has a cache")
    heads, key_heads = (
        (root.attrs["q_num_heads"], root.attrs["kv_num_heads"]) if q.rank == 3 else (q.shape[1], k.shape[1])
    )
    require(heads == key_heads, "query heads share their keys")
    key_width, value_width = (x.shape[-1] // (heads if q.rank == 3 else 1) for x in (k, v))
    _require_cheaper(op, q.shape[-2], k.shape[-2], key_width, value_width)
    keys, values = _projection(op, k, k.rank - 2), _projection(op, v, v.rank - 2)
    _require_unread([*keys.nodes, *values.nodes], [root], q)

    def heads_of(x: Value) -> Value:
        return op.Transpose(op.view(x, (*x.shape[:2], heads, x.shape[2] // heads)), perm=_BY_HEAD) if x.rank == 3 else x

    scale = root.attrs.get("scale") or 1 / sqrt(fixed_size(key_width, "a head's entries"))
    queries = _by_head(op, heads_of(q), transposed(op, heads_of(keys.weights)))
    scores = op.Mul(_by_item(op, queries, transposed(op, keys.tokens)), max(scale, 1.0))
    _require_no_overflow(op, k, scores, v)
    settings = {"scale": scale, "q_num_heads": None, "kv_num_heads": None}
    mixed = op.rebuild_all(root, queries, keys.tokens, values.tokens, *root.inputs[3:4], **settings)[0]
    result = _by_head(op, mixed, heads_of(values.weights))
    return op.view(op.Transpose(result, perm=_BY_HEAD), root.output.shape, q) if q.rank == 3 else result


def _by_head(op: Draft, x: Value, weights: Value) -> Value:
    """`x @ weights` on [batch, heads, queries, width], without broadcasting, which some runtimes get wrong."""
    batch, heads, count, width = x.shape
    rows = op.view(op.Transpose(x, perm=_HEADS_FIRST), (heads, batch * count, width))
    result = op.MatMul(rows, op.Squeeze(weights, axes=[0]))
    return op.Transpose(op.view(result, (heads, batch, count, result.shape[2]), x), perm=_HEADS_FIRST)


def _by_item(op: Draft, x: Value, matrices: Value) -> Value:
    """`x @ matrices` on [batch, heads, queries, width], with one matrix for all the heads of each item."""
    result = op.MatMul(grouped(op, x, fixed_size(x.shape[1], "the heads")), matrices)
    return op.view(result, (*x.shape[:3], result.shape[3]), x, result)


def _require_cheaper(op: Draft, queries: Dim, length: Dim, *widths: Dim) -> None:
    """Declines unless the new order takes at most half the multiplications, since its small products are slower.

    For each head and column of x, the old order takes `length * width`, and the new one `queries * (length + width)`.
    For one query, a symbolic length is given the benefit of 4 more tokens, since on a single token the two orders are
    even.
    """
    count = 1 if op.proves_ge(1, queries) else fixed_size(queries, "the queries")
    tokens = length if isinstance(length, int) or count > 1 else length + 4
    is_cheaper = all(op.proves_ge(tokens * width, 2 * count * (tokens + width)) for width in widths)
    require(is_cheaper, "there are too many queries for the keys")


def _require_no_overflow(op: Draft, *results: Value) -> None:
    """Declines if a sum may overflow, which it could do in one order alone. A NaN spreads alike in both.

    The bound on the values also holds for their new sums, since the weights of a softmax add up to 1.
    """
    bounds = Bounds(op, allows_nan=True)
    require(all(isfinite(bounds.of(value).low) for value in results), "a sum may overflow")


def _projection(op: Draft, value: Value, axis: int) -> _Projection:
    """Traces keys or values back to their product, and rearranges its weights as its result was rearranged."""
    batch, length = value.shape[0], value.shape[axis]
    places = [Place(axis, length), *[Place(0, batch)] * (batch != 1)]
    steps: list[tuple[Node, Value, list[Place]]] = []
    while (node := value.producer) and node.op not in ("Add", "MatMul") and len(steps) < _MOST_STEPS:
        source = scaled[0] if (scaled := factor_of(node)) else node.operand()
        is_move = node.op in VIEWS or (node.op in MOVES_DATA and all(other.const for other in node.operands[1:]))
        require(scaled or (is_move and node.op != "Concat"), "the keys or values are more than a projection")
        steps.append((node, value, places))
        found = [places_before(op, node, place).get(node.inputs.index(source)) for place in places]
        require(all(found), "the tokens or the items are picked")
        places = [*filter(None, found)]
        value = source
    total = made_by(value, "Add")
    bias = total and next((operand for operand in total.operands if operand.const), None)
    rows = made_by(other_operand(total, bias) if total and bias else value, "MatMul")
    if rows is None or not rows.operand(1).const or rows.operand(1).rank != 2 or rows.output.shape != value.shape:
        raise Declined("the keys or values are no product with weights")
    x, weights = rows.operands
    is_by_row = all(place.is_whole_axis and place.axis < 2 for place in places)
    require(x.rank == 3 and is_by_row and product(x.shape[:2]) == batch * length, "the rows are not the tokens")
    tokens = op.Unsqueeze(op.Transpose(x, perm=(1, 0, 2)) if places[0].axis == 0 else x, axes=[1])
    if bias:
        require(product(bias.shape) == product(bias.shape[-1:]) == weights.shape[1], "the bias is not one row")
        tokens = op.Pad(tokens, pads=[0] * 7 + [1], value=1.0)
        weights = op.Concat(weights, op.view(bias, (1, weights.shape[1])), axis=0)
    width, moved = weights.shape[0], op.Unsqueeze(weights, axes=[1 - places[0].axis])
    for node, value, places in reversed(steps):
        if node.op in VIEWS:
            shape = list(value.shape)
            for place, size in zip(places, (width, 1)):
                shape[place.axis] = (exact_div(shape[place.axis], place.size) or 0) * size
            moved = op.view(moved, shape)
        else:
            inputs = [moved if read and not read.const else read for read in node.inputs]
            moved = op.rebuild_all(node, *inputs)[node.outputs.index(value)]
    require(moved.tensor.nbytes <= weights.tensor.nbytes, "heads are repeated")
    return _Projection(tokens, moved, [rows, *filter(None, [total]), *[node for node, _, _ in steps]])


def _require_unread(nodes: list[Node], users: list[Node], queries: Value) -> None:
    """Declines if anything else reads the old keys and values. Only the queries may come from the same product."""
    values = [value for node in nodes for value in node.outputs if value]
    for reader in {reader for value in values for reader in value.uses}.difference(nodes, users):
        node: Node | None = reader
        for _ in range(_MOST_STEPS):
            if node is None or not (node.op in MOVES_DATA or factor_of(node)):
                raise Declined("something else reads the keys or the values")
            if product(node.output.shape) == product(queries.shape):
                break
            node = only_reader(node.output)
        else:
            raise Declined("something else reads the keys or the values")
