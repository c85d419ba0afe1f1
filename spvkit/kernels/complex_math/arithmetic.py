"""Complex arithmetic and comparisons, and the exact scaling that keeps the steps of a formula in range."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.kernels.math import parts as exact
from spvkit.kernels.notation import Scalar


@sl.func
def add(z: Scalar, w: Scalar) -> Scalar:
    return complex(z.real + w.real, z.imag + w.imag)


@sl.func
def subtract(z: Scalar, w: Scalar) -> Scalar:
    return complex(z.real - w.real, z.imag - w.imag)


@sl.func
def multiply(z: Scalar, w: Scalar) -> Scalar:
    """A driver may not fuse these products, so z * conj(z) is real."""
    a, b, c, d = z.real, z.imag, w.real, w.imag
    return complex(exact.multiply(a, c) - exact.multiply(b, d), exact.multiply(a, d) + exact.multiply(b, c))


@sl.func
def divide(z: Scalar, w: Scalar) -> Scalar:
    """Smith's method, which divides through by the divisor's larger part, on scaled operands."""
    # Turning both by a right angle makes the real part the larger.
    steep = sl.abs(w.imag) > sl.abs(w.real)
    a, b = _scaled(sl.select(steep, z.imag, z.real), sl.select(steep, -z.real, z.imag), z)
    c, d = _scaled(sl.select(steep, w.imag, w.real), sl.select(steep, -w.real, w.imag), w)
    slope = d / c
    size = exact.add(c, d * slope)
    undo = exact.multiply(for_sums(z.real, z.imag, -1.0), for_sums(w.real, w.imag))
    x, y = exact.add(a, b * slope) / size, exact.subtract(b, a * slope) / size
    by_zero = complex(exact.multiply(z.real, math.inf), exact.multiply(z.imag, math.inf))
    return sl.select(w == 0, by_zero, complex(exact.multiply(x, undo), exact.multiply(y, undo)))


@sl.func
def _scaled(x: Scalar, y: Scalar, whole: Scalar) -> tuple[Scalar, Scalar]:
    factor = for_sums(whole.real, whole.imag)
    return exact.multiply(x, factor), exact.multiply(y, factor)


@sl.func
def negative(z: Scalar) -> Scalar:
    return complex(-z.real, -z.imag)


@sl.func
def conj(z: Scalar) -> Scalar:
    return complex(z.real, -z.imag)


@sl.func
def abs(z: Scalar) -> Scalar:
    return sl.hypot(z.real, z.imag)


@sl.func
def sign(z: Scalar) -> Scalar:
    """z / |z|. As in NumPy, one infinite part gives the direction of its axis, and two give NaN."""
    x, y = _scaled(z.real, z.imag, z)
    size = sl.hypot(x, y)
    axis = complex(sl.select(sl.isinf(x), sl.sign(x), 0.0), sl.select(sl.isinf(y), sl.sign(y), 0.0))
    return sl.select((sl.isinf(x) != sl.isinf(y)) | (z == 0), axis, complex(x / size, y / size))


@sl.func
def round(z: Scalar) -> Scalar:
    return complex(sl.round(z.real), sl.round(z.imag))


@sl.func
def equal(z: Scalar, w: Scalar) -> Scalar:
    return (z.real == w.real) & (z.imag == w.imag)


@sl.func
def not_equal(z: Scalar, w: Scalar) -> Scalar:
    return ~equal(z, w)


@sl.func
def isnan(z: Scalar) -> Scalar:
    return sl.isnan(z.real) | sl.isnan(z.imag)


@sl.func
def isinf(z: Scalar) -> Scalar:
    return sl.isinf(z.real) | sl.isinf(z.imag)


@sl.func
def isfinite(z: Scalar) -> Scalar:
    return sl.isfinite(z.real) & sl.isfinite(z.imag)


@sl.func
def digits(x: Scalar) -> int:
    """How many significant bits its type has."""
    return int(x.dtype.format.mantissa_bits + 1)


@sl.func
def reaches(x: Scalar, y: Scalar, limit: float) -> Scalar:
    return (sl.abs(x) >= limit) | (sl.abs(y) >= limit)


@sl.func
def is_huge(x: Scalar, y: Scalar) -> Scalar:
    """Whether a sum of a few such parts may overflow."""
    return reaches(x, y, x.dtype.format.greatest_finite / 4)


@sl.func
def for_sums(x: Scalar, y: Scalar, power: float = 1.0) -> Scalar:
    """A factor, to the given power, that leaves room above the larger part for sums and below it for all its digits."""
    room = 4.0 ** digits(x)
    return sl.select(is_huge(x, y), 0.25**power, sl.select(reaches(x, y, 1 / room), 1.0, x.dtype(room**power)))


@sl.func
def square_limits(x: Scalar) -> tuple[float, int]:
    """A size that is safe to square, as is its reciprocal, and how many doublings bring any other near that range."""
    third = x.dtype.format.bias // 3
    return 2.0**third, 2 * third + 4
