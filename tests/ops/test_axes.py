"""Wherever an axis is said to pass through an operator, taking positions before and after it must give the same."""

import numpy as np
import onnx
from onnx_cases import all_cases, as_array, with_constant_inputs
from support import run

from onnxwright import GraphBuilder
from onnxwright.ops.axes import describe_axes, track_axis
from onnxwright.ops.traits import VIEWS


def _run_on(model, arrays):
    """None where onnxruntime has no kernel."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.opset_import[0].version = min(copy.opset_import[0].version, 28)
    for declared in (*copy.graph.input, *copy.graph.output):
        declared.type.tensor_type.ClearField("shape")
    try:
        return run(copy, dict(zip([declared.name for declared in model.graph.input], arrays)))
    except Exception:
        return None


def _taken(arrays, values, axes, positions):
    """The arrays of a node's inputs or outputs, at these positions of the tracked axis."""
    indices = [index for index, value in enumerate(values) if value]
    return [
        array.take(positions, axes[index]) if index in axes and array.shape[axes[index]] > 1 else array
        for index, array in zip(indices, arrays)
    ]


def test_tracks_hold_on_onnx_operator_cases():
    tested = set()
    for case in all_cases():
        inputs = [as_array(data) for data in case.data_sets[0][0]]
        if len(case.model.graph.node) != 1 or any(x is None or x.dtype.kind not in "fiub" for x in inputs):
            continue
        builder = GraphBuilder(with_constant_inputs(case.model, inputs))
        builder.refresh_shapes()
        (node,), opset = builder.graph.nodes, builder.model.opset
        axes = describe_axes(node, opset)
        if axes is None or axes.sizes or len(node.operands) != len(inputs):
            continue
        whole = _run_on(case.model, inputs)
        for axis, size in enumerate(whole[0].shape if whole else ()):
            if size < 2 or not (track := track_axis(node, axis, opset)):
                continue
            positions = [size - 1, 0, size - 1]
            found = _run_on(case.model, _taken(inputs, node.inputs, track.inputs, positions))
            assert found is not None, f"{case.name}, axis {axis}"
            for got, expected in zip(found, _taken(whole, node.outputs, track.outputs, positions)):
                np.testing.assert_allclose(got, expected, rtol=2e-3, atol=1e-5, err_msg=f"{case.name}, axis {axis}")
            tested.add(node.op)
    assert tested >= {"Attention", "Gather", "Gemm", "LayerNormalization", "MaxPool", "RotaryEmbedding", "Transpose"}
    assert tested & VIEWS and len(tested) > 90
