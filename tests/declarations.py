"""Holds a result against its source as written and as deployed, and reads what it declares."""

import numpy as np
import onnx

from onnxwright import optimize, replay
from onnxwright.serde.types import dimensions
from onnxwright.verify.runtime import open_session


def declared(values):
    """Each size as its number or its name, and None where it is open."""
    return {
        value.name: [size.dim_value if size.HasField("dim_value") else size.dim_param or None for size in sizes]
        for value in values
        for sizes in [dimensions(value.type)]
    }


def noted_names(graph):
    return {size for sizes in declared(graph.value_info).values() for size in sizes if isinstance(size, str)}


def body_of(model, index=0):
    return [attribute.g for node in model.graph.node for attribute in node.attribute if attribute.HasField("g")][index]


def numbers(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def optimized(source, *all_feeds, deployed=True, checked=True, **options):
    """The result, which must give the source's outputs, replay, and be what a second run makes of it."""
    result = optimize(source, **options)
    model = result.to_onnx()
    if checked:
        onnx.checker.check_model(model, full_check=True)
    for feeds in all_feeds:
        wanted = open_session(source).run(None, feeds)
        for is_deployed in {False, deployed}:
            for want, got in zip(wanted, open_session(model, is_deployed).run(None, feeds), strict=True):
                assert np.shape(got) == np.shape(want)
                np.testing.assert_allclose(got, want, 1e-5, 1e-6)
    assert replay(source, result.rewrites) == model.graph
    if "assume" not in options:
        again = optimize(model, skip=options.get("skip", ()))
        assert again.rewrites == []
        assert again.to_onnx() == model
    return model
