"""What conversions cost, and which nodes of a region should turn for the least of that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from onnx import TensorProto

from onnxwright.dim import Dim, evaluate, symbols
from onnxwright.errors import ExpressionError
from onnxwright.ir import NEW, Node, Type, Value, byte_size
from onnxwright.ir.tensor import KNOWN_ELEM_TYPES, is_plain
from onnxwright.layout.cut import Choices
from onnxwright.layout.forms import Form, memory_order, plain_form
from onnxwright.layout.region import Net, Region
from onnxwright.ops.shuffles import moves_data

GUESSES = (64, 1024)
"""For symbolic sizes. A choice is made with the first, and must hold with each."""

_QUANTIZATION = ("QuantizeLinear", "DequantizeLinear")
_FIRST = 1 << 512
"""Puts one aim before another."""
_NEVER = _FIRST**2 // 4


@lru_cache(maxsize=4096)
def _guessed(size: Dim, guess: int) -> int:
    try:
        return max(evaluate(size, {name: min(max(guess, name.low), name.high) for name in symbols(size)}), 1)
    except ExpressionError:
        return guess


@lru_cache(maxsize=4096)
def size_in_bytes(type_: Type, guess: int = GUESSES[0]) -> int:
    count = prod([_guessed(size, guess) for size in type_.shape or ()])
    return byte_size(type_.elem_type if type_.elem_type in KNOWN_ELEM_TYPES else TensorProto.FLOAT, (count,))


def cheapest_turns(region: Region, data_first: bool) -> list[Node]:
    """The nodes to turn for the fewest bytes moved and then the fewest nodes, or the other way round."""
    nodes = list(region.turns)
    number = {node: index for index, node in enumerate(nodes)}
    per_byte, per_node = (1 << 32, 1) if data_first else (1, _FIRST)
    choices = Choices(len(nodes))
    for net in region.nets:
        if _is_sealed(net):
            _price(choices, number, net, tuple, _NEVER)
        elif any(len(form) != len(memory_order(form)) for port in net.ports for form in port[1:]):
            _price(choices, number, net, memory_order, per_byte * size_in_bytes(net.root.type))
            _price(choices, number, net, tuple, per_node)
        else:
            _price(choices, number, net, tuple, per_byte * size_in_bytes(net.root.type) + per_node)
    for node, turn in region.turns.items():
        if turn.axes.is_slow(turn.inward):
            choices.pay_if_any([number[node]], per_byte * 2 * size_in_bytes(node.output.type))
    return [nodes[index] for index in choices.best()]


def _price(choices: Choices, number: Mapping[Node, int], net: Net, key: Callable[[Form], Form], price: int) -> None:
    """Each form that is in use has the price, which only adds the same to every answer for the first."""
    fixed = set(map(key, net.outside.values()))
    if net.root.producer not in number and net.root.const is None:
        fixed.add(key(plain_form(net.root.shape)))
    now: dict[Form, list[int]] = {}
    turned: dict[Form, list[int]] = {}
    for node, old, new in net.ports:
        if key(old) == key(new):
            fixed.add(key(old))
        else:
            now.setdefault(key(old), []).append(number[node])
            turned.setdefault(key(new), []).append(number[node])
    if not fixed and len(now) == len(turned) == 1:
        choices.pay_unless_equal(*now.values(), price)  # type: ignore[call-arg]
        return
    for forms, pay in ((now, choices.pay_unless_all), (turned, choices.pay_if_any)):
        for form, users in forms.items():
            if form not in fixed:
                pay(users, price)


def _is_sealed(net: Net) -> bool:
    """Whether a tensor must not get a second form: a weight would be copied, or quantization be torn apart."""
    root, producer = net.root, net.root.producer
    if root.const is not None:
        return True
    if len(net.members) > 1:
        return False
    if root.type.elem_type not in KNOWN_ELEM_TYPES or not (
        is_plain(root.type.elem_type) or root.type.elem_type == TensorProto.STRING
    ):
        return True
    if producer is None:
        return False
    if producer.op in _QUANTIZATION:
        return len(root.uses) > root.is_output
    return any(port.node.op == "QuantizeLinear" and port.node is not producer for port in net.ports) or (
        any(port.node is producer for port in net.ports) and any(node.op == "QuantizeLinear" for node in root.uses)
    )


class Balance(NamedTuple):
    """What a change adds, less what it removes."""

    nodes: int
    transposes: int
    bytes_moved: tuple[int, ...]
    """For each guess."""

    @property
    def is_gain(self) -> bool:
        return max(self.nodes, self.transposes, *self.bytes_moved) <= 0 and (self.bytes_moved[0] < 0 or self.nodes < 0)


def balance(redirects: Mapping[Value, Value], slowed: Iterable[Value]) -> Balance:
    """The exact effect of redirects that are not yet committed. `slowed` are the outputs of nodes that get slower."""
    added, removed = _play(redirects)
    made, gone = ([node for node in nodes if node.op == "Transpose"] for nodes in (added, removed))
    more = [*[node.output for node in made if _moves_data(node)], *slowed, *slowed]
    less = [node.output for node in gone if _moves_data(node) and not _is_fused_by_runtimes(node)]
    moved = [_total(more, guess) - _total(less, guess) for guess in GUESSES]
    return Balance(len(added) - len(removed), len(made) - len(gone), tuple(moved))


def _total(values: Sequence[Value], guess: int) -> int:
    return sum(size_in_bytes(value.type, guess) for value in values)


def _moves_data(node: Node) -> bool:
    shape = node.inputs[0] and node.inputs[0].type.shape
    return not shape or moves_data(shape, node.attrs.get("perm") or range(len(shape))[::-1])


def _is_fused_by_runtimes(node: Node) -> bool:
    """A product reads its matrices in either order at no cost."""
    rank = len(node.output.type.shape or ())
    swaps_matrices = node.attrs.get("perm") == (*range(rank - 2), rank - 1, rank - 2)
    return swaps_matrices and all(reader.op == "MatMul" for reader in node.output.uses)


def _play(redirects: Mapping[Value, Value]) -> tuple[set[Node], set[Node]]:
    """The nodes that would come, and those that would go."""
    added: set[Node] = set()
    needed: set[Value] = set()
    pending = list(redirects.values())
    while pending:
        value = pending.pop()
        needed.add(value)
        if value.id == NEW and value.producer and value.producer not in added:
            added.add(value.producer)
            pending += filter(None, value.producer.inputs)
    removed: set[Node] = set()
    lost: Counter[Value] = Counter()

    def is_dead(value: Value) -> bool:
        return value in redirects or (value not in needed and lost[value] == len(value.uses))

    dead, pending = set(redirects), list(redirects)
    while pending:
        node = pending.pop().producer
        if node and node not in removed and all(is_dead(value) for value in node.outputs if value):
            removed.add(node)
            for value in set(filter(None, node.inputs)):
                lost[value] += 1
                if value not in dead and is_dead(value):
                    dead.add(value)
                    pending.append(value)
    return added, removed
