"""What works on any proto, by reflection."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from google.protobuf.message import DecodeError, EncodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import TensorProto

from onnxwright.errors import LimitError, ModelError
from onnxwright.serde.wire import MAX_NESTING

M = TypeVar("M", bound=Message)


def copy_without(message: M, *names: str) -> M:
    # Only a whole copy takes along the fields of a newer ONNX, and doc strings that are not UTF-8.
    if not len(UnknownFieldSet(message)):
        with suppress(UnicodeDecodeError):
            return type(message)(**{key.name: value for key, value in message.ListFields() if key.name not in names})
    copy = type(message)()
    copy.CopyFrom(message)
    for name in names:
        copy.ClearField(name)
    return copy


def walk(root: Message) -> Iterator[Message]:
    """A message and all within it, except within tensors, whose data the walk would copy."""
    messages = [root]
    for message in messages:
        yield message
        if not isinstance(message, TensorProto):
            for field, value in message.ListFields():
                if field.message_type is not None:
                    messages += [value] if isinstance(value, Message) else value


def find_all(root: Message, kind: type[M]) -> Iterator[M]:
    return (message for message in walk(root) if isinstance(message, kind))


@contextmanager
def naming_faults(roots: Iterable[Message]) -> Iterator[None]:
    """Turn protobuf's complaints about some messages into ours.

    It gives bytes for a string that is not UTF-8. Checking each string beforehand would double the time to load.
    """
    try:
        yield
    except TypeError:
        for root in roots:
            check_text(root)
        raise
    except (DecodeError, EncodeError) as error:  # in a copy, which has the depth limit of the parser
        raise too_deep() from error


def too_deep() -> LimitError:
    return LimitError(f"subgraphs are nested more than {MAX_NESTING} deep")


def check_text(root: Message) -> None:
    """Raise the error that names the first string that is not UTF-8."""
    for message in walk(root):
        for field, value in message.ListFields():
            if field.type == field.TYPE_STRING:
                for text in [value] if isinstance(value, str | bytes) else value:
                    if isinstance(text, bytes):
                        raise ModelError(f"{text[:80]!r}, a {field.full_name}, is not UTF-8")
