"""One node, run by a kernel and by onnxruntime."""

import numpy as np
from onnx import helper, numpy_helper
from support import run

from onnxwright.ir import UNKNOWN, MemoryTensor, attributes, elem_type_of
from onnxwright.ops.folding import fold
from onnxwright.ops.kernels import bind


def i64(*values):
    return np.array(values, np.int64)


def noise(*shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape) if np.dtype(dtype).kind == "f" else rng.integers(-9, 10, shape)
    return np.asarray(values > 0 if dtype is bool else values).astype(dtype)


def frozen(array):
    array = np.array(array)
    array.flags.writeable = False
    return array


def tensors(inputs):
    return [None if x is None else MemoryTensor.of(frozen(x)) for x in inputs]


def our_attributes(attrs):
    return attributes({name: MemoryTensor.of(v) if isinstance(v, np.ndarray) else v for name, v in attrs.items()})


def by_kernel(op, inputs, opset=18, outputs=1, **attrs):
    kernel = bind(op, our_attributes(attrs), opset, outputs, fallback="::" in op)
    return kernel(*[None if x is None else frozen(x) for x in inputs])


def by_folding(op, inputs, opset=18, outputs=1, exact=False, **attrs):
    return fold(op, our_attributes(attrs), opset, tensors(inputs), [UNKNOWN] * outputs, exact)


def by_runtime(op, inputs, opset=18, outputs=1, **attrs):
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feeds = {name: np.array(x) for name, x in zip(names, inputs) if name}
    attrs = {name: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for name, v in attrs.items()}
    domain, _, op = op.rpartition("::")
    node = helper.make_node(op, names, [f"y{index}" for index in range(outputs)], domain=domain, **attrs)
    declared = [helper.make_tensor_value_info(name, elem_type_of(x.dtype), x.shape) for name, x in feeds.items()]
    graph = helper.make_graph([node], op, declared, list(map(helper.make_empty_tensor_value_info, node.output)))
    opsets = [helper.make_opsetid(*entry) for entry in {domain: 1, "": opset}.items()]
    return run(helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds)


def assert_agree(actual, expected, exact=False, label=""):
    for ours, theirs in zip(actual, expected, strict=True):
        assert type(ours) is np.ndarray
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
        if exact or ours.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, label)
            if ours.dtype.kind == "f":
                assert np.array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[theirs == 0])), label
        else:
            tolerance = 4e-3 if ours.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=label)
