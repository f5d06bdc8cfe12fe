"""MNN gives NaN for a product with a `DequantizeLinear` by channel, and refuses quantized activations."""

from onnxwright.rules.quantization.forms import FloatForms

FORMS = FloatForms
