"""The kernels against the cases that come with onnx."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_cases import all_cases

from onnxwright.ir import MemoryTensor, OpaqueAttribute, attributes
from onnxwright.ops.kernels import bind

# These cases draw from NumPy's global generator, or ask for one runtime's spelling of a number.
NOT_COMPARABLE = ("training_dropout", "to_STRING")
# This one counts what `ceil_mode` adds beyond the padding, which onnxruntime does not.
NOT_COMPARABLE += ("averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",)


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return MemoryTensor.of(numpy_helper.to_array(value))
    if isinstance(value, list):
        return tuple(map(plain, value))
    if isinstance(value, onnx.TypeProto):
        return OpaqueAttribute(helper.make_attribute("type", value).SerializeToString())
    return value.decode() if isinstance(value, bytes) else value


def as_input(value):
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    if value is None or isinstance(value, list):
        return value
    value = np.array(value)
    value.flags.writeable = False
    return value


def assert_close(actual, expected, case):
    if not isinstance(expected, np.ndarray):
        assert (actual is None) == (expected is None)
        for pair in zip(actual or (), expected or (), strict=True):
            assert_close(*pair, case)
        return
    assert type(actual) is np.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "iubO":
        np.testing.assert_array_equal(actual, expected)
    else:  # the cases round after every step of 16-bit arithmetic, and the kernels only once
        tolerance = {"bfloat16": 2e-2, "float16": 3e-3}.get(expected.dtype.name, 0)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), max(case.rtol, tolerance), max(1e-6, tolerance)
        )


@pytest.fixture(scope="module")
def cases():
    return [case for case in all_cases() if len(case.model.graph.node) == 1]


def check(case, fallback=False):
    """Whether there is a kernel for the case."""
    (node,) = case.model.graph.node
    if node.domain or any(attribute.HasField("g") for attribute in node.attribute):
        return False
    attrs = attributes({attribute.name: plain(helper.get_attribute_value(attribute)) for attribute in node.attribute})
    kernel = bind(node.op_type, attrs, case.model.opset_import[0].version, len(node.output), fallback=fallback)
    for inputs, outputs in case.data_sets if kernel else ():
        feeds = dict(zip([value.name for value in case.model.graph.input], map(as_input, inputs)))
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            results = kernel(*[feeds.get(name) for name in node.input])
        for actual, expected in zip([r for r, name in zip(results, node.output) if name], outputs, strict=True):
            assert_close(actual, as_input(expected), case)
    return kernel is not None


def test_kernels_pass_the_cases_of_onnx(cases):
    failures, passed = {}, 0
    for case in cases:
        if case.model.graph.node[0].op_type == "Bernoulli" or any(part in case.name for part in NOT_COMPARABLE):
            continue
        try:
            passed += check(case)
        except Exception as error:
            failures[case.name] = " ".join(repr(error).split())[:260]
    assert not failures, "\n".join(map(str, failures.items()))
    assert passed > 900


@pytest.mark.parametrize("op", ["Det", "Unique", "GridSample", "MeanVarianceNormalization", "NonMaxSuppression"])
def test_reference_operators_stand_in_on_request(cases, op):
    case = next(case for case in cases if case.model.graph.node[0].op_type == op)
    assert not check(case)
    assert check(case, fallback=True)
