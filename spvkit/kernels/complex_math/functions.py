"""The elementary functions of complex numbers.

A logarithm's real part keeps its digits near the unit circle, where it is near zero. An inverse function works on the
sizes of the parts and puts the signs back last, so a signed zero picks the side of a branch cut.
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float64, int32
from spvkit.kernels.complex_math.arithmetic import digits, for_sums, is_huge, reaches, square_limits
from spvkit.kernels.float64.functions import plus_squares
from spvkit.kernels.math.parts import add, multiply, subtract, sum_error
from spvkit.kernels.notation import Function, Scalar

# From here on tanh rounds to 1, in float64 too.
_FLAT = 20.0

# NumPy too multiplies out whole exponents below this, so that 1j**2 is exactly -1.
_MULTIPLIED_OUT = 100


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


@sl.func
def _square(x: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded square and exactly what it lacks, by Dekker's split of x into halves."""
    scaled = multiply(x, 2.0 ** ((digits(x) + 1) // 2) + 1)
    head = subtract(scaled, subtract(scaled, x))
    tail, square = subtract(x, head), multiply(x, x)
    lost = add(subtract(multiply(head, head), square), multiply(add(head, head), tail))
    return square, add(lost, multiply(tail, tail))


@sl.func
def _plus_squares(start: Scalar, x: Scalar, y: Scalar) -> Scalar:
    """start + x² + y², however much of it cancels."""
    if x.dtype is float64:
        return plus_squares(float64(start), x, y)
    (x_head, x_tail), (y_head, y_tail) = _square(x), _square(y)
    heads = add(x_head, y_head)
    # Where this sum cancels, it is exact.
    rough, lost = add(start, heads), sum_error(x_head, y_head, heads)
    closer = add(rough, lost)
    closest = add(closer, x_tail)
    return add(add(closest, y_tail), add(sum_error(rough, lost, closer), sum_error(closer, x_tail, closest)))


@sl.func
def _logarithm(x: Scalar, y: Scalar, excess: Scalar, real_log: Function, base: float) -> Scalar:
    """Of x + iy. `excess` is x² + y² - 1, and need be right only near the unit circle."""
    limit, doublings = square_limits(x)
    large, small = reaches(x, y, limit), ~reaches(x, y, 1 / limit)
    factor = sl.select(large, 2.0**-doublings, sl.select(small, 2.0**doublings, x.dtype(1)))
    shift, slope = 2 * doublings * math.log(2, base), 1 / math.log(base)
    a, b = multiply(x, factor), multiply(y, factor)

    near = (excess > -0.5) & (excess < 1) & ~large
    square = sl.select(near, add(1.0, excess), a * a + b * b)
    # The rounding error of 1 + excess comes back as a first-order term, with the slope at 1.
    lost = subtract(excess, subtract(square, 1.0)) * slope
    rest = sl.select(near, lost, sl.select(large, shift, sl.select(small, -shift, x.dtype(0))))
    real = sl.select(sl.isinf(x) | sl.isinf(y), math.inf, multiply(0.5, add(real_log(square), rest)))
    return complex(real, sl.atan2(y, x) * slope)


@sl.func
def _of_whole(z: Scalar, real_log: Function, base: float) -> Scalar:
    return _logarithm(z.real, z.imag, _plus_squares(-1.0, z.real, z.imag), real_log, base)


@sl.func
def log(z: Scalar) -> Scalar:
    return _of_whole(z, sl.log, math.e)


@sl.func
def log2(z: Scalar) -> Scalar:
    return _of_whole(z, sl.log2, 2.0)


@sl.func
def log10(z: Scalar) -> Scalar:
    return _of_whole(z, sl.log10, 10.0)


@sl.func
def log1p(z: Scalar) -> Scalar:
    x, y = z.real, z.imag
    return _logarithm(add(1.0, x), y, _plus_squares(add(x, x), x, y), sl.log, math.e)


@sl.func
def root_parts(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """The sizes of the real and imaginary parts of sqrt(x + iy)."""
    factor = for_sums(x, y)
    a, b = multiply(x, factor), multiply(y, factor)
    larger = multiply(sl.sqrt(multiply(0.5, add(abs(a), sl.hypot(a, b)))), for_sums(x, y, -0.5))
    smaller = sl.select(sl.isinf(y), math.inf, sl.select(larger == 0, 0.0, abs(y) / add(larger, larger)))
    larger = sl.select(sl.isinf(y), math.inf, larger)
    return sl.select(x < 0, smaller, larger), sl.select(x < 0, larger, smaller)


@sl.func
def sqrt(z: Scalar) -> Scalar:
    real, imag = root_parts(z.real, z.imag)
    return complex(real, sl.copysign(imag, z.imag))


@sl.func
def _whole_power(z: Scalar, n: Scalar) -> Scalar:
    """For n > 0. It starts from a power of z, because a product with 1 would turn an infinity into NaN."""
    result, started, left = z, n & 1 != 0, n >> 1
    while left != 0:
        z = z * z
        result = sl.select(left & 1 != 0, sl.select(started, result * z, z), result)
        started, left = started | (left & 1 != 0), left >> 1
    return result


@sl.func
def pow(z: Scalar, w: Scalar) -> Scalar:
    whole = (w.imag == 0) & (abs(w.real) < _MULTIPLIED_OUT) & (sl.floor(w.real) == w.real)
    product = _whole_power(z, int32(sl.select(whole, abs(w.real), 0.0)))
    # Parts of a product that overflows cancel to NaN, and one that underflows has no reciprocal.
    usable = whole & ((sl.isfinite(product) & (product != 0)) | ~sl.isfinite(z))
    result = sl.select(usable, sl.select(w.real < 0, 1 / product, product), sl.exp(w * sl.log(z)))
    of_zero = sl.select(w.real > 0, 0.0, z.dtype.part(math.nan))
    return sl.select(w == 0, 1, sl.select(z == 0, complex(of_zero, of_zero), result))


@sl.func
def _arc(z: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """The sine and cosine of asin(z)'s real part, both times some positive number, and the size of its imaginary part.

    This is Kahan's method, from sqrt(1 - z) and sqrt(1 + z), in which nothing cancels.
    """
    # Far out, a quarter of z has the same angle, and an imaginary part that is less by log(4).
    huge = is_huge(z.real, z.imag)
    x, y = (sl.select(huge, multiply(0.25, abs(part)), abs(part)) for part in (z.real, z.imag))
    (a, b), (c, d) = root_parts(subtract(1.0, x), y), root_parts(add(1.0, x), y)
    height = sl.asinh(a * d + b * c)
    height = sl.select(huge, add(height, math.log(4)), sl.select(reaches(x, y, 2.0 ** -digits(x)), height, y))
    run = sl.select(x == 0, 1.0, sl.select(sl.isinf(z), y, a * c + b * d))
    return sl.copysign(x, z.real), run, sl.select(sl.isinf(z), math.inf, sl.select(sl.isnan(z), math.nan, height))


@sl.func
def asin(z: Scalar) -> Scalar:
    rise, run, height = _arc(z)
    return complex(sl.atan2(rise, run), sl.copysign(height, z.imag))


@sl.func
def acos(z: Scalar) -> Scalar:
    rise, run, height = _arc(z)
    return complex(sl.atan2(run, rise), -sl.copysign(height, z.imag))


@sl.func
def asinh(z: Scalar) -> Scalar:
    return mirrored(asin(mirrored(z)))


@sl.func
def acosh(z: Scalar) -> Scalar:
    rise, run, height = _arc(z)
    return complex(height, sl.copysign(sl.atan2(run, rise), z.imag))


@sl.func
def atanh(z: Scalar) -> Scalar:
    """log1p(4x / |1 - z|²) / 4 + i atan2(2y, 1 - |z|²) / 2."""
    x, y = abs(z.real), abs(z.imag)
    limit, doublings = square_limits(x)
    factor = sl.select(reaches(x, y, limit), 2.0**-doublings, x.dtype(1))
    a, b, below, above = (multiply(part, factor) for part in (x, y, subtract(1.0, x), add(1.0, x)))

    # Beside the pole y² underflows. There the real part is log(2 / y) / 2, and the quotient is kept small to be finite.
    small = 2.0 ** -digits(x)
    at_pole = (x == 1) & (y < small * small)
    ratio = sl.select(at_pole, small, multiply(4.0, a)) / sl.select(at_pole, y, below * below + b * b)
    logarithm = sl.log1p(multiply(ratio, factor))
    real = sl.select(at_pole, multiply(0.5, add(logarithm, math.log(2 / small))), multiply(0.25, logarithm))
    real = sl.select(sl.isinf(z) | (x == 0), 0.0, real)

    angle = sl.atan2(multiply(add(b, b), factor), subtract(multiply(below, above), multiply(b, b)))
    imag = sl.select(sl.isinf(z) & ~sl.isnan(y), math.pi / 2, multiply(0.5, angle))
    return complex(sl.copysign(real, z.real), sl.copysign(imag, z.imag))


@sl.func
def atan(z: Scalar) -> Scalar:
    return mirrored(atanh(mirrored(z)))
