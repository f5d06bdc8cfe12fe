"""What is true of an operator whatever its inputs. Each trait is the set of the operators that have it.

A rule asks `node.op in ELEMENTWISE`, and keeps no list of its own. An operator that is not declared has no trait, so
rules leave it alone.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from onnx import defs

Trait: TypeAlias = set[str]

# What it does

ELEMENTWISE: Trait = set()
"""Each element of the result is a function of the elements at the same place in the inputs, after broadcasting."""
BROADCASTING: Trait = set()
"""Element-wise on several inputs, any of which may be broadcast."""
PARAMETRIC: Trait = set()
"""Element-wise on the first input. The other inputs are parameters, which cannot enlarge the result."""
ACTIVATIONS: Trait = set()
TRANSCENDENTAL: Trait = set()
"""Element-wise, and slow to compute."""
COMPARISONS: Trait = set()
MOVES_DATA: Trait = set()
"""Each element of the result is a copy of an element of the first input, or of any input for `Concat`."""
VIEWS: Trait = set()
"""The result is the first input in another shape, with its elements in the same order."""
REDUCTIONS: Trait = set()
"""It combines the elements along `axes`."""
PRODUCTS: Trait = set()
"""It sums products of activations and weights, and holds most of a model's arithmetic."""
POOLS: Trait = set()
NORMALIZATIONS: Trait = set()
TRAILING_NORMALIZATIONS: Trait = set()
"""It normalizes the axes from `axis` on, and then applies a scale."""
QUANTIZERS: Trait = set()
"""It rounds its first input to a few steps."""
QUANTIZED: Trait = set()
"""It takes or gives integers that stand for real numbers."""
RANDOM: Trait = set()

# Its algebra

COMMUTATIVE: Trait = set()
VARIADIC: Trait = set()
"""Element-wise on any number of inputs."""
PIECEWISE_LINEAR: Trait = set()
"""Linear in each input, between kinks. So whole numbers and zeros tend to come out as such."""
HOMOGENEOUS: Trait = set()
"""If its data inputs are multiplied by a positive number for each channel, so is its result."""
DISCONTINUOUS: Trait = set()
"""The least change in an input can move the result by a whole step."""
BOUNDED: Trait = set()
"""Results lie between -1 and 1."""
NON_EXPANSIVE: Trait = set()
"""No result is further from 0 than its input."""
EXPANSIVE: Trait = set()
"""Ordinary inputs can give results that are larger by orders of magnitude."""
COMPRESSIVE: Trait = set()
"""Huge inputs give results of an ordinary size."""

# Its rounding

NEVER_ROUNDS: Trait = set()
CORRECTLY_ROUNDED: Trait = set()
"""IEEE 754 fixes each bit of the result."""
CHOOSES_AMONG_ZEROS: Trait = set()
"""Implementations differ on whether it keeps the sign of -0."""
POSITION_INDEPENDENT: Trait = set()
"""An element gets the same bits wherever it stands. In other kernels, the vector loop and its remainder may differ."""

# Its axes. `ops.axes` says in which other orders it can take them.

CHANNELS_FIRST: Trait = set()
"""The first input and the first output are [batch, channels, ...]."""
KEEPS_AXES: Trait = set()
"""Not element-wise, but each axis of the first output is that axis of the first input."""


def declare(ops: str, *traits: Trait) -> None:
    """State all the traits of some operators, whose names are separated by spaces."""
    for trait in traits:
        trait.update(ops.split())


_EXACT = (ELEMENTWISE, NEVER_ROUNDS, POSITION_INDEPENDENT)
_ARITHMETIC = (ELEMENTWISE, BROADCASTING, CORRECTLY_ROUNDED, POSITION_INDEPENDENT, PIECEWISE_LINEAR)
_ACTIVATION = (ELEMENTWISE, ACTIVATIONS)
_FUNCTION = (ELEMENTWISE, TRANSCENDENTAL)

declare("Abs Neg", *_EXACT, PIECEWISE_LINEAR, NON_EXPANSIVE)
declare("Ceil Floor Round", *_EXACT, DISCONTINUOUS)
declare("IsInf IsNaN", *_EXACT)
declare("Sign", ELEMENTWISE, NEVER_ROUNDS, CHOOSES_AMONG_ZEROS, DISCONTINUOUS, COMPRESSIVE)
declare("BitwiseNot Not", ELEMENTWISE)
declare("Reciprocal", ELEMENTWISE, EXPANSIVE)
declare("Sqrt", *_FUNCTION, CORRECTLY_ROUNDED, COMPRESSIVE)
declare("Cos Erf Sin", *_FUNCTION, BOUNDED)
declare("Atan Log", *_FUNCTION, COMPRESSIVE)
declare("Cosh Exp Expm1 Sinh Tan", *_FUNCTION, EXPANSIVE)
declare("Acos Acosh Asin Asinh Atanh Log1p", *_FUNCTION)
declare("Cast", ELEMENTWISE, POSITION_INDEPENDENT, PIECEWISE_LINEAR)
declare("CastLike", ELEMENTWISE, PARAMETRIC, POSITION_INDEPENDENT)
declare("Add Mul", *_ARITHMETIC, COMMUTATIVE)
declare("Div Sub", *_ARITHMETIC)
declare("Mod", ELEMENTWISE, BROADCASTING, CORRECTLY_ROUNDED, DISCONTINUOUS)
declare("Pow", ELEMENTWISE, BROADCASTING, EXPANSIVE)
declare("And BitwiseAnd BitwiseOr BitwiseXor Or Xor", ELEMENTWISE, BROADCASTING, COMMUTATIVE)
declare("BitShift StringConcat", ELEMENTWISE, BROADCASTING)
declare("Equal", *_EXACT, BROADCASTING, COMPARISONS, DISCONTINUOUS, COMMUTATIVE)
declare("Greater GreaterOrEqual Less LessOrEqual", *_EXACT, BROADCASTING, COMPARISONS, DISCONTINUOUS)
declare(
    "Max Min", ELEMENTWISE, BROADCASTING, VARIADIC, COMMUTATIVE, NEVER_ROUNDS, CHOOSES_AMONG_ZEROS, PIECEWISE_LINEAR
)
declare("Sum", ELEMENTWISE, BROADCASTING, VARIADIC, COMMUTATIVE, POSITION_INDEPENDENT, PIECEWISE_LINEAR)
declare("Mean", ELEMENTWISE, BROADCASTING, VARIADIC, COMMUTATIVE)
declare("Where", *_EXACT, BROADCASTING, CHOOSES_AMONG_ZEROS, PIECEWISE_LINEAR)

declare("Relu", *_EXACT, ACTIVATIONS, CHOOSES_AMONG_ZEROS, PIECEWISE_LINEAR, NON_EXPANSIVE)
declare("Clip", *_ACTIVATION, PARAMETRIC, NEVER_ROUNDS, CHOOSES_AMONG_ZEROS, PIECEWISE_LINEAR)
declare("LeakyRelu", *_ACTIVATION, POSITION_INDEPENDENT)
declare("PRelu", *_ACTIVATION, PARAMETRIC, POSITION_INDEPENDENT)
declare("Gelu HardSwish Mish Swish", *_ACTIVATION, NON_EXPANSIVE)
declare("HardSigmoid Sigmoid Softsign Tanh", *_ACTIVATION, BOUNDED)
declare("Celu Elu Selu Softplus", *_ACTIVATION)
declare("Shrink ThresholdedRelu", *_ACTIVATION, DISCONTINUOUS)

declare("Flatten Reshape Squeeze Unsqueeze", VIEWS, MOVES_DATA, NEVER_ROUNDS)
declare("Compress Concat Expand Gather GatherElements GatherND Slice Split Tile Transpose", MOVES_DATA, NEVER_ROUNDS)
declare("Identity", MOVES_DATA, NEVER_ROUNDS, KEEPS_AXES)
declare("DepthToSpace SpaceToDepth", MOVES_DATA, NEVER_ROUNDS, CHANNELS_FIRST)
declare("Dropout Pad", NEVER_ROUNDS, KEEPS_AXES)
declare("ConstantOfShape EyeLike Scatter ScatterElements ScatterND Shape Size Trilu", NEVER_ROUNDS)
declare("NonZero OneHot", NEVER_ROUNDS, DISCONTINUOUS)
declare("Range", DISCONTINUOUS, EXPANSIVE)
declare("Resize Upsample", KEEPS_AXES)
declare("GridSample LRN", CHANNELS_FIRST)

declare("ReduceMax ReduceMin", REDUCTIONS, NEVER_ROUNDS, CHOOSES_AMONG_ZEROS)
declare("ReduceL1 ReduceProd ReduceSum ReduceSumSquare", REDUCTIONS, EXPANSIVE)
declare("ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean", REDUCTIONS)
declare("ArgMax ArgMin TopK", NEVER_ROUNDS)
declare("CumSum Det DFT STFT", EXPANSIVE)
declare("Softmax", BOUNDED)

declare("Einsum Gemm GRU LSTM MatMul RNN", PRODUCTS)
declare("Conv ConvTranspose", PRODUCTS, CHANNELS_FIRST)
declare("ConvInteger DeformConv QLinearConv", CHANNELS_FIRST)
declare("AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool", POOLS, CHANNELS_FIRST)
declare("BatchNormalization GroupNormalization InstanceNormalization", NORMALIZATIONS, KEEPS_AXES)
declare("LayerNormalization RMSNormalization", NORMALIZATIONS, TRAILING_NORMALIZATIONS)
declare("LpNormalization", COMPRESSIVE, KEEPS_AXES)
declare("MeanVarianceNormalization", KEEPS_AXES)

declare("QuantizeLinear com.microsoft::QuantizeLinear", QUANTIZERS)
declare("DynamicQuantizeLinear", QUANTIZERS, KEEPS_AXES)
declare("com.microsoft::DynamicQuantizeLSTM com.microsoft::DynamicQuantizeMatMul", QUANTIZERS)
QUANTIZED.update(QUANTIZERS)
declare("ConvInteger DequantizeLinear MatMulInteger QLinearConv QLinearMatMul", QUANTIZED)
declare("com.microsoft::DequantizeLinear com.microsoft::MatMulIntegerToFloat com.microsoft::MatMulNBits", QUANTIZED)
declare("com.microsoft::MatMulBnb4 com.microsoft::QAttention com.microsoft::QGemm", QUANTIZED)
declare("Abs Add Identity LeakyRelu Max Mean Min Neg PRelu Relu Sub Sum", HOMOGENEOUS)
HOMOGENEOUS.update(POOLS)
declare("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", RANDOM)

PURE_ELEMENTWISE = ELEMENTWISE - PARAMETRIC
"""All of its inputs are operands, and take any shapes that broadcast."""


def any_of(ops: Iterable[str]) -> str:
    """These operators as alternatives in the text of a match, as far as the installed onnx has them."""
    return f"({' | '.join(sorted(filter(defs.has, ops)))})"
