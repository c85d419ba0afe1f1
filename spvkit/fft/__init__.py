"""Discrete Fourier transforms of any length: the Array API's `fft` extension, with NumPy's order of arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy import protocols
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import BadValueError, DTypeError, ShapeError, missing_name
from spvkit.fft.transform import Kind, along_axis
from spvkit.tensor.shapes import as_axes, as_integer, as_integers

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_FORWARD, _INVERSE = Kind(is_inverse=False), Kind(is_inverse=True)
_FROM_REAL, _TO_REAL = _FORWARD._replace(to_half=True), _INVERSE._replace(from_half=True)
_FORWARD_POWERS = {None: 0, "backward": 0, "ortho": 1, "forward": 2}
"""The power of the length's square root that a forward transform is divided by. The inverse takes the rest."""


def _along_one(x: Any, n: Any, axis: Any, norm: Any, kind: Kind) -> Array:
    length = None if n is None else as_integer(n, "n")
    if length is not None and length < 1:
        raise ShapeError(f"a transform needs at least one point, not {length}")
    return _along_many(x, None if length is None else [length], [as_integer(axis, "the axis")], norm, kind)


def _along_many(x: Any, s: Any, axes: Any, norm: Any, kind: Kind) -> Array:
    """Only the last of the axes is halved."""
    (array,) = as_inexact(x)
    if not isinstance(norm, str | None) or norm not in _FORWARD_POWERS:
        raise BadValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    if kind.to_half and array.dtype.is_complex:
        raise DTypeError(f"this transform takes real numbers, not {array.dtype}")
    power = 2 - _FORWARD_POWERS[norm] if kind.is_inverse else _FORWARD_POWERS[norm]
    steps = [(axis, length, Kind(kind.is_inverse)) for axis, length in _lengths(array.shape, s, axes, kind.from_half)]
    if not steps:
        if kind.from_half or kind.to_half:
            raise ShapeError("a transform to or from real numbers needs at least one axis")
        return sk.copy(array)
    steps[-1] = *steps[-1][:2], kind
    for axis, length, step in steps if kind.from_half else reversed(steps):
        array = along_axis(array, length=length, axis=axis, root_power=power, **step._asdict())
    return array


def _lengths(shape: tuple[int, ...], s: Any, axes: Any, from_half: bool) -> list[tuple[int, int]]:
    """Each axis with its number of points. As in NumPy, an axis may be named twice."""
    given = None if s is None else as_integers(s, "a length in s")
    if axes is None:
        axes = range(-len(shape if given is None else given), 0)
    chosen = [as_axes(axis, len(shape))[0] for axis in as_integers(axes, "an axis")]
    if given is None:
        lengths = [shape[axis] for axis in chosen]
        if from_half and lengths:
            lengths[-1] = 2 * (lengths[-1] - 1)
    elif len(given) == len(chosen):
        lengths = [shape[axis] if length == -1 else length for axis, length in zip(chosen, given, strict=True)]
    else:
        raise ShapeError(f"s has {len(given)} lengths, but there are {len(chosen)} axes")
    if min(lengths, default=1) < 1:
        raise ShapeError(f"a transform needs at least one point, not {min(lengths)}; the array has the shape {shape}")
    return list(zip(chosen, lengths, strict=True))


@takes_out
def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The input is first cut, or padded with zeros, to `n` points."""
    return _along_one(x, n, axis, norm, _FORWARD)


@takes_out
def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    return _along_one(x, n, axis, norm, _INVERSE)


@takes_out
def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The first n // 2 + 1 terms of the transform of real numbers."""
    return _along_one(x, n, axis, norm, _FROM_REAL)


@takes_out
def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The `n` real numbers whose `rfft` this is. By default `n` is even."""
    return _along_one(x, n, axis, norm, _TO_REAL)


@takes_out
def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The real spectrum of a Hermitian signal, from its first half."""
    return _along_one(x, n, axis, norm, _FORWARD._replace(from_half=True))


@takes_out
def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    return _along_one(x, n, axis, norm, _INVERSE._replace(to_half=True))


@takes_out
def fftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = "backward") -> Array:
    return _along_many(x, s, axes, norm, _FORWARD)


@takes_out
def ifftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = "backward") -> Array:
    return _along_many(x, s, axes, norm, _INVERSE)


@takes_out
def rfftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = "backward") -> Array:
    return _along_many(x, s, axes, norm, _FROM_REAL)


@takes_out
def irfftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = "backward") -> Array:
    return _along_many(x, s, axes, norm, _TO_REAL)


@takes_out
def fft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = "backward") -> Array:
    return _along_many(x, s, axes, norm, _FORWARD)


@takes_out
def ifft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = "backward") -> Array:
    return _along_many(x, s, axes, norm, _INVERSE)


@takes_out
def rfft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = "backward") -> Array:
    return _along_many(x, s, axes, norm, _FROM_REAL)


@takes_out
def irfft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = "backward") -> Array:
    return _along_many(x, s, axes, norm, _TO_REAL)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """In cycles for each unit of `d`, the distance between samples."""
    n, dtype = _checked(n, d, dtype)
    return _frequencies(iota(n, device=device), n, (n + 1) // 2, float(n) * d, dtype)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    n, dtype = _checked(n, d, dtype)
    return _frequencies(iota(n // 2 + 1, device=device), n, n, float(n) * d, dtype)


def _checked(n: Any, d: Any, dtype: Any) -> tuple[int, DType]:
    count, real = as_integer(n, "n"), as_dtype(float if dtype is None else dtype)
    if count < 1 or (not isinstance(d, Array) and d == 0):
        raise BadValueError(f"frequencies need at least one sample and a spacing other than 0, not n={n} and d={d}")
    if not real.is_float:
        raise DTypeError(f"frequencies are real floating-point numbers, not {real}")
    return count, real


@fused("terms", "n", "first_negative", "duration")
def _frequencies(terms: Array, n: Any, first_negative: Any, duration: Any, dtype: DType) -> Array:
    cycles = sk.astype(sk.where(terms < first_negative, terms, terms - n), dtype.accumulator)
    return sk.astype(cycles / duration, dtype)


def fftshift(x: Any, /, axes: Any = None) -> Array:
    """Moves the zero frequency to the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: Any, /, axes: Any = None) -> Array:
    return _shifted(x, axes, -1)


def _shifted(x: Any, axes: Any, direction: int) -> Array:
    (array,) = as_arrays(x)
    chosen = as_axes(axes, array.ndim)
    return sk.roll(array, tuple(direction * (array.shape[axis] // 2) for axis in chosen), axis=chosen)


if not TYPE_CHECKING:
    globals().update({name: protocols.with_numpy_keywords(globals()[name], __name__) for name in __all__})

    def __getattr__(name: str) -> object:
        raise missing_name(__name__, "numpy.fft", name)
