import json
import random
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import op_types, parse, random_feeds, run

from onnxwright import OnnxwrightError, explain, optimize, pattern, replay_log
from onnxwright.errors import ReplayError, UsageError
from onnxwright.serde.protos import find_all

STORED = Path(__file__).parent / "stored"
SOURCE, LOG = STORED / "version1.onnx", STORED / "version1.log"
TESTS = Path(__file__).parent.parent


def sealed(lines):
    return "\n".join([*lines, json.dumps({"checksum": sha256("\n".join(lines).encode()).hexdigest()})])


@pytest.mark.parametrize("flag", [False, True])
def test_the_stored_log_replays_in_every_release(flag):
    """Never write this log again: a change that it does not survive would break those that users have stored."""
    result = replay_log(SOURCE, LOG).to_onnx()
    assert not {"Transpose", "Identity", "Choose", "Constant"} & set(op_types(result))
    feeds = random_feeds(result) | {"flag": np.array(flag)}
    for want, got in zip(run(SOURCE, feeds), run(result, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_the_stored_log_with_options_replays_in_every_release():
    """Made with `outputs`, `assume`, `dtype` and `target`. Never write it again either."""
    result = replay_log(SOURCE, STORED / "version1.options.log").to_onnx()
    assert [output.name for output in result.graph.output] == ["y", "product"]
    assert onnx.TensorProto.FLOAT16 in {weight.data_type for weight in result.graph.initializer}
    feeds = random_feeds(result)
    np.testing.assert_allclose(run(result, feeds)[0], run(SOURCE, feeds)[0], rtol=0.03, atol=0.1)


def test_the_stored_log_of_version_2_replays_in_every_release():
    """It quotes and masks each kind of thing. Never write it, or the result beside it, again."""

    def contents(model):
        tensors = [onnx.numpy_helper.to_array(tensor).tolist() for tensor in find_all(model, onnx.TensorProto)]
        noted = [*find_all(model, (onnx.NodeProto, onnx.TensorProto, onnx.GraphProto)), *model.graph.input]
        notes = [(each.doc_string, [entry.value for entry in each.metadata_props]) for each in noted]
        return sorted(op_types(model)), sorted(map(repr, tensors)), sorted(notes)

    for source in (STORED / "version2.onnx", onnx.load(STORED / "version2.onnx")):
        result = replay_log(source, STORED / "version2.log").to_onnx()
        assert contents(result) == contents(onnx.load(STORED / "version2.result.onnx"))


def test_a_log_fits_its_source_however_the_weights_are_stored():
    model = onnx.load(SOURCE)
    weight = model.graph.initializer[-1]
    weight.float_data.extend(onnx.numpy_helper.to_array(weight).ravel())
    weight.ClearField("raw_data")
    assert replay_log(model, LOG).to_onnx() == replay_log(SOURCE, LOG).to_onnx()


@pytest.mark.parametrize("name", ["model.onnx", "weights"])
def test_no_log_or_report_replaces_a_file_of_the_source(name, tmp_path):
    onnx.save(onnx.load(SOURCE), tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    result, before = optimize(tmp_path / "model.onnx"), (tmp_path / name).read_bytes()
    for write in (result.save_log, result.save_report):
        with pytest.raises(OnnxwrightError, match="holds the source model"):
            write(tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


def test_a_replay_does_not_replace_its_log(tmp_path):
    (tmp_path / "log").write_bytes(LOG.read_bytes())
    with pytest.raises(UsageError, match="is the log"):
        replay_log(SOURCE, tmp_path / "log", save_as=tmp_path / "log")
    assert (tmp_path / "log").read_bytes() == LOG.read_bytes()


def test_every_prefix_is_a_model_that_runs():
    count = len(replay_log(SOURCE, LOG).rewrites)
    feeds = random_feeds(onnx.load(SOURCE))
    expected = run(SOURCE, feeds)
    for until in range(count + 1):
        model = replay_log(SOURCE, LOG, until=until).to_onnx()
        onnx.checker.check_model(model)
        np.testing.assert_allclose(run(model, feeds), expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(UsageError, match=f"there are {count}"):
        replay_log(SOURCE, LOG, until=count + 1)


@pytest.mark.parametrize("options", [{}, {"opset": 23}, {"dtype": "float16"}, {"target": "onnxruntime"}], ids=str)
@pytest.mark.parametrize("path", [SOURCE, TESTS / "models/gpt2.dynamo.onnx"], ids=lambda path: path.stem)
def test_replay_gives_the_same_bytes(path, options, tmp_path):
    result = optimize(path, **options)
    result.save_log(tmp_path / "log")
    assert replay_log(onnx.load(path), tmp_path / "log").to_onnx() == result.to_onnx()


def test_replay_of_each_trap(tmp_path):
    for path in sorted((TESTS / "traps").glob("*.onnxtxt")):
        result = optimize(path)
        result.save_log(tmp_path / "log")
        replayed = replay_log(path, tmp_path / "log").to_onnx()
        assert replayed.SerializeToString() == result.to_onnx().SerializeToString(), path.name


def test_another_process_needs_no_user_pattern(tmp_path):
    @pattern("Relu(x)")
    def as_leaky(op, x):
        return op.Elu(op.LeakyRelu(x, alpha=-0.0), alpha=float("inf"))

    result = optimize(SOURCE, extra_patterns=[as_leaky])
    assert result.report["AsLeaky"].matches
    result.save(tmp_path / "first.onnx")
    result.save_log(tmp_path / "log")
    arguments = ["replay", SOURCE, tmp_path / "log", tmp_path / "second.onnx"]
    subprocess.run([sys.executable, "-m", "onnxwright", *arguments], check=True, capture_output=True)
    assert (tmp_path / "second.onnx").read_bytes() == (tmp_path / "first.onnx").read_bytes()


def test_weights_are_in_a_log_only_as_recipes(tmp_path):
    optimize(SOURCE).save_log(tmp_path / "log")
    assert (tmp_path / "log").stat().st_size < SOURCE.stat().st_size / 3


def test_a_log_names_the_source_even_after_it_was_replaced(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load(SOURCE), path, save_as_external_data=True, location="model.onnx.data")
    result = optimize(path)
    result.save(path)
    result.save_log(tmp_path / "log")
    assert result.unchanged_source is None
    assert replay_log(SOURCE, tmp_path / "log").to_onnx() == result.to_onnx()
    assert result.check()


def test_another_model_is_refused():
    model = onnx.load(SOURCE)
    weight = model.graph.initializer[-1]
    weight.raw_data = weight.raw_data[:9000] + bytes([weight.raw_data[9000] ^ 1]) + weight.raw_data[9001:]
    with pytest.raises(ReplayError, match="the weights differ"):
        replay_log(model, LOG)
    model = onnx.load(SOURCE)
    model.graph.node[0].op_type = "Sub"
    with pytest.raises(ReplayError, match="the graph differs"):
        replay_log(model, LOG)


@pytest.mark.parametrize("until", [None, 0])
@pytest.mark.parametrize("external", [False, True])
def test_other_weights_leave_an_earlier_output_whole(external, until, tmp_path):
    """The first weight streams to the output, the second goes into a recipe, and the third is never read."""
    model = parse("g (float[n, 600] x) => (float[n, 600] y) { a = MatMul(x, w0)  t = Transpose(w1)  y = Max(a, t) }")
    arrays = np.random.default_rng(0).random((3, 600, 600), np.float32)

    def write():
        del model.graph.initializer[:]
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, f"w{i}") for i, a in enumerate(arrays))
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "in.onnx", save_as_external_data=external, location="data")

    def replay():
        replay_log(tmp_path / "in.onnx", tmp_path / "log", until=until, save_as=tmp_path / "out/model.onnx")

    write()
    optimize(tmp_path / "in.onnx").save_log(tmp_path / "log")
    replay()
    assert replay_log(onnx.load(tmp_path / "in.onnx"), tmp_path / "log", until=until)
    earlier = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    for array in arrays:
        array[-1, -1] *= -1
        write()
        with pytest.raises(ReplayError, match="the weights differ"):
            replay()
        assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == earlier
        array[-1, -1] *= -1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:60], "cut short"),
        (lambda data: data[:5], "cut short"),
        (lambda data: b"\n".join(data.split(b"\n")[:-2]), "cut short"),
        (lambda data: data.replace(b"Transpose", b"Transposf"), "checksum does not match"),
        (lambda data: data.replace(b'{"record":2', b'{"record\xff2'), "line 3 is not JSON"),
        (lambda data: data.replace(b'"version":1', b'"version":3'), "format version 3"),
        (lambda data: SOURCE.read_bytes(), "not an onnxwright log"),
    ],
)
def test_a_damaged_log_is_refused_with_the_cause(damage, cause, tmp_path):
    (tmp_path / "log").write_bytes(damage(LOG.read_bytes()))
    with pytest.raises(ReplayError, match=cause):
        replay_log(SOURCE, tmp_path / "log")


def test_line_ends_and_a_byte_order_mark_are_no_damage(tmp_path):
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + LOG.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    assert replay_log(SOURCE, tmp_path / "log").to_onnx() == replay_log(SOURCE, LOG).to_onnx()


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@pytest.mark.parametrize("version", [1, 2])
def test_a_forged_log_gives_an_error_or_the_promised_structure(tmp_path, version, rounds=200):
    source, log = STORED / f"version{version}.onnx", STORED / f"version{version}.log"
    junk = [None, True, -1, 0, 1, 7, 30, 2**70, 1.5, "", "x", "\ud800", "AAAA", [], [[]], [0], {}, {"tensor": 0}]
    junk += ["@AAAA", "!AAAA", {"hidden": "AAAA"}]
    rng, promised, refused = random.Random(0), sorted(op_types(replay_log(source, log).to_onnx())), 0
    for _ in range(rounds):
        lines = [json.loads(line) for line in log.read_text().splitlines()[:-1]]
        holder, key = rng.choice(list(places(lines)))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice(junk)
        (tmp_path / "log").write_text(sealed(list(map(json.dumps, lines))))
        try:
            assert sorted(op_types(replay_log(source, tmp_path / "log").to_onnx())) == promised
            assert str(explain(source, tmp_path / "log", "x"))
        except OnnxwrightError:
            refused += 1
    assert refused > rounds / 2


def test_explain_follows_a_node_of_the_source_into_a_weight():
    found = explain(SOURCE, LOG, "turned_node")
    assert "in the source only" in found.summary
    assert "- turned = Transpose(weight)  float[200,40]" in str(found)


def test_explain_gives_the_chain_both_ways():
    model = parse("""g (float[2, 3, 4] x) => (float[3, 4, 2] y, float[2, 3, 4] z) {
        a = Transpose<perm = [1, 0, 2]>(x)  b = Identity(a)  y = Transpose<perm = [0, 2, 1]>(b)
        c = Identity(x)  z = Relu(c)
    }""")
    result = optimize(model)
    went, came = result.explain("b"), result.explain("y")
    assert [node.op for node in went.steps[0].before] == ["Identity"]
    assert went.steps[-1].number == came.steps[-1].number
    assert went.outcome == came.outcome == ["y = Transpose(x, perm=[1, 2, 0])  float[3,4,2]"]
    assert result.explain("z").steps == []
    with pytest.raises(UsageError, match="did you mean 'z'"):
        result.explain("zz")


def test_a_record_that_removes_one_of_its_own_new_nodes_is_explained_and_reported(tmp_path):
    @pattern("Neg(inner := Abs(x))")
    def replace_both(op, root, inner, x):
        return {inner: op.Max(x, op.Neg(x)), root.output: op.Min(x, op.Mul(x, -1))}

    result = optimize(parse("g (float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }"), extra_patterns=[replace_both])
    assert len(result.rewrites[0].matched_nodes) > len(result.rewrites[0].former_nodes) == 2
    assert [node.op for node in result.explain("y").steps[0].before] == ["Neg"]
    result.save_report(tmp_path / "report.html")
    assert "ReplaceBoth" in (tmp_path / "report.html").read_text("utf-8")
