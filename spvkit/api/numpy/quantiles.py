"""Medians, quantiles and percentiles, with and without NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_array, as_arrays
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import statistic_type, working_type
from spvkit.api.numpy.gathering import along_last_axis
from spvkit.api.numpy.statistics import along_axes
from spvkit.base.errors import BadValueError, DTypeError, UnsupportedError
from spvkit.ir.lengths import is_zero, may_be_empty, varies
from spvkit.tensor.shapes import as_axes

_CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""Hyndman and Fan's alpha and beta, in "Sample quantiles in statistical packages"."""
_OF_ELEMENTS = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
"""These blend nothing, and so keep the array's type."""
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_OF_ELEMENTS, *_CONTINUOUS)


def _places(q: Any, count: Any, method: str) -> tuple[Any, Any]:
    """Among so many sorted elements: the position below each quantile, and the weight of the next element.

    It is in float64, which has room for a fraction beside a large position, and on the host if both are there.
    """
    if method in _CONTINUOUS:
        alpha, beta = _CONTINUOUS[method]
        place = count * q + (alpha + q * (1 - alpha - beta)) - 1
    elif method == "closest_observation":
        place = np.rint(count * q) - 1
    elif method.endswith("inverted_cdf"):
        place = np.ceil(count * q) - 1
        place = place if method == "inverted_cdf" else (place + np.floor(count * q)) / 2
    elif method == "midpoint":
        place = (np.floor((count - 1) * q) + np.ceil((count - 1) * q)) / 2
    else:
        place = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}.get(method, np.positive)((count - 1) * q)
    place = np.maximum(np.minimum(place, count - 1), 0)
    return np.floor(place).astype(np.int32), place - np.floor(place)


def _varying_places(q: Any, count: int, method: str) -> tuple[Array, Array]:
    """`_places` on the device, for a count that each call brings."""
    if method == "linear" and isinstance(q, np.ndarray) and q.tolist() == [0.5]:
        return _middle(sk.full(1, count, sk.int32))
    return _places(tracing.traced(q), sk.full((), count, sk.float64), method)


def _middle(count: Array) -> tuple[Array, Array]:
    """Half of a count needs no float64."""
    last = sk.maximum(count - 1, 0)
    return last // 2, sk.astype(last % 2, sk.float32) / 2


def _rows(x: Array, axes: tuple[int, ...]) -> Array:
    """The elements for each result, along a last axis."""
    kept = [length for at, length in enumerate(x.shape) if at not in axes]
    return sk.moveaxis(x, axes, range(-len(axes), 0)).reshape(*kept, math.prod(x.shape[at] for at in axes))


def _quantiles(
    x: Any, q: Any, whole: int, axis: Any, method: str, keepdims: bool, weights: Any, skips_nan: bool
) -> Array:
    """`q` counts up to `whole`. Its axes come first."""
    array = as_array(x)
    axes = as_axes(axis, array.ndim)
    if array.dtype.is_complex:
        raise DTypeError(f"{array.dtype} has no order, and so no quantiles")
    if method not in _METHODS:
        raise UnsupportedError(f"quantile has no method {method!r}; choose from {', '.join(_METHODS)}")
    is_on_device = any(isinstance(item, Array) for item in (q if isinstance(q, list | tuple) else [q]))
    q = sk.asarray(q, sk.float64, device=array.device) if is_on_device else np.asarray(q)
    require(
        q.dtype.kind in "biuf" and (q >= 0) & (q <= whole),
        "a quantile must be a number from 0 to 1, and a percentile one from 0 to 100",
    )
    shape = (*q.shape, *(1 if at in axes else n for at, n in enumerate(array.shape) if keepdims or at not in axes))
    count, q = math.prod(array.shape[at] for at in axes), q.astype(np.float64).reshape(-1) / whole
    if is_zero(count) or is_zero(math.prod(shape)):
        return sk.full(shape, math.nan if is_zero(count) else 0, statistic_type(array.dtype), device=array.device)
    if weights is not None:
        if method != "inverted_cdf":
            raise BadValueError('only the method "inverted_cdf" takes weights')
        require((weights := as_arrays(array, weights)[1]) >= 0, "a weight cannot be negative")
        result = _weighted(array, q, along_axes(weights, array, axis), axes, skips_nan)
    elif skips_nan and array.dtype.is_float:
        result = _among_known(array, q, axes, method)
    else:
        below, weight = (_varying_places if varies(count) else _places)(q, count, method)
        result = _among_all(array, below, weight.astype(working_type(array.dtype).dtype), axes, method)
    return result.reshape(shape) if shape else result[0]


def _blended(rows: Array, below: Array, weight: Array, method: str) -> Array:
    dtype = rows.dtype
    if may_be_empty(rows.shape[-1:]) and (dtype.is_float or method not in _OF_ELEMENTS):
        # A NaN stands first, where only a row of no elements reaches it.
        first = sk.full((*rows.shape[:-1], 1), math.nan, dtype if dtype.is_float else working_type(dtype))
        rows, below = sk.concat([first, sk.astype(rows, first.dtype)], -1), below + 1
    low, high = along_last_axis(rows, below), along_last_axis(rows, below + 1)
    if method in _OF_ELEMENTS:
        return low
    low, high, weight = (sk.astype(part, working_type(dtype)) for part in (low, high, weight))
    blend = sk.where((low == high) | (weight == 0), low, low * (1 - weight) + high * weight)
    return sk.astype(blend, statistic_type(dtype))


def _finished(results: Array, rows: Array, skips_nan: bool) -> Array:
    """NaN sorts last, and makes every quantile NaN."""
    if rows.dtype.is_float and not skips_nan:
        results = sk.where(sk.any(sk.isnan(rows[..., -1:]), -1, keepdims=True), math.nan, results)
    return sk.copy(sk.moveaxis(results, -1, 0))


@fused("x", "below", "weight")
def _among_all(x: Array, below: Array, weight: Array, axes: tuple[int, ...], method: str) -> Array:
    rows = sk.sort(_rows(x, axes))
    return _finished(_blended(rows, tracing.traced(below), weight, method), rows, False)


@fused("x", "q")
def _among_known(x: Array, q: Array, axes: tuple[int, ...], method: str) -> Array:
    rows = sk.sort(_rows(x, axes))
    known = sk.astype(sk.sum(rows == rows, -1, sk.int32, keepdims=True), sk.float64)
    return _finished(_blended(rows, *_places(tracing.traced(q), known, method), method), rows, True)


@fused("x", "q", "weights")
def _weighted(x: Array, q: Array, weights: Array, axes: tuple[int, ...], skips_nan: bool) -> Array:
    order = sk.argsort(rows := _rows(x, axes))
    rows, weights = along_last_axis(rows, order), along_last_axis(_rows(weights, axes), order)
    totals = sk.cumsum(sk.where(rows == rows, weights, 0), -1, sk.float64)
    shares = (totals / totals[..., -1:])[..., None, :]
    below = sk.sum((shares < tracing.traced(q)[:, None]) | (shares == 0), -1, sk.int32)
    return _finished(along_last_axis(rows, below), rows, skips_nan)


def _function(name: str, whole: int, skips_nan: bool) -> Any:
    def function(
        x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
    ) -> Array:
        return _quantiles(x, q, whole, axis, method, keepdims, weights, skips_nan)

    function.__name__ = function.__qualname__ = name
    return takes_out(function)


quantile, nanquantile = _function("quantile", 1, False), _function("nanquantile", 1, True)
percentile, nanpercentile = _function("percentile", 100, False), _function("nanpercentile", 100, True)


@takes_out
def median(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _quantiles(x, 0.5, 1, axis, "linear", keepdims, None, False)


@fused("x")
def nanmedian(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    x = tracing.traced(x)
    if is_zero(x.size) or not x.dtype.is_float:
        return median(x, axis, keepdims=keepdims)
    rows = sk.sort(_rows(x, axes := as_axes(axis, x.ndim)))
    middle = _blended(rows, *_middle(sk.sum(rows == rows, -1, sk.int32, keepdims=True)), "linear")[..., 0]
    return sk.expand_dims(middle, axes) if keepdims else middle
