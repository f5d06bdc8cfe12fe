"""Computing an operator on constants ahead of time, where that cannot change what the model computes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import cast

import numpy as np
from onnx import TensorProto

from onnxwright.errors import BuildError, LimitError, tolerate
from onnxwright.ir import Attributes, MemoryTensor, Tensor, Type, byte_size
from onnxwright.ops.defined import is_defined
from onnxwright.ops.element_types import FLOATS, HALF_FLOATS, INTEGERS
from onnxwright.ops.kernels import KERNELS, bind
from onnxwright.ops.recipes import KERNEL_ERRORS, MODEST_BYTES, Recipe
from onnxwright.ops.recipes.blockwise import ConstantCall, stand_in
from onnxwright.ops.schemas import find_schema
from onnxwright.ops.traits import CHOOSES_AMONG_ZEROS, CORRECTLY_ROUNDED, ELEMENTWISE, NEVER_ROUNDS, RANDOM, REDUCTIONS

FOLDABLE = NEVER_ROUNDS | {
    *ELEMENTWISE.intersection(KERNELS) - {"Swish"},
    *REDUCTIONS,
    *("CumSum", "Einsum", "Gemm", "Hardmax", "LogSoftmax", "MatMul", "Range", "Softmax"),
}
"""The operators whose kernels the tests compare with onnxruntime. Quantization nodes stay, for runtimes to fuse."""

_WHOLE_NUMBERS = INTEGERS | {TensorProto.BOOL}


def is_random(op: str, inputs: Sequence[Tensor | None] = (), input_count: int | None = None) -> bool:
    """Whether two runs on the same inputs can differ.

    `inputs` holds the constant ones, and None for the others. A `Dropout` with three inputs is random unless its
    `training_mode` is a constant false; if that input is there but omitted, pass an `input_count` of 2.
    """
    if op != "Dropout":
        return op in RANDOM
    if (len(inputs) if input_count is None else input_count) < 3:
        return False
    return inputs[2] is None or bool(inputs[2].array().any())


def fold(
    op: str,
    attrs: Attributes,
    opset: int,
    inputs: Sequence[Tensor | None],
    output_types: Sequence[Type],
    exact: bool = False,
) -> list[Tensor] | None:
    """The outputs of a node whose inputs are constant (None for an omitted one), or None to leave it alone.

    Modest results of modest inputs are computed now; the others are recipes. `output_types` may be `UNKNOWN`, but what
    they do say must hold. With `exact`, the result has the very bits that any runtime would compute.
    """
    kernel = bind(op, attrs, opset, len(output_types)) if op in FOLDABLE else None
    if kernel is None or not _takes(op, opset, tuple([tensor.elem_type if tensor else 0 for tensor in inputs])):
        return None
    call = ConstantCall(op, attrs, opset, inputs, len(output_types), 0, kernel)
    try:
        if op == "Dropout" and is_random(op, inputs, 3 if inputs[2:] and inputs[2] else 2):
            return None
        if (exact and not _is_exact(call)) or not is_defined(call):
            return None
        results = _compute(call, output_types)
    except (*KERNEL_ERRORS, BuildError, LimitError) as error:
        if isinstance(error, AttributeError | KeyError | TypeError):  # Bad values raise the others.
            tolerate(error)
        return None
    return results if results and len(results) == len(output_types) and all(map(_fits, results, output_types)) else None


@lru_cache(maxsize=1024)
def _takes(op: str, opset: int, elem_types: tuple[int, ...]) -> bool:
    """Whether the schema allows these input types. NumPy would promote mismatched ones, and hide the fault."""
    schema = find_schema(op, opset)
    if schema is None or len(elem_types) not in schema.input_counts:
        return False
    variables: dict[str, int] = {}
    for index, elem_type in enumerate(elem_types):
        formal = schema.formal(index)
        if (elem_type or not formal.optional) and variables.setdefault(formal.variable, elem_type or -1) != elem_type:
            return False
    return True


def _is_exact(call: ConstantCall) -> bool:
    types = {tensor.elem_type for tensor in call.inputs if tensor is not None}
    if call.op in ("Cast", "CastLike"):
        # Runtimes reach 16 bits by way of float32, which rounds a wider source twice.
        source, target = call.inputs[0].elem_type, call.attrs.get("to") or call.inputs[1].elem_type
        return target not in HALF_FLOATS or source in (FLOATS - {TensorProto.DOUBLE}) | {TensorProto.BOOL}
    if call.op in CHOOSES_AMONG_ZEROS and any(_has_negative_zero(call, index) for index in range(len(call.inputs))):
        return False
    if types <= _WHOLE_NUMBERS or (call.op in NEVER_ROUNDS and call.parameter("reduction") not in ("add", "mul")):
        return True
    # onnxruntime keeps the results of 16-bit arithmetic in float32 for the next operator.
    return call.op in CORRECTLY_ROUNDED and not types & HALF_FLOATS


def _has_negative_zero(call: ConstantCall, index: int) -> bool:
    if call.inputs[index] is None or call.inputs[index].elem_type not in FLOATS:
        return False
    values = call.read(index)
    return bool(np.signbit(values[values == 0]).any())


def _is_modest(call: ConstantCall, index: int, type_: Type) -> bool:
    """Whether an output is small enough to compute at once. If inference does not know its size, a recipe finds it."""
    if not type_.elem_type or type_.shape is None or not all(type(size) is int for size in type_.shape):
        return _recipe(call, index).nbytes <= MODEST_BYTES
    return byte_size(type_.elem_type, cast("tuple[int, ...]", type_.shape)) <= MODEST_BYTES


def _compute(call: ConstantCall, output_types: Sequence[Type]) -> list[Tensor] | None:
    op, inputs = call.op, call.inputs
    if op in ("Shape", "Size"):
        return [MemoryTensor.of(call.run(stand_in(inputs[0])))]
    modest = all(tensor is None or tensor.nbytes <= MODEST_BYTES for tensor in inputs)
    if modest and all(_is_modest(call, index, type_) for index, type_ in enumerate(output_types)):
        arrays = call.kernel(*[None if tensor is None else tensor.array() for tensor in inputs])
        return [MemoryTensor.of(array) for array in arrays]
    if any(tensor is not None and tensor.elem_type == TensorProto.STRING for tensor in inputs):
        return None
    return [_recipe(call, index) for index in range(call.output_count)]


def _recipe(call: ConstantCall, index: int) -> Recipe:
    return Recipe(call.op, call.attrs, call.opset, call.inputs, call.output_count, index)


def _fits(tensor: Tensor, type_: Type) -> bool:
    if type_.elem_type and type_.elem_type != tensor.elem_type:
        return False
    if type_.shape is None or type_.shape == tensor.shape:
        return True
    return len(type_.shape) == len(tensor.shape) and all(
        type(expected) is not int or expected == size for expected, size in zip(type_.shape, tensor.shape)
    )
