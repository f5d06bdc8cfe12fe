"""A copy of a model in which each operation that rounds makes a random error in the last bits.

The outputs of that copy scatter as far as rounding can move them, element by element: little for a small element beside
a large one, and much for what is left of terms that cancel. This is known as Monte Carlo arithmetic.
"""

from __future__ import annotations

from copy import deepcopy
from itertools import count
from random import Random
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, inliner, numpy_helper, shape_inference

from onnxwright.ir import dtype_of
from onnxwright.ops.traits import DISCONTINUOUS, NEVER_ROUNDS, QUANTIZERS

ERRORS: dict[int, float] = {TensorProto.FLOAT16: 2.0**-10, TensorProto.FLOAT: 2.0**-19, TensorProto.DOUBLE: 2.0**-34}
"""The relative error of one operation. It leaves room for long sums, which a runtime does not add up in float16."""

_COMPUTED_NEAR_ONE = {"Celu", "Elu", "Gelu", "LogSoftmax", "Mish", "Selu", "Sigmoid", "Softplus"}
"""Their small results are differences of numbers near 1, so their error is absolute too."""
_WITH_EXACT_PARAMETERS = {"DequantizeLinear", "Pow", "Resize", "Upsample"}
"""Only their first input is shaken. An exponent that is no longer whole would give NaN, and a scale another shape."""


def shaken(model: ModelProto, least_error: float = 0.0, seed: int = 0) -> ModelProto:
    """Each run of the copy makes other errors, and each session repeats the same ones.

    The runtime's generator is linear, so the errors of two nodes stay related from run to run. Another seed ends that.
    """
    copy = inliner.inline_local_functions(model) if model.functions else deepcopy(model)
    _forget_sizes(copy.graph)
    copy = shape_inference.infer_shapes(copy)
    opset = next((entry.version for entry in copy.opset_import if entry.domain in ("", "ai.onnx")), 0)
    _Shaker(opset, least_error, Random(seed)).shake_graph(copy.graph, {})
    return copy


def _forget_sizes(graph: GraphProto) -> None:
    """Clears the declared sizes. The runtime plans buffers by them, so a wrong one could break the copy alone."""
    for declared in (*graph.input, *graph.value_info, *graph.output):
        for size in declared.type.tensor_type.shape.dim:
            size.Clear()
    for node in graph.node:
        for body in _bodies(node):
            _forget_sizes(body)


def _bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _rounds(node: NodeProto, types: dict[str, int]) -> bool:
    if node.op_type == "Cast":
        return ERRORS.get(types.get(node.output[0], 0), 0) > ERRORS.get(types.get(node.input[0], 0), 1)
    is_exact = any(node.op_type in trait for trait in (NEVER_ROUNDS, DISCONTINUOUS, QUANTIZERS))
    return not is_exact and not _bodies(node) and any(types.get(name) in ERRORS for name in node.input)


class _Shaker:
    def __init__(self, opset: int, least_error: float, seeds: Random) -> None:
        self._opset, self._least_error, self._seeds, self._numbers = opset, least_error, seeds, count(1)
        self._nodes: list[NodeProto] = []

    def shake_graph(self, graph: GraphProto, outer_types: dict[str, int]) -> None:
        types = outer_types | {tensor.name: tensor.data_type for tensor in graph.initializer}
        types |= {
            note.name: note.type.tensor_type.elem_type for note in (*graph.input, *graph.value_info, *graph.output)
        }
        outer_nodes, self._nodes = self._nodes, []
        for node in graph.node:
            for body in _bodies(node):
                self.shake_graph(body, types)
            if _rounds(node, types):
                self._shake_node(node, types)
            else:
                self._nodes.append(node)
        del graph.node[:]
        graph.node.extend(self._nodes)
        self._nodes = outer_nodes

    def _shake_node(self, node: NodeProto, types: dict[str, int]) -> None:
        for index, name in enumerate(node.input[:1] if node.op_type in _WITH_EXACT_PARAMETERS else node.input):
            if types.get(name) in ERRORS:
                node.input[index] = self._shake(name, types[name])
        self._nodes.append(node)
        name = node.output[0]
        if types.get(name) in ERRORS:
            node.output[0] = value = self._new_name()
            if node.op_type in _COMPUTED_NEAR_ONE:
                value = self._add("Add", value, self._noise(value, types[name], around=0))
            self._shake(value, types[name])
            self._nodes[-1].output[0] = name

    def _shake(self, value: str, elem_type: int) -> str:
        if self._error(elem_type) == ERRORS[TensorProto.FLOAT16] and self._opset >= 9:
            # Below its least normal number float16 has steps of a fixed size, and ordinary values get there.
            least = self._add("Mul", self._add("Sign", value), self._constant(2.0**-14, elem_type))
            value = self._add("Add", value, self._add("Mul", least, self._noise(value, elem_type, around=0)))
        return self._add("Mul", value, self._noise(value, elem_type, around=1))

    def _error(self, elem_type: int) -> float:
        return max(ERRORS[elem_type], self._least_error)

    def _noise(self, like: str, elem_type: int, around: float) -> str:
        """A tensor shaped like `like`, whose elements lie one error above or below `around`, at random."""
        seed, half = self._seeds.randrange(1, 1 << 24), self._constant(0.5, TensorProto.FLOAT)
        if self._opset < 12:
            coins = self._add(
                "Less", self._add("RandomUniformLike", like, dtype=TensorProto.FLOAT, seed=1.0 * seed), half
            )
        else:  # onnxruntime has no other random operator from opset 22 on.
            self._add("Dropout", like, half, self._constant(True, TensorProto.BOOL), seed=seed)
            self._nodes[-1].output.append(coins := self._new_name())
        error = self._error(elem_type)
        step = self._add("Mul", self._add("Cast", coins, to=elem_type), self._constant(2 * error, elem_type))
        return self._add("Add", step, self._constant(around - error, elem_type))

    def _constant(self, number: float, elem_type: int) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.array(number, dtype_of(elem_type))))

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(op, inputs, [name := self._new_name()], **attributes))
        return name

    def _new_name(self) -> str:
        return f"shaken/{next(self._numbers)}"
