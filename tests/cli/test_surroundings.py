"""The command among terminals, pipes, signals and users' own files."""

import os
import subprocess
import sys

import onnx
import pytest
from support import parse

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

    def call(*arguments, stdout=subprocess.PIPE, **environment):
        line = [sys.executable, "-m", "onnxwright", *arguments]
        options = {"cwd": tmp_path, "env": os.environ | environment, "stdout": stdout, "stderr": subprocess.PIPE}
        done = subprocess.run(line, text=True, check=False, **options)
        return done.returncode, done.stdout, done.stderr

    return call


def test_a_name_that_the_terminal_cannot_show_is_escaped(command):
    status, output, _ = command("show", "in.onnx", PYTHONIOENCODING="cp1252")
    assert status == 0
    assert r"\u6a21\u578b" in output


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_the_standard_output_is_one_line(command):
    with open("/dev/full", "w") as full:
        assert command("show", "in.onnx", stdout=full) == (2, None, "error: [Errno 28] No space left on device\n")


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
