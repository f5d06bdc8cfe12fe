"""Inference of types and symbolic shapes over a graph, kept current by observing commits."""

from onnxwright.ops.call import Call
from onnxwright.ops.contents import constant_type
from onnxwright.shapes.inference import Inference
from onnxwright.shapes.inputs import fix_inputs
from onnxwright.shapes.policy import declare
from onnxwright.shapes.public import ShapeInference

__all__ = ["Call", "Inference", "ShapeInference", "constant_type", "declare", "fix_inputs"]
