"""Operators with bodies."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnxwright.dim import Dim, Expr, symbols, terms
from onnxwright.ir import Graph, Node, Type, container_type, tensor_type
from onnxwright.ops.call import Call, replaced
from onnxwright.ops.contents import BOOL, INT64, filled
from onnxwright.ops.facts import Contradiction, Facts
from onnxwright.ops.lattice import any_item, forget, join, meet
from onnxwright.shapes.declared import from_proto, noted_type
from onnxwright.shapes.walker import BodiesFail, Outcome, Walker

_MAX_ROUNDS = 8
_MAX_LOOP_DEPTH = 3
"""A loop that is nested deeper is walked once, with no shapes for what it carries: each level multiplies the work."""


def infer_bodies(walker: Walker, node: Node, call: Call, understood: bool) -> Outcome:
    outputs = [len(body.outputs) for body in node.bodies]
    inputs = [len(body.inputs) for body in node.bodies]
    given, wanted = len(node.inputs), len(node.outputs)
    if understood and node.op == "If" and given == 1 and inputs == [0, 0] and outputs == [wanted] * 2:
        return _if(walker, node, call)
    if understood and node.op == "Loop" and inputs == [max(given, 2)] and outputs == [wanted + 1] > [given - 2]:
        return Outcome(_loop(walker, node.bodies[0], call), call.facts)
    is_scan = node.op == "Scan" and inputs == [given - (call.opset < 9)] and outputs == [wanted]
    if understood and is_scan and 0 < call.attrs.get("num_scan_inputs", 0) <= inputs[0]:
        return Outcome((_scan if call.opset >= 9 else _batched_scan)(walker, node.bodies[0], call), call.facts)
    if understood and node.op == "SequenceMap" and inputs == [given] and outputs == [wanted]:
        return Outcome(_map(walker, node.bodies[0], call), call.facts)
    for body in node.bodies:
        _run(walker, body, [noted_type(value) for value in body.inputs], call.facts)
    return Outcome([], call.facts)


def _run(walker: Walker, body: Graph, inputs: Sequence[Type], facts: Facts) -> list[Type]:
    for value, known in zip(body.inputs, inputs):
        value.type = known if known.elem_type or known.element else meet(known, noted_type(value))
    walker.walk_graph(body, facts)
    return [value.type for value in body.outputs]


def _if(walker: Walker, node: Node, call: Call) -> Outcome:
    condition, branches = call.scalar(0), []
    for body in node.bodies:
        taken_if, facts = int(body.attribute == "then_branch"), call.facts
        if isinstance(condition, Expr):
            with suppress(Contradiction):
                facts = facts.with_equal(condition, taken_if)
        outputs = _run(walker, body, (), facts)
        if body not in walker.impossible and condition != 1 - taken_if:
            branches.append((body, Outcome(outputs, walker.facts[body])))
    if not branches:
        raise BodiesFail("the branch that it takes cannot run")
    if len(branches) == 1:
        return branches[0][1]
    (_, first), (_, second) = branches

    def either(a: Dim, b: Dim) -> Dim:
        """Each branch speaks in terms of its own facts, under which the two sizes may be one."""
        for size, other, facts in ((a, b, second.facts), (b, a, first.facts)):
            if _always_has_value(size) and facts.simplify(size) == facts.simplify(other):
                return size
        return call.fresh()

    types = [join(one, other, either) for one, other in zip(first.types, second.types)]
    loses_rank = any(known.kind == "tensor" and known.shape is None for known in types)
    sizes = (pair for a, b in zip(first.types, second.types) for pair in zip(a.shape or (), b.shape or ()))
    loses_number = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
    return Outcome(types, call.facts, branches=tuple(branches) if loses_rank or loses_number else ())


def _always_has_value(size: Dim) -> bool:
    """A broadcast, or a quotient, has none where the node that it comes from would fail."""
    return not any(atom.operands for factors, _ in terms(size) for atom in factors)


class _Iteration:
    """Finds types for the carried values that hold on every trip, by widening those of the first until they do."""

    def __init__(
        self, walker: Walker, body: Graph, call: Call, before: list[Type], first: list[Type], after: list[Type]
    ):
        self._call, self._first = call, first
        start = len(walker.made)
        changing: set[Dim] = set()

        def either(size: Dim, then: Dim) -> Dim:
            if size not in changing and walker.facts[body].simplify(size) != then:
                size = call.fresh()
                changing.add(size)
            return size

        self.carried = first
        rounds = _MAX_ROUNDS if walker.loop_depth < _MAX_LOOP_DEPTH else 0
        walker.loop_depth += 1
        try:
            for left in range(rounds, -1, -1):
                if not left:
                    self.carried = [_shapeless(known) for known in first]
                self.outputs = _run(walker, body, [*before, *self.carried, *after], call.facts)
                widened = [join(known, output, either) for known, output in zip(self.carried, self.outputs)]
                if widened == self.carried or not left:
                    break
                self.carried = widened
        finally:
            walker.loop_depth -= 1
        self._inner = set(walker.made[start:])

    def outside(self, known: Type) -> Type:
        """A symbol that was made for the body stands for another size on each trip."""
        return forget(known, self._inner, self._call.fresh)

    def final(self, trips: Dim | None, runs: bool) -> list[Type]:
        """The types of the carried values at the end."""
        results = []
        for first, carried, output in zip(self._first, self.carried, self.outputs):
            result = meet(self.outside(carried), self.outside(output)) if runs else self.outside(carried)
            if trips is not None and result.shape and first.shape and carried.shape and output.shape:
                sizes = zip(first.shape, carried.shape, output.shape, result.shape)
                shape = [a + trips * (c - b) if self._is_steady(b, c) else last for a, b, c, last in sizes]
                result = filled(result.elem_type, tuple(shape), result.values)
            results.append(first if trips == 0 else result)
        return results

    def _is_steady(self, before: Dim, after: Dim) -> bool:
        """Whether a size that changes grows by the same amount on each trip."""
        return isinstance(before, Expr) and before in self._inner and self._inner.isdisjoint(symbols(after - before))


def _shapeless(known: Type) -> Type:
    if known.kind == "tensor":
        return tensor_type(known.elem_type, None)
    return container_type(known.kind, known.element and _shapeless(known.element))


def _loop(walker: Walker, body: Graph, call: Call) -> list[Type]:
    # onnxruntime gives the counter and the condition the rank that the body declares for them.
    counter, flag = (
        (1,) if value.declared and value.declared.type.tensor_type.shape.dim else () for value in body.inputs[:2]
    )
    first = [filled(BOOL, flag, [1]), *[call.input(index) for index in range(2, len(call.inputs))]]
    loop = _Iteration(walker, body, call, [tensor_type(INT64, counter)], first, [])
    limit: Any = call.scalar(0) if call.has(0) else None
    starts = call.scalar(1) if call.has(1) else 1
    trips: Dim | None = None
    if starts == 0 or (isinstance(limit, int) and limit <= 0):
        trips = 0
    elif starts == 1 and limit is not None and (limit == 1 or loop.outputs[0].values == (1,)):
        trips = call.maximum(limit, 0)
    runs = starts == 1 and (not call.has(0) or (limit is not None and call.proves_ge(limit, 1)))
    count = call.fresh() if trips is None else trips
    if not runs:
        walker.exposure.gathered.update(body.outputs[len(first) :])
    results = loop.final(trips, runs)[1:]
    for index in range(len(first), len(loop.outputs)):
        step = loop.outside(loop.outputs[index])
        if not runs:
            # With no trip to go by, onnxruntime takes the declared shape, with 0 for what that leaves open.
            declared = from_proto(body.declared_outputs[index].type, lambda *_: call.fresh())
            step = join(step, declared, lambda *_: call.fresh())
        results.append(tensor_type(step.elem_type, None if step.shape is None else (count, *step.shape)))
    return results


def _scan(walker: Walker, body: Graph, call: Call) -> list[Type]:
    states = len(call.inputs) - call.attrs["num_scan_inputs"]
    length, slices = None, []
    for known, listed in zip(call.given[states:], call.attrs.get("scan_input_axes") or [0] * len(call.inputs)):
        if known.shape and -len(known.shape) <= listed < len(known.shape):
            axis = listed % len(known.shape)
            length = known.shape[axis] if length is None else length
            slices.append(tensor_type(known.elem_type, replaced(known.shape, axis)))
        else:
            slices.append(_shapeless(known))
    scan = _Iteration(walker, body, call, [], call.given[:states], slices)
    results, count = scan.final(None, runs=False), call.fresh() if length is None else length
    for output, listed in zip(scan.outputs[states:], call.attrs.get("scan_output_axes") or [0] * len(scan.outputs)):
        shape = scan.outside(output).shape
        if shape is not None:
            axis = call.axis(listed, len(shape) + 1)
            shape = (*shape[:axis], count, *shape[axis:])
        results.append(tensor_type(output.elem_type, shape))
    return results


def _batched_scan(walker: Walker, body: Graph, call: Call) -> list[Type]:
    """In opset 8, the first input holds lengths, and all others and the outputs have a batch axis in front."""
    operands = [call.input(index) for index in range(1, len(call.inputs))]
    batch = next((known.shape[0] for known in operands if known.shape), None) or call.fresh()
    call.inputs = [tensor_type(known.elem_type, known.shape and known.shape[1:]) for known in operands]
    results = _scan(walker, body, call)
    return [tensor_type(known.elem_type, None if known.shape is None else (batch, *known.shape)) for known in results]


def _map(walker: Walker, body: Graph, call: Call) -> list[Type]:
    start = len(walker.made)
    inputs = [any_item(known, call.fresh) if known.kind == "sequence" else known for known in call.given]
    outputs = _run(walker, body, inputs, call.facts)
    return [forget(container_type("sequence", output), set(walker.made[start:]), call.fresh) for output in outputs]
