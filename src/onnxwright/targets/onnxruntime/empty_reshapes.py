"""onnxruntime's optimizer writes -1 for a size in the target of a `Reshape`, which fails on an empty tensor."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import TensorProto

from onnxwright.analysis.neighbours import made_by
from onnxwright.ir import Shape, Value


def shows_target_of_empty_reshape(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """It refuses a constant -1 beside a size of 0 on loading, and itself writes -1 for a single computed entry."""
    parts = [old] if old.type.values and old.type.elem_type == TensorProto.INT64 and not old.const else []
    for part in parts:
        for reader in part.uses:
            if reader.op == "Reshape" and reader.inputs[1] is part:
                is_empty = any(0 in (value.type.shape or ()) for value in (reader.operand(), reader.output))
                if is_empty and not (part is old and new.const and -1 not in (new.type.values or ())):
                    return "onnxruntime could not load a -1 in the target of an empty tensor"
            elif reader.op in ("Concat", "Unsqueeze") and len(parts) < 4 and reader.output.type.values:
                parts.append(reader.output)
    return None


def leaves_one_computed_size(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """It writes -1 for the only computed entry. That fails beside an entry that copies a size of 0."""
    if old.const or old.type.elem_type != TensorProto.INT64 or not old.type.values:
        return None
    parts = [old, *[reader.output for reader in old.uses if reader.op == "Unsqueeze"]]
    for target in (old, *[reader.output for part in parts for reader in part.uses if reader.op == "Concat"]):
        for x in [reader.operand() for reader in target.uses if reader.op == "Reshape"]:
            # Entries that are known numbers may be folded later, by us or by the runtime.
            gets_one = any(_gets_a_rest(target, x, {old: new}, is_folded) for is_folded in (True, False))
            if gets_one and not _gets_a_rest(target, x, {}, is_folded=False):
                return "onnxruntime would write a -1 that an empty tensor cannot take"
    return None


def _gets_a_rest(target: Value, x: Value, change: Mapping[Value, Value], is_folded: bool) -> bool:
    """Whether, after the change, one entry is computed and another copies an open size."""
    concat, axis, computed, copies = made_by(change.get(target, target), "Concat"), 0, 0, False
    for part in [change.get(part, part) for part in concat.operands] if concat else ():
        entries = part.type.values or (None,)
        is_number = part.const or (is_folded and all(type(entry) is int for entry in entries))
        for entry in entries:
            own = (x.type.shape or ())[axis : axis + 1]
            is_copy = entry == 0 if is_number else _reads_size(part, axis, own, change)
            copies |= is_copy and int not in map(type, own)
            computed += 2 if entry == -1 else not (is_number or is_copy)
            axis += 1
    return copies and computed == 1


def _reads_size(part: Value, axis: int, size: Shape, change: Mapping[Value, Value]) -> bool:
    """Whether the part is that size, written as `Unsqueeze(Gather(Shape(_), axis))`.

    If the index is an input with a default, onnxruntime takes the default for a constant.
    """
    lifted = made_by(part, "Unsqueeze")
    gather = lifted and made_by(change.get(lifted.operand(), lifted.operand()), "Gather")
    if not (gather and made_by(gather.operand(), "Shape")):
        return False
    index = gather.operand(1)
    return index in index.graph.defaults or (index.type.values == (axis,) and part.type.values == size)
