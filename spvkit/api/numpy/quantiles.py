"""Statistics that are read from sorted elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import statistic_type, working_type
from spvkit.api.numpy.gathering import along_last_axis
from spvkit.base.errors import BadValueError, DTypeError, UnsupportedError
from spvkit.tensor.shapes import as_axes

_METHODS: dict[str, Callable[[float], float]] = {
    "linear": float,
    "lower": math.floor,
    "higher": math.ceil,
    "nearest": round,
    "midpoint": lambda place: (math.floor(place) + math.ceil(place)) / 2,
}
"""Each moves a place among the sorted elements, before the two beside it are blended."""


@takes_out
def quantile(x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    """The axes of `q` come first. It is read on the host, so under jit it is static."""
    fractions = np.asarray(q)
    if fractions.dtype.kind not in "biuf" or not ((fractions >= 0) & (fractions <= 1)).all():
        raise BadValueError("a quantile must be a number from 0 to 1, and a percentile one from 0 to 100")
    if method not in _METHODS:
        raise UnsupportedError(f"quantile has no method {method!r}; choose from {', '.join(_METHODS)}")
    return _quantiles(x, tuple(fractions.ravel().tolist()), fractions.shape, axis, method, keepdims)


@takes_out
def percentile(x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    return quantile(x, np.asarray(q) / 100, axis, method=method, keepdims=keepdims)


@takes_out
def median(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return quantile(x, 0.5, axis, keepdims=keepdims)


@fused("x")
def nanmedian(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    rows, shape = _sorted_rows(tracing.traced(x), axis, keepdims)
    dtype, working = statistic_type(rows.dtype), working_type(rows.dtype)
    if not rows.size:
        return sk.full(shape, math.nan, dtype)
    known = sk.count_nonzero(rows == rows, -1, keepdims=True)
    below, above = (sk.astype(along_last_axis(rows, place // 2), working) for place in (known - 1, known))
    return sk.astype(sk.where(below == above, below, below / 2 + above / 2), dtype).reshape(shape)


def _sorted_rows(x: Array, axis: Any, keepdims: bool) -> tuple[Array, tuple[int, ...]]:
    """The elements for each result, along a last axis; and the shape of the results."""
    if x.dtype.is_complex:
        raise DTypeError(f"{x.dtype} has no order, and so no quantiles")
    axes = as_axes(axis, x.ndim)
    kept = tuple(length for at, length in enumerate(x.shape) if at not in axes)
    rows = sk.moveaxis(x, axes, tuple(range(-len(axes), 0))).reshape(*kept, math.prod(x.shape[at] for at in axes))
    return sk.sort(rows), tuple(1 if at in axes else n for at, n in enumerate(x.shape)) if keepdims else kept


@fused("x")
def _quantiles(
    x: Any, fractions: tuple[float, ...], leading: tuple[int, ...], axis: Any, method: str, keepdims: bool
) -> Array:
    x = tracing.traced(x)
    rows, shape = _sorted_rows(x, axis, keepdims)
    shape, count = (*leading, *shape), rows.shape[-1]
    dtype = statistic_type(x.dtype) if method in ("linear", "midpoint") or not count else x.dtype
    if not count or not fractions:
        return sk.full(shape, 0 if count else math.nan, dtype)
    working = working_type(x.dtype) if dtype.is_float else dtype
    results = [_at(rows, _METHODS[method](fraction * (count - 1)), working) for fraction in fractions]
    result = sk.stack(results) if leading else results[0]
    if x.dtype.is_float:
        # NaN sorts last, and makes every quantile NaN.
        result = sk.where(sk.isnan(rows[..., -1]), math.nan, result)
    return sk.astype(result, dtype).reshape(shape)


def _at(rows: Array, place: float, dtype: Any) -> Array:
    below, above = (sk.astype(rows[..., side(place)], dtype) for side in (math.floor, math.ceil))
    weight = place % 1
    return sk.where(below == above, below, below * (1 - weight) + above * weight) if weight else below
