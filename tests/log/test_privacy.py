"""Logs, reports and excerpts are passed around, so they must not give a model's values or metadata away."""

import base64
import json
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import op_types, parse

from onnxwright import bisect, optimize, pattern, replay_log
from onnxwright.errors import ReplayError
from onnxwright.serde.protos import walk

PRIVATE = "/home/private/model.py"
OPTIONS = [{}, {"opset": 21, "dims": {"n": 2}}, {"dtype": "float16"}, {"target": "onnxruntime"}]

TEXT = """
<ir_version: 10, opset_import: ["" : 18, "local" : 1, "vendor" : 1]>
g (float[n,4,3,3] x, bool c) => (float[n,4,3,3] y)
    <float[4,4,1,1] w = {W16}, float[4] gain = {W4}, float[4] bias = {W4}, float[4] mean = {W4}, float[4] var = {W4},
     float[3,3] m = {W9}, int64[3] column = {4,1,1}, bool yes = {1}, float[n,4,3,3] a> {
    k = Constant <value = float[3,3] {W9}> ()
    listed = Constant <value_floats = [W4]> ()
    conv = Conv(x, w)
    normal = BatchNormalization(conv, gain, bias, mean, var)
    a = Tanh(normal)
    viewed = Reshape(listed, column)
    b = Max(a, viewed)
    turned = Transpose(m)
    d = Min(b, turned, k)
    e = If(yes) <
        then_branch = t () => (float[n,4,3,3] p) <float[3] inner = {W3}> {
            also = Constant <value = float[3] {W3}> ()
            p = vendor.Scale <factors = [W4], library = "PRIVATE"> (d, inner, also) },
        else_branch = f () => (float[n,4,3,3] q) { q = Neg(d) }>
    y = local.Block <slopes = [W3]> (e, c)
}
<domain: "local", opset_import: ["" : 18]>
Block <slopes> (u, flag) => (v) {
    own = Constant <value = float[3,3] {W9}> ()
    given = Constant <value_floats: floats = @slopes> ()
    s = PRelu(u, given)
    v = If(flag) <
        then_branch = t () => (float[n,4,3,3] r) <float[3] deep = {W3}> { r = Max(s, own, deep) },
        else_branch = f () => (float[n,4,3,3] z) { z = Sin(s) }>
}
"""


def private_model(seed=0):
    """It has small weights in each place that can hold them, and metadata on everything."""
    rng = np.random.default_rng(seed)
    text = re.sub(r"W(\d+)", lambda size: ", ".join(map(str, 1 + rng.random(int(size[1]), np.float32))), TEXT)
    model = parse(text.replace("PRIVATE", PRIVATE))
    for message in walk(model):
        if hasattr(message, "metadata_props"):
            message.doc_string = f"{PRIVATE}, {message.DESCRIPTOR.name}"
            message.metadata_props.add(key="stack_trace", value=f"{PRIVATE}, line {rng.integers(999)}")
    return model


def weights_of(*models):
    for message in (message for model in models for message in walk(model)):
        if isinstance(message, onnx.TensorProto):
            array = numpy_helper.to_array(message).ravel()
            if array.dtype.kind == "f" and array.size > 1:
                yield array
        elif isinstance(message, onnx.AttributeProto) and message.floats:
            yield np.float32(message.floats)


def assert_reveals_nothing(path, *models):
    text = path.read_text("utf-8")
    decoded = [
        base64.b64decode(run + "==")
        for run in re.findall(r"[\w+/]{4,}", text.replace("_", " "), re.ASCII)
        if len(run) % 4 != 1
    ]
    found = b"\n".join([text.encode(), *decoded])
    assert b"private" not in found and b"stack_trace" not in found
    for array in weights_of(*models):
        assert array.tobytes() not in found
        assert array.dtype != np.float32 or not any(f"{number:.9f}"[:7] in text for number in array)


@pattern("Tanh(x)")
def with_copied_weights(op, x):
    """No recipe can make what a user's pattern computes by itself."""
    copy = next(value.const for value in op.graph.constants if value.const.shape == (3, 3)).array()[::-1]
    return op.Max(op.Sinh(x), copy)


@pytest.mark.parametrize("options", [*OPTIONS, {"extra_patterns": [with_copied_weights]}], ids=lambda o: " ".join(o))
def test_a_log_and_a_report_hold_no_weights_and_no_metadata(tmp_path, options):
    source = private_model()
    onnx.save(source, tmp_path / "m.onnx")
    result = optimize(tmp_path / "m.onnx", **options)
    assert not {"BatchNormalization", "Block", "Transpose"} & set(op_types(result.to_onnx()))
    for save, path in ((result.save_log, tmp_path / "log"), (result.save_report, tmp_path / "report.html")):
        save(path)
        assert_reveals_nothing(path, source, result.to_onnx())
        assert str(tmp_path) not in path.read_text("utf-8")
    assert replay_log(source, tmp_path / "log").to_onnx() == result.to_onnx()
    assert PRIVATE.encode() in result.to_onnx().graph.node[-1].SerializeToString()


def test_what_the_source_holds_is_named_and_not_copied(tmp_path):
    function = '<domain: "local", opset_import: ["" : 18]> F (a) => (b) { b = Max(a, big) }'
    source = parse(f"""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[n,1000] x) => (float[9,1000] y) <int64[2] row = {{1,1000}}> {{
            viewed = Reshape(small, row)  t = Min(x, viewed)  y = local.F(t) }} {function}""")
    weights = np.random.default_rng(0).random((10, 1000), np.float32)
    for nodes, name, array in (
        (source.graph.node, "small", weights[0]),
        (source.functions[0].node, "big", weights[1:]),
    ):
        nodes.insert(0, helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
    source.functions[0].node[1].doc_string = PRIVATE * 500
    result = optimize(source, opset=21)
    result.save_log(tmp_path / "log")
    assert (tmp_path / "log").stat().st_size < weights[0].nbytes
    assert replay_log(source, tmp_path / "log").to_onnx() == result.to_onnx()


def test_a_source_that_has_lost_its_metadata_still_replays(tmp_path):
    source = private_model()
    result = optimize(source, dims={"n": 2})
    result.save_log(tmp_path / "log")
    for message in walk(source.graph):
        if hasattr(message, "metadata_props"):
            message.ClearField("doc_string")
            message.ClearField("metadata_props")
    replayed = replay_log(source, tmp_path / "log").to_onnx()
    assert op_types(replayed) == op_types(result.to_onnx())
    assert replayed.graph.input[0].type == result.to_onnx().graph.input[0].type
    assert not replayed.graph.input[0].doc_string


def test_the_key_follows_from_the_large_weights_too(tmp_path):
    locks = set()
    for seed in range(2):
        source = parse("g (float[n,99] x) => (float[n,99] y) { t = Identity(x) y = MatMul(t, w) }")
        source.graph.initializer.append(numpy_helper.from_array(np.random.default_rng(seed).random((99, 99), "f"), "w"))
        optimize(source).save_log(tmp_path / f"{seed}.log")
        locks.add(json.loads((tmp_path / f"{seed}.log").read_text().splitlines()[0])["source"]["lock"])
    assert len(locks) == 2
    with pytest.raises(ReplayError, match="the weights differ"):
        replay_log(source, tmp_path / "0.log")


def test_an_excerpt_holds_only_what_its_nodes_need(tmp_path):
    source = private_model()
    optimize(source, skip=["InlineFunctions"]).save_log(tmp_path / "log")

    def has_normalization(path):
        return "BatchNormalization" in op_types(onnx.load(path))

    for path in bisect(source, tmp_path / "log", run=has_normalization, save_as=tmp_path / "excerpt").files:
        assert "Conv" in op_types(onnx.load(path))
        assert b"private" not in path.read_bytes() and not onnx.load(path).functions
