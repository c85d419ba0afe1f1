"""Statistics that are built on the reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import statistic_type, working_type
from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import ShapeError
from spvkit.tensor.shapes import as_axes, index_type


@fused("x")
def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sk.sum(sk.astype(x, dtypes.bool), axis, keepdims=keepdims)


@fused("x")
def ptp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sk.max(x, axis, keepdims=keepdims) - sk.min(x, axis, keepdims=keepdims)


def average(x: Any, /, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    """Weights have the shape of the array, or of the axes. Where they sum to 0, the result is not finite."""
    if weights is not None:
        both = _weighted(x, weights, axis, keepdims)
        return both if returned else both[0]
    mean = sk.mean(x, axis, keepdims=keepdims)
    return (mean, sk.full_like(mean, sk.size(x) // max(mean.size, 1))) if returned else mean


def along_axes(weights: Array, x: Array, axis: Any) -> Array:
    """Weights with the shape of the array, or of its axes, broadcast to the array's."""
    if weights.shape == x.shape:
        return weights
    axes = as_axes(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[at] for at in axes):
        raise ShapeError(f"weights of shape {weights.shape} do not fit axis {axis} of the shape {x.shape}")
    expanded = sk.expand_dims(weights, tuple(range(len(axes), x.ndim)))
    return sk.broadcast_to(sk.moveaxis(expanded, tuple(range(len(axes))), axes), x.shape)


@fused("x", "weights")
def _weighted(x: Array, weights: Array, axis: Any, keepdims: bool) -> tuple[Array, Array]:
    x = tracing.traced(x)
    dtype = statistic_type(common := sk.result_type(x, weights))
    weights = sk.astype(along_axes(tracing.traced(weights), x, axis), working_type(common))
    total = sk.sum(weights, axis, keepdims=keepdims)
    return sk.astype(sk.sum(x * weights, axis, keepdims=keepdims) / total, dtype), sk.astype(total, dtype)


def _centred_variables(x: Any, y: Any, rowvar: bool, weights: Array | None = None) -> tuple[Array, DType]:
    """A row for each variable, less its mean; and the result's type, in which a narrow float's squares have room."""
    given = [tracing.traced(part) for part in (x, y) if part is not None]
    if any(part.ndim > 2 for part in given):
        raise ShapeError("a covariance is of vectors or matrices, not of arrays with more axes")
    working = sk.result_type(*(working_type(part.dtype) for part in given))
    rows = [sk.atleast_2d(sk.astype(part if rowvar else part.T, working)) for part in given]
    gaps = sk.concat(rows) if y is not None else rows[0]
    # The second pass takes out the rounding error of the first mean.
    for _ in range(2):
        gaps = gaps - sk.astype(average(gaps, 1, weights, keepdims=True), working)
    return gaps, sk.result_type(*(statistic_type(part.dtype) for part in given)).accumulator


@fused("x", "y", "fweights", "aweights")
def cov(
    x: Any,
    /,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    given = [tracing.traced(weights) for weights in (fweights, aweights) if weights is not None]
    weights = sk.multiply(*given) if len(given) == 2 else next(iter(given), None)
    gaps, own = _centred_variables(x, y, rowvar, weights)
    lost = int(not bias) if ddof is None else ddof
    if weights is None:
        products = gaps @ sk.conj(gaps).T / max(gaps.shape[1] - lost, 0)
    else:
        total = sk.sum(weights := sk.astype(weights, gaps.dtype.part))
        freedom = total - lost * (1 if aweights is None else sk.sum(weights * aweights) / total)
        products = gaps * weights @ sk.conj(gaps).T / sk.maximum(freedom, 0)
    return sk.astype(sk.squeeze(products), own if dtype is None else dtype)


@fused("x", "y")
def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    gaps, own = _centred_variables(x, y, rowvar)
    # The scale of a variable cancels, and its square might not fit.
    gaps = gaps / sk.max(sk.abs(gaps), 1, keepdims=True) if gaps.size else gaps
    products = gaps @ sk.conj(gaps).T
    deviations = sk.sqrt(sk.diagonal(products).real)
    ratios = products / deviations[:, None] / deviations
    return sk.astype(sk.squeeze(ratios if own.is_complex else sk.clip(ratios, -1, 1)), own if dtype is None else dtype)


def _without_nan(x: Any, fill: Any) -> Array:
    x = tracing.traced(x)
    return sk.where(sk.isnan(x), fill, x) if x.dtype.part.is_float else x


def _known(x: Any, where: Any = True) -> Array:
    """The mask of the elements that count."""
    return sk.equal(x, x) if where is True else sk.equal(x, x) & where


@fused("x", "initial", "where")
def nansum(
    x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return sk.sum(_without_nan(x, 0), axis, dtype, keepdims=keepdims, initial=initial, where=where)


@fused("x", "initial", "where")
def nanprod(
    x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return sk.prod(_without_nan(x, 1), axis, dtype, keepdims=keepdims, initial=initial, where=where)


@fused("x")
def nancumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return sk.cumsum(_without_nan(x, 0), axis, dtype)


@fused("x")
def nancumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return sk.cumprod(_without_nan(x, 1), axis, dtype)


def _known_extreme(
    reduce: Callable[..., Array], fill: float, x: Any, axis: Any, keepdims: bool, initial: Any, where: Any
) -> Array:
    extreme = reduce(_without_nan(x, fill), axis, keepdims=keepdims, initial=initial, where=where)
    if initial is not None or not extreme.dtype.is_float:
        return extreme
    return sk.where(sk.any(_known(x), axis, keepdims=keepdims), extreme, math.nan)


@fused("x", "initial", "where")
def nanmax(x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Array:
    return _known_extreme(sk.max, tracing.traced(x).dtype.least, x, axis, keepdims, initial, where)


@fused("x", "initial", "where")
def nanmin(x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Array:
    return _known_extreme(sk.min, tracing.traced(x).dtype.greatest, x, axis, keepdims, initial, where)


@takes_out
def nanargmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _known_position(x, nanmax(x, axis, keepdims=True), axis, keepdims)


@takes_out
def nanargmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _known_position(x, nanmin(x, axis, keepdims=True), axis, keepdims)


def _known_position(x: Any, extreme: Array, axis: int | None, keepdims: bool) -> Array:
    require(~sk.isnan(extreme), "all the elements of a line are NaN, so none is its extreme")
    return sk.argmax(sk.equal(x, extreme), axis, keepdims=keepdims)


@fused("x", "where")
def nanmean(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return sk.mean(x, axis, dtype, keepdims=keepdims, where=_known(x, where))


@fused("x", "where", "mean")
def nanvar(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
) -> Array:
    return _known_spread(sk.var, x, axis, dtype, correction or ddof, keepdims, where, mean)


@fused("x", "where", "mean")
def nanstd(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
) -> Array:
    return _known_spread(sk.std, x, axis, dtype, correction or ddof, keepdims, where, mean)


def _known_spread(
    spread: Callable[..., Array], x: Any, axis: Any, dtype: Any, ddof: float, keepdims: bool, where: Any, mean: Any
) -> Array:
    known = _known(x, where)
    result = spread(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=known, mean=mean)
    return sk.where(sk.sum(known, axis, index_type(known.size), keepdims=keepdims) > ddof, result, math.nan)
