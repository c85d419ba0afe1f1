"""The inverse circular and hyperbolic functions.

Each works on the sizes of the parts and puts the signs back last, so a signed zero picks the side of a branch cut.
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.kernels.complex_math.exponentials import mirrored
from spvkit.kernels.complex_math.powers import root_parts
from spvkit.kernels.complex_math.scaling import digits, is_huge, reaches, square_limits
from spvkit.kernels.math.parts import add, multiply, subtract
from spvkit.kernels.notation import Scalar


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
