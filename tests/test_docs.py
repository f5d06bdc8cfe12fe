"""Every command and Python example in the docs runs, unless its first line says that it needs a download.

The blocks of a page run in order, in a folder that has small models under the names that the docs use.
"""

import os
import re
import shutil
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxwright import GraphBuilder
from onnxwright.targets import find_target

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Run a block yourself before you add it to these counts, and again when you change it.
NEED_A_DOWNLOAD = {
    "README.md": 2,
    "CONTRIBUTING.md": 1,
    "benchmarks.md": 1,
    "ship-classifier.md": 2,
    "ship-language-model.md": 3,
}


def blocks_of(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


def needs_download(block):
    return block.startswith("# Needs a download")


def _weights(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32) / 8


def _image_model():
    g = GraphBuilder()
    image = g.inp("image", np.float32, ["batch", 3, "height", "width"])
    scaled = g.op.Mul(g.op.Conv(image, _weights(8, 3, 4, 4), kernel_shape=[4, 4], strides=[4, 4]), 2)
    pooled = g.op.Flatten(g.op.GlobalAveragePool(g.op.HardSwish(scaled, outputs="features")))
    g.out(g.op.Softmax(g.op.Gemm(pooled, _weights(8, 10)), name="/layer0/Softmax", outputs="scores"))
    return g.to_onnx()


def _fixed_classifier():
    g = GraphBuilder()
    image = g.inp("input", np.float32, [1, 3, 224, 224])
    features = g.op.Relu(g.op.Conv(image, _weights(8, 3, 4, 4), strides=[4, 4]), outputs="features")
    g.out(g.op.Gemm(g.op.Reshape(g.op.GlobalAveragePool(features), [1, 8]), _weights(8, 10), outputs="8080"))
    return g.to_onnx()


def _channels_last():
    g = GraphBuilder()
    planes = g.op.Transpose(g.inp("image", np.float32, ["batch", 32, 32, 3]), perm=[0, 3, 1, 2])
    g.out(g.op.Transpose(g.op.Conv(planes, _weights(2, 3, 1, 1)), perm=[0, 2, 3, 1], outputs="mask"))
    return g.to_onnx()


def _decoder():
    g = GraphBuilder()
    present = g.op.Gather(_weights(64, 64), g.inp("input_ids", np.int64, ["n", "length"]), outputs="key")
    g.out(g.op.MatMul(present, _weights(64, 128), outputs="logits"))
    g.out(present)
    return g.to_onnx()


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    shutil.copytree(ROOT / "examples", "examples")
    for folder in ("export", "samples"):
        Path(folder).mkdir()
    models = {"model": _image_model, "classifier": _fixed_classifier, "channels_last": _channels_last}
    for name, build in (models | {"decoder": _decoder, "export/model": _decoder}).items():
        onnx.save(build(), f"{name}.onnx")
    np.savez("real.npz", image=_weights(1, 3, 32, 32))
    for number in range(8):
        np.savez(f"samples/{number}.npz", input_ids=np.random.default_rng(number).integers(0, 64, (1, 32)))
    Path("my_test.py").write_text("import sys, onnx\nonnx.checker.check_model(sys.argv[1])\n")


@each_page
def test_examples_run(page, users_folder):
    blocks = [(language, block) for language, block in blocks_of(page) if not needs_download(block)]
    # A table of a target may come after the commands that use it. The page's first one is what they get.
    for table in reversed([block for language, block in blocks if language == "toml"]):
        Path("npu.toml").write_text(table)
        find_target("npu.toml")
    namespace = {"__name__": "example"}
    for language, block in blocks:
        if language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif language == "sh":
            done = subprocess.run(["sh", "-ex"], input=block, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr


@each_page
def test_no_example_is_left_out(page):
    blocks, text = blocks_of(page), page.read_text(encoding="utf-8")
    assert len(re.findall(r"```|~~~", text)) == 2 * len(blocks), "a block is indented, or its fence is unusual"
    assert {language for language, _ in blocks} <= {"sh", "python", "toml", "text"}
    outputs = [block for language, block in blocks if language == "text"]
    assert not [block for block in outputs if re.search(r"^(\$ |>>> |onnxwright |python |from |import )", block, re.M)]


def test_only_the_known_examples_need_a_download():
    found = Counter(page.name for page in PAGES for _, block in blocks_of(page) if needs_download(block))
    assert found == NEED_A_DOWNLOAD


@each_page
def test_links_lead_somewhere(page):
    """The site's build checks the anchors within the manual too, but it does not see the other pages."""
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)(?:#[\w.-]+)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
