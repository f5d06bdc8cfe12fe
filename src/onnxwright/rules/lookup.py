"""Replaces products with one-hot vectors by lookups, and moves work on looked-up rows into the table."""

from __future__ import annotations

from collections.abc import Container
from itertools import islice

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.regions import descendants
from onnxwright.ir import dtype_of
from onnxwright.ops.element_types import INDEX_TYPES, INTEGERS
from onnxwright.ops.recipes.magnitude import magnitude
from onnxwright.ops.traits import ELEMENTWISE
from onnxwright.rewrite import Const, Declined, Draft, Ints, Node, Value, pattern, require

_MAX_CLASSES = 1 << 20
_MAX_STEPS = 24
"""The most nodes after a lookup that are moved into its table at once."""


def _times_table(hot: str) -> str:
    return f"({hot} @ table) | Gemm({hot}, table, bias, transB=transposed)"


@pattern(_times_table("Cast(Equal(ids, classes), ...)"), opset=11, flips_zero=True)
def gather_equal_rows(
    op: Draft, ids: Value, classes: Const, table: Const, bias: Value | None, transposed: int | None
) -> Value:
    """Cast(ids == [0, 1, ...]) @ table = Gather(table, ids), with a row of zeros for ids out of range

    A lookup reads one row, where the product multiplies the whole table by zeros.
    """
    count = _row_count(table, transposed)
    require(ids.elem_type in INTEGERS and ids.shape[-1:] == (1,), "the ids are no column of integers")
    require(0 < classes.rank <= ids.rank and classes.shape == (*[1] * (classes.rank - 1), count), "no row of classes")
    require(np.array_equal(classes.tensor.array().ravel(), np.arange(count)), "the classes do not count from 0")
    return _look_up(op, table, transposed, op.Squeeze(ids, axes=[ids.rank - 1]), bias)


_ONE_HOT = "OneHot(ids, depth, values, axis=axis)"


@pattern(_times_table(_ONE_HOT), _times_table(f"Cast({_ONE_HOT}, ...)"), opset=11, flips_zero=True)
def gather_one_hot_rows(
    op: Draft, ids: Value, depth: int, values: Ints, axis: int, table: Const, bias: Value | None, transposed: int | None
) -> Value:
    """OneHot(ids) @ table = Gather(table, ids), with a row of zeros for ids out of range

    A lookup reads one row, where the product multiplies the whole table by zeros.
    """
    require(ids.elem_type in INDEX_TYPES, "the ids are no signed integers")
    require(values == (0, 1) and axis == ids.rank, "the last axis is not one-hot")
    require(depth == _row_count(table, transposed), "the table has another number of rows")
    indices = op.Where(op.Less(ids, 0), op.Add(ids, int(depth)), ids)  # `OneHot` counts these from the end.
    return _look_up(op, table, transposed, indices, bias)


def _row_count(table: Value, transposed: int | None) -> int:
    require(table.rank == 2, "the table is no matrix")
    count = table.tensor.shape[1 if transposed else 0]
    require(0 < count <= _MAX_CLASSES, "the table has no rows, or too many")
    return count


def _look_up(op: Draft, table: Value, transposed: int | None, ids: Value, bias: Value | None) -> Value:
    """Appends a row of zeros to the table. Ids out of range are clamped to -1 or the row count, which both index it."""
    require(magnitude(table.tensor).is_finite, "the table is not finite, so the other rows count too")
    count = _row_count(table, transposed)
    rows = op.Transpose(table, perm=[1, 0]) if transposed else table
    rows = op.Concat(rows, np.zeros((1, rows.tensor.shape[1]), dtype_of(table.elem_type)), axis=0)
    if op.opset >= 12 and not op.target.lowers.objection("Clip", op.opset, TensorProto.INT32):
        indices = op.Clip(op.Cast(ids, to=TensorProto.INT64) if ids.elem_type not in INDEX_TYPES else ids, -1, count)
    else:  # `Clip` takes only floats. Rounding keeps the order, and every id in range.
        indices = op.Cast(op.Clip(op.Cast(ids, to=TensorProto.FLOAT), -1, count), to=TensorProto.INT64)
    found: Value = op.Gather(rows, indices)
    return found if bias is None else op.Add(found, bias)


@pattern("Gather(table, ids, axis=0)", rounds=True)
def fold_into_table(op: Draft, root: Node, table: Const, ids: Value) -> dict[Value, Value] | None:
    """f(Gather(table, ids)) = Gather(f(table), ids), for element-wise steps that treat all rows alike

    The steps are then computed once, ahead of time.
    """
    if ids.const is not None or table.elem_type != TensorProto.FLOAT:
        return None
    steps = _steps_on_rows(root.output, table.rank - 1)
    if not steps:
        return None
    tables = {root.output: table}
    for node in steps:
        operands = [value and (tables.get(value) or _for_one_row(op, value, table.rank - 1)) for value in node.inputs]
        result = tables[node.output] = op.rebuild(node, *operands)
        if result.const is None or result.shape != table.shape:
            raise Declined("a step cannot be computed on the table")
    return {steps[-1].output: op.rebuild(root, tables[steps[-1].output], ids)}


def _steps_on_rows(rows: Value, row_rank: int) -> list[Node]:
    """The longest run of element-wise nodes on the rows and on constants, of which only the last is read elsewhere."""

    def joins(node: Node, reached: Container[Value]) -> bool:
        if node.op not in ELEMENTWISE or node.op == "CastLike" or node.output.type.shape != rows.type.shape:
            return False
        return all(value in reached or _is_row_constant(value, rows, row_rank) for value in node.operands)

    steps, length, other_readers = list(islice(descendants([rows], joins), _MAX_STEPS)), 0, set(rows.uses)
    for count, node in enumerate(steps, 1):
        other_readers.discard(node)
        if not other_readers:
            length = count
        other_readers.update(node.output.uses)
    return steps[:length]


def _is_row_constant(value: Value, rows: Value, row_rank: int) -> bool:
    if value.const is None:
        return False
    extra = max(value.rank - row_rank, 0)
    return value.shape[:extra] == (1,) * extra and (not extra or value.rank <= rows.rank)


def _for_one_row(op: Draft, constant: Value, row_rank: int) -> Value:
    return op.view(constant, constant.shape[max(constant.rank - row_rank, 0) :])
