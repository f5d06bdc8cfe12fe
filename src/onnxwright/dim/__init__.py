"""Symbolic integers."""

from typing import TypeAlias

Dim: TypeAlias = int
