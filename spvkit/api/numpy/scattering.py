"""Writing at indices that are data. Where several name one element, the last wins, or all are combined."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array import tracing
from spvkit.api.array.arguments import require_writable
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import Kernel
from spvkit.api.numpy import index_keys
from spvkit.api.numpy.assignment import assign, assigned
from spvkit.api.numpy.creation import as_array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import are_inside, as_positions, from_start, gather
from spvkit.api.numpy.index_keys import index_per_axis, is_advanced, is_mask, parts_of, result_shape, selection_of
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.sorting import order_of
from spvkit.base.errors import BadValueError, DTypeError
from spvkit.base.promotion import promote_weak
from spvkit.ir.lengths import is_zero, may_exceed
from spvkit.ir.opdef import require
from spvkit.kernels import searching
from spvkit.tensor import views
from spvkit.tensor.indexed_ops import ATOMIC_COMBINERS, ATOMIC_TYPES, SCATTER
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.movement import DYNAMIC_UPDATE_SLICE
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.shapes import broadcast_shapes, index_type

_IN_KERNELS = {"add": operator.add, "multiply": operator.mul, "minimum": sl.minimum, "maximum": sl.maximum}
_ON_TRUTH = {"add": "maximum", "multiply": "minimum"}
_combine_back = Kernel(searching.combine_back, check_bounds=False)


def scatter_add(x: Any, key: Any, values: Any, /) -> Array:
    """A copy of `x` with the values added at `x[key]`, once for each time that the key names an element."""
    result, parts = sk.copy(as_array(x)), parts_of(key)
    if any(map(is_advanced, parts)):
        write_at(result, parts, values, "add")
    else:
        result[key] += values
    return result


def scatter(x: Any, indices: Sequence[Any], values: Any, combine: str | None = None, unique: bool = False) -> Array:
    """A copy of `x` with the values at an integer index for each axis. One that is out of range drops its value."""
    return _scatter(x, values, combine, unique, *indices)


@fused("x", "values")
def _scatter(x: Any, values: Any, combine: str | None, unique: bool, /, *indices: Any) -> Array:
    result, positions = sk.copy(x), as_positions(indices, x.shape)
    shape = broadcast_shapes([getattr(values, "shape", ()), *(index.shape for index in positions)])
    if not (combine or unique) and getattr(values, "shape", ()) != ():
        positions = last_of_each([sk.broadcast_to(index, shape) for index in positions], result.shape)
    _write(result, positions, tracing.wrap(tracing.tensor(values, result.dtype, shape)), combine, unique)
    return result


def write_at(x: Array, parts: list[Any], values: Any, combine: str | None = None) -> None:
    """`x[parts] = values`, or NumPy's `ufunc.at`."""
    require_writable(x, "the array")
    view, indices, position = selection_of(x, parts)
    if isinstance(values, list | tuple | range):
        values = sk.asarray(values, None if combine else x.dtype, device=x.device)
    _write_selected(view, values, position, combine, *indices)


@fused("view", "values")
def _write_selected(view: Any, values: Any, position: int, combine: str | None, /, *indices: Any) -> None:
    view, shape = tracing.traced(view), result_shape(view, indices, position)
    while getattr(values, "ndim", 0) > len(shape) and values.shape[0] == 1:
        values = tracing.traced(values)[0]
    if combine and promote_weak(view.dtype, own := tracing.traced(values).dtype) is not view.dtype:
        raise DTypeError(f"values of {own} cannot be combined into an array of {view.dtype}; cast them")
    positions = list(map(from_start, indices, view.shape))
    whole = tensor_of(view.storage.value)
    if (
        not (combine or any(index.ndim for index in indices))
        and view.size
        and view.layout.is_permutation_of(whole.size)
    ):
        part = tracing.wrap(tracing.tensor(values, view.dtype, shape))[(None,) * len(indices)]
        updated = tracing.apply(DYNAMIC_UPDATE_SLICE, *map(tracing.tensor, (view, part, *positions)))
        view.storage.value = views.undo(tracing.current().builder, whole.shape, view.layout, updated)
        return
    if not combine and getattr(values, "shape", ()) != ():
        positions = last_of_each(positions, view.shape[: len(indices)])
    every = index_per_axis(view, tuple(positions), position)
    _write(view, every, tracing.wrap(assigned(values, view.dtype, shape)), combine)


def assign_where(x: Array, parts: list[Any], value: Any) -> bool:
    """`x[parts] = value` with no count, if one mask is the only array and the value is the same wherever it goes.

    Says whether that is so.
    """
    mask, *others = filter(is_advanced, parts)
    if others or not is_mask(mask):
        return False
    view, axis, own_axis = index_keys.around_mask(x, parts)
    shape = getattr(value, "shape", ())
    surplus = max(len(shape) - (view.ndim - mask.ndim), 0)
    if (shape not in ((), (1,)) if axis else shape[:surplus] not in ((), (1,))) or (is_zero(mask.size) and x.size):
        return False
    require_writable(x, "the array")
    index_keys.require_fitting_mask(mask, x, own_axis)
    _assign_where(sk.moveaxis(view, range(axis, axis + mask.ndim), range(mask.ndim)), mask, value)
    return True


@fused("x", "mask", "value")
def _assign_where(x: Any, mask: Any, value: Any) -> None:
    mask, rest = tracing.traced(mask), x.shape[mask.ndim :]
    value = tracing.wrap(assigned(value, x.dtype, (1, *rest)))[0]
    assign(x, sk.where(mask.reshape((*mask.shape, *[1] * len(rest))), value, x))


def _addresses(indices: Sequence[Array], layout: Layout, size: int) -> Array:
    """In storage of that size. -1 where an index is out of range."""
    own = (sk.astype(index, index_type(size), copy=False) for index in indices)
    total = sum((index * stride for index, stride in zip(own, layout.strides, strict=True)), layout.offset)
    return sk.astype(sk.where(are_inside(indices, layout.shape), total, -1), index_type(size))


def _store(x: Array, addresses: Array, values: Array, combine: str = "") -> None:
    if not is_zero(x.size * values.size):
        operands = tracing.tensor(values, x.dtype), tracing.tensor(addresses, shape=values.shape)
        x.storage.value = tracing.apply(SCATTER, x.storage.value, *operands, combine=combine)


def _write(x: Array, indices: Sequence[Array], values: Array, combine: str | None, unique: bool = False) -> None:
    """In place. Without `combine`, the values for one element must be equal."""
    if combine and combine not in _IN_KERNELS:
        raise BadValueError(f"cannot combine by {combine!r}; choose from {', '.join(_IN_KERNELS)}")
    if is_zero(x.size * values.size):
        return
    places = _addresses(indices, x.layout, tensor_of(x.storage.value).size)
    if not combine or (combine in ATOMIC_COMBINERS and x.dtype in ATOMIC_TYPES):
        _store(x, places, values, combine or "")
        return
    places = sk.broadcast_to(places, values.shape).reshape(-1)
    wide = sk.int32 if x.dtype.is_bool else x.dtype.accumulator
    combine = _ON_TRUTH.get(combine, combine) if x.dtype.is_bool else combine
    totals = sk.astype(values, wide).reshape(-1)
    if not unique:
        places, totals = _totals_by_place(places, totals, combine)
    old = gather(tracing.wrap(x.storage.value).reshape(-1), places)
    _store(x, places, getattr(sk, combine)(sk.astype(old, wide), totals))


def _totals_by_place(places: Array, values: Array, combine: str) -> tuple[Array, Array]:
    """For the types that have no atomics: each place once with all its values combined, and -1 for its repeats."""
    order = _in_order(places)
    places = gather(places, order)
    values = _segmented_scan(places, gather(values, order), combine=combine)
    return sk.where(_ends_a_run(places), places, -1), values


def _in_order(places: Array) -> Array:
    return order_of([sk.bitcast(places, sk.uint32 if places.dtype is sk.int32 else sk.uint64)])


def _ends_a_run(keys: Array) -> Array:
    following = iota(keys.size) + 1
    return (following == keys.size) | (gather(keys, following) != keys)


@composite("array.segmented_scan")
def _segmented_scan(keys: Array, values: Array, *, combine: str) -> Array:
    """Running totals, which start anew wherever the key changes."""
    require(keys.shape == values.shape == (keys.size,), "needs two vectors of one length")
    stride = 1
    while stride < len(keys):
        combined = sk.empty_like(values)
        _combine_back(_IN_KERNELS[combine], keys, values, combined, stride, threads=len(keys))
        values, stride = combined, stride * searching.REACH
    return values


def last_of_each(indices: list[Array], shape: tuple[int, ...]) -> list[Array]:
    """Puts out of range each entry that a later one repeats. The work follows the entries, not the shape."""
    places = _addresses(indices, contiguous(shape), prod(shape))
    if not may_exceed(places.size, 1) or any(map(is_zero, shape)):
        return indices
    if places.dtype is sk.int64:
        # A table of all places would take four times the memory of an array of bytes.
        order = _in_order(flat := places.reshape(-1))
        is_last = scatter(sk.empty(flat.shape, sk.bool), (order,), _ends_a_run(gather(flat, order)), unique=True)
        return [sk.where(is_last.reshape(places.shape), indices[0], -1), *indices[1:]]
    entries, latest = iota(places.size).reshape(places.shape), sk.empty(shape, sk.int32)
    _store(latest, places, sk.zeros_like(entries))
    _store(latest, places, entries, "maximum")
    return [sk.where(gather(latest.reshape(-1), places) == entries, indices[0], -1), *indices[1:]]
