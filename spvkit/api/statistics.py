"""Statistics that are built on the reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import spvkit as sk
from spvkit.api import tracing
from spvkit.api.array import Array
from spvkit.api.jit import fused
from spvkit.base import dtypes
from spvkit.base.errors import ShapeError
from spvkit.base.promotion import float_of
from spvkit.tensor.shapes import as_axes


@fused("x")
def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sk.sum(sk.astype(x, dtypes.bool), axis, keepdims=keepdims)


@fused("x")
def ptp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sk.max(x, axis, keepdims=keepdims) - sk.min(x, axis, keepdims=keepdims)


@fused("x")
def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    """NumPy's, over the first two axes; that of `linalg` is over the last two."""
    return sk.sum(sk.diagonal(x, offset, axis1, axis2), -1, dtype)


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
        spread = sk.expand_dims(weights, tuple(range(len(axes), x.ndim)))
        weights = sk.moveaxis(spread, tuple(range(len(axes))), axes)
    dtype = float_of(sk.result_type(x, weights))
    weights = sk.astype(weights, dtype.accumulator)
    return sk.astype(sk.sum(x * weights, axis, keepdims=keepdims) / sk.sum(weights, axis, keepdims=keepdims), dtype)


@fused("x", "y")
def cov(x: Any, /, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Array:
    given = [tracing.traced(part) for part in (x, y) if part is not None]
    if any(part.ndim > 2 for part in given):
        raise ShapeError("a covariance is of vectors or matrices, not of arrays with more axes")
    rows = [sk.atleast_2d(part if rowvar else part.T) for part in given]
    variables = sk.concat(rows) if y is not None else rows[0]
    gaps = variables - sk.mean(variables, 1, keepdims=True)
    freedom = max(variables.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return sk.squeeze(gaps @ sk.conj(gaps).T / freedom)


@fused("x", "y")
def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True) -> Array:
    covariances = cov(x, y, rowvar)
    if not covariances.ndim:
        return covariances / covariances
    deviations = sk.sqrt(sk.diagonal(covariances).real)
    ratios = covariances / deviations[:, None] / deviations
    return ratios if ratios.dtype.is_complex else sk.clip(ratios, -1, 1)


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


@fused("x")
def nanargmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Where all are NaN it gives 0."""
    return sk.argmax(sk.equal(x, nanmax(x, axis, keepdims=True)), axis, keepdims=keepdims)


@fused("x")
def nanargmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return sk.argmax(sk.equal(x, nanmin(x, axis, keepdims=True)), axis, keepdims=keepdims)


@fused("x")
def nanmean(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    dtype = float_of(tracing.traced(x).dtype)
    return sk.astype(nansum(x, axis, dtype.accumulator, keepdims=keepdims) / _known(x, axis, keepdims), dtype)


@fused("x")
def nanvar(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    dtype = float_of(tracing.traced(x).dtype)
    wide = sk.astype(x, dtype.accumulator)
    squares = sk.where(sk.isnan(wide), 0, sk.square(sk.abs(wide - nanmean(wide, axis, keepdims=True))))
    freedom = _known(x, axis, keepdims) - ddof
    return sk.astype(sk.where(freedom > 0, sk.sum(squares, axis, keepdims=keepdims) / freedom, math.nan), dtype.part)


@fused("x")
def nanstd(x: Any, /, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    dtype = float_of(tracing.traced(x).dtype)
    return sk.astype(sk.sqrt(nanvar(sk.astype(x, dtype.accumulator), axis, ddof=ddof, keepdims=keepdims)), dtype.part)
