"""Convolution and correlation, directly or by FFT, and the smoothing filters."""

from __future__ import annotations

from collections.abc import Sequence
from math import factorial, prod
from typing import Any

import numpy as np

import spvkit as sk
from spvkit import ndimage
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ndimage.definition import choice, on_device, per_axis, with_operands
from spvkit.ndimage.linear import weighted_sums
from spvkit.ndimage.neighbourhoods import extended, flipped
from spvkit.tensor.shapes import as_axes, as_integer, as_integers

_MODES = ("full", "same", "valid")
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "reflect"}
_MOST_DIRECT_TAPS = 256
_LEAST_FOR_FFT = 1 << 24
"""Fewer products than these take less time than a transform's kernels take to compile."""


def _kept(a: Array, b: Array, mode: str, axes: Sequence[int]) -> list[range]:
    """The positions of the full convolution that the mode keeps. The other axes broadcast."""
    if a.ndim != b.ndim:
        raise ShapeError(f"the inputs must have the same rank, not the shapes {a.shape} and {b.shape}")
    if choice(mode, _MODES, "mode") == "valid" and {-1, 1} <= {np.sign(a.shape[at] - b.shape[at]) for at in axes}:
        raise ShapeError(f'for the mode "valid", one input must cover the other, unlike {a.shape} and {b.shape}')

    def kept(axis: int, n: int, k: int) -> range:
        full = n + k - 1 if axis in axes else sk.broadcast_shapes((n,), (k,))[0]
        count = n if mode == "same" else abs(n - k) + 1 if mode == "valid" and axis in axes else full
        return range((full - count) // 2, (full - count) // 2 + count)

    return list(map(kept, range(a.ndim), a.shape, b.shape))


def _direct(x: Array, kernel: Array, kept: Sequence[range], mode: str = "constant", cval: Any = 0) -> Array:
    if not (x.size and kernel.size):
        raise ShapeError(f"an input of a convolution cannot be empty, but the shapes are {x.shape} and {kernel.shape}")
    dtype = sk.result_type(x, kernel)
    wide = sk.int32 if dtype.is_bool else dtype.accumulator
    widths = [(k - 1 - part.start, part.stop - n) for part, n, k in zip(kept, x.shape, kernel.shape, strict=True)]
    return sk.astype(weighted_sums(extended(sk.astype(x, wide), widths, mode, cval), flipped(kernel)), dtype)


def fast_length(least: int) -> int:
    """The next whose prime factors are 2, 3 and 5."""
    odd = (int(3**threes * 5**fives) for threes in range(6) for fives in range(4))
    return min(part << (-(-least // part) - 1).bit_length() for part in odd)


@with_operands("in1", "in2")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """The convolution along the axes, by FFT. The other axes broadcast."""
    a, b = as_inexact(in1, in2)
    chosen = [axis for axis in as_axes(axes, min(a.ndim, b.ndim)) if 1 not in (a.shape[axis], b.shape[axis])]
    if not (a.size and b.size):
        return sk.zeros(0, a.dtype)
    key = tuple(slice(part.start, part.stop) for part in _kept(a, b, mode, chosen))
    if not chosen:
        return sk.copy((a * b)[key])
    lengths = [fast_length(a.shape[axis] + b.shape[axis] - 1) for axis in chosen]
    forward, inverse = (sk.fft.fftn, sk.fft.ifftn) if a.dtype.is_complex else (sk.fft.rfftn, sk.fft.irfftn)
    return sk.copy(inverse(forward(a, lengths, chosen) * forward(b, lengths, chosen), lengths, chosen)[key])


def oaconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """The result of SciPy's overlap-add method, from `fftconvolve`."""
    return fftconvolve(in1, in2, mode, axes)


@with_operands("in1", "in2")
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """The convolution of two arrays of one rank. "auto" takes the FFT for much work, unless it would round integers."""
    kept, dtype = _kept(in1, in2, mode, range(in1.ndim)), sk.result_type(in1, in2)
    small, large = sorted((in2, in1), key=lambda x: x.size)
    if choice(method, ("auto", "direct", "fft"), "method") == "auto":
        is_long = small.size > _MOST_DIRECT_TAPS and small.size * prod(map(len, kept)) >= _LEAST_FOR_FFT
        method = "fft" if is_long and (dtype.part.is_float or dtype.bits <= 16) else "direct"
    if method == "direct":
        return _direct(large, small, kept)
    if dtype.part.is_float:
        return sk.astype(fftconvolve(in1, in2, mode), dtype)
    return sk.astype(sk.astype(sk.round(fftconvolve(sk.astype(in1, sk.float64), in2, mode)), sk.int64), dtype)


@with_operands("in1", "in2")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """The convolution with the second array flipped and conjugated."""
    return convolve(in1, sk.conj(flipped(in2)), mode, method)


def correlation_lags(in1_len: int, in2_len: int, mode: str = "full") -> Array:
    """The lag of each element of `correlate`'s result."""
    n, k = as_integers((in1_len, in2_len), "a length")
    if choice(mode, _MODES, "mode") == "valid":
        return sk.arange(min(n - k, 0), max(n - k, 0) + 1)
    first = 1 - k + ((n + k - 1) // 2 - n // 2) * (mode == "same")
    return sk.arange(first, first + n if mode == "same" else n)


def _in_plane(a: Array, b: Array, mode: str, boundary: str, fill: Any, is_late: bool) -> Array:
    """For an even kernel in the mode "same", SciPy's correlation starts one element later than its convolution."""
    if (a.ndim, b.ndim) != (2, 2):
        raise ShapeError(f"both inputs must have two axes, not the shapes {a.shape} and {b.shape}")
    kept, border = _kept(a, b, mode, (0, 1)), _BOUNDARIES[choice(boundary, _BOUNDARIES, "boundary")]
    if mode == "same" and is_late:
        kept = [range(k // 2, k // 2 + n) for n, k in zip(a.shape, b.shape, strict=True)]
    return _direct(b, a, kept) if mode == "valid" and b.size > a.size else _direct(a, b, kept, border, fill)


@with_operands("in1", "in2")
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    """The convolution of two matrices, of which the first is extended as `boundary` says."""
    return _in_plane(in1, in2, mode, boundary, fillvalue, is_late=False)


@with_operands("in1", "in2")
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    """The correlation of two matrices, of which the first is extended as `boundary` says."""
    return _in_plane(in1, sk.conj(flipped(in2)), mode, boundary, fillvalue, is_late=True)


@with_operands("volume")
def medfilt(volume: Any, kernel_size: Any = None) -> Array:
    """The median of a box of odd sides around each element, with zeros beyond the border."""
    x = sk.atleast_1d(volume)
    size = as_integers(per_axis(3 if kernel_size is None else kernel_size, x.ndim, "kernel_size"), "kernel_size")
    if not all(side % 2 for side in size):
        raise BadValueError(f"each side of the kernel must be odd, not {size}")
    return ndimage.median_filter(x, size, mode="constant")


def medfilt2d(input: Any, kernel_size: Any = 3) -> Array:
    """`medfilt` of a matrix."""
    return medfilt(input, per_axis(kernel_size, 2, "kernel_size"))


@with_operands("im")
def wiener(im: Any, mysize: Any = None, noise: Any = None) -> Array:
    """Pulls each element to its neighbours' mean, the more the nearer their variance is to that of the noise."""
    (x,), size = as_inexact(im), 3 if mysize is None else mysize
    mean, power = (ndimage.uniform_filter(each, size, mode="constant") for each in (x, x * x))
    variance = power - mean * mean
    noise = sk.mean(variance) if noise is None else noise
    return sk.where(variance < noise, mean, mean + (x - mean) * (1 - noise / sk.where(variance < noise, 1, variance)))


def _fitted(length: int, degree: int, deriv: int, delta: float, places: Any) -> Any:
    """For each place, the weights that give the derivative there of the polynomial fitted to the window."""
    if not 0 <= as_integer(degree, "polyorder") < as_integer(length, "window_length"):
        raise BadValueError(f"polyorder must be from 0 to {length - 1}, not {degree}")
    half, powers = max(length - 1, 1) / 2, np.arange(degree + 1)
    factors = [factorial(power) / factorial(power - deriv) if power >= deriv else 0 for power in range(degree + 1)]
    values = (np.asarray(places)[..., None] / half - 1) ** np.maximum(powers - deriv, 0) * factors
    return values @ np.linalg.pinv((np.arange(length)[:, None] / half - 1) ** powers) / (half * delta) ** deriv


def savgol_coeffs(
    window_length: int, polyorder: int, deriv: int = 0, delta: float = 1.0, pos: Any = None, use: str = "conv"
) -> Any:
    """A NumPy array: the weights of a Savitzky-Golay filter."""
    weights = _fitted(window_length, polyorder, deriv, delta, (window_length - 1) / 2 if pos is None else pos)
    return weights[::-1].copy() if choice(use, ("conv", "dot"), "use") == "conv" else weights


@with_operands("x")
def savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: float = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Array:
    """Each element from a polynomial that is fitted to its neighbours. "interp" uses one fit for each end."""
    (x,), half = as_inexact(x), as_integer(window_length, "window_length") // 2
    weights = savgol_coeffs(window_length, polyorder, deriv, delta)
    if choice(mode, ("interp", "mirror", "constant", "nearest", "wrap"), "mode") != "interp":
        return ndimage.convolve1d(x, weights, axis, mode=mode, cval=cval)
    if (lines := sk.moveaxis(x, axis, -1)).shape[-1] < window_length:
        raise ShapeError(f'in the mode "interp", the window cannot be longer than the axis, of {lines.shape[-1]}')
    fits = on_device(_fitted(window_length, polyorder, deriv, delta, np.arange(window_length)).T, x.dtype)
    middle = ndimage.convolve1d(lines, weights, mode="nearest")[..., half : lines.shape[-1] - half]
    ends = lines[..., :window_length] @ fits[:, :half], lines[..., -window_length:] @ fits[:, window_length - half :]
    return sk.moveaxis(sk.concat([ends[0], middle, ends[1]], axis=-1), -1, axis)
