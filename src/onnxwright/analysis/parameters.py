"""What a node's parameters are, with the opset's spelling, the defaults and negative axes resolved."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from onnxwright.ir import Node, Value
from onnxwright.ops.spelling import attribute, input_index


def elements(value: Value) -> tuple[Any, ...] | None:
    """The flattened contents of a small constant, as Python numbers."""
    const = value.const
    if const is None or not const.is_small or const.elem_type == TensorProto.STRING:
        return None
    return tuple(const.array().ravel().tolist())


def scalar(value: Value, reader: Node | None = None) -> Any:
    """The only element of a constant, or None. It is None too if it would raise the rank of `reader`'s result."""
    const = value.const
    if const is None or const.shape.count(1) != len(const.shape) or const.elem_type == TensorProto.STRING:
        return None
    if const.shape and reader is not None:
        ranks = (len(other.type.shape or ()) for other in reader.inputs if other and other is not value)
        if max(ranks, default=0) < len(const.shape):
            return None
    return const.array().item()


def parameter(node: Node, name: str, opset: int) -> Any:
    """A parameter as a Python value. It is None if absent with no default, and a `Value` if computed at run time.

    `axis` and `axes` count from the front wherever the rank is known, and `perm` is filled in.
    """
    position = input_index(node.op, name, opset)
    if position is None:
        found = attribute(node.op, node.attrs, name, opset)
    elif (value := node.input(position)) is None:
        return None
    elif (found := elements(value)) is None:
        return value
    elif name in ("min", "max", "value", "ratio", "k", "axis") and len(found) == 1:
        found = found[0]
    if name not in ("axis", "axes", "perm") or node.domain:
        return found
    rank = _counted_rank(node, found)
    if rank is None:
        return found
    if found is None:
        return tuple(reversed(range(rank))) if name == "perm" else None
    if isinstance(found, int):
        return found + rank if found < 0 else found
    return tuple([axis + rank if axis < 0 else axis for axis in found])


def _counted_rank(node: Node, axes: Any) -> int | None:
    """The rank from whose end a negative axis counts."""
    data = node.output if node.op in ("OneHot", "ConcatFromSequence", "Concat") else node.inputs[0]
    if data is None or data.type.shape is None:
        return None
    return len(data.type.shape) + (len(axes) if node.op == "Unsqueeze" else 0)
