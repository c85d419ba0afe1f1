"""Sorting and searching. Every sort is stable, and NaN counts as greater than any number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.kernel.kernel import Kernel
from spvkit.api.numpy.checks import in_bounds
from spvkit.api.numpy.creation import host_array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import dtype_of, working_type
from spvkit.api.numpy.gathering import along_last_axis, gather
from spvkit.base.errors import BadValueError, DTypeError, ShapeError
from spvkit.base.promotion import common_type
from spvkit.ir.opdef import require
from spvkit.ir.types import TensorType, tensor_type
from spvkit.kernels import searching
from spvkit.tensor.indexed_ops import SORT
from spvkit.tensor.shapes import as_axes, as_integer, as_integers, short_runs

_KINDS = (None, "stable", "quicksort", "mergesort", "heapsort")
_count_before = Kernel(searching.count_before, check_bounds=False)


class TopK(NamedTuple):
    values: Array
    indices: Array


def keys_of(x: Array) -> list[Array]:
    """Unsigned integers in the order of the elements, the most significant first.

    They are made from the bits, so that a driver that flushes subnormals still tells them apart.
    """
    if x.dtype.is_complex:
        real, imaginary = keys_of(x.real) + keys_of(x.imag)
        return [sk.astype(sk.isnan(x.real) * 2 + sk.isnan(x.imag), sk.uint32), real, imaginary]
    unsigned = sk.uint64 if x.dtype.bits == 64 else sk.uint32
    if x.dtype.category in ("bool", "uint"):
        return [sk.astype(x, unsigned)]
    wide = sk.astype(x, x.dtype.accumulator)
    bits, sign = sk.bitcast(wide, unsigned), 1 << unsigned.bits - 1
    if x.dtype.is_integer:
        return [bits ^ sign]
    magnitude = bits & sign - 1
    signed = sk.where(bits >= sign, sign - magnitude, sign + magnitude)
    return [sk.where(sk.isnan(wide), unsigned.greatest, signed)]


def _sort_keys(x: Array, descending: bool) -> list[Array]:
    """In the narrowest type that holds them, since a radix sort takes a pass for each byte."""
    if x.dtype.bits > 16 or x.dtype.is_complex:
        return [~key if descending else key for key in keys_of(x)]
    if x.dtype is sk.float16:
        bits = sk.astype(sk.bitcast(x, sk.uint16), sk.int32)
        key = sk.where(sk.isnan(x), 0xFFFF, sk.where(bits >= 0x8000, 0x10000 - bits, 0x8000 + bits))
    elif x.dtype.is_float:
        # The others are all values of bfloat16.
        key = keys_of(x)[0] >> 16
    else:
        key = sk.astype(x, sk.int32) - (0 if x.dtype.is_bool else x.dtype.least)
    return [sk.astype(~key if descending else key, sk.uint16 if x.dtype.is_float or x.dtype.bits > 8 else sk.uint8)]


def order_of(keys: Sequence[Array]) -> Array:
    """The positions that sort the last axis by the first of the keys, then by the second, and so on."""
    order: Array | None = None
    for key in reversed(keys):
        arranged = key if order is None else along_last_axis(key, order)
        step = tracing.wrap(tracing.apply(SORT, tracing.tensor(arranged)))
        order = step if order is None else along_last_axis(order, step)
    assert order is not None
    return order


def _lines(x: Any, axis: int | None) -> tuple[Array, int]:
    """The array with this axis last, and where it was."""
    array = tracing.traced(x).reshape(-1) if axis is None else tracing.traced(x)
    (position,) = as_axes(as_integer(axis or 0, "the axis"), array.ndim)
    return sk.moveaxis(array, position, -1), position


def _order(lines: Array, descending: bool, kind: str | None) -> Array:
    if kind not in _KINDS:
        raise BadValueError(f"unknown kind of sort {kind!r}")
    return order_of(_sort_keys(lines, descending))


def _has_fields(x: Any, order: Any, descending: bool) -> bool:
    if descending if isinstance(x, StructArray) else order is not None:
        raise BadValueError("order= names the fields of structs, which are sorted only in ascending order")
    return isinstance(x, StructArray)


@fused("x")
def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Array:
    if _has_fields(x, order, descending):
        return x.argsort(axis, kind, order)  # type: ignore[no-any-return]
    lines, position = _lines(sk.atleast_1d(x), axis)
    return sk.moveaxis(_order(lines, descending, kind), -1, position)


@fused("x")
def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Array:
    if _has_fields(x, order, descending):
        return sk.take_along_axis(x, x.argsort(axis, kind, order), axis)
    lines, position = _lines(x, axis)
    return sk.copy(sk.moveaxis(along_last_axis(lines, _order(lines, descending, kind)), -1, position))


def lexsort(keys: Any, /, axis: int = -1) -> Array:
    """The stable order along the axis, by the last key first."""
    lines = [sk.moveaxis(key, axis, -1) if key.ndim else key for key in sk.broadcast_arrays(*keys)]
    return sk.moveaxis(_lexsort(*lines), -1, axis)


@fused()
def _lexsort(*keys: Array) -> Array:
    if not keys or not keys[0].ndim:
        raise ShapeError("lexsort needs at least one key, with an axis to sort along")
    return order_of([word for key in reversed(keys) for word in keys_of(tracing.traced(key))])


def _require_places(x: Any, kth: Any, axis: int | None) -> None:
    length = sk.size(x, axis)
    if any(not -length <= place < length for place in as_integers(kth, "kth")):
        raise BadValueError(f"kth is {kth}, out of bounds for an axis of length {length}")


def partition(x: Any, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    """It sorts the whole axis."""
    _require_places(x, kth, axis)
    return sk.sort(x, axis=axis)


def argpartition(x: Any, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    _require_places(x, kth, axis)
    return sk.argsort(x, axis=axis)


@fused("x")
def topk(x: Any, /, k: int, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` greatest or least elements along an axis, in order, and their positions. Of equals, the first wins."""
    lines, position = _lines(x, axis)
    if lines.dtype.is_complex:
        raise DTypeError(f"topk does not take {lines.dtype}")
    if not 0 <= (k := as_integer(k, "k")) <= lines.shape[-1]:
        raise BadValueError(f"k must be from 0 to the length of the axis, {lines.shape[-1]}, not {k}")
    order = _least(*_sort_keys(lines, largest), count=k)
    return TopK(sk.copy(sk.moveaxis(along_last_axis(lines, order), -1, position)), sk.moveaxis(order, -1, position))


def _least_type(keys: TensorType, *, count: int) -> TensorType:
    SORT.result_types([keys], {}, ())
    require(0 <= count <= keys.shape[-1], "needs no more than a row has")
    return tensor_type(sk.int32, (*keys.shape[:-1], count))


@composite("array.least", _least_type)
def _least(keys: Array, *, count: int) -> Array:
    return order_of([keys])[..., :count]


def as_compared(a: Any, b: Any) -> tuple[Any, Any]:
    """A list keeps all its digits, unless the other is an array of floats."""
    if any(hasattr(given, "dtype") and dtype_of(given).part.is_float for given in (a, b)):
        return a, b
    a, b = (host_array(given, keeps_64_bits=True) if isinstance(given, list | tuple) else given for given in (a, b))
    return a, b


def comparable(*operands: Any) -> list[Array]:
    """In one type. Integers keep their digits, and a Python integer need not fit an array's type."""
    typed, weak = tracing.operand_types(operands)
    dtype = common_type(typed, weak, widens_signs=True)
    if dtype.is_integer and dtype.bits < 64 and sk.int64 in weak:
        dtype = sk.int64
    elif dtype.part.is_float:
        dtype = common_type([dtype, *(working_type(own) for own in typed if own.is_integer)], [], widens_signs=True)
    return [tracing.wrap(tracing.tensor(operand, dtype)) for operand in operands]


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Array:
    """For each element of `x2`, where in the sorted `x1` it would be inserted. `sorter` is what sorts `x1`."""
    if side not in ("left", "right"):
        raise BadValueError(f'side must be "left" or "right", not {side!r}')
    return _searchsorted(*as_compared(x1, x2), sorter, side == "right")


@fused("x1", "x2", "sorter")
def _searchsorted(x1: Any, x2: Any, sorter: Any, counts_equals: bool) -> Array:
    table, values = comparable(x1, x2)
    if table.dtype.is_complex:
        raise DTypeError(f"searchsorted does not take {table.dtype}")
    if table.ndim != 1 or (sorter is not None and sorter.shape != table.shape):
        raise ShapeError(f"searchsorted needs one axis to search, and a sorter as long; the array is {table.shape}")
    (keys,) = keys_of(table if sorter is None else gather(table, in_bounds(sorter, len(table), 0, least=0)))
    flat, runs = values.reshape(-1), short_runs(values.size)
    parts = [flat[run] for run in runs] if runs[1:] else [flat]
    ranks = [_ranks(keys, *keys_of(part), counts_equals=counts_equals) for part in parts]
    return (sk.concat(ranks) if runs[1:] else ranks[0]).reshape(values.shape)


@composite("array.searchsorted")
def _ranks(table: Array, keys: Array, *, counts_equals: bool) -> Array:
    out = sk.empty(len(keys), sk.int32)
    _count_before(table, keys, out, counts_equals, threads=len(keys))
    return out
