"""What a user can ask of `optimize`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxwright.rewrite.pattern import Rule

DTYPES = ("float16",)


@dataclass(frozen=True, kw_only=True)
class Options:
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    assume: Sequence[str] = ()
    skip: Sequence[str] = ()
    keep: Sequence[str] = ()
    outputs: Sequence[str] = ()
    extra_patterns: Sequence[Rule] = ()
    exact: bool = False
    opset: int | None = None
    target: str | None = None
    dtype: str | None = None
    input_layouts: Mapping[str, str] = field(default_factory=dict)
    output_layouts: Mapping[str, str] = field(default_factory=dict)
