"""The version of the file format."""

from __future__ import annotations

from onnxwright.build import GraphBuilder
from onnxwright.build.versions import lowest_ir_version
from onnxwright.ir import Header, Patch
from onnxwright.rewrite import Stage


class LowerIRVersion:
    """The IR version becomes the lowest that the model's contents need

    A runtime refuses any model with a newer IR version than it knows.
    """

    name = "LowerIRVersion"
    stage = Stage.LATE

    def run(self, builder: GraphBuilder) -> bool:
        model = builder.model
        needed = lowest_ir_version(model, at_most=model.ir_version)
        if needed < model.ir_version:
            builder.commit(Patch(self.name, model.graph, {}, header=Header(ir_version=needed)))
            return True
        return False
