"""tract takes 2.5 times as long over a ResNet-50 whose activations are quantized."""

from onnxwright.rules.quantization.forms import FloatForms

FORMS = FloatForms
