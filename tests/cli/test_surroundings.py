"""The command among terminals, pipes, signals and users' own files."""

import os
import resource
import signal
import subprocess
import sys
from functools import partial

import onnx
import pytest
from support import op_types, parse

NEGATIONS = """
from onnxwright import pattern

@pattern("Neg(Neg(x))")
def twice(op, x):
    "Two negations are none"
    return x
"""


@pytest.fixture
def command(tmp_path):
    model = parse("main (float[n] x) => (float[n] y) { y = Relu(x) }")
    model.graph.name = "模型"
    onnx.save(model, tmp_path / "in.onnx")

    def call(*arguments, stdout=subprocess.PIPE, prepare=None, **environment):
        line = [sys.executable, "-m", "onnxwright", *arguments]
        options = {"cwd": tmp_path, "env": os.environ | environment, "stdout": stdout, "stderr": subprocess.PIPE}
        done = subprocess.run(line, text=True, check=False, preexec_fn=prepare, **options)
        return done.returncode, done.stdout, done.stderr

    return call


def test_a_name_that_the_terminal_cannot_show_is_escaped(command):
    status, output, _ = command("show", "in.onnx", PYTHONIOENCODING="cp1252")
    assert status == 0
    assert r"\u6a21\u578b" in output


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_under_the_standard_output_is_one_line(command, tmp_path, unbuffered):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    with open(tmp_path / "text", "w") as text:
        outcome = command("show", "in.onnx", stdout=text, prepare=no_room, PYTHONUNBUFFERED=unbuffered)
    assert outcome == (2, None, "error: [Errno 27] File too large\n")


def close(*descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def break_pipes(*descriptors):
    reader, writer = os.pipe()
    os.close(reader)
    for descriptor in descriptors:
        os.dup2(writer, descriptor)


@pytest.mark.parametrize("damage", [partial(close, 2), partial(close, 0, 1, 2), partial(break_pipes, 1, 2)])
def test_streams_that_nobody_reads_change_neither_the_work_nor_the_status(command, tmp_path, damage):
    onnx.save(parse("main (float[n] x) => (float[n] y) { y = Neg(x) }"), tmp_path / "other.onnx")
    call = partial(command, prepare=damage, PYTHONUNBUFFERED="")
    assert call("optimize", "in.onnx", "out.onnx")[0] == 0
    assert op_types(onnx.load(tmp_path / "out.onnx")) == ["Relu"]
    assert call("check", "in.onnx", "other.onnx")[0] == 1
    assert [call(*line)[0] for line in (["--help"], ["show", "absent.onnx"], ["--no-such-option"])] == [0, 2, 2]


STOP_WHILE_SAVING = """
import os, signal
from onnxwright import Result

Result.save_log = lambda *_: os.kill(os.getpid(), signal.{})
"""


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_during_the_save_leaves_nothing_behind(command, tmp_path, name, status):
    def as_in_a_terminal():
        signal.signal(getattr(signal, name), signal.SIG_DFL)

    (tmp_path / "stop.py").write_text(NEGATIONS + STOP_WHILE_SAVING.format(name))
    line = "optimize", "in.onnx", "new/out.onnx", "--log", "out.log", "--patterns", "stop.py"
    assert command(*line, prepare=as_in_a_terminal)[0] == status
    assert sorted(os.listdir(tmp_path)) == ["in.onnx", "stop.py"]


def test_an_interrupt_is_no_failed_check(command, tmp_path):
    (tmp_path / "stop.py").write_text("raise KeyboardInterrupt")
    assert command("optimize", "in.onnx", "out.onnx", "--patterns", "stop.py") == (130, "", "error: interrupted\n")


def test_a_file_of_patterns_imports_its_neighbours(command, tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "negations.py").write_text(NEGATIONS)
    (tmp_path / "rules" / "mine.py").write_text("from negations import twice\nalias = twice")
    status, output, _ = command("patterns", "--patterns", "rules/mine.py")
    assert (status, output.count("Two negations are none")) == (0, 1)


def test_a_file_of_patterns_that_exits_is_named_with_its_line(command, tmp_path):
    (tmp_path / "quits.py").write_text("import sys\nsys.exit(0)")
    status, _, error = command("optimize", "in.onnx", "out.onnx", "--patterns", "quits.py")
    assert (status, error) == (2, "error: cannot load patterns from quits.py, line 2: SystemExit: 0\n")


def test_a_dimension_has_one_size(command):
    status, _, error = command("shapes", "in.onnx", "--dim", "n=1", "--dim", "n=2")
    assert (status, error) == (2, "error: --dim gives 'n' two different values\n")
