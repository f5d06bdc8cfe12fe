"""Takes a model to another opset. docs/opsets.md lists what changes."""

from onnxwright.rules.opset.raising import can_raise, raise_opset

__all__ = ["can_raise", "raise_opset"]
