"""Two passes over the calibration items: one to balance the channels, and one to choose grids and round weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxwright.calibration import statistics
from onnxwright.calibration.feedback import round_with_feedback
from onnxwright.calibration.items import Items
from onnxwright.ir import Array, Value
from onnxwright.plan.array_store import ArrayStore, Column
from onnxwright.plan.stepwise import sweep
from onnxwright.rules.quantization.balancing import Imbalance, balance_channels
from onnxwright.rules.quantization.choices import Choice, Choices
from onnxwright.rules.quantization.forms import Forms, Grid
from onnxwright.rules.quantization.layers import Layer, LayerKind, Weight, find_weights
from onnxwright.rules.quantization.regions import SELECTING, IntegerRegion, gives_output
from onnxwright.rules.quantization.rounding import LEAST_SCALE, Scheme, round_to_nearest, scheme_for

_CONVOLUTIONAL = 0.1
"""Convolutions compute in integers only if they do this share of the multiplications. A ViT's single one does not."""
_EVENLY, _MOSTLY_TO_WEIGHTS = 0.5, 0.75
"""Strengths for `Imbalance`. A product on a fixed grid has no scale for each row, so its weights take more."""
_UNEVEN = 2
"""From this unevenness on, a scale for each row is worth the tenth that it adds to the time of a product."""
_TOO_UNEVEN = 16
"""From here on a fixed grid would leave a typical row fewer than 8 steps, so the activations stay in floats."""
_MAX_BIAS_STEPS = 1 << 30
"""Integer kernels hold a bias in 32 bits, in steps of the input's scale times the weight's."""


class Calibration:
    """Balances the model's channels, and then holds the choices for each weight at each precision asked for."""

    def __init__(
        self, forms: Forms, items: Items, bits: Sequence[int], store: ArrayStore, progress: Callable[[float], None]
    ) -> None:
        self._forms, self._items, self._bits, self._store = forms, items, bits, store
        self._builder = forms.op.builder
        self._balance(lambda done: progress(done / 3))
        self.weights = find_weights(self._builder.model)
        self.work: dict[Layer, float] = {}
        """The multiplications of each layer of the main graph, for one item."""
        self._options: dict[Weight, dict[int, dict[Layer, Choice]]] = {weight: {} for weight in self.weights}
        self._grids: dict[Value, Grid] = {}
        self._choose(lambda done: progress((1 + 2 * done) / 3))

    def lowest_precisions(self) -> dict[Weight, int]:
        return {weight: min(options) for weight, options in self._options.items()}

    def choices(self, bits: Mapping[Weight, int]) -> Choices:
        """A weight that is left out stays in floats."""
        chosen = [self._options[weight][count] for weight, count in bits.items()]
        layers = {layer.key: choice for options in chosen for layer, choice in options.items()}
        return Choices(layers, {value.name: grid for value, grid in self._grids.items()})

    @np.errstate(all="ignore")
    def _balance(self, progress: Callable[[float], None]) -> None:
        weights = find_weights(self._builder.model)
        readers = self._readers(weights)
        peaks, work, sizes = {}, {}, {}
        for x, column in self._sweep(readers, progress):
            for layer in readers[x]:
                peaks[layer] = statistics.channel_peaks(layer, column)
                work[layer] = statistics.multiplications(layer, column)
            sizes[x] = sum(item.size for item in column)
        self._is_convolutional = self._pays_to_convolve_in_integers(work, sizes)
        wanted = {}
        for layer, found in peaks.items():
            if layer.kind is LayerKind.PRODUCT:
                wanted[layer] = Imbalance(found, _MOSTLY_TO_WEIGHTS if self._may_have_grid(layer) else _EVENLY)
            elif self._may_have_grid(layer):
                wanted[layer] = Imbalance(found, _EVENLY)
        balance_channels(self._forms.op, weights, wanted)

    def _pays_to_convolve_in_integers(self, work: Mapping[Layer, int], sizes: Mapping[Value, int]) -> bool:
        """Weighs the gain against the conversions around activations with no integer form, such as HardSwish."""
        layers = [layer for layer in work if layer.kind is LayerKind.CONVOLUTION]
        made = {(clamp or node).output for node, clamp in IntegerRegion(self._builder.graph, layers).nodes.items()}
        entries = list(dict.fromkeys(layer.x for layer in layers if layer.x not in made))
        converted = sum(sizes[x] for x in entries[1:])  # The first is the network's input, and interrupts nothing.
        least = max(_CONVOLUTIONAL * sum(work.values()), self._forms.conversion_cost * converted)
        return sum(work[layer] for layer in layers) >= least

    def _may_have_grid(self, layer: Layer) -> bool:
        if not self._forms.quantizes_activations:
            return False
        if layer.kind is LayerKind.CONVOLUTION:
            return self._is_convolutional and not gives_output(layer)
        return not self._forms.scales_at_run_time and 8 in self._bits

    @np.errstate(all="ignore")
    def _choose(self, progress: Callable[[float], None]) -> None:
        owners = {layer: weight for weight in self.weights for layer in weight.layers}
        readers = self._readers(self.weights)
        region = IntegerRegion(
            self._builder.graph, [layer for x in readers for layer in readers[x] if self._may_have_grid(layer)]
        )
        for value, column in self._sweep({**readers, **region.values}, progress):
            if value in region.values:
                source = value.producer.operand() if value.producer and value.producer.op in SELECTING else value
                is_signed = self._forms.activation_type is np.int8
                # A transformer's largest activations are few, but much depends on them.
                may_clip = all(layer.kind is LayerKind.CONVOLUTION for layer in readers.get(value, ()))
                self._grids[value] = self._grids.get(source) or statistics.choose_grid(column, is_signed, may_clip)
            for layer in readers.get(value, ()):
                self.work[layer] = statistics.multiplications(layer, column) / len(column)
                if self.work[layer]:
                    self._choose_for(layer, owners[layer], column)
        for weight, options in self._options.items():
            for scheme in self._schemes(weight):
                # Tables, layers in subgraphs and layers that the items never reached are rounded as without data.
                known = options.setdefault(scheme.bits, {})
                rounded = next(iter(known.values())).rounded if known else round_to_nearest(weight.matrix, scheme)
                options[scheme.bits] = dict.fromkeys(weight.layers, Choice.without_data(weight, rounded)) | known

    def _choose_for(self, layer: Layer, weight: Weight, column: Column) -> None:
        unevenness = statistics.unevenness(column) if layer.kind is LayerKind.PRODUCT else 1
        # Error feedback suits one layer's inputs and would harm another's, so a shared weight gets none.
        moments = statistics.moments(layer, column) if len(weight.layers) == 1 else None
        for scheme in self._schemes(weight):
            known = self._options[weight].setdefault(scheme.bits, {})
            has_grid = scheme.bits == 8 and self._may_have_grid(layer) and unevenness < _TOO_UNEVEN
            least = self._least_scale(layer) if has_grid else LEAST_SCALE
            rounded = next(iter(known.values())).rounded if known else round_to_nearest(weight.matrix, scheme, least)
            has_grid = has_grid and bool((rounded.scale.array() >= least).all())
            choice = replace(Choice.without_data(weight, rounded), has_grid=has_grid, by_rows=unevenness >= _UNEVEN)
            if moments:
                takes_bias = layer.bias is not None or layer.kind is LayerKind.CONVOLUTION
                rounded, mean_error = round_with_feedback(
                    weight.matrix.array(), rounded, moments, takes_bias, self._store
                )
                choice = replace(choice, rounded=rounded, correction=mean_error if takes_bias else None)
            known[layer] = choice

    def _least_scale(self, layer: Layer) -> Array:
        bias = np.abs(layer.bias.tensor.array().ravel().astype(np.float64)) if layer.bias else np.zeros(1)
        return np.asarray(np.maximum(bias / self._grids[layer.x].scale / _MAX_BIAS_STEPS, LEAST_SCALE), np.float32)

    def _schemes(self, weight: Weight) -> Collection[Scheme]:
        blocks = self._forms.int4_scheme(weight.matrix.shape[0], has_data=True)
        return dict.fromkeys(scheme_for(weight, blocks if bits == 4 else None) for bits in self._bits)

    def _readers(self, weights: Iterable[Weight]) -> dict[Value, list[Layer]]:
        """The products and convolutions of the main graph, by their activations."""
        readers = defaultdict(list)
        for weight in weights:
            for layer in weight.of_kind(LayerKind.PRODUCT, LayerKind.CONVOLUTION):
                if layer.node.graph is self._builder.graph:
                    readers[layer.x].append(layer)
        return dict(readers)

    def _sweep(self, wanted: Collection[Value], progress: Callable[[float], None]) -> Iterator[tuple[Value, Column]]:
        for done, found in enumerate(sweep(self._builder, self._items.columns, wanted, self._store)):
            progress(done / len(wanted))
            yield found
