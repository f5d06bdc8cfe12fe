"""Most programs only optimize, and should not wait for what checks, logs and reports to be imported."""

from __future__ import annotations

from importlib import import_module
from typing import Any


class OnDemand:
    """Stands for a module of this package, which is imported when it is first used."""

    def __init__(self, name: str) -> None:
        self._name = f"onnxwright.{name}"

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)
