"""The circular functions and their inverses."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint64
from spvkit.kernels.float64 import coefficients
from spvkit.kernels.float64.encoding import BIAS, ONE, exponent_field, isfinite, isnan, nan_if, size_bits
from spvkit.kernels.float64.series import fraction, series
from spvkit.kernels.float64.wide import (
    SPARE_BITS,
    Wide,
    add,
    choose,
    constant,
    divide,
    fields,
    is_smaller,
    magnitude,
    multiply,
    pack,
    scaled,
    sqrt,
    square,
    subtract,
    unpack,
    with_sign,
)
from spvkit.kernels.float64.words import full_product, leading_zeros, shift_in, top_bit, upper_product
from spvkit.kernels.notation import Scalar

_QUARTER_TURN = 1 << 62


@sl.func
def _turns(x: Scalar) -> tuple[Scalar, Scalar]:
    """What |x| has beyond whole turns, as a fraction of 128 bits, by Payne and Hanek's method.

    Some 60 of them are left where x is nearest to a right angle. A tiny x is read as a larger tiny one.
    """
    angle = fields(x)
    # The bits of 1 / 2 pi that are skipped would only add whole turns.
    skipped = max(angle.exponent - coefficients.LEAST_ANGLE_EXPONENT, 0)
    words = [uint64(word) for word in coefficients.TURNS_PER_RADIAN]
    for distance in (16, 8, 4, 2, 1):
        wanted = skipped & 64 * distance != 0
        words = [sl.select(wanted, words[min(i + distance, len(words) - 1)], words[i]) for i in range(distance + 3)]
    first, second, third = (shift_in(words[i], words[i + 1], skipped & 63) for i in range(3))
    factor = angle.significand >> SPARE_BITS
    upper, middle = full_product(factor, second)
    lower = middle + upper_product(factor, third)
    return upper + factor * first + uint64(lower < middle), lower


@sl.func
def _sine(upper: Scalar, lower: Scalar) -> Wide:
    """Of so many turns."""
    falling = sl.select(upper & _QUARTER_TURN == 0, uint64(0), ~uint64(0))
    head, tail = (upper << 2 | lower >> 62) ^ falling, lower << 2 ^ falling
    # No float64 is within 2**-62 right angles of a multiple of one, so the head is not 0.
    zeros = leading_zeros(head)
    right_angles = Wide(top_bit(upper), -1 - zeros, shift_in(head, tail, zeros))
    return multiply(right_angles, series(fraction(square(right_angles)), coefficients.SIN))


@sl.func
def _odd_result(x: Scalar, of_size: Wide) -> Scalar:
    result = nan_if(~isfinite(x), pack(with_sign(of_size, of_size.negative != top_bit(x))))
    return sl.select(exponent_field(x) < BIAS + coefficients.LEAST_ANGLE_EXPONENT, x, result)


@sl.func
def sin(x: Scalar) -> Scalar:
    return _odd_result(x, _sine(*_turns(x)))


@sl.func
def cos(x: Scalar) -> Scalar:
    upper, lower = _turns(x)
    return nan_if(~isfinite(x), pack(_sine(upper + _QUARTER_TURN, lower)))


@sl.func
def tan(x: Scalar) -> Scalar:
    upper, lower = _turns(x)
    return _odd_result(x, divide(_sine(upper, lower), _sine(upper + _QUARTER_TURN, lower)))


@sl.func
def _angle(rise: Wide, run: Wide) -> Scalar:
    steep = is_smaller(run, rise)
    slope = divide(choose(steep, run, rise), choose(steep, rise, run))
    from_axis = multiply(slope, series(fraction(square(slope)), coefficients.ATAN))
    right_angle = constant(*coefficients.HALF_PI)
    axis = choose(steep, right_angle, scaled(right_angle, 1))
    turned = add(axis, with_sign(from_axis, steep != run.negative))
    return pack(with_sign(choose(steep | run.negative, turned, from_axis), rise.negative))


@sl.func
def _other_side(x: Wide) -> Wide:
    """sqrt(1 - x**2), from factors that are exact where it matters."""
    return magnitude(sqrt(multiply(subtract(constant(0), x), add(constant(0), x))))


@sl.func
def atan2(y: Scalar, x: Scalar) -> Scalar:
    return nan_if(isnan(x) | isnan(y), _angle(unpack(y), unpack(x)))


@sl.func
def atan(x: Scalar) -> Scalar:
    return nan_if(isnan(x), _angle(unpack(x), constant(0)))


@sl.func
def asin(x: Scalar) -> Scalar:
    side = unpack(x)
    return nan_if(size_bits(x) > ONE, _angle(side, _other_side(side)))


@sl.func
def acos(x: Scalar) -> Scalar:
    side = unpack(x)
    return nan_if(size_bits(x) > ONE, _angle(_other_side(side), side))
