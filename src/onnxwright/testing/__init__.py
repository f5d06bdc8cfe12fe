"""Test a pattern on example graphs, in onnxruntime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto

from onnxwright.api import GraphOptimizer
from onnxwright.api.rules import every_rule, resolve
from onnxwright.build import GraphBuilder
from onnxwright.errors import ModelError
from onnxwright.ir import Array
from onnxwright.rewrite.pattern import Rule
from onnxwright.serde.formats import parse_text
from onnxwright.testing.feeds import choose_sizes, declared_inputs, random_feeds
from onnxwright.testing.rounding import Rounding
from onnxwright.verify.runtime import open_session

SIZES = (0, 1, 2, 5)
_MAX_SIZE_CHOICES = 64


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
    Otherwise each element must be near the source's in two ways: beside the largest element of its output, and beside
    what rounding inside the source can do to that one element.
    """
    onnx.checker.check_model(result, full_check=True)
    before, after = open_session(source, threads=1), open_session(result, threads=1)
    compared, rounding = 0, Rounding(source)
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
        if not exact and (difference := rounding.unexplained(feeds, expected, outputs)):
            raise AssertionError(f"on inputs of shapes {shapes}, {difference}")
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
    rng, inputs = np.random.default_rng(0), declared_inputs(model)
    choices = choose_sizes(rng, inputs, sizes, _MAX_SIZE_CHOICES)
    for turn, chosen in enumerate(choices * (4 if len(choices) < 8 else 1)):
        yield random_feeds(rng, inputs, chosen, turn, special=with_special and turn % 2 == 1)
