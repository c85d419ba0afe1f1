"""Takes the weights out of a model's file before protobuf parses it, which would hold two more copies of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
"""Field numbers in ModelProto, GraphProto and TensorProto."""
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not a protobuf message."""


class Truncated(Malformed):
    """A field runs past the end of its message."""


class _Field(NamedTuple):
    number: int
    is_delimited: bool
    start: int
    payload: int
    end: int


def split_weights(file: BinaryIO, size: int) -> tuple[bytes, list[bytes | None]]:
    """The model without the raw data of its graph's initializers, and that data, for each of them in order."""
    weights: list[bytes | None] = []

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    def without_weights(start: int, end: int, path: tuple[int, ...]) -> bytes:
        kept = []
        for field in _fields(file, start, end):
            if field.number != path[0] or not field.is_delimited:
                kept.append(read(field.start, field.end))
            elif field.number == _RAW_DATA:
                weights[-1] = read(field.payload, field.end)
            else:
                if field.number == _INITIALIZER:
                    weights.append(None)
                inner = without_weights(field.payload, field.end, path[1:])
                kept += [_encoded(field.number << 3 | _DELIMITED), _encoded(len(inner)), inner]
        return b"".join(kept)

    return without_weights(0, size, (_GRAPH, _INITIALIZER, _RAW_DATA)), weights


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if not number or kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise Malformed
        value = _FIXED_SIZES.get(kind) or _varint(file)
        field = _Field(number, kind == _DELIMITED, start, file.tell(), file.tell() + value * (kind != _VARINT))
        if field.end > end:
            raise Truncated
        yield field
        start = field.end


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise Truncated
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise Malformed


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
