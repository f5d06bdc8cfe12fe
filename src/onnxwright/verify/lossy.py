"""Holds a quantized model against its source, by the error of each output as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from pathlib import Path

from onnx import TensorProto

from onnxwright import serde
from onnxwright.errors import CheckError
from onnxwright.ir import Model
from onnxwright.ops.element_types import FLOATS
from onnxwright.verify.cases import describe
from onnxwright.verify.closeness import count_values
from onnxwright.verify.interface import false_declaration, interface_difference
from onnxwright.verify.loss import Distance, distance, relative_error
from onnxwright.verify.reference import Reference
from onnxwright.verify.runtime import RunFailure
from onnxwright.verify.verdict import Verdict

TOLERANCES = {8: 0.2, 4: 0.4}
"""By the bits of the weights. Trained models tend to lose less than half of that, and a wrong weight far more."""

_NOISE_MARGIN = 2
"""A result also rounds activations: a language model loses up to 1.5 times what its rounded weights alone do."""
_BITS: dict[int, int] = {TensorProto.INT8: 8, TensorProto.UINT8: 8, TensorProto.INT4: 4, TensorProto.UINT4: 4}


def quantized_bits(source: Model, result: Model) -> int:
    """The fewest bits in the integer weights that have taken the place of the source's float ones, or 0 if none has."""
    before, after = _weights(source), _weights(result)
    if after[32] >= before[32]:
        return 0
    return next((bits for bits in (4, 8) if after[bits] > before[bits]), 0)


def _weights(model: Model) -> dict[int, int]:
    """How many elements the matrices have, by their bits. All floats count as 32."""
    counts = dict.fromkeys((4, 8, 32), 0)
    for value in {value for node in model.graph.all_nodes() for value in node.operands}:
        if value.const and len(value.const.shape) > 1:
            bits = 32 if value.const.elem_type in FLOATS else _BITS.get(value.const.elem_type, 0)
            if bits == 8 and any(reader.attrs.get("bits") == 4 for reader in value.uses):
                bits = 4
            counts[bits] = counts.get(bits, 0) + prod(value.const.shape)
    return counts


class Lossy:
    """A `Reference` for models that may be quantized. One that is not is compared as strictly as ever."""

    def __init__(self, reference: Reference, tolerance: float | None) -> None:
        self._reference, self._tolerance = reference, tolerance
        self._noises: dict[int, dict[str, list[float]]] = {}

    def compare(self, path: Path, locate: bool = True) -> Verdict:
        reference, model = self._reference, serde.load(path)
        bits = quantized_bits(reference.model, model)
        if not bits or interface_difference(reference.model.graph, model.graph):
            return reference.compare(path, locate)
        tolerance = TOLERANCES[bits] if self._tolerance is None else self._tolerance
        inputs, largest = list(map(describe, reference.feeds)), 0.0
        sensitive: set[str] = set()
        notes = [
            "the result is quantized: the error is the 2-norm of an output's difference, over that of the source's"
        ]
        for optimized, setting in ((False, ""), (True, "with onnxruntime's optimizations on, ")):
            try:
                runs = reference.run_beside(path, model, optimized)
            except RunFailure as error:
                return Verdict(f"{setting}the result does not run: {error}", inputs, 0, inf, tolerance)
            values = sum(count_values(output) for wanted, _ in runs for output in wanted.values())
            for _, found in runs:
                if problem := false_declaration(reference.model.graph, model.graph, found):
                    return Verdict(problem, inputs, values, inf, tolerance)
            for name in runs[0][0]:
                distances = [distance(wanted[name], found[name]) for wanted, found in runs]
                loss = relative_error(distances)
                if loss > tolerance and self._is_like_noise(name, distances, bits):
                    sensitive.add(name)
                elif loss > tolerance:
                    problem = f"{setting}the output {name!r} has an error of {loss:.2g} (tolerance {tolerance:.2g})"
                    hints = [] if reference.is_given else ["a quantized model is best judged on real --inputs"]
                    return Verdict(problem, inputs, values, loss, tolerance, [*notes, *hints])
                else:
                    largest = max(largest, loss)
        if not values:
            raise CheckError("nothing was compared: the source's outputs are empty or not finite on these inputs")
        if sensitive:
            notes.append(
                f"{len(sensitive)} of {len(runs[0][0])} outputs are past the tolerance, but on these made inputs the "
                "source itself is that sensitive to rounded weights; give real --inputs to measure their loss"
            )
        return Verdict("", inputs, values, largest, tolerance, notes)

    def _is_like_noise(self, name: str, distances: Sequence[Distance], bits: int) -> bool:
        """Made inputs, such as a random cache, can make a model so sensitive that no quantized one would pass.

        Each set of inputs gets an allowance of its own, so that a sensitive set hides no fault that another shows.
        """
        if self._tolerance is not None or self._reference.is_given:
            return False
        if bits not in self._noises:
            runs = self._reference.run_rounded(TensorProto.INT4 if bits == 4 else TensorProto.INT8)
            self._noises[bits] = {
                output: [relative_error([distance(wanted[output], found[output])]) for wanted, found in runs]
                for output in runs[0][0]
            }
        if all(_NOISE_MARGIN * min(noises) >= 1 for noises in self._noises[bits].values()):  # Zeros would pass.
            raise CheckError("the source is too sensitive to rounded weights to compare on made inputs; give --inputs")
        noises = [noise if noise < inf else 0 for noise in self._noises[bits][name]]
        allowed = [max(TOLERANCES[bits], _NOISE_MARGIN * noise) for noise in noises]
        scaled = [Distance(each.difference / limit**2, each.source) for each, limit in zip(distances, allowed)]
        return relative_error(scaled) <= 1
