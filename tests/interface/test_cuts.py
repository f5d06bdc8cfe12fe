"""Cuts at either end, slices of outputs, new names and frozen defaults."""

import numpy as np
import onnx
import pytest
from support import op_types, parse, random_feeds, run

from onnxwright import optimize, replay_log
from onnxwright.errors import UsageError
from onnxwright.rules.interface import cuts

MODEL = parse("""
main (int64[batch,n] ids, float[batch,n,2] bias, float[2] scale) => (float[batch,n,2] logits, float[batch,n,2] more)
    <float[4,2] table = {1,2,3,4,5,6,7,8}, float[2] scale = {2,3}> {
    embedded = Gather(table, ids)
    square = Mul(scale, scale)
    logits = Mul(embedded, square)
    more = Add(logits, bias)
}""")
FEEDS = random_feeds(MODEL, {"n": 5})
LOGITS, MORE = run(MODEL, FEEDS)


def signature(declarations):
    return {v.name: [size.dim_param or size.dim_value for size in v.type.tensor_type.shape.dim] for v in declarations}


def changed(tmp_path, source=MODEL, **options):
    """Each result is valid, passes its check, and comes back from its log."""
    result = optimize(source, **options)
    onnx.checker.check_model(model := result.to_onnx(), full_check=True)
    assert (verdict := result.check()) and "not compared" not in str(verdict)
    result.save_log(tmp_path / "log")
    assert replay_log(source, tmp_path / "log").to_onnx() == model
    return model


def test_inner_tensors_become_inputs(tmp_path):
    model = changed(tmp_path, start_at="embedded", outputs="logits", dims={"n": 5})
    assert signature(model.graph.input) == {"scale": [2], "embedded": ["batch", 5, 2]}
    assert "Gather" not in op_types(model)
    model = changed(tmp_path, start_at=["embedded"], outputs="logits", shapes={"embedded": (1, 2, 2)}, freeze=True)
    assert signature(model.graph.input) == {"embedded": [1, 2, 2]}


def test_the_check_feeds_what_the_source_computes_there():
    """Made-up indices would lie outside the table."""
    source = parse("""main (float[3] x) => (float[3] y) <float[2] table = {1,2}, float zero = {0}> {
        positive = Greater(x, zero) i = Cast<to=7>(positive) j = Abs(i) y = Gather(table, j) }""")
    result = optimize(source, start_at=["i"])
    assert result.check() and result.check({"x": np.ones(3)}) and result.check({"i": np.zeros(3)})


def test_unused_inputs_go_only_on_request(tmp_path):
    assert list(signature(changed(tmp_path, outputs="embedded").graph.input)) == ["ids", "bias", "scale"]
    assert list(signature(changed(tmp_path, outputs="embedded", drop_unused_inputs=True).graph.input)) == ["ids"]


@pytest.mark.parametrize(
    ("text", "index"),
    [
        (":,-1:", np.s_[:, -1:]),
        ("0, 1:-1:2", np.s_[0, 1:-1:2]),
        ("...,-1", np.s_[..., -1]),
        ("-1,...,0", np.s_[-1, ..., 0]),
        (":", np.s_[:]),
    ],
)
def test_slices_are_those_of_numpy(text, index, tmp_path):
    model = changed(tmp_path, outputs=[f"logits[{text}]"])
    assert list(signature(model.graph.output)) == ["logits"]
    np.testing.assert_array_equal(run(model, FEEDS)[0], LOGITS[index])


def test_a_slice_beside_other_outputs(tmp_path):
    model = changed(tmp_path, outputs=["...", "logits[:,-1]"])
    assert signature(model.graph.output) == {"logits": ["batch", 2], "more": ["batch", "n", 2]}
    np.testing.assert_array_equal(run(model, FEEDS)[1], MORE)
    assert list(signature(changed(tmp_path, outputs=["logits", "logits[0]"]).graph.output)) == ["logits", "logits[0]"]


def test_an_existing_name_is_no_slice(tmp_path):
    source = parse("main (float[2] x) => (float[2] y) { a = Relu(x) b = Neg(a) y = Abs(b) }")
    source.graph.node[1].output[0] = source.graph.node[2].input[0] = "a[0]"
    assert op_types(changed(tmp_path, source, outputs="a[0]")) == ["Relu", "Neg"]


def test_the_check_notices_a_wrong_slice(monkeypatch):
    indexed = cuts._indexed
    monkeypatch.setattr(cuts, "_indexed", lambda builder, value, _: indexed(builder, value, np.s_[:, :1]))
    assert "(SelectOutputs), the output 'logits'" in optimize(MODEL, outputs="logits[:,-1:]").check().problem


def test_new_names(tmp_path):
    names = {"ids": "embedded", "logits": "more", "more": "logits", "batch": "n", "n": "length", "scale": "gain"}
    model = changed(tmp_path, rename=names, dims={"n": 3}, shapes={"bias": (-1, -1, 2)})
    assert signature(model.graph.input) == {"embedded": [3, "length"], "bias": [3, "length", 2], "gain": [2]}
    assert signature(model.graph.output) == {"more": [3, "length", 2], "logits": [3, "length", 2]}
    np.testing.assert_array_equal(run(model, {"embedded": FEEDS["ids"], "bias": FEEDS["bias"]})[0], LOGITS)
    model = changed(tmp_path, start_at="embedded", rename={"embedded": "hidden", "n": "length"}, outputs="logits")
    assert signature(model.graph.input)["hidden"] == ["batch", "length", 2]


def test_freezing_folds_defaults_and_is_advised(tmp_path):
    model = changed(tmp_path, freeze=True)
    assert list(signature(model.graph.input)) == ["ids", "bias"] and len(model.graph.node) < 4
    assert f"leaves {len(model.graph.node)} nodes in place of 4" in optimize(MODEL).advice
    assert not optimize(MODEL, freeze=True).advice and not optimize(model).advice


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start_at": "embeded"}, "no tensor 'embeded' to start at; did you mean 'embedded'"),
        ({"start_at": "logits"}, "it is an output"),
        ({"start_at": "square", "outputs": "embedded"}, "no output depends on it"),
        ({"outputs": "logits[__import__('os')]"}, "cannot read"),
        ({"outputs": "logits[::-1]"}, "step above 0"),
        ({"outputs": "logits[0,0,0,0]"}, "only 3 axes"),
        ({"outputs": "logits[...,2]"}, "no index 2"),
        ({"outputs": "logit[0]"}, "did you mean 'logits'"),
        ({"rename": {"embedded": "e"}}, "no input, output or dimension is named 'embedded'"),
        ({"rename": {"ids": "more"}}, "another input or output has that name"),
        ({"rename": {"ids": ""}}, "not empty"),
        ({"rename": ["ids"]}, "must be a dictionary"),
        ({"shapes": {"scale": [3]}}, "it has a default"),
        ({"shapes": {"ids": ["?", 2]}}, "a number or a name"),
    ],
)
def test_errors(options, message):
    with pytest.raises(UsageError, match=message):
        optimize(MODEL, **options)
