"""The `op` that makes nodes in a new opset, while the model is still in the old one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import partial
from typing import Any

from onnxwright.build import NodeMaker, Operand
from onnxwright.dim import Dim
from onnxwright.ir import Attributes, Graph, Model, Node, Tensor, Type, Value
from onnxwright.ops.spelling import MOVED, attribute, input_index
from onnxwright.shapes import Inference, constant_type


def with_keywords(
    op_type: str, inputs: Sequence[Value | None], attrs: Attributes, opset: int
) -> tuple[list[Operand], dict[str, Any]]:
    """A call with its parameters as keywords, which a node maker spells as its own opset does."""
    places = {name: index for name in MOVED.get(op_type, ()) if (index := input_index(op_type, name, opset))}
    moved = {name: inputs[index] for name, index in places.items() if index < len(inputs)}
    if "axes" in moved and (axes := moved["axes"]) and axes.type.shape == (0,) and op_type != "Slice":
        moved["axes"] = None
    return [None if index in places.values() else value for index, value in enumerate(inputs)], {**attrs, **moved}


class Respelling(NodeMaker):
    """Shapes are inferred only if an upgrade asks for them, and what is made here has no types before the commit."""

    def __init__(self, model: Model, opset: int, inference: Callable[[], Inference]) -> None:
        self.old, self.new = model.opset, opset
        self.model = copy(model)
        self.model.opsets = model.opsets | {"": opset}
        self.graph = model.graph
        self._inference = inference
        self._constants: dict[tuple[Graph, Hashable], Value] = {}

    def crosses(self, version: int) -> bool:
        return min(self.old, self.new) < version <= max(self.old, self.new)

    def get(self, node: Node, name: str) -> Any:
        """An attribute, or its default in the old opset."""
        return attribute(node.op, node.attrs, name, self.old)

    def type_of(self, value: Value | None) -> Type:
        assert value is not None
        self._inference()
        return value.type

    def is_never_zero(self, size: Dim) -> bool:
        return self._inference().facts(self.graph).proves_ge(size, 1)

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[:1].isupper():
            raise AttributeError(op_type)
        return partial(self._call, op_type)

    def _call(self, op_type: str, *inputs: Operand, **keywords: Any) -> Value:
        return self._make(op_type, inputs, 1, "", keywords).output

    def rebuild(
        self, node: Node, *inputs: Operand, op_type: str = "", outputs: int = 0, **keywords: Any
    ) -> Sequence[Value | None]:
        """The outputs of a copy with these changes. Attributes that have become inputs move, and None removes one."""
        count = outputs or len(node.outputs)
        made = self._make(op_type or node.op, inputs or node.inputs, count, "", {**node.attrs, **keywords})
        made.name, made.source = node.name, node.source
        for old, new in zip(node.outputs, made.outputs):
            if old and new:
                new.name = old.name
        return made.outputs

    def _constant(self, tensor: Tensor) -> Value:
        value = self._constants.setdefault((self.graph, tensor.key()), Value("constant", self.graph, tensor))
        value.type = constant_type(tensor)
        return value
