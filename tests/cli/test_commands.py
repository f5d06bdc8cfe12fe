import gc
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import op_types, parse

from onnxwright import Result
from onnxwright.cli import COMMANDS

ROOT = Path(__file__).parents[2]


@pytest.fixture
def source(tmp_path):
    text = "main (float[batch,3] x) => (float[batch,3] y) { a = Identity(x) b = Identity(a) y = Softmax<axis=1>(b) }"
    onnx.save(parse(text), tmp_path / "in.onnx")
    return tmp_path / "in.onnx"


def test_optimize_prints_a_table_or_json(command, source):
    out = source.with_name("out.onnx")
    status, table, _ = command("optimize", source, out)
    assert status == 0
    assert re.search(r"Identity +2 +0 +-2", table)
    assert re.search(r"nodes +3 +1 +-2\nfile size", table)
    assert op_types(onnx.load(out)) == ["Softmax"]

    summary = json.loads(command("optimize", source, out, "--json", "--keep", "a", "--dim", "batch=2")[1])
    assert summary["after"] == {"nodes": 2, "bytes": out.stat().st_size, "operators": {"Identity": 1, "Softmax": 1}}
    assert onnx.load(out).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2


def test_a_size_that_hardly_changes_gets_no_percentage(command, source):
    model = onnx.load(source)
    model.doc_string = "x" * 100_000
    onnx.save(model, source)
    table = command("optimize", source, source.with_name("out.onnx"))[1]
    assert re.search(r"^file size +100\.\d kB +100\.\d kB$", table, re.M)


def test_a_file_of_patterns(command, source):
    patterns = source.with_name("mine.py")
    patterns.write_text(
        "from onnxwright import pattern\n"
        "@pattern('Softmax(x, axis=axis)')\n"
        "def through_logarithms(op, x, axis):\n"
        "    'Softmax(x) = Exp(LogSoftmax(x))'\n"
        "    return op.Exp(op.LogSoftmax(x, axis=axis))\n"
    )
    assert re.search(r"ThroughLogarithms +Softmax\(x\) = Exp", command("patterns", "--patterns", patterns)[1])
    assert command("optimize", source, source, "--patterns", patterns, "--log", patterns)[0] == 2
    assert command("optimize", source, source, "--patterns", patterns)[0] == 0
    assert op_types(onnx.load(source)) == ["LogSoftmax", "Exp"]


def test_show(command, source):
    text = command("show", source)[1]
    assert "2: Softmax(b, axis=1) -> y" in text
    assert re.search(r"Identity +2\nSoftmax +1", text)


def test_shapes(command, source):
    assert re.search(r"b +float +\[batch, 3\]", command("shapes", source)[1])
    annotated = source.with_name("annotated.onnx")
    listed = json.loads(command("shapes", source, "--dim", "batch=7", "--json", "-o", annotated)[1])
    assert listed["b"] == {"type": "float", "shape": [7, 3]}
    assert [note.name for note in onnx.load(annotated).graph.value_info] == ["a", "b"]


@pytest.mark.parametrize(
    ("contents", "options", "cause"),
    [
        (None, [], "bad.onnx"),
        (b"", [], "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", [], "LFS"),
        (slice(40), [], "bad.onnx"),
        (slice(None), ["--skip", "FoldConstant"], "did you mean 'FoldConstants'"),
        (slice(None), ["--dim", "batch"], "--dim takes NAME=SIZE"),
        (slice(None), ["--patterns", "absent.py"], "cannot load patterns from absent.py"),
    ],
)
def test_bad_input_gets_one_line(command, source, contents, options, cause):
    bad, out = source.with_name("bad.onnx"), source.with_name("out.onnx")
    if contents is not None:
        bad.write_bytes(source.read_bytes()[contents] if isinstance(contents, slice) else contents)
    status, _, error = command("optimize", bad, out, *options)
    assert (status, len(error.splitlines())) == (2, 1)
    assert cause in error
    assert not out.exists()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def raising(error):
    def call(*_, **__):
        raise error

    return call


@pytest.mark.parametrize("failing", ["out.onnx", "out.log", "out.html"])
def test_the_model_the_log_and_the_report_change_together(command, source, monkeypatch, failing):
    monkeypatch.chdir(source.parent)
    line = "optimize", source, "out.onnx", "--log", "out.log", "--report", "out.html"
    assert command(*line, "--dim", "batch=2")[0] == 0
    before, replace = contents(source.parent), os.replace
    refuse = raising(OSError(28, "No space left on device"))
    monkeypatch.setattr(os, "replace", lambda old, new: (refuse if new.name == failing else replace)(old, new))
    status, _, error = command(*line)
    assert status == 2 and f"{failing}': No space left" in error
    assert contents(source.parent) == before


def test_a_fault_in_the_report_does_not_cost_the_model(command, source, monkeypatch):
    monkeypatch.chdir(source.parent)
    monkeypatch.setattr("onnxwright.api.reporting.render_page", raising(KeyError(7)))
    status, _, error = command("optimize", source, "out.onnx", "--log", "out.log", "--report", "out.html")
    assert status == 3 and "a fault in onnxwright: KeyError in test_commands.py" in error
    assert set(contents(source.parent)) == {"in.onnx", "out.onnx", "out.log"}


@pytest.mark.parametrize(
    ("error", "status", "cause"), [(MemoryError(), 2, "out of memory"), (EOFError(), 3, "EOFError in")]
)
def test_only_a_failed_check_has_the_status_1(command, source, monkeypatch, error, status, cause):
    monkeypatch.setattr(Result, "save", raising(error))
    found, _, message = command("optimize", source, source)
    assert (found, len(message.splitlines())) == (status, 1) and cause in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (["./in.onnx", "--log", "out.log"], "only with its source"),
        (["in.onnx/out.onnx", "--log", "out.log"], "is not a folder"),
        (["out.onnx", "--log", "."], "is a folder"),
        (["out.onnx", "--report", "pipe"], "not a regular file"),
    ],
)
def test_outputs_are_refused_before_any_work(command, source, monkeypatch, line, cause):
    monkeypatch.chdir(source.parent)
    monkeypatch.setattr("onnxwright.cli.optimize.optimize", raising(AssertionError()))
    os.mkfifo("pipe")
    status, _, error = command("optimize", source, *line)
    assert status == 2 and cause in error


def test_within_another_program_nothing_is_frozen(command, source):
    frozen = gc.get_freeze_count()
    assert command("optimize", source, source)[0] == 0
    assert gc.get_freeze_count() <= frozen


@pytest.mark.parametrize("name", COMMANDS)
def test_help(command, name):
    status, text, _ = command(name, "--help")
    assert status == 0
    assert text.startswith(f"Usage: onnxwright {name}")


def test_the_pattern_reference_is_current(command):
    page = (ROOT / "docs" / "pattern-reference.md").read_text(encoding="utf-8")
    assert command("patterns", "--markdown")[1] == page, (
        "run: onnxwright patterns --markdown > docs/pattern-reference.md"
    )


def test_a_default_run_loads_nothing_that_it_does_not_need(tmp_path):
    program = "import sys, onnxwright; onnxwright.optimize(sys.argv[1]).save(sys.argv[2]); print(*sys.modules)"
    arguments = [sys.executable, "-c", program, ROOT / "examples" / "model.onnx", tmp_path / "out.onnx"]
    loaded = set(subprocess.check_output(arguments, text=True, env=os.environ).split())
    ours = {f"onnxwright.{name}" for name in ("cli", "log", "plan", "report", "targets.onnxruntime.rules", "verify")}
    assert not loaded & {"click", "jinja2", "onnx.reference", "onnxruntime", "rich", *ours}
