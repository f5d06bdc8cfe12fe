import json

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from support import parse

from onnxwright import optimize_folder, pattern, replay_log
from onnxwright.errors import ModelError, UsageError


def model(name, length):
    made = parse(
        f"main (float[batch,{length},64] {name}) => (float[?,?,64] y) {{ a = Identity({name}) y = MatMul(a, w) }}"
    )
    made.graph.initializer.append(from_array(np.random.default_rng(0).standard_normal((64, 64), np.float32), "w"))
    return made


@pytest.fixture
def export(tmp_path):
    folder = tmp_path / "export"
    for inner in ("onnx", ".git"):
        (folder / inner).mkdir(parents=True)
    onnx.save(model("frames", "time"), folder / "encoder.onnx")
    onnx.save(
        model("tokens", "n"), folder / "onnx/decoder.onnx", save_as_external_data=True, location="decoder.onnx_data"
    )
    (folder / ".git/HEAD").write_text("main")
    (folder / "config.json").write_text("{}")
    (tmp_path / "blob").write_text("a b")
    (folder / "vocab.txt").symlink_to(tmp_path / "blob")
    return folder


def listing(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_model_gets_the_options_that_apply(export, command):
    out = export.with_name("out")
    arguments = ["--dim", "time=7", "--rename", "tokens=ids", "--shape", "ids=2,-1,-1", "--dtype", "fp16", "--check"]
    status, table, _ = command("optimize", export, out, *arguments, "--log", out / "logs")
    assert status == 0 and [line.split()[0] for line in table.splitlines() if "agrees" in line] == [
        "encoder.onnx",
        "onnx/decoder.onnx",
    ]
    files = listing(out)
    assert set(files) == {*listing(export).keys() - {".git/HEAD"}, "logs/encoder.log", "logs/onnx/decoder.log"}
    assert files["vocab.txt"] == b"a b" and not (out / "vocab.txt").is_symlink()
    inputs = [onnx.load(out / name).graph.input[0] for name in ("encoder.onnx", "onnx/decoder.onnx")]
    assert [(v.name, [size.dim_value for size in v.type.tensor_type.shape.dim]) for v in inputs] == [
        ("frames", [0, 7, 64]),
        ("ids", [2, 0, 64]),
    ]
    assert replay_log(export / "encoder.onnx", out / "logs/encoder.log").to_onnx() == onnx.load(out / "encoder.onnx")


def test_a_folder_can_be_written_into_itself(export, command):
    for out in (export / "fast", export / "fast", export):
        status, text, _ = command("optimize", export, out, "--json")
        assert status == 0 and len(json.loads(text)["models"]) == (4 if out == export else 2)
    assert len(onnx.load(export / "onnx/decoder.onnx").graph.node) == 1


def test_inputs_go_by_model(export, command, tmp_path):
    arrays = np.random.default_rng(1).standard_normal((1, 9, 64))
    (tmp_path / "data/decoder").mkdir(parents=True)
    np.savez(tmp_path / "data/encoder.npz", frames=arrays)
    np.savez(tmp_path / "data/decoder/0.npz", tokens=arrays)
    by_name = {"encoder": {"frames": arrays}, "onnx/decoder.onnx": [tmp_path / "data/decoder"]}
    for inputs in (by_name, tmp_path / "data"):
        done = optimize_folder(export, tmp_path / "out", check=True, inputs=inputs, dtype="int8", calibration=inputs)
        assert [list(each.verdict.inputs) for each in done.values()] == [["frames[1,9,64]"], ["tokens[1,9,64]"]]
        assert done["onnx/decoder.onnx"].result.options.calibration == [tmp_path / "data/decoder"]
    given = f"encoder={tmp_path / 'data/encoder.npz'}"
    _, text, _ = command("optimize", export, tmp_path / "out", "--check", "--inputs", given, "--json")
    assert json.loads(text)["models"]["encoder.onnx"]["check"]["inputs"] == ["frames[1,9,64]"]


@pattern("MatMul(x, w)")
def spoil_decoder(op, x, w):
    return op.Neg(x) if "n" in map(str, x.shape) else None


def test_a_failure_writes_nothing(export, tmp_path):
    out = tmp_path / "new/out"
    done = optimize_folder(export, out, check=True, extra_patterns=[spoil_decoder])
    assert [bool(each.verdict) for each in done.values()] == [True, False] and not out.parent.exists()
    with pytest.raises(UsageError, match="'tim' in dims applies to no model"):
        optimize_folder(export, out, dims={"tim": 1})
    with pytest.raises(UsageError, match="no model 'encodr'; did you mean 'encoder'"):
        optimize_folder(export, out, check=True, inputs="encodr=a.npz")
    optimize_folder(export, out)
    earlier = listing(out)
    with pytest.raises(UsageError, match=r"onnx/decoder.onnx: input 'tokens' has rank 3"):
        optimize_folder(export, out, shapes={"frames": (1, 1, 64), "tokens": (1,)})
    (export / "zero.onnx").write_bytes(b"")
    with pytest.raises(ModelError, match=r"zero.onnx"):
        optimize_folder(export, out)
    assert listing(out) == earlier


def test_inputs_that_name_a_tensor_point_to_start_at(export, command):
    for check in ((), ("--check",)):
        status, _, error = command("optimize", export / "encoder.onnx", export / "out.onnx", "--inputs", "a", *check)
        assert status == 2 and "--start-at" in error
