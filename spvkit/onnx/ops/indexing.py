"""Gathers and scatters. An index may be negative, and then counts from the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import from_start, gather, open_grid
from spvkit.api.numpy.manipulation import as_axis
from spvkit.api.numpy.scattering import scatter
from spvkit.base.errors import IndexingError, ShapeError
from spvkit.onnx.ops.shapes import sliced
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.sizes import Sizes
from spvkit.onnx.values import Count, Value, along, checked, converted, on_device, positions, setting, widened, within

_COMBINERS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum", "mean": "add"}


def _wrapped(indices: Array, x: Value, axis: int) -> Array:
    setting.get().indices.append((indices, length := x.shape[axis]))
    return from_start(checked(indices, length, axis), length)


def take(x: Array, indices: Array, axis: int) -> Array:
    """The indices are not negative."""
    rank = x.ndim - 1 + indices.ndim
    places = [
        positions(length, at if at < axis else at - x.ndim, rank) for at, length in enumerate(x.shape) if at != axis
    ]
    places.insert(axis, indices.reshape(indices.shape + (1,) * (x.ndim - 1 - axis)))
    return gather(x, *places)


def rows(table: Array, indices: Array) -> Array:
    """A negative index is a fault."""
    setting.get().indices.append((indices, table.shape[0]))
    return take(table, from_start(checked(indices, table.shape[0], 0, 0), table.shape[0]), 0)


def _beside(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Each element's own coordinates, but for the one axis."""
    axis = as_axis(axis, x.ndim)
    if indices.ndim != x.ndim or any(indices.shape[at] > x.shape[at] for at in range(x.ndim) if at != axis):
        raise ShapeError(f"indices of shape {indices.shape} do not fit the shape {x.shape}")
    places = open_grid(indices.shape)
    return *places[:axis], _wrapped(indices, x, axis), *places[axis + 1 :]


def _of_tuples(x: Array, indices: Array, batch_axes: int = 0) -> tuple[Array, ...]:
    """The coordinates of the slices that the last axis of the indices selects."""
    whole = x.shape[batch_axes + indices.shape[-1] :]
    rank, shape = indices.ndim - 1 + len(whole), indices.shape[:-1] + (1,) * len(whole)
    return (
        *(positions(x.shape[axis], axis, rank) for axis in range(batch_axes)),
        *(_wrapped(indices[..., at], x, batch_axes + at).reshape(shape) for at in range(indices.shape[-1])),
        *(positions(length, at - len(whole), rank) for at, length in enumerate(whole)),
    )


@op("Gather")
def gather_(x: Value, indices: Any | Sizes, *, axis: int = 0) -> Value:
    axis = as_axis(axis, x.ndim)
    length = x.shape[axis]
    if isinstance(indices, np.ndarray):
        if indices.size and not -length <= int(indices.min()) <= int(indices.max()) < length:
            raise IndexingError(f"the indices {indices.tolist()} are out of bounds for an axis of length {length}")
        if isinstance(x, np.ndarray):
            return np.take(x, indices, axis)
        if indices.size == 1:
            return sliced(x, axis, indices.item()).reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return take(on_device(x), _wrapped(on_device(indices), x, axis), axis)


@op("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return gather(x, *_beside(x, indices, axis))


@op("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return gather(x, *_of_tuples(x, indices, batch_dims))


def _scatter(x: Array, places: Sequence[Array], updates: Array, reduction: str) -> Value:
    combine = chosen(_COMBINERS, reduction, "the reduction")
    if reduction != "mean":
        return scatter(x, tuple(places), updates, combine)
    totals = scatter(widened(x), tuple(places), widened(updates), combine)
    counts = scatter(sk.ones(x.shape, sk.int32), tuple(places), sk.ones(updates.shape, sk.int32), combine)
    counts = counts.astype(totals.dtype)
    return converted(totals // counts if x.dtype.is_integer else totals / counts, x.dtype)


@op("ScatterElements", "Scatter")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Value:
    return _scatter(x, _beside(x, indices, axis), updates, reduction)


@op("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Value:
    return _scatter(x, _of_tuples(x, indices), updates, reduction)


@op("TensorScatter")
def tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    places = open_grid(update.shape)
    if starts is not None:
        places[axis] = places[axis] + along(starts, 0, update.ndim)
    if chosen({"linear": False, "circular": True}, mode, "the mode"):
        places[axis] = places[axis] % cache.shape[axis]
    elif starts is not None:
        places[axis] = checked(places[axis], cache.shape[axis], axis, 0)
    return scatter(cache, tuple(places), update, unique=update.shape[axis] <= cache.shape[axis])


@op("OneHot")
def one_hot(indices: Array, depth: Count, values: Array, *, axis: int = -1) -> Array:
    whole = sk.expand_dims(indices if indices.dtype is sk.int64 else indices.astype(sk.int32), axis)
    is_hot = sk.where(whole < 0, whole + depth, whole) == positions(depth, axis, whole.ndim)
    return sk.where(is_hot, values[1], values[0])


def sequence_lengths(lengths: Array, most: int) -> Value:
    text = "the length of a sequence, {}, is negative or not below {}"
    return converted(within(lengths, 0, most + 1, text), sk.int32)


@op("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    places = open_grid(x.shape)
    ends, time = along(sequence_lengths(lengths, x.shape[time_axis]), batch_axis, x.ndim), places[time_axis]
    places[time_axis] = sk.where(time < ends, ends - 1 - time, time)
    return gather(x, *places)
