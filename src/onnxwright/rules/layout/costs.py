"""What conversions cost, and which nodes of a region should change their order of axes for the least of that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from onnxwright.analysis.forecast import Forecast
from onnxwright.analysis.guesses import GUESSES, size_in_bytes
from onnxwright.ir import Node, Value
from onnxwright.ops.shuffles import moves_data, perm_of
from onnxwright.rewrite import Draft
from onnxwright.rules.layout.forms import UNIT, Form, memory_order
from onnxwright.rules.layout.minimum_cut import MinimumCut
from onnxwright.rules.layout.nets import MAX_OTHER_READERS, Net, Nets
from onnxwright.rules.layout.region import Region

_QUANTIZATION = ("QuantizeLinear", "DequantizeLinear")
_FIRST, _NEVER = 1 << 256, 1 << 512
"""`_FIRST` outweighs any sum of sizes, which ranks one aim above another. `_NEVER` outweighs any sum of those."""


def cheapest_nodes_to_permute(op: Draft, region: Region, nets: Nets, data_first: bool) -> list[Node]:
    """The nodes to permute for the fewest bytes moved and then the fewest nodes, or the other way round."""
    number = {node: index for index, node in enumerate(region)}
    per_byte, per_node = (_FIRST, 1) if data_first else (1, _FIRST)
    choices = MinimumCut(len(region))
    for net in nets:
        moving = per_byte * size_in_bytes(net.root.type)
        is_free = len(net.members) == 2 and any(
            op.target.fuses(node) for member in [*net.members][1:] if (node := member.producer)
        )
        saved = 0 if is_free else moving
        if _must_keep_one_form(op, net):
            _price(choices, number, net, tuple, _NEVER, _NEVER)
        elif any(UNIT in form for _, _, form in net.ports):  # Then some forms are only views of others.
            _price(choices, number, net, memory_order, moving, saved)
            _price(choices, number, net, tuple, per_node, per_node)
        else:
            _price(choices, number, net, tuple, moving + per_node, saved + per_node)
    for node, permutation in region.items():
        if permutation.axes.is_slow(permutation.inward):
            choices.pay_if_any([number[node]], per_byte * 2 * size_in_bytes(node.output.type))
    nodes = list(region)
    return [nodes[index] for index in choices.best()]


def _price(
    choices: MinimumCut,
    number: Mapping[Node, int],
    net: Net,
    key: Callable[[Form], Form],
    new_price: int,
    old_price: int,
) -> None:
    """Charges for each form of the tensor that is used. The computed form is charged too, equally in all answers."""
    fixed = set(map(key, map(net.members.__getitem__, net.outside)))
    if net.root.producer not in number and net.root.const is None:
        fixed.add(key(net.members[net.root]))
    now: dict[Form, list[int]] = {}
    reordered: dict[Form, list[int]] = {}
    for node, member, form in net.ports:
        old, new = key(net.members[member]), key(form)
        if old == new:
            fixed.add(old)
        else:
            now.setdefault(old, []).append(number[node])
            reordered.setdefault(new, []).append(number[node])
    if not fixed and len(now) == len(reordered) == 1:
        choices.pay_unless_equal(now.popitem()[1], new_price)
        return
    for forms, pay, price in ((now, choices.pay_unless_all, old_price), (reordered, choices.pay_if_any, new_price)):
        for form, users in forms.items():
            if form not in fixed:
                pay(users, price)


def _must_keep_one_form(op: Draft, net: Net) -> bool:
    """Whether a tensor must not get a second form: a weight would be copied, or quantization be torn apart."""
    root, producer = net.root, net.root.producer
    if root.const is not None:
        return True
    if len(net.members) > 1:
        return False
    if not root.type.elem_type or not op.supports("Transpose", root.type.elem_type):
        return True
    if producer is not None and producer.op in _QUANTIZATION:
        return len(root.uses) > root.is_output
    return producer is not None and any(node.op == "QuantizeLinear" for node in islice(root.uses, MAX_OTHER_READERS))


def is_gain(op: Draft, redirects: Mapping[Value, Value], slowed: Sequence[Value]) -> bool:
    """Whether the change lowers the nodes, the transposes or the bytes moved, and raises none of the three.

    `slowed` are the outputs of nodes that would get slower.
    """
    forecast = Forecast(redirects)
    added, removed = forecast.added, forecast.removed
    # A loop's body runs more often than what is around it. A `Constant` node is no more than an initializer.
    removed = {node for node in removed if node.graph is op.graph and node.op != "Constant"}
    made, gone = ([node for node in nodes if node.op == "Transpose"] for nodes in (added, removed))
    more = [*[node.output for node in made if _moves_data(node)], *slowed, *slowed]
    less = [node.output for node in gone if _moves_data(node) and not op.target.fuses(node)]
    moved = [_total(more, guess) - _total(less, guess) for guess in GUESSES]
    counts = len(added) - len(removed), len(made) - len(gone)
    return max(*counts, *moved) <= 0 and min(*counts, moved[0]) < 0


def _total(values: Sequence[Value], guess: int) -> int:
    return sum(size_in_bytes(value.type, guess) for value in values)


def _moves_data(node: Node) -> bool:
    shape = node.inputs[0] and node.inputs[0].type.shape
    return not shape or moves_data(shape, perm_of(node, len(shape)))
