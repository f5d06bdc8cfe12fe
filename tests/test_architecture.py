"""What docs/architecture.md says of the source, beyond the import contracts in pyproject.toml."""

import re
from pathlib import Path

import pytest

import onnxwright

SOURCE = Path(onnxwright.__file__).parent
RUNTIMES = re.compile(r"onnxruntime|\b(ort|openvino|opencv|tract|mnn|ncnn|tensorrt|coreml)\b", re.IGNORECASE)


@pytest.mark.parametrize("package", ["ir", "dim", "serde", "rewrite", "analysis", "rules"])
def test_only_targets_name_a_runtime(package):
    texts = {path: path.read_text(encoding="utf-8") for path in (SOURCE / package).rglob("*.py")}
    assert texts
    assert [path.name for path, text in texts.items() if RUNTIMES.search(text)] == []


def test_few_lines_escape_the_type_checker():
    assert sum(path.read_text(encoding="utf-8").count("type: ignore") for path in SOURCE.rglob("*.py")) <= 30
