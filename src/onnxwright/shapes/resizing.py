"""What the shapes that a user gives mean for each axis: to fix it, to name it, to open it, or to change the batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxwright.errors import UsageError
from onnxwright.ir import Graph, Value
from onnxwright.serde.types import dimensions
from onnxwright.shapes.declared import default_shape, is_fixed, name_of, repeated_names
from onnxwright.shapes.inputs import Size, input_dimensions


@dataclass
class SizePlan:
    """Inputs go by their names."""

    dims: dict[str, int]
    shapes: dict[str, list[Size]]
    """What is left for `fix_inputs`, with `dims`."""
    renames: dict[str, str] = field(default_factory=dict)
    opened: dict[str, dict[int, str]] = field(default_factory=dict)
    """Fixed axes other than the batch, with their names. One that is to get another number has that in `dims`."""
    batch_axes: dict[str, int] = field(default_factory=dict)
    old_batch: int = 0
    batch: int | str = 0


class _Change(NamedTuple):
    name: str
    axis: int
    old: int
    new: int | str


def forced_sizes(wanted: Mapping[Value, list[Size]]) -> dict[str, list[Size]]:
    """An input may be declared open although its graph runs on one size alone. To change that, it is fixed first."""
    return {
        value.name: [
            size if isinstance(size, int) and new not in (size, None) else None
            for size, new in zip(value.type.shape, shape)
        ]
        for value, shape in wanted.items()
        if value.type.shape is not None and default_shape(value) is None
    }


def plan_sizes(graph: Graph, dims: Mapping[str, int], wanted: Mapping[Value, list[Size]]) -> SizePlan:
    """The batch is the axis whose new name says so, or else the first axis, and any that changes just as that does."""
    taken = input_dimensions(graph)
    shapes = {value.name: [dims.get(s, s) if isinstance(s, str) else s for s in wanted[value]] for value in wanted}
    only_given = {size for shape in wanted.values() for size in shape}.difference(taken)
    plan = SizePlan({name: size for name, size in dims.items() if name not in only_given}, shapes)
    changes, open_axes, named = [], [], set()
    for value, given in wanted.items():
        assert value.declared is not None
        for axis, (entry, new) in enumerate(zip(dimensions(value.declared.type), shapes[value.name])):
            if new is not None and not is_fixed(entry):
                open_axes.append((value, axis, name_of(entry), new))
            elif new is not None and new != entry.dim_value:
                if default_shape(value) is not None or 0 in (new, entry.dim_value):
                    raise UsageError(
                        f"axis {axis} of input {value.name!r} cannot change: it has a default, or is empty"
                    )
                changes.append(_Change(value.name, axis, entry.dim_value, new))
                named |= {(entry.dim_value, new)} if "batch" in str(given[axis]).lower() else set()
                shapes[value.name][axis] = None

    batches = named or {(change.old, change.new) for change in changes if change.axis == 0}
    if len(batches) > 1:
        listed = " and ".join(sorted(f"from {old} to {new}" for old, new in batches))
        raise UsageError(f"the inputs have one batch, which cannot change both {listed}")
    for change in changes:
        if (change.old, change.new) in batches and change.name not in plan.batch_axes:
            plan.batch_axes[change.name], plan.old_batch, plan.batch = change.axis, change.old, change.new
        else:
            _open(plan, change)
    for value, axis, label, new in open_axes:
        if new == plan.batch and batches and value.name not in plan.batch_axes and (axis == 0 or isinstance(new, str)):
            plan.batch_axes[value.name], shapes[value.name][axis] = axis, plan.old_batch
            taken.pop(label, None)
        elif isinstance(new, str) and label not in ("", new, *repeated_names(value.declared)):
            plan.renames[label] = new
    if plan.batch in [*taken, *[name for axes in plan.opened.values() for name in axes.values()]]:
        raise UsageError(f"another axis has the name {plan.batch!r}; give the shape of each input that has a batch")
    return plan


def _open(plan: SizePlan, change: _Change) -> None:
    name, axis, old, new = change
    if old == 1:
        raise UsageError(
            f"axis {axis} of input {name!r} is fixed at 1, so the graph no longer shows what it does along that axis; "
            "if it is the batch, name it 'batch'"
        )
    axes = plan.opened.setdefault(name, {})
    axes[axis] = str(new)
    if isinstance(new, int):  # Inputs that change alike share the name, but one input must not repeat it.
        axes[axis] = f"resized_{old}_to_{new}_{len(axes)}"
        plan.dims[axes[axis]] = new
