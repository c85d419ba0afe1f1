"""Reductions, scans, sorting and counting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.torch.table import decomposition, rule, typed, wide, widened


def _axes(x: Array, dim: Any) -> tuple[int, ...] | None:
    """No axes at all mean every axis."""
    return None if dim in (None, []) or not x.ndim else (dim,) if isinstance(dim, int) else tuple(dim)


def _along(x: Array, dim: int | None) -> Array:
    """With that axis last. Without one, all the elements are a row."""
    return x.reshape(-1) if dim is None or not x.ndim else sk.moveaxis(x, dim, -1)


def _back(rows: Array, dim: int) -> Array:
    return sk.moveaxis(rows, -1, dim)


def _accumulated(x: Array, out: Any) -> Array:
    return typed(typed(x, out.dtype), wide(out.dtype))


rule("sum")(lambda x, out, dim=None: sk.sum(_accumulated(x, out), _axes(x, dim)))
rule("prod")(lambda x, out, dim=None: sk.prod(_accumulated(x, out), _axes(x, dim)))
rule("mean")(lambda x, out, dim=None: sk.mean(_accumulated(x, out), _axes(x, dim)))
rule("amax max.default")(lambda x, dim=None: sk.max(x, _axes(x, dim)))
rule("amin min.default")(lambda x, dim=None: sk.min(x, _axes(x, dim)))
rule("any")(lambda x, dim=None: x != 0 if dim == [] else sk.any(x, _axes(x, dim)))
rule("all")(lambda x, dim=None: x != 0 if dim == [] else sk.all(x, _axes(x, dim)))
rule("argmax")(lambda x, dim: sk.argmax(_along(x, dim), -1))
rule("argmin")(lambda x, dim: sk.argmin(_along(x, dim), -1))
rule("max.dim")(lambda x, dim: (sk.max(_along(x, dim), -1), sk.argmax(_along(x, dim), -1)))
rule("min.dim")(lambda x, dim: (sk.min(_along(x, dim), -1), sk.argmin(_along(x, dim), -1)))
rule("cumsum")(lambda x, dim, out: _back(sk.cumsum(_along(_accumulated(x, out), dim), -1), dim))
rule("cumprod")(lambda x, dim, out: _back(sk.cumprod(_along(_accumulated(x, out), dim), -1), dim))


@rule("var_mean")
def _variance_and_mean(x: Array, dim: Any, correction: Any) -> tuple[Array, Array]:
    x, axes = widened(x), _axes(x, dim)
    count = x.size if axes is None else math.prod(x.shape[axis] for axis in axes)
    mean = sk.mean(x, axes, keepdims=True)
    squares = sk.sum(sk.square(abs(x - mean) if x.dtype.is_complex else x - mean), axes)
    return squares / max(count - (1 if correction is None else correction), 0), mean


rule("var")(lambda x, dim, correction: _variance_and_mean(x, dim, correction)[0])


def _doubling_scan(parts: tuple[Array, ...], combine: Callable[..., Any]) -> tuple[Array, ...]:
    """Hillis and Steele's scan along the last axis, for an operation that has none of its own."""
    for step in (2**power for power in range(max(parts[0].shape[-1] - 1, 0).bit_length())):
        combined = combine(*(part[..., :-step] for part in parts), *(part[..., step:] for part in parts))
        parts = tuple(sk.concat([old[..., :step], new], axis=-1) for old, new in zip(parts, combined, strict=True))
    return parts


@rule("logcumsumexp _logcumsumexp")
def _log_cumulative_sum(x: Array, dim: int) -> Array:
    return _back(_doubling_scan((_along(widened(x), dim),), lambda a, b: (sk.logaddexp(a, b),))[0], dim)


def _running_extreme(x: Array, dim: int, extreme: Any) -> tuple[Array, Array]:
    rows = _along(x, dim)
    values = extreme.accumulate(rows, axis=-1)
    places = sk.where((rows == values) | sk.isnan(rows), sk.arange(rows.shape[-1], dtype=sk.int32), 0)
    return _back(values, dim), _back(sk.maximum.accumulate(places, axis=-1), dim)


rule("cummax")(lambda x, dim: _running_extreme(x, dim, sk.maximum))
rule("cummin")(lambda x, dim: _running_extreme(x, dim, sk.minimum))


@rule("sort")
def _sort(x: Array, dim: int, descending: bool) -> tuple[Array, Array]:
    """Stable, with NaN as the greatest."""
    rows = _along(x, dim)
    order = rows.shape[-1] - 1 - sk.argsort(rows[..., ::-1])[..., ::-1] if descending else sk.argsort(rows)
    return _back(sk.take_along_axis(rows, order), dim), _back(order, dim)


@rule("topk")
def _topk(x: Array, k: int, dim: int, largest: bool) -> Any:
    return [_back(part, dim) for part in sk.topk(_along(x, dim), k, largest=largest)]


def _ranked(rows: Array, rank: Any) -> tuple[Array, Array]:
    """The element of each row that has so many before it when sorted, and its index."""
    rank = sk.broadcast_to(typed(rank, sk.int32), rows.shape[:-1])
    index = sk.take_along_axis(sk.argsort(rows), rank[..., None])
    return sk.take_along_axis(rows, index), index


rule("kthvalue")(lambda x, k, dim: _ranked(_along(x, dim), k - 1))


def _median(x: Array, dim: int | None, skips_nan: bool) -> Any:
    """The lower of the two in the middle."""
    if dim is None and not x.size:
        return math.nan if x.dtype.is_float else x.dtype.least
    rows = _along(x, dim)
    numbers = sk.sum(~sk.isnan(rows), -1, dtype=sk.int32)
    middle = sk.maximum(numbers - 1, 0) // 2
    found = _ranked(rows, middle if skips_nan else sk.where(numbers < rows.shape[-1], numbers, middle))
    return found[0] if dim is None else found


rule("median")(lambda x, dim=None: _median(x, dim, skips_nan=False))
rule("nanmedian")(lambda x, dim=None: _median(x, dim, skips_nan=True))


@rule("mode")
def _mode(x: Array, dim: int) -> tuple[Array, Array]:
    """The least of the commonest values, and its last index."""
    rows = _along(x, dim)
    ordered, places = sk.sort(rows), sk.arange(rows.shape[-1], dtype=sk.int32)
    starts = sk.maximum.accumulate(sk.where(ordered != sk.roll(ordered, 1, -1), places, 0), axis=-1)
    return _ranked(rows, sk.argmax(places - starts, -1))


@rule("searchsorted")
def _search_sorted(x: Array, y: Any, right: bool, side: str | None, sorter: Array | None) -> Array:
    x = x if sorter is None else sk.take_along_axis(x, sorter)
    y, side = sk.asarray(y), side or ("right" if right else "left")
    if x.ndim == 1:
        return sk.searchsorted(x, y, side)
    if not (x.size and y.size):
        return sk.zeros(y.shape, sk.int32)
    search = sk.vmap(lambda row, values: sk.searchsorted(row, values, side))
    return search(x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1]))


@decomposition("bucketize")
def _bucketize(x: Any, boundaries: torch.Tensor, **options: Any) -> torch.Tensor:
    return torch.searchsorted(boundaries, x, **options)


@rule("histc")
def _histogram(x: Array, bins: int, min: float, max: float) -> Any:
    if not x.size:
        return 0
    x = typed(x, wide(x.dtype) if x.dtype.is_float else sk.float64).reshape(-1)
    low, high = (sk.min(x), sk.max(x)) if min == max else (typed(min, x.dtype), typed(max, x.dtype))
    low, high = low - (low == high), high + (low == high)
    is_inside = (x >= low) & (x <= high)
    index = sk.astype(sk.where(is_inside, sk.minimum((x - low) * bins / (high - low), bins - 1), 0), sk.int32)
    return sk.bincount(sk.where(is_inside, index, -1), length=bins)


@rule("bincount", waits=True)
def _bincount(x: Array, weights: Array | None, minlength: int) -> Array:
    dtype = sk.int64 if weights is None else sk.float32 if weights.dtype is sk.float32 else sk.float64
    return typed(sk.bincount(x, None if weights is None else typed(weights, dtype), minlength), dtype)


def _indices(*arrays: Array) -> list[Array]:
    return [typed(array, sk.int64) for array in arrays]


@rule("_unique2 unique_dim", waits=True)
def _unique(x: Array, dim: int | None = None) -> Any:
    values, inverse, counts = sk.unique(x, False, True, True, dim, equal_nan=False)
    return values, *_indices(inverse.reshape(x.shape if dim is None else -1), counts)


rule("_unique", waits=True)(lambda x: _unique(x)[:2])


@rule("unique_consecutive unique_dim_consecutive", waits=True)
def _unique_consecutive(x: Array, dim: int | None) -> Any:
    items = x.reshape(-1) if dim is None or not x.ndim else sk.moveaxis(x, dim, 0)
    is_first = sk.ones(len(items), bool)
    is_first[1:] = sk.any(items[1:] != items[:-1], tuple(range(1, items.ndim)))
    starts = typed(sk.flatnonzero(is_first), sk.int64)
    counts = sk.diff(sk.concat([starts, sk.asarray([len(items)])]))
    inverse = (sk.cumsum(is_first) - 1).reshape(x.shape if dim is None else -1)
    return sk.moveaxis(items[starts], 0, dim or 0), *_indices(inverse, counts)
