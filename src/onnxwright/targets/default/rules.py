"""The rewrites of single runtimes that the default result has too."""

from __future__ import annotations

from onnxwright.targets.onnxruntime.spellings import RULES

__all__ = ["RULES"]
