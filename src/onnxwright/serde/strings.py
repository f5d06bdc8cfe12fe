"""A model's strings, which may hold any bytes."""

from __future__ import annotations


def from_bytes(data: bytes) -> str:
    """Keeps bytes that are not UTF-8, for `to_bytes` to give back."""
    return data.decode(errors="surrogateescape")


def to_bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def printable(text: str) -> str:
    """The text with escapes for what a terminal would act on or hide, line breaks included."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
