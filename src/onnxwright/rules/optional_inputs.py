"""Removes optional inputs that only repeat the default, and fills in parameters that some runtimes need."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright.analysis.neighbours import made_by
from onnxwright.ops.traits import MOVES_DATA
from onnxwright.rewrite import Draft, Node, Value, pattern, require

_STATES = (5, 6)
_MOST_MOVES = 8
_MOST_BYTES = 1 << 20


def _is_zeros(value: Value) -> bool:
    for _ in range(_MOST_MOVES):
        if node := made_by(value, *MOVES_DATA - {"Concat"}, "Cast"):
            value = node.operand()
    if node := made_by(value, "ConstantOfShape"):
        return "value" not in node.attrs or not node.attrs["value"].array().any()
    return value.const is not None and value.const.nbytes <= _MOST_BYTES and not value.const.array().any()


@pattern("(GRU | LSTM | RNN)(_, ...)")
def remove_zero_state(op: Draft, root: Node) -> Sequence[Value] | None:
    """LSTM(x, ..., initial_h=zeros, initial_c=zeros) = LSTM(x, ...), and likewise for GRU and RNN

    Zeros are the default, so the nodes that made them for each batch size can go.
    """
    states = [index for index in _STATES if (state := root.input(index)) and _is_zeros(state)]
    require(states, "no state is known to be zero")
    return op.rebuild_all(root, *[None if index in states else value for index, value in enumerate(root.inputs)])


@pattern("Resize(x, ...)", opset=13)
def remove_empty_resize_inputs(op: Draft, root: Node, x: Value) -> Value | None:
    """Resize(x, [], [], sizes) = Resize(x, sizes=sizes), as opset 13 and later spell it

    Only earlier opsets need the empty placeholders, and their constants can then go.
    """
    inputs = [None if value and value.const and not value.const.nbytes else value for value in root.inputs[1:]]
    return op.rebuild(root, x, *inputs) if inputs != root.inputs[1:] and any(inputs[1:]) else None


@pattern("Squeeze(x, ...)")
def state_squeezed_axes(op: Draft, root: Node, x: Value) -> Value | None:
    """Squeeze(x) = Squeeze(x, axes), where it is known which sizes are 1

    The rank of the result is then known without the sizes of x.
    """
    if op.get(root, "axes") is not None or root.output.type.shape is None:
        return None
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return op.Squeeze(x, axes=axes) if axes and len(axes) == x.rank - root.output.rank else None
