"""Tries choices on a copy of the model, and measures their error on the items that were held out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import sqrt

import numpy as np

from onnxwright.build import GraphBuilder
from onnxwright.calibration.items import Items
from onnxwright.ir import Change, Model, Node, Value, clone_graph
from onnxwright.plan.array_store import ArrayStore
from onnxwright.plan.stepwise import sweep
from onnxwright.rewrite import Draft
from onnxwright.rules.quantization.choices import Choices
from onnxwright.rules.quantization.conversion import convert
from onnxwright.rules.quantization.forms import Forms
from onnxwright.verify.closeness import count_values
from onnxwright.verify.loss import Distance, distance, relative_error


class QuantizedCopy:
    """A quantized copy of a model."""

    def __init__(self, forms: Forms, choices: Choices) -> None:
        source = forms.op.model
        self.source = forms.op.builder
        self.counterparts: dict[Value, Value] = {}
        """For a value of the source, the one that stands for it in the copy."""
        self.last_nodes: dict[Node, Node] = {}
        """For a node of the source, the last of those that one record replaced together with it."""
        model = Model(clone_graph(source.graph, self.counterparts), dict(source.opsets), source.ir_version)
        model.functions, model.assumptions = source.functions, source.assumptions
        for value in source.keeper.operands:
            model.keep(self.counterparts[value])
        self._originals = {copy: value for value, copy in self.counterparts.items()}
        self.builder = GraphBuilder(model)
        self.builder.refresh_shapes()
        model.observers.append(self._follow)
        op = Draft.of(self.builder)
        op.target = forms.op.target
        convert(type(forms)(op), choices)

    def _follow(self, change: Change) -> None:
        for old, new in change.redirects.items():
            if original := self._originals.get(old):
                self.counterparts[original], self._originals[new] = new, original
                for gone in (self._originals.get(value) for node in change.removed for value in node.outputs if value):
                    if gone and gone.producer and original.producer:
                        self.last_nodes.setdefault(gone.producer, original.producer)


class SourceOutputs:
    """The source's outputs on some items."""

    def __init__(self, source: GraphBuilder, items: Items, store: ArrayStore) -> None:
        self.items, self._store = items, store
        self._outputs = {
            value.name: column for value, column in sweep(source, items.columns, source.graph.outputs, store)
        }

    def main_output(self, errors: Mapping[str, float]) -> str:
        """The output with the most error in total, such as a language model's logits and not its cache."""
        return max(
            errors, key=lambda name: errors[name] ** 2 * count_values(next(iter(self._outputs.get(name, [None]))))
        )

    def measure(self, quantized: QuantizedCopy) -> dict[str, list[Distance]]:
        """For each output, the distance on each item."""
        outputs = quantized.builder.graph.outputs
        found: dict[str, list[Distance]] = {value.name: [] for value in outputs}
        for value, column in sweep(quantized.builder, self.items.columns, outputs, self._store):
            found[value.name] = list(map(distance, self._outputs[value.name], column))
        return found


def likely_bound(distances: Sequence[Distance]) -> float:
    """The error plus its standard error, since the items are only a sample of those that the model will see."""
    error, count = relative_error(distances), len(distances)
    if count < 2 or not 0 < error < np.inf:
        return error
    differences, sources = np.array(distances).T
    deviations = differences / differences.mean() - sources / sources.mean()
    return error * (1 + float(deviations.std(ddof=1)) / sqrt(count) / 2)
