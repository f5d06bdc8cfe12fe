"""Builds nodes in their other order of axes, and the conversions that remain around them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnxwright.analysis.views import computed_target
from onnxwright.ir import Node, Value, tensor_type
from onnxwright.ops.shuffles import Perm, inverse, permuted
from onnxwright.ops.spelling import input_index
from onnxwright.ops.traits import VIEWS
from onnxwright.rewrite import Declined, Draft
from onnxwright.rewrite.views import constant_view, runtime_view
from onnxwright.rules.layout.forms import Form, convert, memory_order, perm_between, plain_form, rearranged
from onnxwright.rules.layout.nets import Net, Nets
from onnxwright.rules.layout.region import Permutation


def permute_node(op: Draft, node: Node, permutation: Permutation, operands: Sequence[Value]) -> Sequence[Value]:
    """The outputs of a copy of the node that works on these transposed operands."""
    if node.op in VIEWS:
        return [_permute_view(op, node, operands[0], permutation.outward)]
    operands = operands[::-1] if permutation.axes.swaps(permutation.inward) else operands
    inputs: list[Any] = [*operands, *node.inputs[len(operands) :]]
    attrs: dict[str, Any] = {}
    place = inverse(permutation.inward)
    for parameter in (*permutation.axes.naming, *permutation.axes.listing):
        index = parameter if isinstance(parameter, int) else input_index(node.op, parameter, op.opset)
        named = permutation.axes.naming.get(parameter)
        new: Any
        if named is not None:
            new = place[named] if isinstance(named, int) else [place[axis] for axis in named]
        else:
            new = _reordered(
                op, node.attrs[str(parameter)] if index is None else node.inputs[index], permutation.inward
            )
        if index is None:
            attrs[str(parameter)] = new
        else:
            inputs += [None] * (index + 1 - len(inputs))
            inputs[index] = new
    return op.rebuild_all(node, *inputs, **attrs)


def _reordered(op: Draft, entries: Any, perm: Perm) -> Any:
    count = entries.shape[0] if isinstance(entries, Value) else len(entries)
    if not isinstance(count, int):
        raise Declined("a parameter has an unknown length")
    indices = [start + axis for start in range(0, count, len(perm)) for axis in perm]
    return op.Gather(entries, indices) if isinstance(entries, Value) else [entries[index] for index in indices]


def _permute_view(op: Draft, node: Node, x: Value, perm: Perm) -> Value:
    shape = permuted(node.output.shape, perm)
    if viewed := constant_view(op, x, shape):
        return viewed
    target = computed_target(node)
    if target is None:
        raise Declined("a view would need sizes at run time")
    return runtime_view(op, x, shape, target if shape == node.output.shape else op.Gather(target, perm))


class PermutedPart:
    """Rebuilds a part of a region in the new order of axes. Committing `redirects` makes the change."""

    def __init__(self, op: Draft, part: Mapping[Node, Permutation], nets: Nets) -> None:
        self._op = op
        self._permuted = part
        self._nets = nets
        self._forms: dict[Net, dict[Form, Value]] = {}
        """The forms of each net that exist so far. The first is computed, and the others are converted from it."""
        self.redirects: dict[Value, Value] = {}
        self.copies: dict[Node, Node] = {}
        self.slowed = [
            node.output for node, permutation in part.items() if permutation.axes.is_slow(permutation.inward)
        ]
        for node in sorted(part, key=Node.order):
            self._permute(node, part[node])
        for net in list(self._forms):
            self._serve_others(net)

    def _permute(self, node: Node, permutation: Permutation) -> None:
        operands = [
            self._operand(value, permutation.inward) for value in node.inputs[: permutation.axes.operands] if value
        ]
        for old, new in zip(filter(None, node.outputs), permute_node(self._op, node, permutation, operands)):
            if new.producer and new.type.values is None and new not in operands:
                self.copies[node] = new.producer
                # Inference would give new names to sizes that depend on data.
                new.type = tensor_type(old.type.elem_type, permuted(old.shape, permutation.outward))
            self._forms[self._nets.of[old]] = {rearranged(plain_form(old.shape), permutation.outward): new}

    def _operand(self, value: Value, perm: Perm) -> Value:
        net = self._nets.of.get(value)
        if net is None:
            form = plain_form(value.shape)
            return convert(self._op, value, form, rearranged(form, perm))
        return self._in_form(net, rearranged(net.members[value], perm))

    def _in_form(self, net: Net, form: Form) -> Value:
        if net not in self._forms:
            self._forms[net] = {}
            for member, its_form in net.members.items():
                self._forms[net].setdefault(its_form, member)
        forms = self._forms[net]
        if form not in forms:
            alike = (other for other in forms if memory_order(other) == memory_order(form) and len(other) <= len(form))
            source = next(alike, next(iter(forms)))
            forms[form] = convert(self._op, forms[source], source, form)
        return forms[form]

    def _serve_others(self, net: Net) -> None:
        wanted = set(net.outside)
        wanted.update(member for node, member, _ in net.ports if node not in self._permuted and node in member.uses)
        if net.root.producer in self._permuted:
            for member, form in net.members.items():
                if member in wanted:
                    self.redirects[member] = self._in_form(net, form)
        else:
            wanted.add(net.root)
        source, value = next(iter(self._forms[net].items()))
        for node, member in net.shape_readers.items():
            if member not in wanted:
                self.redirects[node.output] = shape_through(
                    self._op, node, value, perm_between(source, net.members[member])
                )


def shape_through(op: Draft, node: Node, x: Value, perm: Perm) -> Value:
    """What the `Shape` node gives for that transpose of `x`."""
    axes = perm[node.attrs.get("start", 0) : node.attrs.get("end")]
    if axes == tuple(range(len(perm))):
        return op.Shape(x)
    if op.opset >= 15 and axes and axes == tuple(range(axes[0], axes[-1] + 1)):
        return op.Shape(x, start=axes[0], end=axes[-1] + 1)
    return op.Gather(op.Shape(x), op.constant(axes, node.output.elem_type))
