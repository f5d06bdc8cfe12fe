"""CPU time of the region pass for each node, on graphs of two sizes: python benchmarks/layout.py [NODES]"""

import sys
import time

import numpy as np

from onnxwright import GraphBuilder
from onnxwright.layout import ChooseAxisOrder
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


def measure(layer, nodes):
    g = GraphBuilder()
    x = g.inp("x", np.float32, ["n", 3, 3, 3])
    constants = g.init(np.ones((3, 3, 1, 1), np.float32)), g.init(np.ones(3, np.float32))
    while len(g.graph.nodes) < nodes:
        x = layer(g.op, x, *constants)
    g.out(x)
    start = time.process_time()
    ChooseAxisOrder().run(g)
    return (time.process_time() - start) / nodes * 1e6


if __name__ == "__main__":
    largest = int(sys.argv[1]) if sys.argv[1:] else 100_000
    for layer in (no_transposes, many_regions, one_region, nothing_to_gain):
        with collection_paused():
            figures = [f"{measure(layer, nodes):5.1f} µs at {nodes:,}" for nodes in (largest // 10, largest)]
        print(f"{layer.__name__:16}", *figures, sep="   ")
