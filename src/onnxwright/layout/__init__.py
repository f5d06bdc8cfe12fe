"""Named layouts, and the passes that clear conversions between them. docs/layout.md is the manual."""

from onnxwright.layout.borders import set_layouts
from onnxwright.layout.choosing import ChooseAxisOrder, shape_of_transpose
from onnxwright.layout.named import Domain, SimplifyDomainConversion, decode, encode
from onnxwright.rewrite import Pass, Pattern

Feature, Filter, DepthwiseFilter, Bias, Matrix = Domain

RULES: list[Pattern | Pass] = [SimplifyDomainConversion(), ChooseAxisOrder(), shape_of_transpose]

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
    "set_layouts",
]
