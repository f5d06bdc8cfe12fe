"""Weights that a model holds twice, in files and in branches."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import op_types, parse

from onnxwright import optimize, replay
from onnxwright.ir import MemoryTensor
from onnxwright.ops.recipes import equality
from onnxwright.testing import check_same_outputs

TABLE = np.random.default_rng(0).standard_normal((300, 24)).astype(np.float32)
BRANCHES = """g (bool c, int64[n,m] ids, float[n,m,24] x) => (float[n,m,?] y) {{
    y = If(c) <then_branch = a () => (float[n,m,?] p) {{ {} }}, else_branch = b () => (float[n,m,?] q) {{ {} }}>
}}"""


def _with_weights(graph, **weights):
    graph.initializer.extend(numpy_helper.from_array(array.copy(), name) for name, array in weights.items())


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_branches_share_a_weight(tmp_path, is_transposed, exact):
    first = "p = Gather(u, ids)" if is_transposed else "t = Neg(x) p = MatMul(t, u)"
    source = parse(BRANCHES.format(first, "q = MatMul(x, v)"))
    branches = {attribute.name: attribute.g for attribute in source.graph.node[0].attribute}
    _with_weights(branches["then_branch"], u=TABLE if is_transposed else TABLE.T)
    _with_weights(branches["else_branch"], v=TABLE.T)
    onnx.save(source, tmp_path / "source.onnx")
    result = optimize(tmp_path / "source.onnx", exact=exact)
    model = result.to_onnx()
    assert model.ByteSize() // TABLE.nbytes == (2 if exact and is_transposed else 1)
    assert replay(source, result.rewrites).SerializeToString() == model.graph.SerializeToString()
    assert optimize(model, exact=exact).rewrites == []
    check_same_outputs(source, model, exact=exact)


def test_a_scale_is_not_folded_into_one_of_the_two():
    source = parse("""g (int64[n,m] ids) => (float[n,m,300] y) <float s = {0.25}> {
        x = Gather(table, ids) t = Tanh(x) u = Mul(t, s) y = MatMul(u, head) }""")
    _with_weights(source.graph, table=TABLE, head=TABLE.T)
    model = optimize(source).to_onnx()
    assert model.ByteSize() < 1.1 * TABLE.nbytes and "Transpose" not in op_types(model)
    check_same_outputs(source, model)


def test_any_one_bit_tells_a_transpose_from_another_matrix(monkeypatch):
    monkeypatch.setattr(equality, "_STRIP_BYTES", 100)
    monkeypatch.setattr(equality, "PIECE_BYTES", 100)
    table = np.zeros((19, 3), np.float32)
    assert equality.is_transpose(MemoryTensor.of(table), MemoryTensor.of(table.T.copy()))
    for index in np.ndindex(table.shape):
        other = table.copy()
        other[index] = -0.0
        assert not equality.is_transpose(MemoryTensor.of(table), MemoryTensor.of(other.T.copy()))
        assert equality.is_transpose(MemoryTensor.of(other.T.copy()), MemoryTensor.of(other))
