"""Equal spellings for the forms that onnxruntime gets wrong when it loads a model.

A source may escape such a defect by luck, through a node that any rewrite could remove. So these look at the finished
graph, whichever rule brought the form about.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parameters import scalar
from onnxwright.ops.element_types import FLOATS
from onnxwright.rewrite import Const, Draft, Node, Rule, Stage, Value, pattern, require
from onnxwright.targets.onnxruntime.behaviour import crashes_in_fusion

_DEVIATION = "Sqrt(shifted := (mean := ReduceMean(Pow(x, power), ...)) + e)"


@pattern(f"(dividend / {_DEVIATION}) * gain", f"({_DEVIATION} / _) * gain", opset=8, stage=Stage.TARGET)
def hide_false_normalization(
    op: Draft, shifted: Value, mean: Value, x: Value, power: Value, e: Value, dividend: Value | None, gain: Value
) -> dict[Value, Value] | None:
    """Sqrt(variance + e) = Sqrt(variance - (-e)), in a formula that only looks like a normalization

    onnxruntime fuses these operators with no look at the exponent, the order of operands or the sizes, and takes any
    vector among them for the gain. It also takes in a `Cast` from integers, and then cannot load the model. A computed
    `e` is added by `Sum`, which fewer runtimes have.
    """
    if 1 not in (x.rank, gain.rank):
        return None
    centring = made_by(x, "Sub")
    cast = made_by(centring.inputs[0] if centring else x, "Cast")
    reads_floats = cast is None or cast.operand().type.elem_type in FLOATS
    is_formula = dividend is x and scalar(power) == 2 and not (centring and made_by(centring.inputs[0], "ReduceMean"))
    has_rows = mean.rank == x.rank > 1 and x.shape[-1] == gain.shape[-1] not in (0, 1)
    if is_formula and has_rows and reads_floats:
        return None
    return {shifted: op.Sub(mean, op.Neg(e)) if e.const else op.Sum(mean, e)}


@pattern("a * (inverse := one / b)", opset=7, stage=Stage.TARGET)
def keep_rank_of_reciprocal(op: Draft, a: Value, inverse: Value, one: Const, b: Value) -> dict[Value, Value] | None:
    """a * ([[1]] / b) = a * (1 / Unsqueeze(b)), where only the 1 has the result's rank

    onnxruntime makes `a / b` of it, and so loses those axes.
    """
    if scalar(one) != 1 or one.rank <= max(a.rank, b.rank):
        return None
    return {inverse: op.Div(op.constant(1, b.elem_type), op.Unsqueeze(b, axes=range(one.rank - b.rank)))}


@pattern("a @ b", stage=Stage.TARGET)
def level_product_ranks(op: Draft, root: Node, a: Value, b: Value) -> Value | None:
    """Cast(Transpose(x)) @ w = the same with both operands in one rank, where the first axis moves"""
    if not crashes_in_fusion(root):
        return None
    require(not op.exact or a.elem_type == TensorProto.FLOAT16, "the sums may be taken in another order")
    rank = max(a.rank, b.rank)
    right = op.Unsqueeze(b, axes=[1]) if b.rank == 1 else b
    operands = [op.Unsqueeze(x, axes=range(rank - x.rank)) if x.rank < rank else x for x in (a, right)]
    product = op.rebuild(root, *operands)
    return product if min(a.rank, b.rank) > 1 else op.Squeeze(product, axes=[rank - 2 + (b.rank == 1)])


@pattern("(Slice | MaxPool | AveragePool | LpPool | Resize)(x, ...)", opset=10)
def settle_disputed_size(op: Draft, root: Node, x: Value) -> tuple[Value, ...] | None:
    """A call for which onnx infers another size than onnxruntime computes = one on whose size they agree

    A backward `Slice` ends at the lowest integer, a pool gets pads in place of `ceil_mode`, and a `Resize` gets sizes.
    """
    true = op.builder.inference.exposure.kernel_type(root.output)
    if true is None or true.shape is None:
        return None
    if root.op == "Slice":
        ends = root.operand(2)
        limits = np.iinfo(ends.tensor.array().dtype)
        pairs = zip(op.get(root, "ends"), op.get(root, "steps"))
        new = [limits.min if step < 0 and end in (2**31 - 1, 2**63 - 1) else end for end, step in pairs]
        return op.rebuild_all(root, x, root.inputs[1], op.constant(new, ends.elem_type), *root.inputs[3:])
    first = 0 if root.op == "Resize" else 2
    sizes = [(a, b) for a, b in zip(x.shape[first:], true.shape[first:]) if isinstance(a, int) and isinstance(b, int)]
    require(len(sizes) == x.rank - first and all(old and new for old, new in sizes), "a size is open, or 0")
    if root.op == "Resize":
        require(op.opset > 10 and not root.input(3) and "axes" not in root.attrs, "it has no scale for each axis")
        ratios = [np.float32(new) / np.float32(old) for old, new in sizes]
        require(ratios == list(root.operand(2).tensor.array()), "the sizes would give other scales")
        unused = op.constant([], TensorProto.FLOAT) if op.opset < 13 else None
        return op.rebuild_all(root, *root.inputs[:2], unused, [new for _, new in sizes], keep_aspect_ratio_policy=None)
    require(root.op == "MaxPool" or not op.exact, "the sums may be taken in another order")
    require(op.get(root, "auto_pad") == "NOTSET" and "dilations" not in root.attrs, "its windows are not plain")
    kernel, count = root.attrs["kernel_shape"], len(sizes)
    pads, strides = root.attrs.get("pads") or (0,) * 2 * count, root.attrs.get("strides") or (1,) * count
    after = [max((new - 1) * s + k - old - p, 0) for (old, new), k, s, p in zip(sizes, kernel, strides, pads)]
    counts_pads = root.attrs.get("count_include_pad") and any(map(int.__gt__, after, pads[count:]))
    require(not counts_pads, "the new padding would count in the mean")
    return op.rebuild_all(root, x, pads=[*pads[:count], *after], ceil_mode=None)


RULES: list[Rule] = [hide_false_normalization, keep_rank_of_reciprocal, level_product_ranks, settle_disputed_size]
