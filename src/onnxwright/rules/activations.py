"""Activation functions that are written out as formulas become one operator, or the spelling that runtimes fuse."""

from __future__ import annotations

from math import isclose, pi, sqrt

import numpy as np

from onnxwright.analysis.affine import Affine, channel_values, largest_shift, read_affine
from onnxwright.analysis.clamps import read_clamp
from onnxwright.analysis.neighbours import made_by, only_reader
from onnxwright.analysis.polynomials import POLYNOMIAL_OPS, Polynomial, expand, ratio
from onnxwright.ops.element_types import IEEE_FLOATS, UP_TO_FLOAT32, epsilon
from onnxwright.ops.traits import PRODUCTS, any_of
from onnxwright.rewrite import Const, Declined, Draft, Ints, Node, Value, pattern, require
from onnxwright.rewrite.weights import apply_affine
from onnxwright.target import Idiom

_LOSES_DIGITS = "the coefficients would be rounded to float32"
_CUBIC = 0.044715
_GELU_ARGUMENTS: dict[str, Polynomial] = {
    "Erf": {(1, 0): sqrt(0.5)},
    "Tanh": {(1, 0): sqrt(2 / pi), (3, 0): sqrt(2 / pi) * _CUBIC},
}
_GELU: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
"""`x * (1 + curve) / 2`, as a polynomial in `x` and the result of the `Erf` or `Tanh`."""


def _tolerance(x: Value) -> float:
    """How far a coefficient may be from the true one. People write them with five or six digits."""
    require(x.elem_type in UP_TO_FLOAT32, _LOSES_DIGITS)
    return max(2e-5, 2 * epsilon(x.elem_type))


@pattern(f"(Erf | Tanh)(argument := {any_of(POLYNOMIAL_OPS)}(_, ...))", opset=9, rounds=True)
def recognize_gelu(op: Draft, root: Node, argument: Value) -> dict[Value, Value] | None:
    """x * (1 + Erf(x / sqrt(2))) / 2 = Gelu(x), in any spelling, and likewise the form with Tanh

    One kernel replaces five or more passes over the tensor. Below opset 20, which has no `Gelu`, the result is the
    spelling that the target fuses, if it has one.
    """
    if op.opset < 20 and (Idiom.GELU_BY_DIVISION not in op.target.prefers or op.target.fuses(root)):
        return None
    tolerance = _tolerance(argument)
    x, sign, nodes = _gelu_input(root, argument, tolerance)
    variables: dict[Value, Polynomial] = {x: {(1, 0): 1}, root.output: {(0, 1): sign}}
    y, factor = root.output, None
    for _ in range(4):
        reader = only_reader(y)
        if reader is None or reader.op not in POLYNOMIAL_OPS:
            break
        y = reader.output
        # The two terms cancel for a negative x, so they must be equal.
        factor = ratio(expand(y, variables, nodes), _GELU, 1e-12)
        if factor and isclose(factor, 1, rel_tol=tolerance):
            break
    require(factor and isclose(factor, 1, rel_tol=tolerance) and y.shape == x.shape, "the formula is not Gelu's")
    inner = [node.output for node in nodes if node.output is not y]
    require(all(use is root or use in nodes for value in inner for use in value.uses), "an inner value is shared")
    if op.opset >= 20:
        return {y: op.Gelu(x, approximate="tanh" if root.op == "Tanh" else None)}
    return {y: written_gelu(op, x, is_approximate=root.op == "Tanh")}


def written_gelu(op: Draft, x: Value, is_approximate: bool) -> Value:
    """The spelling of `Gelu` that the most runtimes recognize."""
    if is_approximate:
        curve = op.Tanh(op.Mul(op.Mul(x, sqrt(2 / pi)), op.Add(op.Mul(op.Mul(x, _CUBIC), x), 1)))
    else:
        curve = op.Erf(op.Div(x, sqrt(2)))
    return op.Mul(op.Mul(x, 0.5), op.Add(curve, 1))


def _gelu_input(curve: Node, argument: Value, tolerance: float) -> tuple[Value, float, set[Node]]:
    """Finds `x` in the argument of the `Erf` or `Tanh`. Returns it, the argument's sign, and the nodes in between."""
    candidates = [argument]
    for x in candidates:
        nodes: set[Node] = set()
        sign = ratio(expand(argument, {x: {(1, 0): 1}}, nodes), _GELU_ARGUMENTS[curve.op], tolerance)
        if sign and len(x.uses) > 1 and isclose(abs(sign), 1, rel_tol=tolerance):
            return x, round(sign), nodes
        if len(candidates) < 8 and len(x.uses) == 1 and (node := made_by(x, *POLYNOMIAL_OPS)):
            candidates += [value for value in node.inputs if value and not value.const and value not in candidates]
    raise Declined("the argument is not Gelu's")


def _hard_sigmoid(op: Draft, clip: Node) -> tuple[Value, float]:
    """Returns a gate between 0 and 1, and the height `h`, such that `Clip(a * x + b, 0, h)` is `h` times the gate."""
    x, low, high = read_clamp(op, clip)
    require(x.elem_type in UP_TO_FLOAT32, _LOSES_DIGITS)
    require(low == 0 and 0 < high <= 256, "the bounds are not those of a gate")
    inner = Affine.of()
    while len(x.uses) == 1 and x.graph is clip.graph and (step := read_affine(op, x.producer)) and not step[1].axis:
        if inner.shifts and step[1].shifts:
            break
        x, inner = step[0], inner.after(step[1])
    require(abs(inner.shift) <= high * largest_shift(x.elem_type) / 4, "the offset cancels a large mean")
    require(x is not clip.inputs[0] or high != 1, "a Clip is as simple")
    if not inner.shifts and len(x.uses) == 1 and made_by(x, *PRODUCTS):  # The factor will be folded into the weights.
        return op.Clip(op.Mul(x, float(inner.scale) / high), min=0.0, max=1.0), high
    return op.HardSigmoid(x, alpha=float(inner.scale) / high, beta=float(inner.shift) / high), high


@pattern(
    "step := (Mul | Div)(clip := Clip(_, ...), c)",
    "step := (Mul | Div)(x * (clip := Clip(_, ...)), c)",
    "(step := (Mul | Div)(x, c)) * (clip := Clip(_ + _, ...))",
    "clip := Clip(_ * _ + _, ...)",
    opset=7,
    rounds=True,
)
def recognize_hard_sigmoid(
    op: Draft, root: Node, clip: Node, step: Node | None, c: float | None, x: Value | None
) -> Value:
    """Clip(x + 3, 0, 6) / 6 = HardSigmoid(x), with any slope and offset, and with a factor before the division

    Runtimes can apply a `HardSigmoid` within the convolution before it.
    """
    factor = 1.0 if step is None or c is None else c if step.op == "Mul" else c and 1 / c
    gate, height = _hard_sigmoid(op, clip)
    require(isclose(factor * height, 1, rel_tol=_tolerance(gate)), "the gate does not end at 1")
    if op.opset < 14 and Idiom.HARD_SWISH_BY_CLIP in op.target.prefers and gate.producer:
        gated = [x] if x else [value for node in root.output.uses if node.op == "Mul" for value in node.inputs]
        require(gate.producer.inputs[0] not in gated, "the target prefers a hard swish as it is written")
    return gate if x is None else op.Mul(x, gate)


@pattern("x * HardSigmoid(x, alpha=alpha, beta=0.5)", opset=14, rounds=True)
def recognize_hard_swish(op: Draft, root: Node, x: Value, alpha: float) -> Value:
    """x * HardSigmoid(x) = HardSwish(x), where the slope is 1/6"""
    require(isclose(alpha, 1 / 6, rel_tol=_tolerance(x)), "the slope is not 1/6")
    return op.HardSwish(x)


@pattern(
    "Where((Greater | GreaterOrEqual)(x, 0), x, x * slope)",
    "Where((Less | LessOrEqual)(x, 0), x * slope, x)",
    "Relu(x) + Min(x, 0) * slope",
    "(Add | Sub)(Relu(x), Relu(negated := -x) * slope)",
    "Max(x, x * slope) | PRelu(x, slope)",
    opset=8,
    flips_zero=True,
)
def recognize_leaky_relu(op: Draft, root: Node, x: Value, slope: Const, negated: Value | None) -> Value | None:
    """Where(x > 0, x, x * c) = LeakyRelu(x), also where it is spelled with Relu, Min or Max

    With a slope for each channel the result is `PRelu`, or `Max(x, x * c)` if that is faster on the target.
    """
    require(x.elem_type in UP_TO_FLOAT32, _LOSES_DIGITS)
    require(x.shape == root.output.shape, "the slope enlarges the result")
    if negated is not None and root.op == "Add":
        slope = apply_affine(op, slope, Affine.of(-1))
    slopes = channel_values(slope)
    if slopes is None or not np.isfinite(slopes).all():
        raise Declined("the slope is not a finite number for each channel")
    # With a slope of 0 the maximum would make NaN of an infinite input.
    is_maximum = ((slopes <= 1) & (slopes != 0)).all()
    require(is_maximum or root.op != "Max", "the maximum picks the other side")
    if not slopes.ndim:
        return op.LeakyRelu(x, alpha=float(slopes))
    if Idiom.PRELU_AS_MAXIMUM not in op.target.prefers:
        return None if root.op == "PRelu" else op.PRelu(x, slope)
    if root.op in ("Max", "PRelu"):
        return None
    if is_maximum:
        return op.Max(x, op.Mul(x, slope))
    if root.op == "Where":
        return op.PRelu(x, slope)
    return negated and op.Add(op.Relu(x), op.Mul(op.Min(x, 0), slope))


@pattern(
    "(e := Exp(x - ReduceMax(x, ..., axes=axes, keepdims=1))) / ReduceSum(e, ..., axes=axes, keepdims=1)",
    opset=7,
    rounds=True,
)
def recognize_softmax(op: Draft, root: Node, x: Value, axes: Ints) -> Value:
    """e / ReduceSum(e) = Softmax(x), where e = Exp(x - ReduceMax(x))"""
    require(x.elem_type in IEEE_FLOATS and len(axes) == 1, "Softmax works on floats, along one axis")
    require(op.opset >= 13 or axes[0] == x.rank - 1, "this opset's Softmax spans all later axes")
    return op.Softmax(x, axis=axes[0])
