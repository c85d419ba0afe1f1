"""Packs the value of a uniform block into its words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.struct_arrays import StructArray
from spvkit.base import dtypes
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from spvkit.base.promotion import promote_weak
from spvkit.ir.layouts import MemberLayout, StructLayout
from spvkit.tensor.trace import active_trace

_WORD = 4
_KINDS = "buifc"
"""NumPy's, each of which a later one holds."""


def uniform_words(layout: StructLayout, value: Any, what: str) -> Any:
    """A NumPy array; or a device array if any member is on the device, or is traced."""
    words = np.zeros(layout.size // _WORD, np.uint32)
    computed: list[Array] = []
    sources = np.arange(len(words), dtype=np.int32)
    for member, given, name in _leaves(layout, 0, value, what):
        dtype, (_, offset, _, shape, strides) = BY_NAME[str(member.type)], member
        if not _is_computed(given):
            np.ndarray(shape, dtype.dtype, words.data, offset, strides)[...] = _checked(given, dtype, shape, name)
            continue
        first = len(words) + sum(part.size for part in computed)
        computed.append(_words_on_device(given, dtype, shape, name))
        places: Any = np.ndarray((*shape, dtype.words), np.int32, sources.data, offset, (*strides, _WORD))
        places[...] = np.arange(first, first + places.size).reshape(places.shape)
    return sk.take(sk.concat([sk.asarray(words, device=computed[0].device), *computed]), sources) if computed else words


def _leaves(layout: StructLayout, start: int, value: Any, what: str) -> Iterator[tuple[MemberLayout, Any, str]]:
    """The members that hold numbers, with their offsets in the block."""
    for member, given in zip(layout.members, _fields(layout, value, what), strict=True):
        name, offset = f"{what}.{member.name}", start + member.offset
        if not isinstance(member.type, StructLayout):
            yield member._replace(offset=offset), given, name
            continue
        for index in np.ndindex(member.shape):
            item = given
            for position, length in zip(index, member.shape, strict=True):
                if not (isinstance(item, tuple | list) or getattr(item, "shape", ()) != ()) or len(item) != length:
                    raise ShapeError(f"{name} must be a sequence of {length} structs")
                item = item[position]
            yield from _leaves(member.type, offset + int(np.dot(index, member.strides)), item, name)


def _fields(layout: StructLayout, value: Any, what: str) -> list[Any]:
    names = [member.name for member in layout.members]
    if isinstance(value, np.void | np.ndarray) and value.dtype.names and value.size == 1:
        if trace := active_trace():
            # Its numbers are compiled in, and it can be changed in place.
            trace.guards.read(id(value), value.tobytes)
        record = value.reshape(())
        value = {
            name: record[name].tolist() if trace and not record.dtype[name].base.names else record[name]
            for name in value.dtype.names
        }
    if isinstance(value, StructArray) and value.size == 1:
        value = {name: value.reshape(())[name] for name in value.dtype.names or ()}
    if isinstance(value, Mapping):
        if value.keys() != set(names):
            raise ArgumentError(f"{what} must have the fields {', '.join(names)}, not {', '.join(map(str, value))}")
        return [value[name] for name in names]
    if not isinstance(value, tuple | list) or len(value) != len(names):
        raise ArgumentError(f"{what} must be one struct, or a dict or a tuple of {', '.join(names)}")
    return list(value)


def _is_computed(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_computed, value))
    # A jitted function reads a NumPy array anew at each call.
    return isinstance(value, Array) or (isinstance(value, np.ndarray) and active_trace() is not None)


def _checked(value: Any, dtype: DType, shape: tuple[int, ...], what: str) -> Any:
    try:
        host = np.asarray(value)
    except ValueError:
        raise ShapeError(f"{what} must have the shape {shape}") from None
    if host.shape != shape:
        raise ShapeError(f"{what} must have the shape {shape}, not {host.shape}")
    if host.dtype == dtype.dtype:
        return host
    if host.dtype.kind not in _KINDS[: max(_KINDS.index(dtype.kind) + 1, 3)]:
        raise DTypeError(f"{what} must be {dtype}, not {host.dtype if host.ndim else repr(value)}")
    if dtype.kind in "bui" and not dtype.least <= int(host.min()) <= int(host.max()) <= dtype.greatest:
        raise OutOfRangeError(
            f"{what} is {host.tolist()}, outside {dtype}'s range of {dtype.least} to {dtype.greatest}"
        )
    with np.errstate(over="ignore"):
        return host.astype(dtype.dtype)


def _words_on_device(value: Any, dtype: DType, shape: tuple[int, ...], what: str) -> Array:
    if promote_weak(dtype, given := sk.asarray(value).dtype) is not dtype:
        raise DTypeError(f"{what} must be {dtype}, not {given}; cast it")
    if (array := sk.asarray(value, dtype)).shape != shape:
        raise ShapeError(f"{what} must have the shape {shape}, not {array.shape}")
    tracing.require_constant(flat := sk.ravel(array), f"{what}, unless the kernel has an sk.custom_vjp")
    if dtype.itemsize >= _WORD:
        return flat.view(dtypes.uint32)
    return sk.astype(flat.view(BY_NAME[f"uint{8 * dtype.itemsize}"]), dtypes.uint32)
