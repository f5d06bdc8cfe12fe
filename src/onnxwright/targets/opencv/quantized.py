"""OpenCV cannot run many networks whose activations are quantized, such as ResNet-50."""

from onnxwright.rules.quantization.forms import FloatForms

FORMS = FloatForms
