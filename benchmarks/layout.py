"""CPU time of the pass that chooses the order of axes, in µs for each node."""

import time

import numpy as np
from measure import row

from onnxwright import GraphBuilder
from onnxwright.rules.layout.choosing import ChooseAxisOrder
from onnxwright.serde import collection_paused

FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def no_transposes(op, x, weight, scale):
    return op.Tanh(op.Conv(x, weight))


def many_regions(op, x, weight, scale):
    return op.Conv(op.Transpose(op.Relu(op.Transpose(x, perm=LAST)), perm=FIRST), weight)


def one_region(op, x, weight, scale):
    return op.Add(x, op.Transpose(op.Conv(op.Transpose(x, perm=FIRST), weight), perm=LAST))


def nothing_to_gain(op, x, weight, scale):
    return op.Add(
        x, op.Transpose(op.LayerNormalization(op.Transpose(op.Conv(x, weight), perm=LAST), scale), perm=FIRST)
    )


def _per_node(layer, nodes):
    g = GraphBuilder()
    x = g.inp("x", np.float32, ["n", 3, 3, 3])
    constants = g.init(np.ones((3, 3, 1, 1), np.float32)), g.init(np.ones(3, np.float32))
    while len(g.graph.nodes) < nodes:
        x = layer(g.op, x, *constants)
    g.out(x)
    start = time.process_time()
    ChooseAxisOrder().run(g)
    return (time.process_time() - start) / nodes * 1e6


def run(models, folder, options):
    sizes = (10_000, 100_000, 1_000_000)[: 3 if options.million else 2]
    row("graph", *(f"{nodes:,}" for nodes in sizes))
    for layer in (no_transposes, nothing_to_gain, many_regions, one_region):
        with collection_paused():
            row(layer.__name__, *(_per_node(layer, nodes) for nodes in sizes))
