"""Raises a model to a later opset. docs/opsets.md lists what changes."""

from onnxwright.passes.opset.raising import highest_opset, raise_opset

__all__ = ["highest_opset", "raise_opset"]
