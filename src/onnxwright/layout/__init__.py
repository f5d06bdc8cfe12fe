"""Named layouts, and the passes that clear conversions between them."""

from collections.abc import Mapping

from onnxwright.build import GraphBuilder
from onnxwright.rewrite import Pass, Pattern

RULES: list[Pattern | Pass] = []


def set_layouts(builder: GraphBuilder, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    raise NotImplementedError
