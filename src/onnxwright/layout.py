"""Named layouts, and the passes that clear conversions between them. docs/layout.md is the manual."""

from onnxwright.rules.layout.choosing import ChooseAxisOrder
from onnxwright.rules.layout.named import Domain, SimplifyDomainConversion, decode, encode

Feature, Filter, DepthwiseFilter, Bias, Matrix = Domain

__all__ = [
    "Bias",
    "ChooseAxisOrder",
    "DepthwiseFilter",
    "Domain",
    "Feature",
    "Filter",
    "Matrix",
    "SimplifyDomainConversion",
    "decode",
    "encode",
]
