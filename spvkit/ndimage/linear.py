"""Correlation, and the filters that are made of it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import working_type
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.base.promotion import complex_of
from spvkit.ndimage.arithmetic import add, multiply, subtract
from spvkit.ndimage.definition import as_real, coefficients, on_device, per_axis, with_operands
from spvkit.ndimage.neighbourhoods import (
    along,
    converted,
    extended,
    flipped,
    margins,
    mirrored,
    output_type,
    over_all_axes,
    reduce_windows,
    shifted,
    sliding,
    windows,
)
from spvkit.tensor.shapes import MAX_INDEX, as_axes, as_integer

_FEW_TAPS = 9
_FEW_WIDE_TAPS = 80
_MOST_IN_ORDER = 256
"""So many products are written out, and more are a reduction. The last is for results that are cut to integers."""
_EPSILON = 2.0**-52
_WHOLE_IN_FLOAT32 = 2**24


def _sum_type(x: Array, dtype: DType, gain: float | None, cval: Any) -> DType:
    """`gain` is the sum of the weights' magnitudes, if they are all integers.

    A sum that is cut to an integer must be SciPy's to its last bit, or a flat region would come out one too low.
    """
    if dtype.part.is_float:
        is_wide = sk.float64 in (dtype.part, x.dtype.part) or (x.dtype.is_integer and x.dtype.bits >= 32)
    else:
        is_whole = gain is not None and not x.dtype.is_float and isinstance(cval, int | float) and cval % 1 == 0
        is_wide = not (is_whole and max(2**x.dtype.bits, abs(cval)) * (gain or 0) <= _WHOLE_IN_FLOAT32)
    real = sk.float64 if is_wide else sk.float32
    return complex_of(real) if dtype.is_complex else real


def correlated(
    x: Array, weights: Any, origins: Sequence[Any], mode: str, cval: Any, output: Any, is_line: bool
) -> Array:
    """The weights have the input's rank. As in SciPy, a zero among them hides a NaN unless they are a line."""
    is_known, is_complex = isinstance(weights, np.ndarray), sk.iscomplexobj(weights)
    if is_known:
        weights = weights.astype(complex if is_complex else float)
    dtype, size = output_type(x, output, is_complex), weights.shape
    is_whole = is_known and not is_complex and np.array_equal(weights, weights.round())
    wide = _sum_type(x, dtype, np.abs(weights).sum() if is_whole else None, cval)
    source = extended(sk.astype(x, wide), margins(size, origins), mode, cval)
    if not x.size:
        return sk.empty(x.shape, dtype)
    return converted(weighted_sums(source, weights, is_line, in_order=not dtype.part.is_float), dtype)


def weighted_sums(source: Array, weights: Any, keeps_zeros: bool = True, in_order: bool = False) -> Array:
    """Of every window that fits. `in_order` adds known weights as SciPy does."""
    size, is_known = weights.shape, isinstance(weights, np.ndarray)
    taps = np.argwhere(~(np.abs(weights) <= _EPSILON) | keeps_zeros).tolist() if is_known else []
    if 0 < len(taps) <= (_MOST_IN_ORDER if in_order else _FEW_WIDE_TAPS if source.dtype is sk.float64 else _FEW_TAPS):
        return _in_order(
            [shifted(source, size, tap) for tap in taps], [weights[tuple(at)].item() for at in taps], keeps_zeros
        )
    is_dense = keeps_zeros or len(taps) == weights.size
    if is_dense and 2 < weights.size in size and source.size * weights.size <= MAX_INDEX:
        return _from_both_ends(source, weights)
    term = multiply if is_dense else lambda values, w: multiply(sk.where((w == 0) & ~sk.isfinite(values), 0, values), w)
    return reduce_windows("add", term, source, on_device(weights, source.dtype))


def _pairing(line: Any) -> Any:
    """How the two sides of a line combine before they are weighted, if it is known to be even or odd."""
    if not isinstance(line, np.ndarray) or len(line) % 2 == 0:
        return None
    left, right = line[: len(line) // 2], line[: len(line) // 2 : -1]
    return next(
        (pair for pair, sign in ((add, 1), (subtract, -1)) if np.all(abs(left - sign * right) <= _EPSILON)), None
    )


def _in_order(values: list[Array], weights: list[Any], is_line: bool) -> Array:
    """Each term is traced where it is added, so that a long sum splits into few kernels."""
    middle, pair = len(values) // 2, _pairing(np.array(weights)) if is_line else None
    if pair:
        terms = (multiply(pair(values[at], values[-1 - at]), weights[at]) for at in range(middle))
        return reduce(add, terms, multiply(values[middle], weights[middle]))
    return reduce(add, (multiply(values[at - is_line], weights[at - is_line]) for at in range(len(values))))


def _from_both_ends(source: Array, weights: Any) -> Array:
    """For a line. Fusion stores a source that is read at three places, so no tap repeats the work of its border."""
    count, pair = weights.size, _pairing(weights.reshape(-1))
    values, line = windows(source, weights.shape), on_device(weights, source.dtype).reshape(-1)
    values, half = values.reshape(*values.shape[: source.ndim], count), (count - 1) // 2
    left, right = values[..., :half], values[..., : -1 - half : -1]
    if pair:
        terms = multiply(pair(left, right), line[:half])
    else:
        terms = add(multiply(left, line[:half]), multiply(right, line[: -1 - half : -1]))
    return reduce(add, (multiply(values[..., at], line[at]) for at in range(half, count - half)), sk.sum(terms, -1))


def correlated_along(x: Array, line: Any, axis: Any, output: Any, mode: str, cval: Any = 0, origin: Any = 0) -> Array:
    (axis,), line = as_axes(as_integer(axis, "the axis"), x.ndim), coefficients(line, "weights")
    weights = line.reshape(along(axis, x.ndim, len(line), 1))
    return correlated(x, weights, along(axis, x.ndim, origin, 0), mode, cval, output, is_line=True)


def _line(weights: Any) -> Any:
    if (line := coefficients(weights, "weights")).ndim != 1:
        raise ShapeError(f"the weights must be a vector, not of shape {line.shape}")
    return line


@with_operands("input")
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """The sum of each element's neighbours along an axis, times the conjugate weights."""
    return correlated_along(input, _line(weights).conj(), axis, output, mode, cval, origin)


@with_operands("input")
def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """The convolution of each line along an axis with the weights."""
    line = _line(weights)
    return correlated_along(input, line[::-1], axis, output, mode, cval, *mirrored(line.shape, [origin]))


@with_operands("input")
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The sum of each element's neighbours, times the conjugate weights."""
    kernel, origins = over_all_axes(coefficients(weights, "weights"), origin, axes, input.ndim, "weights")
    return correlated(input, kernel.conj(), origins, mode, cval, output, is_line=False)


@with_operands("input")
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The convolution with the weights, of the input's shape."""
    kernel, origins = over_all_axes(coefficients(weights, "weights"), origin, axes, input.ndim, "weights")
    return correlated(input, flipped(kernel), mirrored(kernel.shape, origins), mode, cval, output, is_line=False)


def _gaussian(sigma: float, order: int, radius: int) -> Any:
    """The derivative of a sampled Gaussian whose sum is 1. Each derivative takes the factor q to q' - q x / sigma²."""
    x, factor = np.arange(-radius, radius + 1), np.ones(1)
    bell = np.exp(-0.5 / (sigma * sigma) * x**2)
    for _ in range(order):
        factor = np.polyadd(np.polyder(factor), np.append(factor, 0) * (-1 / (sigma * sigma)))
    return np.polyval(factor, x) * (bell / bell.sum())


@with_operands("input")
def gaussian_filter1d(
    input: Any,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """The convolution along an axis with a Gaussian, or with its derivative of that order."""
    if not 0 < (sigma := as_real(sigma, "sigma")) < np.inf:
        raise BadValueError(f"sigma must be positive and finite, not {sigma}")
    radius = int(truncate * sigma + 0.5) if radius is None else as_integer(radius, "radius")
    if min(radius, order := as_integer(order, "order")) < 0:
        raise BadValueError(f"the radius and the order cannot be negative, but are {radius} and {order}")
    return correlated_along(input, _gaussian(sigma, order, radius)[::-1], axis, output, mode, cval)


def for_each_axis(x: Array, axes: Any, **settings: Any) -> Iterable[tuple[Any, ...]]:
    """Each axis, with its value of each setting."""
    chosen = as_axes(axes, x.ndim)
    return zip(chosen, *(per_axis(given, len(chosen), name) for name, given in settings.items()), strict=True)


@with_operands("input")
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    """`gaussian_filter1d` along each axis whose sigma is not 0."""
    x = input
    for axis, width, nth, border, reach in for_each_axis(x, axes, sigma=sigma, order=order, mode=mode, radius=radius):
        if not as_real(width, "sigma") <= 1e-15:
            x = gaussian_filter1d(x, width, axis, nth, output, border, cval, truncate, radius=reach)
    return converted(x, output_type(input, output))


@with_operands("input")
def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The mean of `size` neighbours along an axis."""
    (axis,), size = as_axes(as_integer(axis, "the axis"), input.ndim), as_integer(size, "size")
    dtype, widths = output_type(input, output), along(axis, input.ndim, margins([size], [origin])[0], (0, 0))
    source = extended(sk.astype(input, _sum_type(input, dtype, size, cval)), widths, mode, cval)
    return converted(sliding("add", source, axis, size) / size, dtype)


@with_operands("input")
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The mean of a box around each element."""
    x = input
    for axis, length, border, centre in for_each_axis(x, axes, size=size, mode=mode, origin=origin):
        if as_real(length, "size") > 1:
            x = uniform_filter1d(x, int(length), axis, output, border, cval, centre)
    return converted(x, output_type(input, output))


def _edges(x: Array, axis: Any, smoothing: list[int], output: Any, mode: Any, cval: Any) -> Array:
    (axis,), modes = as_axes(as_integer(axis, "the axis"), x.ndim), per_axis(mode, x.ndim, "mode")
    for at in sorted(range(x.ndim), key=lambda at: at != axis):
        x = correlated_along(x, [-1, 0, 1] if at == axis else smoothing, at, output, modes[at], cval)
    return x


@with_operands("input")
def sobel(input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    """The central difference along the axis, smoothed by (1, 2, 1) along the others."""
    return _edges(input, axis, [1, 2, 1], output, mode, cval)


@with_operands("input")
def prewitt(input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    """The central difference along the axis, smoothed by (1, 1, 1) along the others."""
    return _edges(input, axis, [1, 1, 1], output, mode, cval)


@with_operands("input")
def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Array:
    """The sum of the second differences along the axes."""
    each = for_each_axis(input, axes, mode=mode)
    parts = [correlated_along(input, [1, -2, 1], axis, output, border, cval) for axis, border in each]
    return converted(reduce(operator.add, parts or [input]), output_type(input, output))


def _gaussian_derivatives(x: Array, order: int, sigma: Any, mode: Any, axes: Any, **rest: Any) -> list[Array]:
    """As in SciPy, one sigma for a gradient smooths along every axis, whichever are differentiated."""
    smoothed = as_axes(None if order == 1 and np.size(sigma) in (1, x.ndim) else axes, x.ndim)
    return [
        gaussian_filter(x, sigma, [order * (at == axis) for at in smoothed], mode=border, axes=smoothed, **rest)
        for axis, border in for_each_axis(x, axes, mode=mode)
    ]


@with_operands("input")
def gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The sum of a Gaussian's second derivatives. Other keywords go to `gaussian_filter`."""
    parts = _gaussian_derivatives(input, 2, sigma, mode, axes, output=output, cval=cval, **kwargs)
    return converted(reduce(operator.add, parts or [input]), output_type(input, output))


@with_operands("input")
def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The norm of a Gaussian's first derivatives. Other keywords go to `gaussian_filter`."""
    dtype = output_type(input, output)
    if not (parts := _gaussian_derivatives(input, 1, sigma, mode, axes, output=output, cval=cval, **kwargs)):
        return converted(input, dtype)
    squares = sk.astype(reduce(operator.add, (part * part for part in parts)), working_type(dtype))
    # The root's derivative is infinite where the image is flat.
    return converted(sk.where(squares == 0, 0, sk.sqrt(sk.where(squares == 0, 1, squares))), dtype)
