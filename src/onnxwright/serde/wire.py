"""Protobuf's framing, by which a message is taken apart or put together without holding its weights.

A message is a run of fields. Each starts with a varint, `number << 3 | kind`, and the kind says where it ends.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeAlias, cast

from google.protobuf.message import DecodeError

from onnxwright.ir import Tensor

MAX_MESSAGE_BYTES = 2**31 - 1

MAX_NESTING = 30
"""Of graphs within graphs. Each takes three of the 100 levels of messages that protobuf parses."""

MAX_HEADER_BYTES = 20
VARINT, DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}

Piece: TypeAlias = bytes | Tensor
"""A stretch of an encoded message. A tensor stands for its `raw_data`, which is not read until it is written."""


def varint(number: int) -> bytes:
    if number < 0x80:
        return bytes((number,))
    if number < 0x4000:
        return bytes((number & 0x7F | 0x80, number >> 7))
    return bytes((number & 0x7F | 0x80,)) + varint(number >> 7)


def integer(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value % 2**64)


class _Headers(dict[int, bytes]):
    """The starts of the delimited fields with one number, by their length."""

    def __init__(self, number: int) -> None:
        self._tag = varint(number << 3 | DELIMITED)

    def __missing__(self, length: int) -> bytes:
        header = self._tag + varint(length)
        if length < 4096:
            self[length] = header
        return header


_headers = [_Headers(number) for number in range(32)]
"""For the numbers that onnx.proto has."""


def field(number: int, payload: bytes) -> bytes:
    return _headers[number][len(payload)] + payload


def text(number: int, value: str) -> bytes:
    payload = value.encode()
    return _headers[number][len(payload)] + payload


def size(pieces: Iterable[Piece]) -> int:
    return sum([len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces])


def nest(number: int, pieces: list[Piece]) -> list[Piece]:
    return [_headers[number][size(pieces)], *pieces]


def merge(pieces: Iterable[Piece]) -> list[Piece]:
    """The same message, with each run of bytes as one piece."""
    merged: list[Piece] = []
    for kind, group in groupby(pieces, type):
        run = list(group)
        merged += [b"".join(cast(list[bytes], run))] if kind is bytes else run
    return merged


def chunks(pieces: Iterable[Piece]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
            continue
        length = 0
        for chunk in piece.chunks():
            length += len(chunk) if isinstance(chunk, bytes) else chunk.nbytes
            yield chunk
        if length != piece.nbytes:
            raise AssertionError(f"a {type(piece).__name__} of {piece.nbytes} bytes gave {length}")


def join(pieces: Iterable[Piece]) -> bytes:
    return b"".join(chunks(pieces))


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError("a number has more than 64 bits")


def read_header(data: bytes, at: int) -> tuple[int, int, int]:
    """The tag of the field that starts here, and where its payload starts and ends. The end may lie past `data`."""
    tag, at = (data[at], at + 1) if data[at] < 0x80 else _read_varint(data, at)
    kind = tag & 7
    if kind == DELIMITED:
        length, at = (data[at], at + 1) if data[at] < 0x80 else _read_varint(data, at)
        return tag, at, at + length
    if kind == VARINT and tag:
        return tag, at, _read_varint(data, at)[1]
    if kind in _FIXED_BYTES:
        return tag, at, at + _FIXED_BYTES[kind]
    raise DecodeError("a field is of no known kind")


def skip(message: bytes, number: int) -> int:
    """Where the first field with at least this number, which is below 16, starts in a valid message."""
    at, length, bound = 0, len(message), number << 3
    while at < length and (tag := message[at]) < bound:
        short = message[at + 1]
        at = at + 2 + short if short < 0x80 and tag & 7 == DELIMITED else read_header(message, at)[2]
    return at


def split(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the whole encoding of each field of a valid message."""
    at = 0
    while at < len(message):
        tag, _, end = read_header(message, at)
        yield tag >> 3, message[at:end]
        at = end
