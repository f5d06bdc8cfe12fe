"""Makes a model fit its target and its opset, or says what is in the way."""

from __future__ import annotations

from dataclasses import replace
from shlex import quote

from onnxwright.build import GraphBuilder
from onnxwright.errors import TargetError, UsageError
from onnxwright.ir import Header, Patch
from onnxwright.ir.names import plain_name, plain_names
from onnxwright.ops.schemas import LOWEST_RESULT_OPSET, NEWEST_OPSET, OLDEST_OPSET, is_understood
from onnxwright.rewrite import Draft
from onnxwright.rules import FUSED_OPERATORS
from onnxwright.rules.lowering import LowerUnsupported
from onnxwright.serde import find_function, printable
from onnxwright.target import Target


def for_opset(builder: GraphBuilder, target: Target, asked: int | None) -> Target:
    """The target, with the limits that a change of opset brings. Its `opset` is the newest that the result may have."""
    now = builder.model.opset
    if asked is not None:
        if type(asked) is not int or not is_understood(asked):
            raise UsageError(f"the opset must be a number from {OLDEST_OPSET} to {NEWEST_OPSET}, not {asked!r}")
        if asked > (target.opset or asked):
            raise UsageError(f"the target {target.name} takes opsets up to {target.opset}, not {asked}")
        target = replace(target, opset=asked, allows=target.allows | FUSED_OPERATORS)
        # An included runtime that runs such a node now would lose it.
        lost = [limit for limit in target.avoids if limit.among and now < limit.opsets.start <= asked]
        target = target.without(lost, is_fatal=False)
    if target.opset is None or now <= target.opset:
        return target
    if target.opset < LOWEST_RESULT_OPSET or not is_understood(now):
        known = f"from at most {NEWEST_OPSET} to at least {LOWEST_RESULT_OPSET}"
        raise UsageError(f"the model has opset {now}, which cannot be lowered to {target.opset}: only {known}")
    from onnxwright.rules.opset.downgrades import opset_limit

    # The rules work in the present opset, and must not leave what the runtime would miss in the lower one.
    lower = target.opset
    older = [limit for limit in target.avoids if lower in limit.opsets and now not in limit.opsets]
    target = target.without([replace(limit, opsets=range(lower, now + 1)) for limit in older], is_fatal=False)
    return target.without([opset_limit(builder, lower)], is_fatal=True)


def lower_opset(builder: GraphBuilder, target: Target) -> bool:
    """Take a model that fits to the target's opset, and say whether it was above that."""
    if target.opset is None or builder.model.opset <= target.opset:
        return False
    from onnxwright.rules.opset import downgrades

    downgrades.lower_opset(builder, target.opset)
    return True


def finish(builder: GraphBuilder, target: Target, is_converted: bool) -> None:
    """The last step. A conversion may have brought in nodes that the target lacks."""
    if is_converted and target.lacks:
        Draft.of(builder).target = replace(target, lowers=target.lacks)
        LowerUnsupported().run(builder)
        require_fit(builder, target)
    builder.notes_for_people = target.named_sizes
    if target.plain_names:
        names = [value.name for value in (*builder.graph.inputs, *builder.graph.outputs)]
        if odd := [name for name in names if plain_name(name) != name]:
            options = " ".join(f"--rename {quote(printable(f'{name}={plain_name(name)}'))}" for name in odd)
            message = f"the target {target.name} cannot take the names of some inputs or outputs\nhint: {options}"
            raise TargetError(message, {"the name is not plain": odd})
        if any(plain_names(builder.model)):
            builder.commit(Patch("UsePlainNames", builder.graph, {}, header=Header(plain_names=True)))


def require_fit(builder: GraphBuilder, target: Target) -> None:
    """Raise `TargetError` if a node remains that the target lacks. One in a function is blamed on each call."""
    model, objections = builder.model, {}
    for node in model.graph.all_nodes() if target.lacks else ():
        callee = find_function(model, node)
        inner = (target.lacks.objection(step.op_type, model.opset) for step in (callee.node if callee else ()))
        if objection := target.lacks.objection_to(node, model.opset) or next(filter(None, inner), None):
            objections[node] = objection
    if objections:
        from onnxwright.rules.lowering.obstacles import refusal

        goal = f"opset {target.opset}" if target.name == "default" else f"the target {target.name}"
        raise refusal(Draft.of(builder), objections, goal)
