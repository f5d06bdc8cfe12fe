"""How each operator treats axes."""

from __future__ import annotations

from onnxwright.ir import Shape
from onnxwright.ops.axes import Axes, axis_rule, dropping, keeps_last
from onnxwright.ops.call import Call
from onnxwright.ops.contents import FLOAT
from onnxwright.ops.elementwise import BINARY, COMPARISONS, UNARY, VARIADIC
from onnxwright.ops.shuffles import Perm, common_factors
from onnxwright.ops.spelling import REDUCTIONS

# >>> elementwise

_SAME_IN_EVERY_LANE = frozenset({
    "Abs", "Add", "Cast", "CastLike", "Ceil", "Div", "Floor", "IsInf", "IsNaN", "LeakyRelu", "Mul", "Neg", "PRelu",
    "Relu", "Round", "Sub", "Sum", "Where", *COMPARISONS,
})  # fmt: skip
"""For the others, a runtime's vector loop and its scalar remainder may give different bits."""


@axis_rule(*UNARY, "Cast", "CastLike", "Clip", "IsInf", "IsNaN")
def unary_axes(call: Call, output: Shape) -> Axes:
    return Axes(rounds=call.op not in _SAME_IN_EVERY_LANE)


@axis_rule(*BINARY, *VARIADIC, *COMPARISONS, "Where")
def broadcasting_axes(call: Call, output: Shape) -> Axes:
    return Axes(len(call.inputs), rounds=call.op not in _SAME_IN_EVERY_LANE)


# >>> views


@axis_rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def view_axes(call: Call, output: Shape) -> Axes | None:
    factors = common_factors(call.shape(), output)
    if factors is None:
        return None
    before = [[i for i, factor in enumerate(factors) if factor.before == axis] for axis in range(len(call.shape()))]
    after = [[i for i, factor in enumerate(factors) if factor.after == axis] for axis in range(len(output))]
    return Axes(links=(tuple(map(tuple, before)), tuple(map(tuple, after))))


@axis_rule("Expand")
def expand_axes(call: Call, output: Shape) -> Axes | None:
    return Axes(listing=[1]) if call.shape(1) == (len(output),) else None


# >>> reduction


@axis_rule(*REDUCTIONS, "ArgMax", "ArgMin")
def reduction_axes(call: Call, output: Shape) -> Axes | None:
    rank, is_arg = len(call.shape()), call.op.startswith("Arg")
    listed = [call.attrs.get("axis", 0)] if is_arg else call.parameter("axes")
    if not listed and call.attrs.get("noop_with_empty_axes"):
        return None
    axes = [call.axis(axis, rank) for axis in listed or range(rank)]
    return Axes(
        links=None if call.attrs.get("keepdims", 1) else dropping(rank, axes),
        naming={"axis": axes[0]} if is_arg else {"axes": axes} if listed else {},
        rounds=True,
    )


@axis_rule("Softmax", "LogSoftmax", "Hardmax")
def softmax_axes(call: Call, output: Shape) -> Axes:
    rank = len(output)
    axis = call.axis(call.attrs.get("axis", -1 if call.opset >= 13 else 1), rank)
    if call.opset < 13:  # It works on all axes from that one on.
        return Axes(accepts=keeps_last(rank - axis))
    return Axes(naming={"axis": axis}, is_slow=lambda perm: axis == rank - 1 != perm[-1])


@axis_rule("CumSum")
def cumulative_sum_axes(call: Call, output: Shape) -> Axes:
    return Axes(naming={1: call.axis(call.scalar(1), len(output))})


# >>> joining


@axis_rule("Concat", "Split")
def joining_axes(call: Call, output: Shape) -> Axes:
    operands = len(call.inputs) if call.op == "Concat" else 1
    return Axes(operands, naming={"axis": call.axis(call.attrs.get("axis", 0), len(output))})


@axis_rule("Pad")
def pad_axes(call: Call, output: Shape) -> Axes | None:
    if listed := call.parameter("axes"):
        return Axes(naming={"axes": [call.axis(axis, len(output)) for axis in listed]})
    return Axes(listing=["pads"]) if len(call.parameter("pads") or ()) == 2 * len(output) else None


@axis_rule("Tile")
def tile_axes(call: Call, output: Shape) -> Axes | None:
    return Axes(listing=[1]) if call.shape(1) == (len(output),) else None


# >>> indexing


@axis_rule("Gather")
def gather_axes(call: Call, output: Shape) -> Axes:
    rank, count = len(call.shape()), len(call.shape(1))
    axis = call.axis(call.attrs.get("axis", 0), rank)
    after = tuple([(label,) for label in range(len(output))])
    before = (*after[:axis], tuple(range(axis, axis + count)), *after[axis + count :])
    # Along the last axis, runtimes copy one element at a time.
    return Axes(
        links=(before, after), naming={"axis": axis}, is_slow=lambda perm: count > 0 and perm[-1] == axis != rank - 1
    )


@axis_rule("Slice")
def slice_axes(call: Call, output: Shape) -> Axes:
    listed = call.parameter("axes") or range(len(call.parameter("starts") or ()))
    return Axes(naming={"axes": [call.axis(axis, len(output)) for axis in listed]})


# >>> linear


@axis_rule("MatMul")
def mat_mul_axes(call: Call, output: Shape) -> Axes | None:
    if len(call.shape(0)) < 2 or len(call.shape(1)) < 2:
        return None
    if len(call.shape(1)) == 2:  # Each row is multiplied on its own.
        return Axes(accepts=keeps_last(1), rounds=True)
    rows, columns = len(output) - 2, len(output) - 1
    orders = (rows, columns), (columns, rows)  # The transpose of a product is that of the transposes, in reverse.
    return Axes(2, accepts=lambda perm: perm[-2:] in orders, swaps=lambda perm: perm[-1] == rows, rounds=True)


@axis_rule("QuantizeLinear", "DequantizeLinear")
def quantization_axes(call: Call, output: Shape) -> Axes | None:
    if call.attrs.get("block_size"):  # Runtimes choose their kernels by the axis of the blocks.
        return None
    if call.shape(1) in ((), (1,)):
        return Axes()
    return Axes(naming={"axis": call.axis(call.attrs.get("axis", 1), len(output))}) if call.opset >= 13 else None


# >>> network


@axis_rule("LayerNormalization", "RMSNormalization")
def normalization_axes(call: Call, output: Shape) -> Axes | None:
    count = len(output) - call.axis(call.attrs.get("axis", -1), len(output))
    per_row = any(len(call.shape(index)) > count for index in (1, 2) if call.has(index))
    return None if per_row or call.output_count > 1 else Axes(accepts=keeps_last(count))


# >>> image


@axis_rule("Resize", "Upsample")
def resize_axes(call: Call, output: Shape) -> Axes | None:
    rank, mode = len(output), call.attrs.get("mode", "nearest")
    if call.attrs.get("antialias") or call.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    by_sizes = call.has(3) and bool(call.elements(3))
    vector: str | int = "scales" if call.op == "Upsample" else 3 if by_sizes else 1 if call.opset < 11 else 2
    entries = call.parameter(vector) if isinstance(vector, str) else call.elements(vector)
    axes = [call.axis(axis, rank) for axis in call.attrs.get("axes") or range(rank)]
    if entries is None or len(entries) != len(axes):
        return None
    resized = {axis for axis, entry in zip(axes, entries) if entry != (call.shape()[axis] if by_sizes else 1)}

    def accepts(perm: Perm) -> bool:
        # Runtimes interpolate images with their channels first or last, and in no other order.
        images = (perm[2:], perm[1:3]) if rank == 4 and call.opset >= 11 else (perm[2:],)
        return mode == "nearest" or (rank in (4, 5) and any(resized <= set(image) for image in images))

    if mode != "nearest" and (mode != "linear" or call.elem_type != FLOAT):
        return None
    if "axes" in call.attrs:
        return Axes(naming={"axes": axes}, accepts=accepts, rounds=mode != "nearest")
    return Axes(listing=[vector], accepts=accepts, rounds=mode != "nearest")
