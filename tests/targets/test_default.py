"""The default result costs no runtime anything. tests/targets/test_other_runtimes.py runs some of them."""

import onnx
import onnxruntime as ort
import pytest
from notation import build
from support import op_types, parse

from onnxwright import optimize

RESIDUAL = "x: T[n,m,4]\ns: const T[4]\ny = LayerNormalization(Add(x, Tanh(x)), s, s)"


@pytest.mark.parametrize(
    ("absent", "text"),
    [
        ("Sum", RESIDUAL),
        (
            "Gather",
            "x: T[1,6,8,8]\ny = Reshape(Transpose(Reshape(x, [1, 2, 3, 8, 8]), perm=[0, 2, 1, 3, 4]), Shape(x))",
        ),
        ("HardSigmoid", "x: T[n]\ny = Div(Clip(x, 0, 6), 6)"),
    ],
)
def test_a_form_that_some_runtime_gets_wrong_or_lacks_is_absent(absent, text):
    assert absent not in op_types(optimize(build(text)).to_onnx())


def test_no_transpose_of_five_axes_loses_the_batch():
    """ncnn has four axes beside the batch. This is how MobileViT cuts an image into patches."""
    patches = "Reshape(Transpose(Reshape(x, [24, 2, 4, 2]), perm=[0, 2, 1, 3]), [1, 6, 16, 4])"
    result = optimize(build(f"x: T[1,6,8,8]\ny = Transpose({patches}, perm=[0, 3, 2, 1])")).to_onnx()
    assert max(len(node.attribute[0].ints) for node in result.graph.node if node.op_type == "Transpose") == 4


def test_recurrent_layers_keep_the_forms_that_converters_know():
    """OpenCV 4 needs the initial state, and ncnn the transpose."""
    steps = "GRU(x, w, r, None, None, float([[[0, 0]]] * 2), hidden_size=2, direction='bidirectional')"
    source = build(
        "x: T[5,1,3]\nw: const T[2,6,3]\nr: const T[2,6,2]\n"
        f"y = Reshape(Transpose({steps}, perm=[0, 2, 1, 3]), [5, 1, 4])"
    )
    result = optimize(source).to_onnx()
    assert (op_types(result), len(result.graph.node[0].input)) == (["GRU", "Transpose", "Reshape"], 6)


def test_an_average_pool_keeps_its_padding_apart():
    """OpenCV 4 ignores `count_include_pad`."""
    source = build("x: T[1,2,4,4]\ny = AveragePool(Pad(x, pads=[0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[3, 3])")
    assert op_types(optimize(source).to_onnx()) == ["Pad", "AveragePool"]
    assert op_types(optimize(source, target="onnxruntime").to_onnx()) == ["AveragePool"]


def test_a_fused_operator_that_some_runtime_lacks_needs_asking():
    source = build("x: T[n,4]\ny = Div(x, Sqrt(Add(ReduceMean(Mul(x, x), axes=[1]), 1e-5)))", 23)
    assert "RMSNormalization" not in op_types(optimize(source).to_onnx())
    assert op_types(optimize(source, opset=23).to_onnx()) == ["RMSNormalization"]


@pytest.mark.parametrize(("target", "is_fused"), [(None, False), ("onnxruntime", False), ("onnxruntime-cuda", True)])
def test_onnxruntime_fuses_a_residual_only_for_its_gpu(target, is_fused, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(optimize(build(RESIDUAL), target=target).to_onnx().SerializeToString(), options)
    assert ("SkipLayerNormalization" in op_types(onnx.load(tmp_path / "fused.onnx"))) == is_fused


def test_the_gpu_target_keeps_attention_as_it_was_exported():
    source = build(
        "x: T[n,m,8]\nu: const T[8,8]\nv: const T[8,8]\nw: const T[8,8]\n"
        "y = MatMul(Softmax(Div(MatMul(MatMul(x, u), Transpose(MatMul(x, v), perm=[0, 2, 1])), 2.8)), MatMul(x, w))"
    )
    assert op_types(optimize(source).to_onnx()) != op_types(source)
    assert op_types(optimize(source, target="onnxruntime-cuda").to_onnx()) == op_types(source)


@pytest.mark.parametrize(
    ("opset", "given", "signature", "lowest"),
    [
        (18, 10, "float[2]", 8),
        (11, 10, "float[2]", 6),
        (18, 7, "float[2]", 7),
        (21, 10, "float[2]", 10),
        (18, 10, "int4[2]", 10),
        (13, 10, "optional(float[2])", 8),
    ],
)
def test_the_ir_version_is_the_lowest_that_the_contents_need(opset, given, signature, lowest):
    source = parse(f"main (float[2] x, {signature} unused) => (float[2] y) {{ y = Relu(x) }}", opset, given)
    source.graph.node[0].metadata_props.add(key="namespace", value="block")
    result = optimize(source).to_onnx()
    assert (result.ir_version, len(result.graph.node[0].metadata_props)) == (lowest, 1)
    assert optimize(source, skip="LowerIRVersion").to_onnx().ir_version == given
