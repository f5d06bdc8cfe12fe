"""The executor: nodes are bound to kernels once, and then run over a list of slots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto

from onnxwright.build import GraphBuilder
from onnxwright.errors import ExecutionError, LimitError, OnnxwrightError, UnsupportedError
from onnxwright.ir import Graph, Node, Tensor, Value
from onnxwright.ops.kernels import Bound, bind
from onnxwright.ops.traits import RANDOM
from onnxwright.plan.control import CONTROL_FLOW
from onnxwright.plan.functions import DOMAIN
from onnxwright.plan.inplace import bind_in_place
from onnxwright.plan.liveness import ScheduledNode, schedule
from onnxwright.plan.weights import SparseTensor, Weights, read_only, stored
from onnxwright.serde import find_function, instantiate, standard_domain

MAX_CALL_DEPTH = 100

_RANDOM = RANDOM | {"Dropout"}


@dataclass(frozen=True)
class Environment:
    builder: GraphBuilder
    weights: Weights
    opsets: Mapping[str, int]
    """The model's, or those of the function that is being called."""
    depth: int = 0


class _Instruction(NamedTuple):
    kernel: Bound
    inputs: list[int]
    outputs: list[int]
    released: list[int]
    node: Node


class Program:
    """Computes `outputs` from `inputs`. What depends on constants alone is computed once, here."""

    def __init__(
        self,
        environment: Environment,
        nodes: Sequence[Node],
        inputs: Sequence[Value | None],
        outputs: Sequence[Value],
        initializers: Mapping[Value, Tensor],
    ) -> None:
        # An omitted input reads the slot of None, and an omitted output goes to that of its node.
        slots: dict[Value | Node | None, int] = defaultdict(count(len(inputs)).__next__)
        slots.update({value: slot for slot, value in enumerate(inputs) if value and value.const is None})
        known: dict[Value | Node | None, Any] = {None: None}

        def load(values: Sequence[Value | None]) -> None:
            for value in values:
                if value and value not in slots and (tensor := value.const or initializers.get(value)):
                    known[value] = environment.weights.read(value.name, tensor)

        self._steps = []
        for scheduled in schedule(nodes, outputs):
            node, reads, released = scheduled
            kernel, is_pure = bind_node(environment, scheduled)
            load(reads)
            if is_pure and all(value in known for value in reads):
                known.update(run_once(node, kernel, [known[value] for value in reads]).items())
                for value in released:
                    if value not in slots:
                        known.pop(value, None)
            else:
                written = [slots[value or node] for value in node.outputs]
                freed = [slots[value] for value in released if value not in known]
                self._steps.append(_Instruction(kernel, [slots[value] for value in reads], written, freed, node))
        load(outputs)
        self._outputs = [slots[value] for value in outputs]
        self._preset = [known.get(key) for key, slot in slots.items() if slot >= len(inputs)]

    def run(self, arguments: Sequence[Any], seconds: dict[Node, float] | None = None) -> list[Any]:
        slots = [*arguments, *self._preset]
        clock = perf_counter()
        for kernel, inputs, outputs, released, node in self._steps:
            try:
                results = kernel(*[slots[slot] for slot in inputs])
            except OnnxwrightError:
                raise
            except Exception as error:
                raise _failure(node, [slots[slot] for slot in inputs], error) from error
            for slot, result in zip(outputs, results):
                slots[slot] = result
            for slot in released:
                slots[slot] = None
            if seconds is not None:
                start, clock = clock, perf_counter()
                seconds[node] = clock - start
        return [slots[slot] for slot in self._outputs]


def run_once(node: Node, kernel: Bound, arguments: list[Any]) -> dict[Value, Any]:
    try:
        results = kernel(*arguments)
    except Exception as error:
        raise _failure(node, arguments, error) from error
    return {value: _frozen(result) for value, result in zip(node.outputs, results) if value}


def _frozen(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_frozen, result))
    return read_only(result) if isinstance(result, np.ndarray) else result


def _failure(node: Node, arguments: Sequence[Any], error: Exception) -> ExecutionError:
    given = [
        f"{value.name!r} {argument.dtype}{list(argument.shape)}"
        for value, argument in zip(node.inputs[:6], arguments)
        if value and isinstance(argument, np.ndarray)
    ]
    cause = " ".join(str(error).split()) or type(error).__name__
    return ExecutionError(f"{node} failed: {cause} (its inputs: {', '.join(given) or 'none'})")


def bind_node(environment: Environment, scheduled: ScheduledNode) -> tuple[Bound, bool]:
    """A kernel that takes what the node reads, and whether it is sure to give equal results for equal arguments."""
    node, opset = scheduled.node, environment.opsets.get(scheduled.node.domain, 0)
    if node.op in CONTROL_FLOW:
        bodies = {body.attribute: _body(environment, scheduled, body) for body in node.bodies}
        return CONTROL_FLOW[node.op](node, bodies, environment.builder, opset), False
    if node.op == "Constant" and "sparse_value" in node.attrs:
        sparse = AttributeProto.FromString(node.attrs["sparse_value"].proto).sparse_tensor
        return lambda: (SparseTensor(sparse).array(),), True
    if find_function(environment.builder.model, node):
        return _call(environment, scheduled)
    kernel = bind(node.op, node.attrs, opset, len(node.outputs), fallback=True, quiet=False)
    if kernel is None:
        raise UnsupportedError(f"{node} cannot run: the executor has no kernel for it in opset {opset}")
    return kernel, node.op not in _RANDOM


def _body(environment: Environment, scheduled: ScheduledNode, body: Graph) -> Callable[..., list[Any]]:
    """Takes the reads of its owner and then its own inputs. A branch that is never taken is never bound."""

    @cache
    def program(given: int) -> Program:
        inputs = [value for value in body.inputs if given == len(body.inputs) or value not in body.defaults]
        if given != len(inputs):
            raise ValueError(f"its body takes {len(inputs)} inputs, not {given}")
        return Program(environment, body.ordered(), [*scheduled.reads, *inputs], body.outputs, stored(body))

    return lambda *arguments: program(len(arguments) - len(scheduled.reads)).run(arguments)


def _call(environment: Environment, scheduled: ScheduledNode) -> tuple[Bound, bool]:
    call, model = scheduled.node, environment.builder.model
    function = find_function(model, call)
    assert function is not None
    if environment.depth >= MAX_CALL_DEPTH:
        raise LimitError(f"function {function.name!r} calls itself, or calls nest more than {MAX_CALL_DEPTH} deep")
    opsets = {**environment.opsets, **{standard_domain(entry.domain): entry.version for entry in function.opset_import}}
    nodes, outputs = instantiate(function, call, model)
    if call.domain == DOMAIN and len(outputs) == 1 and (fused := bind_in_place(call, outputs[0], opsets.get("", 0))):
        return fused, True
    program = Program(
        replace(environment, opsets=opsets, depth=environment.depth + 1), nodes, scheduled.reads, outputs, {}
    )
    return lambda *arguments: tuple(program.run(arguments)), False
