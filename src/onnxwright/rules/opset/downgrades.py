"""Takes a model to an earlier opset. Here nodes only change their spelling: `rules.lowering` replaces the others."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat

import numpy as np
from onnx import TensorProto

from onnxwright.build import GraphBuilder
from onnxwright.errors import BuildError, Declined, UsageError, require
from onnxwright.ir import Header, Node, Patch, Value, type_name
from onnxwright.limits import Limit
from onnxwright.ops.element_types import INTEGERS
from onnxwright.ops.schemas import Schema, find_schema
from onnxwright.rules.opset.raising import moved_function
from onnxwright.rules.opset.respelling import Respelling, with_keywords

_LATER_VALUES = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    ("RoiAlign", "coordinate_transformation_mode", "half_pixel"): 16,
    **{(op, "reduction", name): 18 for op in ("ScatterElements", "ScatterND") for name in ("max", "min")},
}
"""The values of attributes that came later than their operators, each with its first opset."""
_LATER_MEANINGS = {"Attention": 24, "GroupNormalization": 21, "HammingWindow": 29}


def opset_limit(builder: GraphBuilder, opset: int) -> Limit:
    """The nodes that have no spelling in that opset, for as long as the model is in a later one."""
    op = Respelling(builder.model, opset, lambda: builder.inference)

    def test(node: Node, now: int) -> str | None:
        try:
            if now > opset:
                _downgrade(op, node)
        except (Declined, BuildError) as reason:
            return f"{node.op} in opset {opset}{f', where {reason}' if str(reason) else ''}"
        return None

    return Limit(test=test)


def lower_opset(builder: GraphBuilder, opset: int) -> None:
    """Commit one record. No node may be past `opset_limit`."""
    model = builder.model
    op = Respelling(model, opset, lambda: builder.inference)
    functions = [moved_function(function, opset) for function in model.functions]
    redirects: dict[Value, Value] = {}
    for node in model.graph.all_nodes():
        redirects |= {old: new for old, new in zip(node.outputs, _downgrade(op, node)) if old and new}
    if kept := next(filter(model.is_kept, redirects), None):
        raise UsageError(f"cannot lower the {kept.producer} to opset {opset}: it must change, but is to be kept")
    builder.commit(Patch("LowerOpset", model.graph, redirects, header=Header(op.model.opsets, None, functions or None)))


def _downgrade(op: Respelling, node: Node) -> Sequence[Value | None]:
    """What replaces the node's outputs, which is nothing if it can stay. It declines where there is no spelling."""
    later, earlier = find_schema(node.op, op.old), find_schema(node.op, op.new)
    if later is None or (earlier and earlier.since == later.since):
        return ()
    if earlier is None:
        raise Declined("")
    _require_same_meaning(op, node, earlier)
    op.graph = node.graph
    inputs, keywords = with_keywords(node.op, node.inputs, node.attrs, op.old)
    for name, described in later.attributes.items():
        found = keywords.get(name, described.default)
        require(not op.crosses(_LATER_VALUES.get((node.op, name, str(found)), 0)), f"{name} cannot be {found}")
        if name in earlier.attributes and found != earlier.attributes[name].default:
            keywords[name] = found
        elif name not in earlier.attributes and (found == described.default or _is_implied(op, node, name, found)):
            keywords[name] = None
    if node.op == "Resize" and op.crosses(13):  # An empty tensor stands for what is omitted.
        inputs[1:3] = [node.input(index) or np.zeros(0, np.float32) for index in (1, 2)]
    elif node.op == "GridSample" and op.crosses(20):
        keywords["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(op.get(node, "mode"), "nearest")
    elif node.op == "DFT" and op.crosses(20):
        keywords.setdefault("axis", -2)
    elif node.bodies:
        return ()
    made = op.rebuild(node, *inputs, **keywords)
    copy = next(filter(None, made)).producer
    return () if copy and (copy.inputs, copy.attrs) == (node.inputs, node.attrs) else made


def _is_implied(op: Respelling, node: Node, name: str, found: object) -> bool:
    """Whether the earlier operator does what this attribute asks, although it does not have it."""
    if name == "num_outputs":
        size = (node.operand().type.shape or ())[op.get(node, "axis") :][:1] or (1,)
        return size[0] % len(node.outputs) == 0
    is_quantizer = node.op in ("QuantizeLinear", "DequantizeLinear")
    return found == "output_half_pixel" or (name == "dilations" and set(node.attrs[name]) == {1}) or is_quantizer


def _require_same_meaning(op: Respelling, node: Node, earlier: Schema) -> None:
    require(not op.crosses(_LATER_MEANINGS.get(node.op, 0)), "it has another meaning")
    values = [value for value in (*node.inputs, *node.outputs) if value]
    require(all(value.type.kind in ("tensor", "other") for value in values), "it takes fewer kinds of containers")
    for index, value in enumerate(node.outputs):
        formal = earlier.outputs[min(index, len(earlier.outputs) - 1)]
        if value and value.type.elem_type not in (0, *formal.elem_types):
            raise Declined(f"it cannot give {type_name(value.elem_type)}")
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and op.crosses(13):
        axis, shape = op.get(node, "axis"), node.operand().type.shape
        require(axis == -1 or (shape and set(shape[axis:][1:]) <= {1}), "it spans all later axes")
    elif node.op in ("QuantizeLinear", "DequantizeLinear"):
        is_plain = not any(node.attrs.get(name) for name in ("block_size", "precision"))
        is_typed = node.input(2) or node.op != "QuantizeLinear" or node.output.elem_type == TensorProto.UINT8
        require(is_plain and is_typed, "it has no blocks, and no choice of types")
        require(op.new >= 13 or node.operand(1).shape in ((), (1,)), "it has one scale for all axes")
    elif node.op == "GridSample" and op.crosses(20):
        require(node.operand().rank == 4, "it takes only images")
    elif node.op == "Gemm" and op.crosses(29):
        require(node.operand(0).rank == node.operand(1).rank == 2, "it takes only matrices")
    elif node.attrs.get("ceil_mode") and op.crosses(22):
        kernel = node.attrs["kernel_shape"]
        windows = zip(
            kernel, node.attrs.get("strides", repeat(1)), node.attrs.get("pads", ())[len(kernel) :] or repeat(0)
        )
        require(all(stride + pad <= size for size, stride, pad in windows), "a window may start in the padding")
    elif node.op == "Mod" and op.crosses(28):
        require(op.get(node, "fmod") or node.output.elem_type in INTEGERS, "floats need fmod")
