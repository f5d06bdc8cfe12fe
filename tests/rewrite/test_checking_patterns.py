import onnx
import pytest
from support import parse

from onnxwright import OnnxwrightError
from onnxwright.testing import check_pattern


def test_a_pattern_by_name_on_an_example_in_a_file(tmp_path):
    onnx.save(parse("g (float[n] x) => (float[n] y) { y = Cast<to=1>(x) }"), path := tmp_path / "example.onnx")
    check_pattern("Cast", path)
    with pytest.raises(AssertionError, match="Cast fired on example 1"):
        check_pattern("Cast", path, fires=False)


def test_an_example_that_does_not_parse_is_named():
    with pytest.raises(OnnxwrightError, match="example 1: it is not a model"):
        check_pattern("Cast", "g (float x")
