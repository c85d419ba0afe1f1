"""Python values as the bytes that a module expects: a block's members at their offsets, and single numbers."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spvkit.base.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from spvkit.spirv.records import Member
from spvkit.spirv.text import printable

_CODES = {"bool": "I", "float16": "e", "float32": "f", "float64": "d"}
_CODES |= {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}
_CODES |= {"uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q"}
_PACKERS = {name: struct.Struct(f"<{code}") for name, code in _CODES.items()}


def pack_number(value: Any, scalar: str, what: str) -> bytes:
    """An integer that the type cannot hold is refused; a float that it cannot hold rounds to infinity."""
    if scalar not in _PACKERS:
        raise DTypeError(f"{what} is a {printable(scalar)}, which spvkit can take only as part of a block's bytes")
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    if not isinstance(value, int | float):
        raise ArgumentError(f"{what} must be a number, not {type(value).__name__}")
    is_float = scalar.startswith("float")
    if (isinstance(value, float) and not is_float) or (scalar == "bool" and value not in (0, 1)):
        raise DTypeError(f"{what} must be {scalar}, not {value!r}")
    try:
        return _PACKERS[scalar].pack(value)
    except (struct.error, OverflowError):
        if not is_float:
            raise OutOfRangeError(f"{what} is {value}, which does not fit {scalar}") from None
        return _PACKERS[scalar].pack(math.inf if value > 0 else -math.inf)


def member_keys(members: Sequence[Member]) -> list[str | int]:
    """A member goes by its name, or by its position if it has no name of its own."""
    names = [member.name for member in members]
    return [name if name and names.count(name) == 1 else at for at, name in enumerate(names)]


def by_key(value: Any, keys: Sequence[str | int], what: str) -> dict[Any, Any]:
    """The members of a structure, given by name or in order. Some may be missing."""
    if isinstance(value, np.void | np.ndarray) and value.dtype.names and value.size == 1:
        return {name: value.reshape(())[name][()] for name in value.dtype.names}
    if isinstance(value, Mapping):
        return dict(value)
    if not _is_sequence(value):
        raise ArgumentError(f"{what} must be a dict or a sequence of its members, not {type(value).__name__}")
    if len(value) != len(keys):
        raise ArgumentError(f"{what} must have a value for each of {_listed(keys)}, but has {len(value)}")
    return dict(zip(keys, value, strict=True))


def flattened(name: str, value: Any, keys: Sequence[str | int]) -> dict[str, Any]:
    """spvkit's own kernels have a member for each number in a vector or a struct: `v[0]`, `p[at][2]`."""
    if name in keys:
        return {name: value}
    inner = (str(key).removeprefix(f"{name}[") for key in keys if str(key).startswith(f"{name}["))
    parts = list(dict.fromkeys(rest.partition("]")[0] for rest in inner))
    given = by_key(value, parts, printable(name))
    if given.keys() != set(parts):
        raise ArgumentError(f"{printable(name)} must have exactly the members {_listed(parts)}")
    return {key: number for part in parts for key, number in flattened(f"{name}[{part}]", given[part], keys).items()}


def pack_block(members: Sequence[Member], size: int, value: Any, what: str) -> bytes:
    """Whole words, with zeros for padding."""
    block = bytearray(-(-size // 4) * 4)
    _pack_structure(block, 0, members, value, what)
    return bytes(block)


def _pack_structure(block: bytearray, start: int, members: Sequence[Member], value: Any, what: str) -> None:
    keys = member_keys(members)
    given = by_key(value, keys, what)
    if unknown := [key for key in given if key not in keys]:
        raise ArgumentError(f"{what} has no member {unknown[0]!r}; it has {_listed(keys)}")
    if missing := [key for key in keys if key not in given]:
        raise ArgumentError(f"{what} lacks a value for {_listed(missing)}")
    for key, member in zip(keys, members, strict=True):
        _pack_axes(block, start + (member.offset or 0), member, 0, given[key], f"{what}.{printable(str(key))}")


def _pack_axes(block: bytearray, start: int, member: Member, axis: int, value: Any, what: str) -> None:
    if axis < len(member.shape):
        if not _is_sequence(value) or len(value) != member.shape[axis]:
            raise ShapeError(f"{what} must be a sequence of length {member.shape[axis]}, for {printable(member.type)}")
        for at, item in enumerate(value):
            _pack_axes(block, start + at * (member.strides[axis] or 0), member, axis + 1, item, f"{what}[{at}]")
    elif member.members is not None:
        _pack_structure(block, start, member.members, value, what)
    else:
        packed = pack_number(value, "uint64" if is_pointer(member) else member.scalar or member.type, what)
        block[start : start + len(packed)] = packed


def lies_otherwise(value: Any, members: Sequence[Member]) -> bool:
    """Whether it is one NumPy struct with just these members, whose bytes would put them in other places."""
    if not (isinstance(value, np.void | np.ndarray) and value.dtype.names and value.size == 1):
        return False
    fields: Any = value.dtype.fields
    if [(name, value.dtype[name].shape) for name in value.dtype.names] != [(m.name, m.shape) for m in members]:
        return False
    return any(
        (fields[m.name][1], m.shape and fields[m.name][0].itemsize) != (m.offset, m.shape and m.size)
        or (m.members is not None and lies_otherwise(np.zeros((), fields[m.name][0].base), m.members))
        for m in members
    )


def is_pointer(member: Member) -> bool:
    return member.type.startswith("ptr<PhysicalStorageBuffer")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _listed(keys: Sequence[str | int]) -> str:
    return ", ".join(printable(key) if isinstance(key, str) else f"member {key}" for key in keys) or "nothing"
