"""The conditions that every change must meet, whichever rule asks for it. Each declines with its reason.

A rule states its own identity and conditions. It declares its `Effects`, and the guards that these need follow.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

from onnxwright.analysis.context import Context
from onnxwright.analysis.forecast import Forecast
from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.sensitivity import precedes_quantizer, reaches_discontinuity, reaches_divisor
from onnxwright.errors import Declined, require
from onnxwright.ir import SMALL_BYTES, Node, Type, Value
from onnxwright.ir.commit import needs_identity
from onnxwright.limits import Limit
from onnxwright.ops.element_types import FLOATS


class Effects(NamedTuple):
    """What a change may do beside computing the same numbers."""

    rounds: bool = False
    """A result may differ in its last bits."""
    flips_zero: bool = False
    """A result of -0 may become 0, or the other way round."""
    grows: bool = False
    """It may add more weights than it frees."""


def check_options(context: Context, redirects: Mapping[Value, Value]) -> None:
    """What the user asked to keep must stay."""
    keeper = context.model.keeper
    if keeper.inputs:
        holders = {scope.owner for value in keeper.operands for scope in value.graph.scopes() if scope.owner}
        require(not any(keeper in old.uses or old.producer in holders for old in redirects), "a value must be kept")


def check_effects(context: Context, old: Value, effects: Effects) -> None:
    """A difference in the last bit, or in the sign of a zero, must not grow into a large one."""
    if old.type.elem_type and old.type.elem_type not in FLOATS:
        return
    if effects.rounds:
        require(not precedes_quantizer(context, old), "later activations are quantized")
        require(not reaches_discontinuity(old), "the result is rounded or compared")
    if effects.flips_zero:
        require(not context.exact, "the sign of a zero may change")
        require(not reaches_divisor(old), "the result is a divisor, so the sign of a zero counts")


def check_quantization(old: Value, new: Value) -> None:
    """A `DequantizeLinear` must not come to feed a `QuantizeLinear` with another scale, since runtimes merge them."""
    source = made_by(new, "DequantizeLinear")
    if source and old.producer and old.producer.op not in ("Identity", "Dropout", "DequantizeLinear"):
        differs = any(reader.op == "QuantizeLinear" and reader.inputs[1:] != source.inputs[1:] for reader in old.uses)
        require(not differs, "it is the one operator between two quantizations")


def check_output(context: Context, old: Value, redirects: Mapping[Value, Value]) -> None:
    """An output needs a value of its own, where no `Identity` can make one."""
    if old.is_output and (context.opset < _identity_opset(old.type) or not context.supports("Identity")):
        new = redirects[old]
        is_shared = any(other is not old and other.is_output and redirects[other] is new for other in redirects)
        reason = "an output would need an Identity, which the target or the opset does not have for its type"
        require(not (is_shared or needs_identity(context.model, old, new)), reason)


def _identity_opset(known: Type | None) -> float:
    """The first opset in which `Identity` takes this type."""
    if known is None:
        return 0
    return max({"sequence": 14, "optional": 16, "map": inf}.get(known.kind, 0), _identity_opset(known.element))


def check_support(context: Context, redirects: Mapping[Value, Value]) -> None:
    """The target must support each new node, unless that only takes the place of one with the same flaw."""
    forecast, opset = Forecast(redirects), context.opset
    flaws = [
        flaw
        for node in forecast.added
        for limit in context.target.avoids.on(node.op)
        if (flaw := limit.objection_to(node, opset))
        and not any(_has_flaw(old, limit, flaw, opset) for old in forecast.removed)
        and not _is_lost_anyway(context, limit, forecast)
    ]
    if flaws:
        raise Declined(f"the target does not support {min(flaws)}")


def _has_flaw(node: Node, limit: Limit, flaw: str, opset: int) -> bool:
    """A type that the target has no tensors of is one flaw, whichever operator it passes through."""
    found = limit.objection_to(node, opset) if limit.covers(node.op) else None
    return found == flaw or bool(found and limit.bans_types)


def _is_lost_anyway(context: Context, limit: Limit, forecast: Forecast) -> bool:
    """Whether an included runtime cannot run the old nodes either, or an operator that the user asked for.

    An error must not turn into a wrong result, though.
    """
    asked = [node for node in forecast.added if node.op in context.target.allows]
    nodes = asked if limit.is_silent else [*asked, *forecast.removed]
    return limit.among is not None and any(limit.among.objection_to(node, context.opset) for node in nodes)


BYTES_PER_NODE = 1024
"""How much the weights may grow for each node that goes."""


def check_growth(redirects: Mapping[Value, Value]) -> None:
    """Decline what would bloat the file."""
    forecast = Forecast(redirects)
    growth = _bytes(forecast.added_constants) - _bytes(value for value, goes in forecast.released.items() if goes)
    if growth > SMALL_BYTES:
        if any(_bytes([value]) > SMALL_BYTES for value, goes in forecast.released.items() if not goes):
            raise Declined("it would copy a shared weight")
        if growth > SMALL_BYTES + BYTES_PER_NODE * len(forecast.removed):
            raise Declined("it would bloat the file")


def _bytes(constants: Iterable[Value]) -> int:
    return sum(value.const.nbytes for value in constants if value.const)
