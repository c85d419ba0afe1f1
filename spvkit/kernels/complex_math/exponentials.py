"""exp, and the hyperbolic and circular functions."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.kernels.math.parts import add, multiply, subtract
from spvkit.kernels.notation import Scalar

# From here on tanh rounds to 1, in float64 too.
_FLAT = 20.0


@sl.func
def mirrored(z: Scalar) -> Scalar:
    """The parts exchanged. This on both sides of an odd hyperbolic function makes the circular one."""
    return complex(z.imag, z.real)


@sl.func
def _overflows(x: Scalar) -> Scalar:
    """Whether exp(x) may overflow. Its product with a sine need not, so it is then taken as two factors exp(x / 2)."""
    return x > math.log(x.dtype.format.greatest_finite) - 1


@sl.func
def _product(size: Scalar, wave: Scalar, rest: Scalar) -> Scalar:
    """size * wave * rest, for a positive `rest`. A zero wave gives zero even beside infinity or NaN."""
    product = multiply(sl.select(wave == 0, sl.copysign(1.0, size), size), wave)
    return sl.select(product == 0, product, multiply(product, rest))


@sl.func
def _cosine(z: Scalar) -> Scalar:
    """Of the imaginary part. An infinite real part stays infinite in the result, even at an undefined angle."""
    return sl.select(sl.isinf(z.real) & ~sl.isfinite(z.imag), 1.0, sl.cos(z.imag))


@sl.func
def _exp(x: Scalar, cosine: Scalar, sine: Scalar) -> Scalar:
    size = sl.exp(sl.select(_overflows(x), 0.5 * x, x))
    rest = sl.select(_overflows(x), size, 1.0)
    sine = sl.select((x == -math.inf) & sl.isnan(sine), 0.0, sine)
    return complex(_product(size, cosine, rest), _product(size, sine, rest))


@sl.func
def exp(z: Scalar) -> Scalar:
    return _exp(z.real, _cosine(z), sl.sin(z.imag))


@sl.func
def expm1(z: Scalar) -> Scalar:
    cosine, sine = _cosine(z), sl.sin(z.imag)
    grown = _exp(z.real, cosine, sine)
    # The quotient is 1 - cosine, without the cancellation.
    near_zero = subtract(multiply(sl.expm1(z.real), cosine), sine * sine / add(1.0, cosine))
    return complex(sl.select((abs(z.real) < 1) & (cosine > 0), near_zero, subtract(grown.real, 1.0)), grown.imag)


@sl.func
def _sinh_and_cosh(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Both are still to be multiplied by the third result."""
    size = abs(x)
    halved = _overflows(size)
    grown = sl.expm1(sl.select(halved, 0.5 * size, size))
    shrunk = sl.select(halved, 1.0, grown / add(grown, 1.0))
    odd, even = multiply(0.5, add(grown, shrunk)), add(1.0, 0.5 * grown * shrunk)
    return sl.copysign(sl.select(size < 2.0**-64, size, odd), x), even, sl.select(halved, grown, 1.0)


@sl.func
def sinh(z: Scalar) -> Scalar:
    odd, even, rest = _sinh_and_cosh(z.real)
    cosine = _cosine(z)
    real = _product(odd, sl.select(odd == 0, sl.copysign(1.0, cosine), cosine), rest)
    real = sl.select(sl.isfinite(z.imag), real, abs(real))
    return complex(real, _product(even, sl.sin(z.imag), rest))


@sl.func
def cosh(z: Scalar) -> Scalar:
    odd, even, rest = _sinh_and_cosh(z.real)
    sine = sl.sin(z.imag)
    imag = _product(odd, sl.select(odd == 0, sl.copysign(1.0, sine), sine), rest)
    return complex(_product(even, _cosine(z), rest), imag)


@sl.func
def tanh(z: Scalar) -> Scalar:
    """(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), in which nothing cancels."""
    x, y = z.real, z.imag
    odd, tangent = sl.sinh(x), sl.tan(sl.select(sl.isinf(x) & ~sl.isfinite(y), 0.0, y))
    square, cosine_square = multiply(odd, odd), 1.0 / add(1.0, tangent * tangent)
    size = add(square, cosine_square)
    real = multiply(odd, sl.sqrt(add(1.0, square))) / size
    real = sl.select((abs(x) > _FLAT) & ~sl.isnan(tangent), sl.copysign(1.0, x), real)
    return complex(sl.select(x == 0, x, real), sl.select(y == 0, y, multiply(tangent, cosine_square) / size))


@sl.func
def sin(z: Scalar) -> Scalar:
    return mirrored(sinh(mirrored(z)))


@sl.func
def cos(z: Scalar) -> Scalar:
    return cosh(complex(-z.imag, z.real))


@sl.func
def tan(z: Scalar) -> Scalar:
    return mirrored(tanh(mirrored(z)))
