"""What the user knows of the inputs and the file does not say: fixed sizes, and facts."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Integral
from typing import TypeAlias

from onnx import TensorShapeProto, ValueInfoProto

from onnxwright.dim import MAX_SIZE
from onnxwright.errors import UsageError
from onnxwright.ir import Graph, Header, Model, Patch, Value
from onnxwright.serde.types import dimension_names, dimensions
from onnxwright.shapes.assumptions import Vocabulary, quoted
from onnxwright.shapes.declared import default_shape, is_fixed, is_placeholder, name_of, repeated_names

Size: TypeAlias = int | str | None
"""A number, a name, or None for the size as it is."""
Shapes: TypeAlias = Mapping[str, Sequence[Size]]


def fix_inputs(
    model: Model,
    dims: Mapping[str, int] | None = None,
    shapes: Shapes | None = None,
    assume: Iterable[str] | None = None,
) -> Patch | None:
    """The patch that fixes input sizes and records assumptions, or None if there is nothing to change.

    The inputs stay the same values, so each keeps its default, its place among the outputs and its annotations.
    """
    facts = [assume] if isinstance(assume, str) else list(assume or ())
    for option, given in (("dims", dims), ("shapes", shapes)):
        if given and not isinstance(given, Mapping):
            raise UsageError(f"{option} must be a dictionary by name, not a {type(given).__name__}")
    if not (dims or shapes or facts):
        return None
    graph = model.graph
    declarations = {value: deepcopy(value.declared) for value in graph.inputs if value.declared is not None}
    names = input_dimensions(graph)
    repeated = {name for declared in declarations.values() for name in repeated_names(declared)}
    sizes = {}
    for name, size in (dims or {}).items():
        if name not in names:
            raise UsageError(f"no input has a dimension named {name!r}; {_choices(names)}")
        sizes[name] = _checked(size, f"dimension {name!r}")
    for value, shape in wanted_shapes(graph, shapes or {}).items():
        _fix_shape(value, declarations[value], shape, sizes, repeated)
    _fix_names(declarations, sizes, repeated)

    for text in facts:
        if unknown := Vocabulary(graph).unknown_names(text):
            raise UsageError(
                f"the assumption {text!r} names {str(unknown[0])!r}, which no input has; {_choices(names)}"
            )
    assumptions = [*model.assumptions, *facts]
    if assumptions:
        # They may name a dimension that is a number from now on.
        assumptions += [f"{quoted(name)} == {size}" for name, size in sizes.items()]
    changed = {value: declared for value, declared in declarations.items() if declared != value.declared}
    header = Header(
        assumptions=tuple(dict.fromkeys(assumptions)) or None,
        inputs=list(graph.inputs) if changed else None,
        declarations=changed,
    )
    return Patch("fix_inputs", graph, {}, header=header) if changed or facts else None


def input_dimensions(graph: Graph) -> dict[str, None]:
    """The names of the inputs' dimensions, in order."""
    declared = [value.declared.type for value in graph.inputs if value.declared]
    return {name: None for proto in declared for name in dimension_names(proto) if name}


def wanted_shapes(graph: Graph, shapes: Shapes) -> dict[Value, list[Size]]:
    """The shapes that a user gives, once their form is checked, and with None for each -1."""
    declared = {value.name: (value, value.declared.type) for value in graph.inputs if value.declared}
    wanted = {}
    for name, shape in shapes.items():
        if name not in declared:
            raise UsageError(f"the model has no input named {name!r}; {_choices(declared)}")
        value, proto = declared[name]
        if not proto.HasField("tensor_type"):
            raise UsageError(f"input {name!r} is no tensor, so it has no shape to fix")
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise UsageError(f"the shape of input {name!r} must be a sequence of sizes, not {shape!r}")
        wanted[value] = [_size(size, f"axis {axis} of input {name!r}") for axis, size in enumerate(shape)]
        if proto.tensor_type.HasField("shape") and (rank := len(dimensions(proto))) != len(wanted[value]):
            raise UsageError(f"input {name!r} has rank {rank}, but the shape given has rank {len(wanted[value])}")
    return wanted


def set_size(dimension: TensorShapeProto.Dimension, size: int | str) -> None:
    setattr(dimension, "dim_param" if isinstance(size, str) else "dim_value", size)


def _size(given: object, what: str) -> Size:
    if given is None or (isinstance(given, Integral) and int(given) == -1):
        return None
    if isinstance(given, str) and is_placeholder(given):
        raise UsageError(f"{what} needs a number or a name such as 'batch', not {given!r}")
    return given if isinstance(given, str) else _checked(given, what)


def _choices(names: Iterable[str]) -> str:
    listed = list(names)
    return "there are " + (", ".join(map(repr, listed[:12])) + ", ..." * (len(listed) > 12) or "none")


def _checked(size: object, what: str) -> int:
    if isinstance(size, bool) or not isinstance(size, Integral) or not 0 <= int(size) <= MAX_SIZE:
        raise UsageError(f"{what} must be a whole number from 0 on, not {size!r}")
    return int(size)


def _fix_shape(
    value: Value, declared: ValueInfoProto, shape: list[Size], sizes: dict[str, int], repeated: Container[str]
) -> None:
    """Write the shape into the declaration, and the sizes of the names that are promises into `sizes`."""
    name, tensor = value.name, declared.type.tensor_type
    if not tensor.HasField("shape"):
        tensor.shape.CopyFrom(TensorShapeProto(dim=[TensorShapeProto.Dimension() for _ in shape]))
    for axis, (dimension, size) in enumerate(zip(tensor.shape.dim, shape)):
        if size is None:
            continue
        if is_fixed(dimension) and dimension.dim_value != size:
            raise UsageError(f"axis {axis} of input {name!r} is fixed at {dimension.dim_value}, so it cannot be {size}")
        label = name_of(dimension)
        if isinstance(size, int) and label and label not in repeated and sizes.setdefault(label, size) != size:
            raise UsageError(f"dimension {label!r} cannot be both {sizes[label]} and {size}, as in input {name!r}")
        set_size(dimension, size)
    default = default_shape(value)
    if default is not None and (len(default) != len(shape) or any(b not in (a, None) for a, b in zip(default, shape))):
        raise UsageError(f"input {name!r} has a default of the shape {list(default)}, so it can have no other")


def _fix_names(declarations: Mapping[Value, ValueInfoProto], sizes: Mapping[str, int], repeated: set[str]) -> None:
    """Put the sizes in the place of their names."""
    # A name that no input repeats any more would become a promise, which nobody has made.
    void = repeated.difference(*map(repeated_names, declarations.values()))
    for value, declared in declarations.items():
        default = default_shape(value)
        for axis, dimension in enumerate(dimensions(declared.type)):
            size = sizes.get(dimension.dim_param)
            # The items of a sequence may differ, and a default must go on fitting its input.
            can_be_fixed = not declared.type.HasField("sequence_type") and (
                default is None or default[axis : axis + 1] == (size,)
            )
            if size is not None and can_be_fixed:
                dimension.dim_value = size
            elif size is not None or dimension.dim_param in void:
                dimension.ClearField("dim_param")
