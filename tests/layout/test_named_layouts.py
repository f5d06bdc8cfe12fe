"""`encode`, `decode` and the pass that cancels them, against NumPy."""

from itertools import permutations

import numpy as np
import onnx
import pytest
from support import op_types, run

from onnxwright import GraphBuilder, OnnxwrightError, optimize, replay
from onnxwright.layout import Feature
from onnxwright.rules.layout.named import Domain, SimplifyDomainConversion, decode, encode

FLOAT = onnx.TensorProto.FLOAT
SIZES = {"N": 2, "C": 3, "H": 4, "W": 5, "M": 6}


def tensor(layout):
    shape = [SIZES[letter] for letter in layout]
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def layout_pairs():
    for domain in Domain:
        layouts = ["".join(letters) for letters in permutations(domain.axes)]
        for first in layouts[::5]:
            yield from ((domain, first, second) for second in {first: 0, layouts[-1]: 0, domain.axes: 0})


@pytest.mark.parametrize("encode_first", [True, False])
@pytest.mark.parametrize(("domain", "first", "second"), list(layout_pairs()))
def test_pair(domain, first, second, encode_first):
    g, x = GraphBuilder(), tensor(first if encode_first else domain.axes)
    g.inp("x", FLOAT, x.shape)
    if encode_first:
        y, expected = decode(g, encode(g, "x", domain, first), domain, second), np.einsum(f"{first}->{second}", x)
    else:
        y = encode(g, decode(g, "x", domain, first), domain, second)
        expected = np.einsum(f"{second}->{domain.axes}", np.einsum(f"{domain.axes}->{first}", x))
    g.out(g.op.Neg(y))
    source = g.to_onnx()
    assert op_types(source) == ["Transpose", "Transpose", "Neg"]

    assert SimplifyDomainConversion().run(g) is True
    assert SimplifyDomainConversion().run(g) is False
    result = g.to_onnx()
    onnx.checker.check_model(result, full_check=True)
    assert op_types(result) == ["Transpose"] * (first != second) + ["Neg"]
    assert [record.pattern_name for record in g.rewrites] == [SimplifyDomainConversion().name]
    for model in (source, result):
        np.testing.assert_array_equal(run(model, {"x": x})[0], -expected, strict=True)


def test_encoded_values_feed_a_convolution():
    g, x, w = GraphBuilder(), tensor("NHWC"), np.arange(18, dtype=np.float32).reshape(1, 1, 3, 6)
    feature = encode(g, g.inp("x", FLOAT, x.shape), "Feature", "NHWC")
    y = g.op.Conv(feature, encode(g, g.init(w), "Filter", "HWCN"))
    g.out(decode(g, y, "Feature", "NHWC"))
    result = optimize(g.to_onnx()).to_onnx()
    assert op_types(result) == ["Transpose", "Conv", "Transpose"]
    np.testing.assert_allclose(run(result, {"x": x})[0], x @ w[0, 0])


def test_a_conversion_stays_for_its_other_readers():
    g, x = GraphBuilder(), tensor("NHWC")
    feature = encode(g, g.inp("x", FLOAT, x.shape), Feature, "NHWC")
    g.out(feature)
    g.out(decode(g, feature, Feature, "NHWC"))
    assert SimplifyDomainConversion().run(g)
    assert sorted(op_types(g.to_onnx())) == ["Identity", "Transpose"]
    encoded, same = run(g.to_onnx(), {"x": x})
    np.testing.assert_array_equal(encoded, x.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(same, x)


def test_a_chain_in_an_exported_model_becomes_one_transpose_and_replays():
    g, x = GraphBuilder(), tensor("NHWC")
    y = g.inp("x", FLOAT, x.shape)
    for before, after in [("NHWC", "CHWN"), ("CHWN", "WHCN"), ("WHCN", "HWNC")]:
        y = decode(g, encode(g, y, Feature, before), Feature, after)
    g.out(y)
    source = g.to_onnx()
    loaded = GraphBuilder(source)
    assert SimplifyDomainConversion().run(loaded)
    assert op_types(loaded.to_onnx()) == ["Transpose"]
    assert replay(source, loaded.rewrites) == loaded.to_onnx().graph
    np.testing.assert_array_equal(run(loaded.to_onnx(), {"x": x})[0], np.einsum("NHWC->HWNC", x))


def test_other_transposes_and_unfinished_work_are_left():
    g = GraphBuilder()
    x = g.inp("x", FLOAT, [2, 3, 4, 5])
    g.out(g.op.Transpose(g.op.Transpose(x)))
    g.out(encode(g, decode(g, x, "Feature", "NHWC"), "Filter", "NHWC"))
    unread = decode(g, encode(g, x, "Feature", "NHWC"), "Feature", "NHWC")
    assert not SimplifyDomainConversion().run(g)
    g.out(unread)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda g: encode(g, "x", "Matrix", "HW"), "'x' has rank 4, but the Matrix layout HW has rank 2"),
        (lambda g: encode(g, "x", "Feature", "NHWM"), "'NHWM' is no Feature layout"),
        (lambda g: decode(g, "x", "Feature", "NHHC"), "each of the letters NCHW once"),
        (lambda g: encode(g, "x", "Feature", None), "None is no Feature layout"),
        (lambda g: encode(g, "x", "feature", "NHWC"), "did you mean 'Feature'"),
        (lambda g: encode(g, "x", 3, "NHWC"), "there are Feature, Filter"),
        (lambda g: encode(g, "z", "Feature", "NHWC"), "'z' is not defined"),
        (lambda g: decode(g, encode(g, "x", "Feature", "NHWC"), "Filter", "NHWC"), "encoded in the domain Feature"),
    ],
)
def test_errors(convert, message):
    g = GraphBuilder()
    g.inp("x", FLOAT, [2, 3, 4, 5])
    with pytest.raises(OnnxwrightError, match=message):
        convert(g)


def test_an_array_is_encoded_as_an_initializer():
    g, weights = GraphBuilder(), np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    g.out(encode(g, weights, "Filter", "HWCN"))
    np.testing.assert_array_equal(run(g.to_onnx(), {})[0], weights.transpose(3, 2, 0, 1))
