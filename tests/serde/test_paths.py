import io

import pytest

from onnxwright import OnnxwrightError, optimize
from onnxwright.serde import stored_size


@pytest.mark.parametrize(
    ("path", "message"),
    [(None, "must be a path"), (io.BytesIO(), "must be a path"), ("a\0b", "is not a path"), ("new/", "is a folder")],
)
def test_an_output_that_names_no_file_is_refused(weighted, tmp_path, monkeypatch, path, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OnnxwrightError, match=message):
        optimize(weighted()).save(path)
    assert not list(tmp_path.iterdir())


def test_the_size_counts_the_files_that_are_there(store, tmp_path):
    path = store(tmp_path / "model.onnx", "one")
    assert stored_size(path) == sum(file.stat().st_size for file in tmp_path.iterdir())
    (tmp_path / "weights.bin").unlink()
    assert stored_size(path) == path.stat().st_size
