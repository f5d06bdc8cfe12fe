"""Carries out the choices, with one record for each layer and for each node that stays in integers between layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from onnx import TensorProto

from onnxwright.analysis.neighbours import data_inputs, made_by
from onnxwright.errors import Declined, LimitError, UnsupportedError
from onnxwright.ir import Node, Value
from onnxwright.ops.recipes.algebra import transpose
from onnxwright.rules.quantization.choices import Choice, Choices
from onnxwright.rules.quantization.forms import Forms
from onnxwright.rules.quantization.layers import Layer, LayerKind, layers_of
from onnxwright.rules.quantization.regions import IntegerRegion

RECORD_NAMES = {
    LayerKind.PRODUCT: "QuantizeProduct",
    LayerKind.CONVOLUTION: "QuantizeConvolution",
    LayerKind.LOOKUP: "QuantizeTable",
    LayerKind.OTHER: "QuantizeWeight",
}


def convert(forms: Forms, choices: Choices) -> dict[tuple[str, int], Choice]:
    """Returns the choices that were carried out. A layer stays as it is if the target cannot take its new form."""
    return _Conversion(forms, choices).run()


class _Conversion:
    def __init__(self, forms: Forms, choices: Choices) -> None:
        self._forms, self._op = forms, forms.op
        self._nodes = self._op.model.graph.all_nodes()
        layers = [layer for node in self._nodes for layer in layers_of(node) if layer.key in choices.layers]
        self._choices = {layer: choices.layers[layer.key] for layer in layers}
        self._region = IntegerRegion(self._op.model.graph, [layer for layer in layers if self._choices[layer].has_grid])
        self._grids = {value: choices.grids[value.name] for value in self._region.values}
        self._on_grid: dict[Value, Value] = {}
        """Maps each result that is already rounded to its grid to the same numbers in float32."""

    def run(self) -> dict[tuple[str, int], Choice]:
        by_node: dict[Node, list[Layer]] = {node: [] for node in self._region.nodes}
        for layer in self._choices:
            by_node.setdefault(layer.node, []).append(layer)
        done: dict[tuple[str, int], Choice] = {}
        for node in filter(by_node.__contains__, self._nodes):
            self._op.graph = node.graph
            layers = by_node[node]
            chosen = {layer.key: self._choices[layer] for layer in layers}
            with suppress(Declined, LimitError, UnsupportedError):
                self._commit(RECORD_NAMES[layers[0].kind] if layers else "KeepInIntegers", self._rewrite(node, layers))
                done |= chosen
        return done

    def _rewrite(self, node: Node, layers: Sequence[Layer]) -> Mapping[Value, Value]:
        if node in self._region.nodes:
            return self._in_integers(node, layers)
        layer = layers[0]
        if layer.kind is LayerKind.PRODUCT:
            return {layer.result: self._product(layer)}
        if layer.kind is LayerKind.LOOKUP:
            return {layer.result: self._lookup(layer)}
        inputs = list(node.inputs)
        for layer in layers:
            inputs[layer.position] = self._forms.op.cast(self._stored_weight(layer), layer.weight.elem_type)
        if layer.kind is LayerKind.CONVOLUTION and (bias := self._bias(layer)):
            inputs[2:] = [self._forms.op.cast(bias, layer.weight.elem_type)]
        return {old: new for old, new in zip(node.outputs, self._op.rebuild_all(node, *inputs)) if old}

    def _commit(self, name: str, redirects: Mapping[Value, Value]) -> None:
        results = {old: self._forms.op.cast(new, old.elem_type) for old, new in redirects.items()}
        self._op.commit(name, results, grows=True)
        for old, new in results.items():
            if old in self._grids:
                self._grids[new] = self._grids[old]
            if made_by(redirects[old], "DequantizeLinear"):
                self._on_grid[new] = redirects[old]

    def _product(self, layer: Layer) -> Value:
        choice = self._choices[layer]
        x = self._rounded(layer.x) if choice.has_grid else layer.x
        result = self._forms.product(x, choice.rounded, self._bias(layer), choice.by_rows)
        _name_after(result, layer.node)
        return result

    def _lookup(self, layer: Layer) -> Value:
        choice = self._choices[layer]
        steps = choice.rounded.steps if choice.is_tied else transpose(choice.rounded.steps, (1, 0))
        result = self._forms.lookup(steps, choice.rounded.scale, layer.node.operand(1), axis=int(choice.is_tied))
        _name_after(result, layer.node)
        return result

    def _in_integers(self, node: Node, layers: Sequence[Layer]) -> dict[Value, Value]:
        """Rebuilds the node with rounded inputs and a rounded result, by which runtimes recognize an integer kernel."""
        op, forms, data = self._op, self._forms, data_inputs(node)
        inputs = [*map(self._rounded, data), *node.inputs[len(data) :]]
        for layer in layers:
            rounded = self._choices[layer].rounded
            inputs[1:] = [forms.dequantized(layer.as_read(rounded.steps), rounded.scale, 0), self._bias(layer)]
        old, new = node.output, op.rebuild(node, *inputs)
        if clamp := self._region.nodes[node]:
            bounds = [bound and forms.op.cast(bound, TensorProto.FLOAT) for bound in clamp.inputs[1:]]
            old, new = clamp.output, op.rebuild(clamp, new, *bounds)
        return {old: forms.rounded(new, self._grids[old])}

    def _rounded(self, x: Value) -> Value:
        return self._on_grid.get(x) or self._op.once(("rounded", x), lambda: self._forms.rounded(x, self._grids[x]))

    def _stored_weight(self, layer: Layer) -> Value:
        rounded = self._choices[layer].rounded
        return self._forms.restored(layer.as_read(rounded.steps), rounded.scale, layer.order[-1])

    def _bias(self, layer: Layer) -> Value | None:
        """The layer's bias with its correction, as a float32 vector."""
        op, correction = self._op, self._choices[layer].correction
        if layer.bias is None:
            return None if correction is None else op.constant(correction)
        bias = self._forms.op.cast(op.view(layer.bias, layer.sizes[-1:]), TensorProto.FLOAT)
        return bias if correction is None else op.Add(bias, correction)


def _name_after(result: Value, original: Node) -> None:
    """The last new node takes the old one's name and metadata, by which users and profilers find the layer."""
    if result.producer:
        result.producer.name, result.producer.source = original.name, original.source
