"""What the user knows of the inputs and the file does not say: fixed sizes, and facts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

from onnx import TensorShapeProto, ValueInfoProto

from onnxwright.dim import MAX_SIZE, Dim, Expr, parse, symbols
from onnxwright.errors import ExpressionError, ShapeError, UsageError
from onnxwright.ir import Header, Model, Patch, Value
from onnxwright.ops.facts import Contradiction, Facts
from onnxwright.shapes.declared import input_type, is_fixed, name_of

_RELATION = r"""("(?:[^"]|"")*"|'(?:[^']|'')*')|(==|>=|<=|=|>|<)"""
"""A quoted name, or a relation outside of one."""


def fix_inputs(
    model: Model,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    assume: Iterable[str] | None = None,
) -> Patch | None:
    """The patch that fixes input sizes and records assumptions, or None if there is nothing to change."""
    facts = [assume] if isinstance(assume, str) else list(assume or ())
    for option, given in (("dims", dims), ("shapes", shapes)):
        if given and not isinstance(given, Mapping):
            raise UsageError(f"{option} must be a dictionary by name, not a {type(given).__name__}")
    if not (dims or shapes or facts):
        return None
    graph, known = model.graph, _input_symbols(model)
    names = [name.name for name in known if name.op == "symbol"]
    sizes = {}
    for name, size in (dims or {}).items():
        if name not in names:
            raise UsageError(f"no input has a dimension named {name!r}; {_choices(names)}")
        sizes[name] = _checked(size, f"dimension {name!r}")
    declarations = {value: _copy(value.declared) for value in graph.inputs if value.declared is not None}
    by_name = {value.name: declared for value, declared in declarations.items()}
    for name, shape in (shapes or {}).items():
        if name not in by_name:
            raise UsageError(f"the model has no input named {name!r}; {_choices(by_name)}")
        _fix_shape(by_name[name], shape, sizes)
    for text in facts:
        unknown = [name for side in _relation(text, known)[::2] for name in symbols(side) if name not in known]
        if unknown:
            raise UsageError(
                f"the assumption {text!r} names {str(unknown[0])!r}, which no input has; {_choices(names)}"
            )

    outputs = [_copy(declared) for declared in graph.declared_outputs]
    for declared in (*declarations.values(), *outputs):
        for dimension in declared.type.tensor_type.shape.dim:
            if dimension.dim_param in sizes:
                dimension.dim_value = sizes[dimension.dim_param]
    redirects = {old: _redeclared(old, declared) for old, declared in declarations.items() if declared != old.declared}
    assumptions = [*model.assumptions, *facts]
    if assumptions:
        # They may name a dimension that is a number from now on.
        assumptions += [f'"{name.replace(chr(34), chr(34) * 2)}" == {size}' for name, size in sizes.items()]
    header = Header(assumptions=tuple(dict.fromkeys(assumptions)) if assumptions else None)
    if redirects:
        header.inputs = [redirects.get(value, value) for value in graph.inputs]
        for value, declared in zip(graph.outputs, outputs):
            declared.name = value.name
        header.outputs = list(zip(graph.outputs, outputs))
    return Patch("fix_inputs", graph, redirects, header=header) if redirects or facts else None


def _copy(declared: ValueInfoProto) -> ValueInfoProto:
    copy = ValueInfoProto()
    copy.CopyFrom(declared)
    return copy


def _redeclared(old: Value, declared: ValueInfoProto) -> Value:
    new = Value(old.name, old.graph)
    new.declared = declared
    return new


def _choices(names: Iterable[str]) -> str:
    listed = list(names)
    return "there are " + (", ".join(map(repr, listed[:12])) + ", ..." * (len(listed) > 12) or "none")


def _checked(size: object, what: str) -> int:
    if isinstance(size, bool) or not isinstance(size, Integral) or not 0 <= int(size) <= MAX_SIZE:
        raise UsageError(f"{what} must be a whole number from 0 on, not {size!r}")
    return int(size)


def _fix_shape(declared: ValueInfoProto, shape: Sequence[int], sizes: dict[str, int]) -> None:
    """Write the shape into the declaration, and the sizes of its named dimensions into `sizes`."""
    name, tensor = declared.name, declared.type.tensor_type
    if not declared.type.HasField("tensor_type"):
        raise UsageError(f"input {name!r} is no tensor, so it has no shape to fix")
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise UsageError(f"the shape of input {name!r} must be a sequence of sizes, not {shape!r}")
    if not tensor.HasField("shape"):
        tensor.shape.CopyFrom(TensorShapeProto(dim=[TensorShapeProto.Dimension() for _ in shape]))
    if len(tensor.shape.dim) != len(shape):
        raise UsageError(f"input {name!r} has rank {len(tensor.shape.dim)}, but the shape given has rank {len(shape)}")
    for axis, (dimension, given) in enumerate(zip(tensor.shape.dim, shape)):
        size = _checked(given, f"axis {axis} of input {name!r}")
        if is_fixed(dimension) and dimension.dim_value != size:
            raise UsageError(f"axis {axis} of input {name!r} is fixed at {dimension.dim_value}, so it cannot be {size}")
        if (label := name_of(dimension)) and sizes.setdefault(label, size) != size:
            raise UsageError(f"dimension {label!r} cannot be both {sizes[label]} and {size}, as in input {name!r}")
        dimension.dim_value = size


def _input_symbols(model: Model) -> dict[Expr, None]:
    shapes = [input_type(value).shape or () for value in model.graph.inputs]
    return {size: None for shape in shapes for size in shape if isinstance(size, Expr)}


def _relation(text: str, known: Iterable[Expr]) -> tuple[Dim, str, Dim]:
    signs = [match for match in re.finditer(_RELATION, text) if match[2]]
    if len(signs) != 1:
        raise UsageError(f"the assumption {text!r} must have exactly one of ==, >=, <=, > and <")
    try:
        return parse(text[: signs[0].start()], known), signs[0][2], parse(text[signs[0].end() :], known)
    except ExpressionError as error:
        raise UsageError(f"in the assumption {text!r}: {error}") from None


def assumed(facts: Facts, model: Model) -> Facts:
    """The facts with the model's assumptions."""
    known = _input_symbols(model) if model.assumptions else {}
    for text in model.assumptions:
        left, sign, right = _relation(text, known)
        try:
            if sign in ("=", "=="):
                facts = facts.with_equal(left, right)
            else:
                facts = facts.with_at_least(left - right if sign[0] == ">" else right - left, int(len(sign) == 1))
        except (Contradiction, ShapeError) as error:
            raise ShapeError(f"the assumption {text!r} cannot hold: {error}") from None
    return facts
