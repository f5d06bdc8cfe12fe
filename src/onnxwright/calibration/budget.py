"""Measures the error of the choices, and raises the precision of the most sensitive weights until it is in bounds."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from onnxwright.calibration.blame import shares_of_layers
from onnxwright.calibration.choosing import Calibration
from onnxwright.calibration.measuring import QuantizedCopy, SourceOutputs, likely_bound
from onnxwright.errors import AccuracyError
from onnxwright.ir import Array
from onnxwright.rules.quantization.forms import Forms
from onnxwright.rules.quantization.layers import Layer, Weight
from onnxwright.verify.loss import relative_error

_PROBES_TO_REPORT, _PROBES_TO_CHOOSE = 8, 32
_WORK_TO_REPORT, _WORK_TO_CHOOSE = 1e11, 1e12
"""The multiplications to spend on probes. They decide how many items are probed, which is at least one."""


class Budget:
    """A precision for each weight, with the error that they give together. It starts at the lowest."""

    def __init__(self, forms: Forms, calibration: Calibration, source_outputs: SourceOutputs) -> None:
        self._forms, self._calibration, self._source_outputs = forms, calibration, source_outputs
        self.bits = calibration.lowest_precisions()
        """The bits of each quantized weight. A weight that stays in floats is not listed."""
        self._measure()

    def _measure(self) -> None:
        self._quantized = QuantizedCopy(self._forms, self._calibration.choices(self.bits))
        distances = self._source_outputs.measure(self._quantized)
        self.errors = {name: relative_error(found) for name, found in distances.items()}
        self._bounds = np.array([likely_bound(found) for found in distances.values()])

    def meet(self, max_error: float, progress: Callable[[float], None]) -> None:
        """Take weights from 4 bits to 8, and then from 8 bits to floats, measuring after each batch of them."""
        for bits in (4, 8):
            shares: dict[Weight, Array] = {}
            while self._bounds.max() > max_error and bits in self.bits.values():
                if not shares:
                    found = self._shares(_PROBES_TO_CHOOSE, _WORK_TO_CHOOSE)
                    shares = {weight: np.sum([found[layer] for layer in weight.layers], 0) for weight in self.bits}
                for weight in self._to_spare(shares, bits, max_error):
                    del shares[weight], self.bits[weight]
                    if bits == 4:
                        self.bits[weight] = 8
                if not self.bits:
                    raise AccuracyError(f"no layer can be quantized within an error of {max_error:g}")
                self._measure()
                progress(max_error / max(self._bounds.max(), max_error))

    def _to_spare(self, shares: dict[Weight, Array], bits: int, max_error: float) -> list[Weight]:
        """The weights to raise next: those that lose most for the time that they save, until the error should fit.

        It is at most half of the candidates, since the shares come from few items.
        """
        candidates = [weight for weight in shares if self.bits[weight] == bits]
        predicted, spared = np.minimum(self._bounds, 1) ** 2, list[Weight]()
        per_share = predicted / np.maximum(np.sum(list(shares.values()), 0), 1e-12)
        while not spared or (len(spared) < len(candidates) and predicted.max() > max_error**2):
            excess = per_share * (predicted >= min(max_error**2, predicted.max()))
            spared.append(max(candidates, key=lambda weight: excess @ shares[weight] / self._cost(weight)))
            candidates.remove(spared[-1])
            predicted = predicted - per_share * shares[spared[-1]]
        return spared

    def _cost(self, weight: Weight) -> float:
        """What a higher precision adds to the time. A layer that was not counted is charged for reading its weight."""
        return sum(self._calibration.work.get(layer) or prod(layer.sizes) for layer in weight.layers)

    def shares(self, output: str) -> dict[Layer, float]:
        """Each quantized layer's part in the squared error of an output."""
        place = list(self.errors).index(output)
        return {layer: float(row[place]) for layer, row in self._shares(_PROBES_TO_REPORT, _WORK_TO_REPORT).items()}

    def _shares(self, max_probes: int, work: float) -> dict[Layer, Array]:
        items, work_of_item = self._source_outputs.items, max(sum(self._calibration.work.values()), 1)
        probed = items.select(range(len(items))[: max(int(work / max_probes / work_of_item), 1)])
        layers = [layer for weight in self.bits for layer in weight.layers]
        return shares_of_layers(self._quantized, layers, probed, max_probes)
