"""The table of kernels, and how one is bound to a node's attributes.

A kernel is a plain function. It takes the inputs by position and the attributes by name, with the schema's defaults
filled in, so a parameter that moved from attribute to input between opsets is written once. With `**` it gets all
attributes. It may also ask for `opset` and `output_count`. It returns an array, a list for a sequence, or a tuple of
outputs. It never writes to an input, but may return a view of one. It raises on input that the operator does not
accept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from inspect import CO_VARKEYWORDS
from itertools import product
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Attributes, Tensor, dtype_of
from onnxwright.ops.schemas import find_schema, is_understood

Bound: TypeAlias = Callable[..., tuple[Any, ...]]
"""A function from a node's inputs, with None for an omitted one, to its outputs."""

Ints: TypeAlias = tuple[int, ...] | None
"""A list attribute that may be absent."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

HALVES = frozenset({dtype_of(TensorProto.FLOAT16), dtype_of(TensorProto.BFLOAT16)})

_CACHED_ELEMENTS = 1 << 15


KERNELS: dict[str, tuple[Callable[..., Any], bool]] = {}
"""For each `Node.op`, the kernel, and whether it computes 16-bit floats in float32 (is *wide*)."""


def kernel(*ops: str, wide: bool = False) -> Callable[[_Function], _Function]:
    """Registers a kernel. A wide one is handed float32 for 16-bit floats, and its results are rounded once."""

    def register(function: _Function) -> _Function:
        KERNELS.update(dict.fromkeys(ops, (function, wide)))
        return function

    return register


def ints(values: Any) -> list[int]:
    """A list of integers, whether an attribute or an input spells it."""
    return values.ravel().tolist() if isinstance(values, np.ndarray) else list(values)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """An index that takes `part` of one axis, counted from the front."""
    return (*[slice(None)] * axis, part)


def cached_blocks(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Indexes that cut an array into views small enough for a chain of steps on one to stay in the cache."""
    axis, size = len(shape), 1
    while axis and size * shape[axis - 1] <= _CACHED_ELEMENTS:
        axis -= 1
        size *= shape[axis]
    if not axis:
        return iter([(...,)])
    step = _CACHED_ELEMENTS // size
    cuts = [slice(start, start + step) for start in range(0, shape[axis - 1], step)]
    return product(*map(range, shape[: axis - 1]), cuts)


def widened(value: Any) -> Any:
    return value.astype(np.float32) if value is not None and value.dtype in HALVES else value


def _call_wide(function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    half, out = inputs[0].dtype, options.pop("out", None)
    results = function(*map(widened, inputs), **options)
    if out is not None:
        out[...] = results
        return out
    results = results if type(results) is tuple else (results,)
    return tuple(result.astype(half) if result.dtype == np.float32 else result for result in results)


def bind(
    op: str, attrs: Attributes, opset: int, output_count: int = 1, *, fallback: bool = False, quiet: bool = True
) -> Bound | None:
    """The function that a node computes, or None if there is no kernel for it or for one of its attributes.

    With `fallback`, other domains have kernels too, and onnx's reference operators stand in for missing ones. Folding
    uses neither. `opset` is that of the node's domain.
    Without `quiet`, NumPy's warnings are the caller's to silence, which takes as long as a small kernel does.
    """
    if "::" in op and not fallback:
        return None
    # A seeded node keeps its own place in a random stream, and the cache should keep no weight alive.
    shared = "seed" not in attrs and op != "Constant"
    bound = (_bind if shared else _bind.__wrapped__)(op, attrs, opset, output_count)
    if bound is None and fallback:
        from onnxwright.ops.reference import bind_reference

        return bind_reference(op, attrs, opset, output_count)
    return partial(_call_quietly, bound) if bound and quiet else bound


def _call_quietly(bound: Bound, *inputs: Any, **options: Any) -> tuple[Any, ...]:
    with np.errstate(all="ignore"):
        return bound(*inputs, **options)


@lru_cache(maxsize=2048)
def _bind(op: str, attrs: Attributes, opset: int, output_count: int) -> Bound | None:
    schema = find_schema(op, opset) if is_understood(opset) else None
    found = KERNELS.get(op) if schema or "::" in op else None
    if not found:
        return None
    function, wide = found
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    formals = schema.attributes if schema else {}
    if code.co_flags & CO_VARKEYWORDS:
        parameters += tuple(formals)
    defaults = {name: formal.default for name, formal in formals.items() if formal.default is not None}
    if any(name not in parameters and value != defaults.get(name) for name, value in attrs.items()):
        return None
    given = {"opset": opset, "output_count": output_count, **defaults, **attrs}
    if "generator" in parameters:
        seed = attrs.get("seed")
        given["generator"] = np.random.default_rng(None if seed is None else int(np.float64(seed).view(np.uint64)))
    function = partial(
        function,
        **{
            name: value.array() if isinstance(value, Tensor) else value
            for name, value in given.items()
            if name in parameters
        },
    )

    def bound(*inputs: Any, **options: Any) -> tuple[Any, ...]:
        is_half = wide and inputs[0].dtype in HALVES
        results = _call_wide(function, *inputs, **options) if is_half else function(*inputs, **options)
        if type(results) is np.ndarray:
            return (results,)
        results = results[:output_count] if type(results) is tuple else (results,)
        return tuple([np.asarray(result) if isinstance(result, np.generic) else result for result in results])

    return bound
