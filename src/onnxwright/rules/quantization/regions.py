"""Which activations are rounded to a fixed grid, so that a network stays in integers from one layer to the next."""

from __future__ import annotations

from collections.abc import Collection

from onnxwright.analysis.neighbours import data_inputs, read_by
from onnxwright.ir import Graph, Node, Value
from onnxwright.ops.traits import VIEWS
from onnxwright.rules.quantization.layers import Layer, LayerKind

SELECTING = VIEWS | {"DepthToSpace", "MaxPool", "Slice", "Transpose"}
"""These operators only select elements, so their results stay on the grid of their inputs."""
_COMBINING = {"Add", "AveragePool", "Concat", "GlobalAveragePool"}
_CLAMPS = ("Relu", "Clip")


class IntegerRegion:
    """The nodes that compute in integers, around layers whose activations have a grid."""

    def __init__(self, graph: Graph, layers: Collection[Layer]) -> None:
        self.nodes: dict[Node, Node | None] = {}
        """The nodes whose results are rounded, in order, each with the clamp before the rounding, if there is one."""
        self.values = dict.fromkeys(layer.x for layer in layers)
        """All values that are rounded to a grid."""
        convolutions = {layer.node for layer in layers if layer.kind is LayerKind.CONVOLUTION}
        nodes = graph.ordered()
        wanted = {node.operand() for node in convolutions}
        for node in reversed(nodes):
            if (_keeps_integers(node) or node.op in _CLAMPS) and node.output in wanted:
                wanted.update(data_inputs(node))
        made: set[Value] = set()
        for node in nodes:
            if node not in convolutions and not (_keeps_integers(node) and self.values.keys() >= {*data_inputs(node)}):
                continue
            clamp = None if node.op in SELECTING else read_by(node.output, *_CLAMPS)
            clamp = clamp if clamp and all(bound.const for bound in clamp.operands[1:]) else None
            result = (clamp or node).output
            # A sum is only worth its rounding on the way to a convolution. Selecting loses nothing.
            if node in convolutions or result in wanted or (node.op in SELECTING and node.operand() in made):
                self.nodes[node] = clamp
                self.values[result] = None
                made.add(result)


def _keeps_integers(node: Node) -> bool:
    return (node.op in SELECTING or node.op in _COMBINING) and len(node.outputs) == 1


def gives_output(layer: Layer) -> bool:
    """Whether an output of the model would be left with 256 values if the layer's result were rounded."""
    value = layer.result
    while not value.is_output and (reader := read_by(value, *_CLAMPS, *SELECTING)):
        value = reader.output
    return value.is_output
