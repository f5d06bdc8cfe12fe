"""What a shape rule sees of a node, and how it states what the operator needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from onnxwright import dim as dims
from onnxwright.dim import Dim, Expr
from onnxwright.errors import LimitError
from onnxwright.ir import Attributes, Shape, Type
from onnxwright.ir.tensor import type_name
from onnxwright.ir.types import tensor_type
from onnxwright.ops.facts import Contradiction, Facts
from onnxwright.ops.spelling import input_index

MAX_RANK = 64

MAX_SIZE_LENGTH = 64
"""The longest formula for a size that inference keeps. Proofs on longer ones are slow, and seldom succeed."""


class Unknown(Exception):
    """Too little is known for a rule to go on. The outputs then get their element types alone."""


class Call:
    """An operator, its attributes and the types of its inputs. A rule may depend on nothing else."""

    __slots__ = ("_new_symbol", "attrs", "doubts", "facts", "inputs", "is_contested", "op", "opset", "output_count")

    def __init__(
        self,
        op: str,
        attrs: Attributes,
        opset: int,
        inputs: Sequence[Type | None],
        output_count: int,
        facts: Facts,
        new_symbol: Callable[[], Expr],
    ) -> None:
        self.op = op
        self.attrs = attrs
        self.opset = opset
        """The version of the operator's own domain."""
        self.inputs = inputs
        self.output_count = output_count
        self.facts = facts
        """What is known of the sizes before the node, and what the rule has added so far."""
        self.doubts: tuple[Expr, ...] = ()
        """The sizes that the rule could not prove to be positive, although that would have given a better result."""
        self.is_contested = False
        """A rule sets this if ONNX's own inference may disagree with the runtime here. The two are then compared."""
        self._new_symbol = new_symbol

    # Inputs

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int = 0) -> Type:
        found = self.inputs[index] if index < len(self.inputs) else None
        if found is None:
            raise Contradiction(f"input {index} is missing")
        return found

    @property
    def given(self) -> list[Type]:
        """The inputs that are not omitted."""
        return [known for known in self.inputs if known is not None]

    @property
    def elem_type(self) -> int:
        """The element type of the first input."""
        return self.input().elem_type

    def shape(self, index: int = 0, rank: int | None = None) -> Shape:
        """An input's shape. Give `rank` if the operator takes no other."""
        shape = self.input(index).shape
        if shape is None:
            if rank is None:
                raise Unknown
            return self.fresh_shape(rank)
        if rank is not None and len(shape) != rank:
            raise Contradiction(f"input {index} has rank {len(shape)} but must have rank {rank}")
        return shape

    def elements(self, index: int) -> tuple[Any, ...]:
        """The contents of a short input, with None for each element that is not known."""
        known = self.input(index)
        if known.values is not None:
            return known.values
        count = dims.product(self.shape(index))
        if not isinstance(count, int) or count > 2 * MAX_RANK:
            raise Unknown
        return (None,) * count

    def scalar(self, index: int) -> Any:
        """The one element of an input, or None if it is not known."""
        values = self.input(index).values
        return values[0] if values is not None and len(values) == 1 else None

    def sizes(self, index: int) -> Shape:
        """The contents of an input that lists sizes."""
        return tuple([self.size(element) for element in self.elements(index)])

    def parameter(self, name: str) -> tuple[Any, ...] | None:
        """The elements of what is an attribute in some opsets and an input in others, or None if it is omitted."""
        index = input_index(self.op, name, self.opset)
        if index is not None:
            return self.elements(index) if self.has(index) else None
        value = self.attrs.get(name)
        return value if value is None or isinstance(value, tuple) else (value,)

    def axis(self, axis: Any, rank: int) -> int:
        """An axis counted from the front."""
        if not isinstance(axis, int):
            raise Unknown
        if not -rank <= axis < rank:
            raise Contradiction(f"there is no axis {axis} at rank {rank}")
        return axis % rank

    # New sizes

    def fresh(self) -> Expr:
        """A new symbol, for a size that depends on data."""
        return self._new_symbol()

    def fresh_shape(self, rank: int) -> Shape:
        return tuple([self.fresh() for _ in range(rank)])

    def size(self, element: Dim | None) -> Dim:
        """An element that the operator takes as a size, so that it cannot be negative."""
        return self.fresh() if element is None else self.require_at_least(element, 0)

    # What the operator needs. State only that without which onnxruntime fails.

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise Contradiction(message)

    def require_equal(self, a: Dim, b: Dim) -> Dim:
        if a == b:
            return a
        self.facts = self.facts.with_equal(a, b)
        return simpler(a, b)

    def require_at_least(self, size: Dim, low: int) -> Dim:
        self.facts = self.facts.with_at_least(size, low)
        return size

    def broadcast(self, shapes: Iterable[Shape]) -> Shape:
        result: Shape = ()
        for shape in shapes:
            if len(shape) > len(result):
                result, shape = shape, result
            if shape and shape != result:
                lead = len(result) - len(shape)
                result = (*result[:lead], *map(self._broadcast, result[lead:], shape))
        return result

    def _broadcast(self, a: Dim, b: Dim) -> Dim:
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        a_stays, b_stays = self.facts.proves_ne(a, 1), self.facts.proves_ne(b, 1)
        if a_stays and b_stays:
            return self.require_equal(a, b)
        if a_stays or b_stays:
            return a if a_stays else b
        try:
            return dims.broadcast(a, b)
        except LimitError:
            return self.fresh()

    # Arithmetic under the facts

    def proves_ge(self, a: Dim, b: Dim) -> bool:
        return self.facts.proves_ge(a, b)

    def is_positive(self, size: Dim) -> bool:
        """Whether the size is at least 1. If that is unproven, inference tries to prove it and reruns the rule."""
        if self.facts.proves_ge(size, 1):
            return True
        if isinstance(size, Expr):
            self.doubts += (size,)
        return False

    def minimum(self, a: Dim, b: Dim) -> Dim:
        return b if self.proves_ge(a, b) else a if self.proves_ge(b, a) else dims.minimum(a, b)

    def maximum(self, a: Dim, b: Dim) -> Dim:
        return a if self.proves_ge(a, b) else b if self.proves_ge(b, a) else dims.maximum(a, b)

    def trunc_div(self, a: Dim, b: Dim) -> Dim:
        return a // b if self.proves_ge(a, 0) and self.proves_ge(b, 0) else dims.trunc_div(a, b)

    def step(self, value: Dim) -> Dim:
        """1 where the value is positive, otherwise 0."""
        return self.minimum(self.maximum(value, 0), 1)


def simpler(a: Dim, b: Dim) -> Dim:
    """Chooses between two equal sizes. It prefers a number, then a formula in the inputs' sizes, then the shorter."""
    return a if a == b or cost(a) <= cost(b) else b


def cost(size: Dim) -> tuple[int, int]:
    if isinstance(size, int):
        return 0, 0
    return 1 + dims.is_anonymous(size), size.length


def replaced(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """The shape with these sizes, or none, in place of an axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def same_shape(call: Call, elem_type: int | None = None) -> Type:
    """The type of the first input without its contents, and with another element type if one is given."""
    return tensor_type(call.elem_type if elem_type is None else elem_type, call.input().shape)


def common_elem_type(call: Call, operands: list[Type]) -> int:
    found = list(dict.fromkeys([operand.elem_type for operand in operands if operand.elem_type]))
    if len(found) > 1:
        first, second = (type_name(elem_type) for elem_type in found[:2])
        call.require(False, f"the element types {first} and {second} must be equal")
    return found[0] if found else 0
