"""How time and memory grow with the node count, on graphs in which about half of the nodes can go."""

import numpy as np
from measure import in_fresh_process, row

from onnxwright import GraphBuilder


def _block(g, x, number):
    """Ten nodes: transposes around element-wise work, a computed view, and an identity."""
    op = g.op
    t = op.Transpose(op.Sin(op.Mul(op.Transpose(x, perm=[0, 2, 1]), number + 2)), perm=[0, 2, 1])
    target = op.Concat(op.Gather(op.Shape(t), [0]), np.array([6, 4]), axis=0)
    return op.Identity(op.Softmax(op.Reshape(t, target)))


def _deep(g, x, blocks):
    for number in range(blocks):
        x = _block(g, x, number)
    return x


def _wide(g, x, blocks):
    return g.op.Concat(*(_block(g, x, number) for number in range(blocks)), axis=1)


def run(models, folder, options):
    row("graph", "nodes", "work_s", "peak_mb", "growth")
    for form in (_deep, _wide):
        before = None
        for nodes in (10_000, 100_000, 1_000_000)[: 3 if options.million else 2]:
            g, source = GraphBuilder(), folder / "graph.onnx"
            g.out(form(g, g.inp("x", np.float32, ["batch", 6, 4]), nodes // 10))
            g.save(source)
            del g
            work = "optimize(source).save(out)"
            cost = in_fresh_process(
                "from onnxwright import optimize", work, source, folder / "out.onnx", options.repeat
            )
            row(form.__name__[1:], nodes, cost.work_s, round(cost.peak_mb), cost.work_s / before if before else "")
            before = cost.work_s
