"""Statistics that are built on the reductions and on sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import statistic_type, working_type
from spvkit.api.numpy.gathering import along_last_axis
from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, DTypeError, ShapeError, UnsupportedError
from spvkit.tensor.shapes import as_axes

_METHODS: dict[str, Callable[[float], float]] = {
    "linear": float,
    "lower": math.floor,
    "higher": math.ceil,
    "nearest": round,
    "midpoint": lambda place: (math.floor(place) + math.ceil(place)) / 2,
}
"""Each moves a place among the sorted elements, before the two beside it are blended."""


@fused("x")
def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sk.sum(sk.astype(x, dtypes.bool), axis, keepdims=keepdims)


@fused("x")
def ptp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sk.max(x, axis, keepdims=keepdims) - sk.min(x, axis, keepdims=keepdims)


def average(x: Any, /, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Array:
    """Weights have the shape of the array, or of the axes. Where they sum to 0, the result is not finite."""
    return sk.mean(x, axis, keepdims=keepdims) if weights is None else _weighted(x, weights, axis, keepdims)


@fused("x", "weights")
def _weighted(x: Array, weights: Array, axis: Any, keepdims: bool) -> Array:
    x, weights = tracing.traced(x), tracing.traced(weights)
    if weights.shape != x.shape:
        axes = as_axes(axis, x.ndim)
        if axis is None or weights.shape != tuple(x.shape[at] for at in axes):
            raise ShapeError(f"weights of shape {weights.shape} do not fit axis {axis} of the shape {x.shape}")
        expanded = sk.expand_dims(weights, tuple(range(len(axes), x.ndim)))
        weights = sk.moveaxis(expanded, tuple(range(len(axes))), axes)
    dtype = statistic_type(common := sk.result_type(x, weights))
    weights = sk.astype(weights, working_type(common))
    return sk.astype(sk.sum(x * weights, axis, keepdims=keepdims) / sk.sum(weights, axis, keepdims=keepdims), dtype)


def _centred_variables(x: Any, y: Any, rowvar: bool) -> tuple[Array, DType]:
    """A row for each variable, less its mean; and the result's type, in which a narrow float's squares have room."""
    given = [tracing.traced(part) for part in (x, y) if part is not None]
    if any(part.ndim > 2 for part in given):
        raise ShapeError("a covariance is of vectors or matrices, not of arrays with more axes")
    working = sk.result_type(*(working_type(part.dtype) for part in given))
    rows = [sk.atleast_2d(sk.astype(part if rowvar else part.T, working)) for part in given]
    gaps = sk.concat(rows) if y is not None else rows[0]
    # The second pass takes out the rounding error of the first mean.
    for _ in range(2):
        gaps = gaps - sk.mean(gaps, 1, keepdims=True)
    return gaps, sk.result_type(*(statistic_type(part.dtype) for part in given)).accumulator


@fused("x", "y")
def cov(x: Any, /, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Array:
    gaps, dtype = _centred_variables(x, y, rowvar)
    freedom = max(gaps.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return sk.astype(sk.squeeze(gaps @ sk.conj(gaps).T / freedom), dtype)


@fused("x", "y")
def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True) -> Array:
    gaps, dtype = _centred_variables(x, y, rowvar)
    # The scale of a variable cancels, and its square might not fit.
    gaps = gaps / sk.max(sk.abs(gaps), 1, keepdims=True) if gaps.size else gaps
    products = gaps @ sk.conj(gaps).T
    deviations = sk.sqrt(sk.diagonal(products).real)
    ratios = products / deviations[:, None] / deviations
    return sk.astype(sk.squeeze(ratios if dtype.is_complex else sk.clip(ratios, -1, 1)), dtype)


def _without_nan(x: Any, fill: Any) -> Array:
    x = tracing.traced(x)
    return sk.where(sk.isnan(x), fill, x) if x.dtype.part.is_float else x


def _known(x: Any, axis: Any, keepdims: bool) -> Array:
    return count_nonzero(sk.equal(x, x), axis, keepdims=keepdims)


@fused("x")
def nansum(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return sk.sum(_without_nan(x, 0), axis, dtype, keepdims=keepdims)


@fused("x")
def nanprod(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return sk.prod(_without_nan(x, 1), axis, dtype, keepdims=keepdims)


def _known_extreme(reduce: Callable[..., Array], fill: float, x: Any, axis: Any, keepdims: bool) -> Array:
    extreme = reduce(_without_nan(x, fill), axis, keepdims=keepdims)
    return sk.where(_known(x, axis, keepdims) > 0, extreme, math.nan) if extreme.dtype.is_float else extreme


@fused("x")
def nanmax(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _known_extreme(sk.max, tracing.traced(x).dtype.least, x, axis, keepdims)


@fused("x")
def nanmin(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _known_extreme(sk.min, tracing.traced(x).dtype.greatest, x, axis, keepdims)


@takes_out
def nanargmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _known_position(x, nanmax(x, axis, keepdims=True), axis, keepdims)


@takes_out
def nanargmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _known_position(x, nanmin(x, axis, keepdims=True), axis, keepdims)


def _known_position(x: Any, extreme: Array, axis: int | None, keepdims: bool) -> Array:
    require(~sk.isnan(extreme), "all the elements of a line are NaN, so none is its extreme")
    return sk.argmax(sk.equal(x, extreme), axis, keepdims=keepdims)


@fused("x")
def nanmean(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    own = tracing.traced(x).dtype
    total = nansum(x, axis, working_type(own), keepdims=keepdims)
    return sk.astype(total / sk.astype(_known(x, axis, keepdims), total.dtype.part), statistic_type(own))


@fused("x")
def nanvar(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    own = tracing.traced(x).dtype
    wide = sk.astype(x, working_type(own))
    squares = sk.where(sk.isnan(wide), 0, sk.square(sk.abs(wide - nanmean(wide, axis, keepdims=True))))
    freedom = sk.astype(_known(x, axis, keepdims), squares.dtype) - ddof
    variance = sk.where(freedom > 0, sk.sum(squares, axis, keepdims=keepdims) / freedom, math.nan)
    return sk.astype(variance, statistic_type(own).part)


@fused("x")
def nanstd(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    own = tracing.traced(x).dtype
    variance = nanvar(sk.astype(x, working_type(own)), axis, ddof=ddof, keepdims=keepdims)
    return sk.astype(sk.sqrt(variance), statistic_type(own).part)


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
