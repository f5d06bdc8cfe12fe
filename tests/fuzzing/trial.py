"""A case's source and result, side by side in onnxruntime."""

from functools import cached_property

import numpy as np
from onnx import TensorProto

from fuzzing.inputs import feeds_for
from fuzzing.options import PRECISIONS
from fuzzing.protos import constants, nodes
from fuzzing.runtime import Runtime
from onnxwright.testing.rounding import Rounding, tensors


class Trial:
    def __init__(self, case):
        self.case, self.source, self.options = case, case.model, case.options
        self.fixes_sizes = "dims" in self.options or "shapes" in self.options
        self.result = None
        """The optimized model, once there is one."""
        self.as_written, self.as_deployed = Runtime(self.source), Runtime(self.source, deployed=True)
        self._rounding = Rounding(self.source, PRECISIONS.get(self.options.get("dtype"), TensorProto.DOUBLE))

    @cached_property
    def runs(self):
        """The inputs on which the source runs, each with its outputs."""
        runs = [(feeds, self.as_written.run(feeds)) for feeds in feeds_for(self.case)]
        return [(feeds, outputs) for feeds, outputs in runs if not isinstance(outputs, Exception)]

    def difference(self, feeds, want, got):
        """What is wrong with `got`, which is what a run gave, or None if it is `want` up to rounding."""
        if isinstance(got, Exception):
            return " ".join(str(got).split())
        return self._rounding.unexplained(feeds, want, got)

    def changed_bits(self, want, got):
        """Where outputs that agree up to rounding are not the same, or None. The sign of a zero counts.

        onnxruntime rounds to float16 only at the ends of runs of nodes, so there any rewrite may move the last bit.
        """
        for declared, wanted, found in zip(self.source.graph.output, want, got):
            for a, b in zip(tensors(wanted), tensors(found)):
                changed = (a != b) if a.dtype.kind != "f" else ((a != b) | (np.signbit(a) != np.signbit(b))) & (a == a)
                if changed.any() and not self.has_float16:
                    return f"output {declared.name!r} has {b[changed][0]!s} for {a[changed][0]!s}"
        return None

    @cached_property
    def has_float16(self):
        types = {declared.type.tensor_type.elem_type for declared in self.source.graph.input}
        types |= {tensor.data_type for tensor in constants(self.source)}
        types |= {attribute.i for node in nodes(self.source) if node.op_type == "Cast" for attribute in node.attribute}
        return TensorProto.FLOAT16 in types
