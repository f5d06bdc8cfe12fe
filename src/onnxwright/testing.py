"""Test a pattern on example graphs, in onnxruntime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from os import PathLike
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto

from onnxwright.api import GraphOptimizer
from onnxwright.api.rules import every_rule, resolve
from onnxwright.build import GraphBuilder
from onnxwright.errors import ModelError
from onnxwright.ir import Array, dtype_of
from onnxwright.rewrite.pattern import Rule
from onnxwright.serde.formats import parse_text
from onnxwright.verify.runtime import open_session

SIZES = (0, 1, 2, 5)
_MAX_SIZE_CHOICES = 64
_SPECIAL_VALUES = (0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan)


def check_pattern(
    pattern: Rule | str, *examples: ModelProto | str | PathLike[str], sizes: Sequence[int] = SIZES, fires: bool = True
) -> None:
    """Raise `AssertionError` unless the pattern fires on each example, and leaves a valid model with the same outputs.

    An example is a proto, a `Path`, or ONNX's text syntax. Its symbolic dimensions take each of the `sizes`. With
    `fires=False` the examples are near misses, on which it must not fire.
    """
    (pattern,) = resolve([pattern], every_rule() if isinstance(pattern, str) else ())
    if not examples:
        raise AssertionError(f"{pattern.name} was given no example")
    for number, example in enumerate(examples, 1):
        source = _load(example, number)
        builder = GraphBuilder(source)
        optimizer = GraphOptimizer(builder, [pattern])
        optimizer.optimize()
        statistics = optimizer.report[pattern.name]
        if bool(statistics.matches) != fires:
            verdict = f"did not fire ({'; '.join(statistics.rejections) or 'no match'})" if fires else "fired"
            raise AssertionError(f"{pattern.name} {verdict} on example {number}")
        check_same_outputs(source, builder.to_onnx(), sizes)


def _load(example: ModelProto | str | PathLike[str], number: int) -> ModelProto:
    if not isinstance(example, str):
        return example if isinstance(example, ModelProto) else GraphBuilder(example).to_onnx()
    try:
        return parse_text(example.encode(), "onnxtxt")
    except ModelError as error:
        raise ModelError(f"example {number}: {error}") from None


def check_same_outputs(
    source: ModelProto, result: ModelProto, sizes: Sequence[int] = SIZES, exact: bool = False
) -> None:
    """Raise `AssertionError` unless `result` is valid, and agrees with `source` wherever that runs.

    The inputs are random. If the two must agree `exact`ly, they also hold signed zeros, infinities and NaN.
    """
    onnx.checker.check_model(result, full_check=True)
    before, after = open_session(source, threads=1), open_session(result, threads=1)
    compared = 0
    for feeds in _feeds(source, sizes, exact):
        try:
            expected = before.run(None, feeds)
        except Exception:  # Not every choice of sizes suits every graph.
            continue
        shapes = {name: array.shape for name, array in feeds.items()}
        try:
            outputs = after.run(None, feeds)
        except Exception as error:
            raise AssertionError(f"the result does not run on inputs of shapes {shapes}: {error}") from None
        for declared, want, got in zip(source.graph.output, expected, outputs, strict=True):
            _compare(want, got, exact, f"output {declared.name!r} differs on inputs of shapes {shapes}")
        compared += 1
    if not compared:
        raise AssertionError(f"the example runs with none of the sizes {sizes}")


def _compare(want: Any, got: Any, exact: bool, message: str) -> None:
    if isinstance(want, list):
        if len(want) != len(got):
            raise AssertionError(f"{message}: {len(got)} items, not {len(want)}")
        for pair in zip(want, got):
            _compare(*pair, exact, message)
    elif exact or want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, message, strict=True)
    else:
        tolerance = 2e-2 if want.dtype == np.float16 else 1e-4
        scale = max(1.0, float(np.abs(want[np.isfinite(want)]).max(initial=0)))
        np.testing.assert_array_equal(got.shape, want.shape, message)
        np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=message)


def _feeds(model: ModelProto, sizes: Sequence[int], with_special: bool) -> Iterator[dict[str, Array]]:
    rng = np.random.default_rng(0)
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = {value.name: value.type.tensor_type for value in model.graph.input if value.name not in defaults}
    shapes = {
        name: [d.dim_value if d.HasField("dim_value") else d.dim_param or (name, i) for i, d in enumerate(t.shape.dim)]
        for name, t in inputs.items()
    }
    symbols = list(dict.fromkeys(size for shape in shapes.values() for size in shape if not isinstance(size, int)))
    choices: list[Sequence[int]]
    if len(sizes) ** len(symbols) <= _MAX_SIZE_CHOICES:
        choices = list(product(sizes, repeat=len(symbols)))
    else:
        choices = [[size] * len(symbols) for size in sizes] + rng.choice(
            sizes, (_MAX_SIZE_CHOICES, len(symbols))
        ).tolist()
    for turn, choice in enumerate(choices * (4 if len(choices) < 8 else 1)):
        chosen = dict(zip(symbols, choice))
        yield {
            name: _random(rng, tensor.elem_type, [chosen.get(size, size) for size in shapes[name]], turn, with_special)  # type: ignore[arg-type]
            for name, tensor in inputs.items()
        }


def _random(rng: np.random.Generator, elem_type: int, shape: list[int], turn: int, with_special: bool) -> Array:
    dtype = dtype_of(elem_type)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5 if shape else turn % 2, dtype)
    if dtype.kind in "iu":  # Every other turn has only what is valid as an index.
        return np.asarray(
            rng.integers(-9 if dtype.kind == "i" else 0, 10, shape) if turn % 2 else rng.integers(0, 2, shape), dtype
        )
    values = 2 * rng.standard_normal(shape)
    if with_special and turn % 2:
        values = np.where(rng.random(shape) < 0.3, rng.choice(_SPECIAL_VALUES, shape), values)
    return np.asarray(values).astype(dtype)
