"""What each operator computes, in NumPy. Constant folding and the plan executor share these kernels."""

from onnxwright.ops.kernels.registry import Bound, bind

__all__ = ["Bound", "bind"]
