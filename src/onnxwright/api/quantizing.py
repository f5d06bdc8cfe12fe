"""What `dtype="int8"` and `"int4"` add to a run, after all other rewrites: choose, measure, and record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxwright.api.on_demand import OnDemand
from onnxwright.api.options import Options
from onnxwright.build import GraphBuilder
from onnxwright.errors import ExecutionError, UnsupportedError, UsageError
from onnxwright.rewrite import Draft
from onnxwright.rules.opset import raise_opset
from onnxwright.rules.quantization.choices import Choice, choose_without_data
from onnxwright.rules.quantization.conversion import convert
from onnxwright.rules.quantization.forms import Forms
from onnxwright.rules.quantization.layers import Layer, LayerKind, find_weights, is_quantized, unpack_gemms
from onnxwright.targets import find_forms
from onnxwright.verify.loss import LayerLoss, Loss
from onnxwright.verify.runtime import Feeds

if TYPE_CHECKING:
    from onnxwright import calibration
else:
    calibration = OnDemand("calibration")


class Quantized(NamedTuple):
    loss: Loss
    held_out: Sequence[Feeds]
    """Some of the items that the loss was measured on."""


def quantize(builder: GraphBuilder, options: Options) -> Quantized:
    op = Draft.of(builder)
    op.target = op.target.permissive()
    forms = find_forms(op.target)(op)
    was_quantized = is_quantized(builder.model)
    _require_opset(forms, options)
    if not was_quantized:
        unpack_gemms(forms.op)
    if options.calibration is None:
        (weights, choices), measured = choose_without_data(forms, options.bits), None
    else:
        settings = options.calibration, options.bits, options.max_error, options.progress
        try:
            weights, choices, measured = calibration.calibrate(forms, *settings)
        except (ExecutionError, UnsupportedError) as error:
            raise ExecutionError(f"calibration cannot run the model: {error}") from error
    done = convert(forms, choices)

    layers = sorted((layer for weight in weights for layer in weight.layers), key=lambda layer: layer.node.order())
    chosen = {layer: done[layer.key] for layer in layers if layer.key in done}
    described = [_described(layer, chosen.get(layer), measured.shares if measured else {}) for layer in layers]
    notes = list(_notes(forms, options, chosen, was_quantized, is_measured=measured is not None))
    if measured is None:
        return Quantized(Loss(described, notes=notes), ())
    return Quantized(Loss(described, measured.errors, measured.items, measured.main_output, notes), measured.examples)


def _require_opset(forms: Forms, options: Options) -> None:
    model, needed = forms.op.model, forms.opsets[options.bits]
    if model.opset < needed and find_weights(model):
        if needed > (newest := forms.op.target.opset or needed):
            raise UsageError(f"dtype {options.dtype!r} needs opset {needed} for this target, not {newest}")
        raise_opset(forms.op.builder, needed)


def _described(layer: Layer, choice: Choice | None, shares: Mapping[Layer, float]) -> LayerLoss:
    precision = f"int{choice.rounded.scheme.bits}" if choice else "float"
    return LayerLoss(layer.name, layer.node.op, precision, shares.get(layer))


def _notes(
    forms: Forms, options: Options, chosen: Mapping[Layer, Choice], was_quantized: bool, is_measured: bool
) -> Iterator[str]:
    """What users should know, and can do something about."""
    if was_quantized:
        yield "the model was quantized already, so only tables that were still in floats could be"
    if not chosen:
        has_defaults = any(len(tensor.shape) > 1 for tensor in forms.op.model.graph.defaults.values())
        yield "no weight was quantized" + "; those that are also inputs are no constants" * has_defaults
        return
    if options.calibration is None:
        yield "the error was not measured; to measure and lower it, give real inputs with --calibration"
    if not forms.quantizes_activations:
        yield "the weights got smaller, but this target computes in floats, so the model gets no faster"
    elif options.calibration is None:
        kinds = {layer.kind for layer in chosen}
        if LayerKind.CONVOLUTION in kinds:
            yield "convolutions got smaller, but need --calibration to get faster"
        if LayerKind.PRODUCT in kinds and options.bits == 8 and not forms.scales_at_run_time:
            yield "products got smaller, but need --calibration to compute in integers on this target"
    elif any(layer.kind is LayerKind.CONVOLUTION for layer in chosen) and not any(c.has_grid for c in chosen.values()):
        yield "convolutions got smaller, but compute in floats, since integers would not make this model faster"
    if options.calibration is not None and not is_measured:
        yield "the error was not measured, since that takes a second item of calibration data"
    if options.target is None:
        yield "these are the standard forms; onnxruntime is faster and closer with --target onnxruntime"
