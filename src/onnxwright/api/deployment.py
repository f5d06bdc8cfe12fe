"""What `opset`, `target` and `dtype` add to a run."""

from __future__ import annotations

from onnxwright.api.options import Options
from onnxwright.api.rules import Rule
from onnxwright.build import GraphBuilder


def prepare(builder: GraphBuilder, options: Options) -> list[Rule]:
    """Commit what comes before the run, and return the rules to add to it."""
    if options.opset is not None:
        from onnxwright.passes.opset import raise_opset

        raise_opset(builder, options.opset)
    return []
