"""The declarations of inputs and outputs, from what users say and what inference knows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from onnx import ValueInfoProto, helper

from onnxwright.build.literals import as_elem_type
from onnxwright.dim import Dim, Expr, prove_ne
from onnxwright.errors import BuildError, ShapeError
from onnxwright.ir import Value, type_name
from onnxwright.serde import type_proto

DeclaredShape: TypeAlias = Sequence[Dim | str | None] | None


def declare_input(name: str, elem_type: Any, shape: DeclaredShape) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, as_elem_type(elem_type), _sizes(name, shape))


def declare_output(value: Value, elem_type: Any, shape: DeclaredShape, needs_rank: bool) -> ValueInfoProto:
    name, known, sizes = value.name, value.type, _sizes(value.name, shape)
    if elem_type is None and sizes is None and known.element is not None:
        return helper.make_value_info(name, type_proto(known))
    elem_type = known.elem_type if elem_type is None else as_elem_type(elem_type)
    if not elem_type or (needs_rank and sizes is None and known.shape is None):
        raise BuildError(f"the type or rank of {name!r} cannot be inferred: give out() its elem_type and shape")
    if known.elem_type not in (0, elem_type):
        raise BuildError(f"{name!r} is {type_name(known.elem_type)}, not {type_name(elem_type)}")
    if sizes is None:
        declared = helper.make_value_info(name, type_proto(known))
        declared.type.tensor_type.elem_type = elem_type
        return declared
    if known.shape is not None and (
        len(sizes) != len(known.shape)
        or any(isinstance(size, int) and prove_ne(size, found) for size, found in zip(sizes, known.shape))
    ):
        raise ShapeError(f"{name!r} has the shape [{', '.join(map(str, known.shape))}], not {sizes}")
    return helper.make_tensor_value_info(name, elem_type, sizes)


def _sizes(name: str, shape: DeclaredShape) -> list[int | str | None] | None:
    if shape is None:
        return None
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise BuildError(f"the shape of {name!r} must be a sequence of sizes, not {shape!r}")
    return [_size(name, size) for size in shape]


def _size(name: str, size: object) -> int | str | None:
    if isinstance(size, Integral) and 0 <= int(size) < 2**63:
        return int(size)
    if size is None or isinstance(size, str | Expr):
        return None if size is None else str(size)
    raise BuildError(f"{size!r} is no size for {name!r}: give a count, a name or None")
