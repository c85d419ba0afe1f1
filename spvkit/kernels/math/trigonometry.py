"""The circular functions and their inverses."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.kernels.math import coefficients
from spvkit.kernels.math.parts import add, bits, flip_sign, odd_series, polynomial, subtract
from spvkit.kernels.math.quadrants import QUARTER_TURN, reduce
from spvkit.kernels.notation import Scalar

# What float32 rounds off pi/2.
_HALF_PI_TAIL = math.pi / 2 - round(math.pi * 2**22) / 2**23


@sl.func
def _sine(quadrant: Scalar, r: Scalar) -> Scalar:
    square = r * r
    sine, cosine = odd_series(r, square, coefficients.SIN), polynomial(square, (1.0, *coefficients.COS))
    return flip_sign(sl.select(quadrant & QUARTER_TURN == 0, sine, cosine), quadrant)


@sl.func
def sin(x: Scalar) -> Scalar:
    quadrant, r = reduce(abs(x))
    return flip_sign(_sine(quadrant, r), bits(x))


@sl.func
def cos(x: Scalar) -> Scalar:
    quadrant, r = reduce(abs(x))
    return _sine(quadrant + QUARTER_TURN, r)


@sl.func
def tan(x: Scalar) -> Scalar:
    quadrant, r = reduce(abs(x))
    tangent = odd_series(r, r * r, coefficients.TAN)
    return flip_sign(sl.select(quadrant & QUARTER_TURN == 0, tangent, -1.0 / tangent), bits(x))


@sl.func
def _short_of(right_angles: Scalar, angle: Scalar) -> Scalar:
    """right_angles pi/2 - angle, for one or two of them."""
    return subtract(right_angles * math.pi / 2, subtract(angle, right_angles * _HALF_PI_TAIL))


@sl.func
def _arc(size: Scalar) -> Scalar:
    """asin(size) up to 1/2. Beyond, where that series is slow, acos(size), which is 2 asin(sqrt((1 - size) / 2))."""
    steep = size > 0.5
    square = sl.select(steep, 0.5 * subtract(1.0, size), size * size)
    angle = odd_series(sl.select(steep, sl.sqrt(square), size), square, coefficients.ASIN)
    return sl.select(steep, add(angle, angle), angle)


@sl.func
def asin(x: Scalar) -> Scalar:
    arc = _arc(abs(x))
    return flip_sign(sl.select(abs(x) > 0.5, _short_of(1, arc), arc), bits(x))


@sl.func
def acos(x: Scalar) -> Scalar:
    arc = _arc(abs(x))
    return sl.select(x > 0.5, arc, sl.select(x < -0.5, _short_of(2, arc), _short_of(1, flip_sign(arc, bits(x)))))


@sl.func
def _first_quadrant(slope: Scalar, steep: Scalar) -> Scalar:
    """atan(slope), or atan(1 / slope) if steep, for a slope from 0 to 1."""
    angle = odd_series(slope, slope * slope, coefficients.ATAN)
    return sl.select(steep, _short_of(1, angle), angle)


@sl.func
def atan(x: Scalar) -> Scalar:
    size = abs(x)
    return flip_sign(_first_quadrant(sl.select(size > 1, 1.0 / size, size), size > 1), bits(x))


@sl.func
def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = sl.select(steep, run, rise) / sl.select(steep, rise, run)
    # Two zeros, or two infinities, have no quotient.
    angle = _first_quadrant(sl.select(rise == run, sl.select(run == 0, 0.0, 1.0), slope), steep)
    angle = flip_sign(sl.select(sl.signbit(x), _short_of(2, angle), angle), bits(y))
    return sl.select(sl.isnan(x) | sl.isnan(y), math.nan, angle)
