"""Indexing routines. A basic index gives a view; integer arrays and masks give a copy."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.aliases import Alias
from spvkit.api.array.arguments import common_device
from spvkit.api.array.array import Array, Element, as_class
from spvkit.api.array.traced_lengths import as_bound
from spvkit.api.numpy import index_keys
from spvkit.api.numpy.assignment import assign
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_array, as_arrays, is_sequence
from spvkit.api.numpy.definition import as_operands, fused, moves_elements, takes_out
from spvkit.api.numpy.gathering import from_start, gather, open_grid
from spvkit.api.numpy.index_keys import checked, is_advanced, is_mask, parts_of, selection_of
from spvkit.api.numpy.ranges import positions_among
from spvkit.api.numpy.scattering import assign_where, scatter, write_at
from spvkit.base.errors import ArgumentError, BadValueError, IndexingError, ShapeError
from spvkit.ir.core import Value
from spvkit.ir.lengths import is_zero
from spvkit.runtime.storage import Storage
from spvkit.tensor.layout import contiguous
from spvkit.tensor.movement import DYNAMIC_SLICE
from spvkit.tensor.shapes import as_axes, as_integer, index_type, indexed
from spvkit.tensor.trace import active_trace, require_eager

_BASIC = frozenset((int, slice, type(None), type(...)))


def _advanced_parts(key: Any) -> list[Any] | None:
    if _BASIC.issuperset(map(type, key if isinstance(key, tuple) else (key,))):
        return None
    parts = parts_of(key)
    return parts if any(map(is_advanced, parts)) else None


def _with_lengths(key: Any) -> Any:
    """Inside a trace, the bounds of slices may be known only at the call."""
    if type(key) is tuple:
        return tuple(map(_with_lengths, key))
    return slice(as_bound(key.start), as_bound(key.stop), key.step) if type(key) is slice else key


def _getitem(x: Array, key: Any) -> Array:
    key = _with_lengths(key) if active_trace() else key
    if (parts := _advanced_parts(key)) is None:
        view = x.viewed(indexed(x.layout, key))
    elif active_trace() and all(map(_is_integer_array, filter(is_advanced, parts))):
        view = _at_traced_integers(x, parts)
    else:
        return _gathered(x, parts)
    has_ellipsis = key is ... or (isinstance(key, tuple) and any(part is ... for part in key))
    return view if view.ndim or has_ellipsis else _element(view)


def _is_integer_array(part: Any) -> bool:
    return isinstance(part, Array) and not part.ndim and part.dtype.is_integer


def _element(view: Array) -> Array:
    if active_trace() or not isinstance(source := view.storage, Storage):
        return as_class(Element, sk.copy(view))
    element, size = Element.allocate(source.device, view.dtype, ()), view.itemsize
    source.device.context.copy(source.allocation, view.layout.offset * size, element.storage.allocation, 0, size)
    return element


def _gathered(x: Array, parts: list[Any]) -> Array:
    view, indices, position = selection_of(x, parts)
    return _selected(view, position, *indices)


def _at_traced_integers(x: Array, parts: list[Any]) -> Array:
    """A view, as it is where the integers are known."""
    parts = [sk.copy(part) if is_advanced(part) else part for part in parts]
    shape = _gathered(x, parts).shape

    def put(value: Value) -> None:
        write_at(x, parts, tracing.wrap(value))

    alias = Alias(tracing.traced(x).storage, lambda: tracing.tensor(_gathered(x, parts)), put)
    return Array(alias, x.dtype, contiguous(shape))


def _setitem(x: Array, key: Any, value: Any) -> None:
    key = _with_lengths(key) if active_trace() else key
    if (parts := _advanced_parts(key)) is None:
        assign(x.viewed(indexed(x.layout, key)), value)
        return
    if isinstance(value, list | tuple | range):
        value = sk.asarray(value, x.dtype, device=x.device)
    if not assign_where(x, parts, value):
        write_at(x, parts, value)


@fused("view")
def _selected(view: Any, position: int, /, *indices: Any) -> Array:
    starts, rest = tuple(map(from_start, indices, view.shape)), view.shape[len(indices) :]
    if any(start.ndim for start in starts) or is_zero(view.size):
        return gather(view, *index_keys.index_per_axis(view, starts, position))
    part = tracing.apply(DYNAMIC_SLICE, *map(tracing.tensor, (view, *starts)), shape=(1,) * len(starts) + rest)
    return tracing.wrap(part).reshape(rest)


@moves_elements
@takes_out
def take(x: Any, /, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Array:
    """The slices at these positions of an axis, or of the flattened array. `mode` may also be "clip" or "wrap"."""
    array, (index,) = as_array(x), parts_of((indices,))
    array = array.reshape(-1) if axis is None else array
    (axis,) = as_axes(as_integer(axis or 0, "the axis"), array.ndim)
    if mode != "raise":
        index = in_mode(as_arrays(array, index)[1], array.shape[axis], mode)
    index = checked(index.astype(np.int32) if is_mask(index) else index, array.shape[axis], axis)
    return _selected(sk.moveaxis(array, axis, 0), axis, index)


def in_mode(index: Array, length: int, mode: str) -> Array:
    """Clipped or wrapped to the length. With the mode "raise", one outside it is refused, negative or not."""
    if mode not in ("raise", "clip", "wrap"):
        raise BadValueError(f'mode must be "raise", "clip" or "wrap", not {mode!r}')
    if index.size and index.dtype.part.is_float:
        raise IndexingError(f"an index must be an integer, not {index.dtype}")
    index = index.astype(sk.int32) if index.dtype.bits < 32 or not index.size else index
    index = index.astype(sk.int64) if index.dtype.bits < 64 and index_type(length) is sk.int64 else index
    if mode == "raise":
        require((index >= 0) & (index < length), f"an index is out of bounds for the length {length}")
    return (
        index if mode == "raise" or not length else sk.clip(index, 0, length - 1) if mode == "clip" else index % length
    )


def _along_axis(x: Array, indices: Any, axis: int) -> tuple[Any, int]:
    (axis,), (index,) = as_axes(as_integer(axis, "the axis"), x.ndim), parts_of((indices,))
    index = checked(index, x.shape[axis], axis)
    if index.ndim != x.ndim:
        raise ShapeError(f"the indices have the shape {index.shape}, but must have the array's {x.ndim} axes")
    return index, axis


def _lines(x: Array, index: Any, axis: int) -> list[Any]:
    """The index of every axis, for one that runs along this axis."""
    return [index if at == axis else every for at, every in enumerate(open_grid(x.shape, x.device))]


@moves_elements
def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1) -> Array:
    """For each line along the axis, its elements at the positions in the same line of `indices`."""
    array = as_array(x).reshape(-1) if axis is None else as_array(x)
    return _take_along_axis(array, *_along_axis(array, indices, axis or 0))


@fused("x", "index")
def _take_along_axis(x: Any, index: Any, axis: int) -> Array:
    every = _lines(x, from_start(index, x.shape[axis]), axis)
    index_keys.result_shape(x, tuple(every), 0)
    return gather(x, *every)


def put_along_axis(x: Array, /, indices: Any, values: Any, axis: int | None) -> None:
    """Assigns to what `take_along_axis` would read."""
    if not isinstance(x, Array):
        raise ArgumentError(f"put_along_axis writes to a spvkit array, not to a {type(x).__name__}")
    if axis is None:
        flat = sk.copy(x).reshape(-1)
        put_along_axis(flat, indices, values, 0)
        assign(x, flat.reshape(x.shape))
        return
    index, axis = _along_axis(x, indices, axis)
    write_at(x, _lines(x, index, axis), values)


def nonzero(x: Any, /) -> tuple[Array, ...]:
    """For each axis, the positions of the elements that are not zero. It waits for their number."""
    require_eager("nonzero's result", "use sk.where")
    array = as_array(x)
    if not array.ndim:
        raise ShapeError("nonzero needs an array with at least one axis")
    counts = _running_counts(array)
    return _nonzero(counts, array.shape, int(counts[-1]))


@fused("x")
def _running_counts(x: Any) -> Array:
    """How many of the elements before each one count, and then how many in all."""
    return sk.cumulative_sum(sk.astype(x, sk.bool).reshape(-1), dtype=index_type(x.size + 1), include_initial=True)


@fused("counts")
def _nonzero(counts: Any, shape: tuple[int, ...], total: int) -> tuple[Array, ...]:
    ranks = sk.where(counts[1:] > counts[:-1], counts[:-1], -1)
    flat = scatter(sk.empty(total, index_type(ranks.size)), (ranks,), positions_among(ranks.size), unique=True)
    if len(shape) == 1:
        return (flat,)
    return tuple(flat // max(prod(shape[axis + 1 :]), 1) % max(length, 1) for axis, length in enumerate(shape))


def flatnonzero(x: Any, /) -> Array:
    return sk.nonzero(sk.ravel(x))[0]


def argwhere(x: Any, /) -> Array:
    return sk.stack(sk.nonzero(sk.atleast_1d(x)), axis=1)[:, : sk.ndim(x)]


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    """The choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise BadValueError("select needs at least one condition, and a choice for each")
    *choicelist, default = as_operands(*choicelist, default)
    dtype = sk.result_type(*map(tracing.as_python_number, (*choicelist, default)))
    result = sk.asarray(default, dtype, device=None if active_trace() else common_device((*condlist, *choicelist)))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = sk.where(condition, choice, result)
    return result


def fill_diagonal(x: Array, /, val: Any, wrap: bool = False) -> None:
    """The values are repeated as needed. With `wrap`, a tall matrix's diagonal starts again after each square."""
    if not isinstance(x, Array):
        raise ArgumentError(f"fill_diagonal writes a device array, not a {type(x).__name__}")
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ShapeError(f"fill_diagonal takes a matrix, or an array with axes of one length, not the shape {x.shape}")
    if wrap and x.ndim == 2:
        x.flat[:: x.shape[1] + 1] = val
        return
    while x.ndim > 1:
        x = sk.diagonal(x)
    x[...] = sk.resize(sk.asarray(val, x.dtype, device=x.device), x.size) if is_sequence(val) else val
