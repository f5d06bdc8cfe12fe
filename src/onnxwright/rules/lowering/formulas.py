"""Element-wise operators and reductions, where ONNX has no definition or one that loses digits."""

from __future__ import annotations

from functools import reduce
from math import inf, log

from onnx import TensorProto

from onnxwright.analysis.parameters import parameter, scalar
from onnxwright.analysis.slices import Cut
from onnxwright.analysis.views import fixed_size
from onnxwright.dim import product
from onnxwright.errors import Declined
from onnxwright.ir import Node, Value
from onnxwright.ops.element_types import FLOATS, IEEE_FLOATS, INTEGERS, UP_TO_FLOAT32, float_limits
from onnxwright.ops.traits import BROADCASTING, REDUCTIONS
from onnxwright.rewrite import Draft, require
from onnxwright.rewrite.views import sliced
from onnxwright.rules.activations import written_gelu
from onnxwright.rules.lowering.decomposition import decomposes

_HIGHEST_POWER = 64
_LARGEST_READ = 1 << 24
_WHOLE_IN_FLOAT32 = 1 << 24
_ERF_AS_TANH = (1.41893606e-07, -5.66902674e-06, 8.76398657e-05, -6.19789582e-4, -1.9182689e-4, 0.102769055, 1.12837927)
"""`Erf(x) = Tanh(x * P(x²))` to a relative error of 1e-7, up to 4. These are the coefficients of P, highest first."""


@decomposes(*BROADCASTING)
def _with_one_item(op: Draft, node: Node, *operands: Value) -> Value | None:
    """A constant that repeats along its first axis is broadcast there."""
    shorter = [op.Gather(x, [0]) if _repeats(x) else x for x in operands]
    result = op.rebuild(node, *shorter) if shorter != node.inputs else None
    return result if result and result.shape == node.output.shape else None


def _repeats(x: Value) -> bool:
    if x.const is None or x.const.shape[:1] <= (1,) or x.const.nbytes > _LARGEST_READ:
        return False
    items = x.const.array()
    return bool((items == items[0]).all())


@decomposes("Sum", "Mean", rounds=True)
def _sum(op: Draft, node: Node, *terms: Value) -> Value:
    total: Value = reduce(op.Add, terms)
    return total if node.op == "Sum" else op.Div(total, len(terms))


@decomposes("Max", "Min")
def _extreme_by_pairs(op: Draft, node: Node, *operands: Value) -> Value | None:
    return None if len(operands) == 2 else reduce(op.operator(node.op), operands)


@decomposes("Max", "Min", rounds=True)
def _extreme_by_choice(op: Draft, node: Node, a: Value, b: Value, *_: Value) -> Value | None:
    if len(node.inputs) != 2:
        return None
    if a.elem_type in INTEGERS:
        return op.Where(op.Greater(a, b), *((a, b) if node.op == "Max" else (b, a)))
    return op.Neg(op.operator("Min" if node.op == "Max" else "Max")(op.Neg(a), op.Neg(b)))


@decomposes("Max", "Min", rounds=True)
def _extreme_by_clipping(op: Draft, node: Node, *operands: Value) -> Value | None:
    x, *bound = sorted(operands, key=lambda value: value.const is not None)
    number = scalar(bound[0], node) if len(bound) == 1 else None
    if number is None or x.elem_type not in FLOATS:
        return None
    return op.Clip(x, min=number, max=inf) if node.op == "Max" else op.Clip(x, min=-inf, max=number)


@decomposes("Clip")
def _clip_in_floats(op: Draft, node: Node, x: Value, *_: Value | None) -> Value | None:
    """Rounding keeps the order, and every integer between such bounds."""
    low, high = bounds = [parameter(node, name, op.opset) for name in ("min", "max")]
    if x.elem_type not in INTEGERS or not all(type(x) is int and abs(x) <= _WHOLE_IN_FLOAT32 for x in bounds):
        return None
    return op.Cast(op.Clip(op.Cast(x, to=TensorProto.FLOAT), min=float(low), max=float(high)), to=x.elem_type)


@decomposes("Clip", rounds=True)
def _clip(op: Draft, node: Node, x: Value, *_: Value | None) -> Value:
    """A bound that is omitted is the last finite number."""
    for name, limit, sign in (("min", op.Max, -1), ("max", op.Min, 1)):
        bound = parameter(node, name, op.opset)
        if bound is None and x.elem_type in IEEE_FLOATS:
            bound = sign * float(float_limits(x.elem_type).max)
        x = x if bound in (None, sign * inf) else limit(x, bound)
    return x


@decomposes("Neg")
def _negation(op: Draft, node: Node, x: Value) -> Value:
    return op.Mul(x, -1)


@decomposes("Sub")
def _difference(op: Draft, node: Node, a: Value, b: Value) -> Value:
    return op.Add(a, op.Neg(b))


@decomposes("Abs", rounds=True)
def _absolute_by_relu(op: Draft, node: Node, x: Value) -> Value | None:
    """This comes first, since `Max(x, -x)` may give -0 for 0."""
    return op.Add(op.Relu(x), op.Relu(op.Neg(x))) if x.elem_type in FLOATS else None


@decomposes("Abs", rounds=True)
def _absolute(op: Draft, node: Node, x: Value) -> Value:
    return op.Max(x, op.Neg(x))


@decomposes("Reciprocal", rounds=True)
def _reciprocal(op: Draft, node: Node, x: Value) -> Value:
    return op.Div(1, x)


@decomposes("Less", "Greater")
def _mirrored(op: Draft, node: Node, a: Value, b: Value) -> Value:
    return op.Less(b, a) if node.op == "Greater" else op.Greater(b, a)


@decomposes("LessOrEqual", "GreaterOrEqual")
def _negated(op: Draft, node: Node, a: Value, b: Value) -> Value | None:
    return op.Not(op.Greater(a, b) if node.op == "LessOrEqual" else op.Less(a, b)) if a.elem_type in INTEGERS else None


@decomposes("IsNaN")
def _is_nan(op: Draft, node: Node, x: Value) -> Value:
    return op.Not(op.Equal(x, x))


@decomposes("IsInf")
def _is_infinite(op: Draft, node: Node, x: Value) -> Value:
    above, below = op.get(node, "detect_positive"), op.get(node, "detect_negative")
    return op.Equal(op.Abs(x) if above == below else op.Neg(x) if below else x, inf if above or below else -1)


@decomposes("Pow", rounds=True)
def _power(op: Draft, node: Node, x: Value, exponent: Value) -> Value:
    base, power = scalar(x, node), scalar(exponent, node)
    is_float = x.elem_type in FLOATS
    if is_float and exponent.elem_type != x.elem_type and power is None:
        return op.Pow(x, op.Cast(exponent, to=x.elem_type))
    if is_float and base is not None and 0 < base < inf and base != 1:
        return op.Exp(op.Mul(exponent, log(base)))
    if not power or abs(power) > _HIGHEST_POWER or not (is_float or (power > 0 and power % 1 == 0)):
        raise Declined("the exponent is no small constant")
    if power < 0:
        return op.Pow(op.Div(1, x), op.constant(-power, x.elem_type))
    if power % 0.5:
        return op.Exp(op.Mul(op.Log(x), power))
    factors, whole = [op.Sqrt(x)] if power % 1 else [], int(power)
    while whole:
        factors += [x] * (whole % 2)
        x, whole = op.Mul(x, x) if whole > 1 else x, whole // 2
    return reduce(op.Mul, factors)


@decomposes("Gelu", rounds=True)
def _gelu(op: Draft, node: Node, x: Value) -> Value:
    return written_gelu(op, x, op.get(node, "approximate") == "tanh")


@decomposes("Erf", rounds=True)
def _error_function(op: Draft, node: Node, x: Value) -> Value:
    require(x.elem_type in UP_TO_FLOAT32, "its approximation is only as good as float32")
    x = op.Clip(x, min=-4.0, max=4.0)
    square = op.Mul(x, x)
    terms = [op.constant(term, x.elem_type) for term in _ERF_AS_TANH]
    return op.Tanh(op.Mul(x, reduce(lambda total, term: op.Add(op.Mul(square, total), term), terms)))


@decomposes("HardSigmoid", rounds=True)
def _hard_sigmoid(op: Draft, node: Node, x: Value) -> Value:
    return op.Clip(op.Add(op.Mul(x, op.get(node, "alpha")), op.get(node, "beta")), min=0.0, max=1.0)


@decomposes("LeakyRelu", "PRelu", rounds=True)
def _leaky(op: Draft, node: Node, x: Value, slope: Value | None = None) -> Value:
    return op.Add(op.Relu(x), op.Mul(op.Min(x, 0), slope or op.get(node, "alpha")))


@decomposes("Elu", rounds=True)
def _elu(op: Draft, node: Node, x: Value) -> Value:
    """The definition needs booleans."""
    return op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(op.Min(x, 0)), 1), op.get(node, "alpha")))


@decomposes("Sigmoid", rounds=True)
def _sigmoid(op: Draft, node: Node, x: Value) -> Value:
    return op.Div(1, op.Add(op.Exp(op.Neg(x)), 1))


@decomposes("Softplus", rounds=True)
def _softplus(op: Draft, node: Node, x: Value) -> Value:
    """The definition overflows from 89 on."""
    return op.Add(op.Relu(x), op.Log(op.Add(op.Exp(op.Neg(op.Abs(x))), 1)))


@decomposes(*REDUCTIONS)
def _reduction_of_no_axes(op: Draft, node: Node, x: Value, *_: Value | None) -> Value | None:
    if not node.attrs.get("noop_with_empty_axes"):
        return None
    if op.get(node, "axes"):
        return op.rebuild(node, *node.inputs, noop_with_empty_axes=None)
    return x if node.op in ("ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin") else None


@decomposes("ReduceMean", rounds=True)
def _mean(op: Draft, node: Node, x: Value, *_: Value | None) -> Value:
    axes = op.get(node, "axes") or range(x.rank)
    count = fixed_size(product([x.shape[axis] for axis in axes]), "the terms of the mean")
    return op.Div(op.ReduceSum(x, axes=list(axes), keepdims=op.get(node, "keepdims")), count)


@decomposes("ReduceL1", "ReduceL2", "ReduceSumSquare", rounds=True)
def _norm(op: Draft, node: Node, x: Value, *_: Value | None) -> Value | None:
    """ONNX defines these only from opset 18 on."""
    if op.opset >= 18 or x.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        return None
    terms = op.Abs(x) if node.op == "ReduceL1" else op.Mul(x, x)
    total = op.ReduceSum(terms, axes=op.get(node, "axes") or None, keepdims=op.get(node, "keepdims"))
    return op.Sqrt(total) if node.op == "ReduceL2" else total


@decomposes("CumSum", rounds=True)
def _running_sum(op: Draft, node: Node, x: Value, along: Value) -> Value:
    """Each step adds a copy that is shifted twice as far as the last."""
    if (given := scalar(along)) is None:
        raise Declined("its axis is computed")
    axis = int(given) % x.rank
    length, is_reversed = fixed_size(x.shape[axis], "the terms of the sum"), op.get(node, "reverse")

    def shifted(y: Value, distance: int) -> Value:
        margins = [distance * (at == axis + x.rank * is_reversed) for at in range(2 * x.rank)]
        return op.Pad(sliced(op, y, {axis: Cut(distance, length) if is_reversed else Cut(0, -distance)}), pads=margins)

    x = shifted(x, 1) if op.get(node, "exclusive") else x
    for step in range((length - 1).bit_length()):
        x = op.Add(x, shifted(x, 1 << step))
    return x


@decomposes("GlobalAveragePool", "GlobalMaxPool", rounds=True)
def _global_pool(op: Draft, node: Node, x: Value) -> Value:
    return (op.ReduceMax if node.op == "GlobalMaxPool" else op.ReduceMean)(x, axes=list(range(2, x.rank)))
