"""Stores and computes a model in float16 where that is safe. docs/deployment.md has the rules."""

from onnxwright.rules.precision.conversion import ConvertToFloat16

__all__ = ["ConvertToFloat16"]
