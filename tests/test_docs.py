import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxwright import GraphBuilder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ("README.md", "builder.md", "patterns.md", "optimizing.md", "timing.md", "report.md")


@pytest.mark.parametrize("page", [page for page in PAGES if page.name in RUNNABLE], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    assert blocks
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "example"})


def _classifier():
    g = GraphBuilder()
    image, weights = g.inp("input", np.float32, [1, 3, 224, 224]), np.random.default_rng(0).standard_normal
    features = g.op.Relu(g.op.Conv(image, weights((8, 3, 4, 4), np.float32), strides=[4, 4]), outputs=["features"])
    pooled = g.op.Reshape(g.op.GlobalAveragePool(features), [1, 8])
    g.out(g.op.Gemm(pooled, weights((8, 10), np.float32), outputs=["8080"]))
    return g.to_onnx()


def _decoder():
    g, weights = GraphBuilder(), np.random.default_rng(0).standard_normal
    present = g.op.Gather(weights((64, 64), np.float32), g.inp("input_ids", np.int64, ["n", "length"]), outputs=["key"])
    g.out(g.op.MatMul(present, weights((64, 64), np.float32), outputs=["logits"]))
    g.out(present)
    return g.to_onnx()


def test_recipes_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for folder in ("export", "samples"):
        Path(folder).mkdir()
    onnx.save(_classifier(), "classifier.onnx")
    for name in ("decoder.onnx", "export/model.onnx"):
        onnx.save(_decoder(), name)
    for number in range(8):
        np.savez(f"samples/{number}.npz", input_ids=np.random.default_rng(number).integers(0, 64, (1, 32)))
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/recipes.md").read_text(encoding="utf-8"), re.M | re.S)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, block in blocks:
        if language == "python":
            exec(block, {})
        for line in block.splitlines() if language == "sh" else ():
            status, _, error = command(*shlex.split(line, comments=True)[1:])
            assert status == 0, f"{line}: {error}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`|^\| `.*?$", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)
    targets = re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)(?:#[\w-]+)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
