"""The elementary functions: exp, log and pow, the circular functions, and those made of them."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import int32, uint32, uint64
from spvkit.kernels.float64 import coefficients
from spvkit.kernels.float64.encoding import (
    BIAS,
    INFINITY,
    ONE,
    bits,
    exponent_field,
    is_below_zero,
    is_zero,
    isfinite,
    isinf,
    isnan,
    nan_if,
    size_bits,
)
from spvkit.kernels.float64.wide import (
    SPARE_BITS,
    Wide,
    add,
    choose,
    constant,
    divide,
    fields,
    from_integer,
    is_smaller,
    magnitude,
    multiply,
    normalized,
    pack,
    scaled,
    sqrt,
    square,
    subtract,
    unpack,
    with_sign,
)
from spvkit.kernels.float64.words import (
    TOP_BIT,
    full_product,
    high,
    leading_zeros,
    shift_in,
    shift_right,
    top_bit,
    upper_product,
)
from spvkit.kernels.notation import Scalar

_WRAP = 1 << 64

MOST_WHOLE_BITS = 25

# Below 2**this, exp(x) - 1 would cancel too many bits, so it has a polynomial of its own.
_EXPM1_EXPONENT = -4

_ROOT_TWO_WORD = int(math.sqrt(2) * 2**31)
_UNIT = 1 << 62

# Unless x is near 1, a power from 2**this on overflows or underflows.
_HUGE_POWER_EXPONENT = 12

_QUARTER_TURN = 1 << 62


# Polynomials are in fixed point. A fraction is a uint64 that counts in 2**-64.


@sl.func
def fraction(x: Wide) -> Scalar:
    """|x|, held below 1."""
    return sl.select(x.exponent >= 0, uint64(_WRAP - 1), shift_right(x.significand, sl.clip(-1 - x.exponent, 0, 63)))


@sl.func
def whole_and_fraction(x: Wide) -> tuple[Scalar, Scalar]:
    """floor(x), as an int32 that is held within MOST_WHOLE_BITS bits, and what is left."""
    # As unsigned distances, negative ones shift every bit out.
    places = min(x.exponent + 1, MOST_WHOLE_BITS)
    whole = int32(high(x.significand) >> uint32(32 - places))
    rest = x.significand << uint64(uint32(places)) | x.significand >> uint64(uint32(-places))
    return sl.select(x.negative, -whole - int32(rest != 0), whole), sl.select(x.negative, -rest, rest)


@sl.func
def polynomial(x: Scalar, coefficients: tuple[int, ...]) -> Scalar:
    """Of a fraction. The coefficients and the result count in 2**-63.

    The result is from 0 to 2, and each earlier sum from -1 to 1: the generator sees to that.
    """
    total = uint64(coefficients[-1] % _WRAP)
    for power in sl.static_range(len(coefficients) - 1, 0, -1):
        product = upper_product(x, total)
        if min(coefficients[power:]) < 0:
            product -= sl.select(top_bit(total), x, uint64(0))
        total = product + coefficients[power - 1] % _WRAP
    return total


@sl.func
def series(x: Scalar, coefficients: tuple[int, ...]) -> Wide:
    return normalized(False, 0, polynomial(x, coefficients))


@sl.func
def wide_exp2(whole: Scalar, rest: Scalar) -> Wide:
    """2**(whole + rest), for an int32 and a fraction."""
    return Wide(False, whole, polynomial(rest, coefficients.EXP2))


@sl.func
def wide_exp(x: Wide) -> Wide:
    return wide_exp2(*whole_and_fraction(multiply(x, constant(*coefficients.LOG2_E))))


@sl.func
def _wide_expm1(x: Wide) -> Wide:
    size = fraction(x)
    shifted = sl.select(x.negative, -size, size) + uint64(1 << 64 + _EXPM1_EXPONENT)
    near_zero = multiply(x, series(shifted, coefficients.EXPM1))
    return choose(x.exponent < _EXPM1_EXPONENT, near_zero, subtract(wide_exp(x), constant(0)))


@sl.func
def exp(x: Scalar) -> Scalar:
    return nan_if(isnan(x), pack(wide_exp(unpack(x))))


@sl.func
def expm1(x: Scalar) -> Scalar:
    return nan_if(isnan(x), pack(_wide_expm1(unpack(x))))


@sl.func
def sinh(x: Scalar) -> Scalar:
    argument = unpack(x)
    grown = _wide_expm1(magnitude(argument))
    twice = add(grown, divide(grown, add(grown, constant(0))))
    return nan_if(isnan(x), pack(with_sign(scaled(twice, -1), argument.negative)))


@sl.func
def cosh(x: Scalar) -> Scalar:
    grown = wide_exp(magnitude(unpack(x)))
    return nan_if(isnan(x), pack(scaled(add(grown, divide(constant(0), grown)), -1)))


@sl.func
def tanh(x: Scalar) -> Scalar:
    argument = unpack(x)
    grown = _wide_expm1(scaled(magnitude(argument), 1))
    return nan_if(isnan(x), pack(with_sign(divide(grown, add(grown, constant(1))), argument.negative)))


@sl.func
def erf(x: Scalar) -> Scalar:
    argument = unpack(x)
    size, squared = magnitude(argument), square(argument)
    near_zero = multiply(size, series(fraction(squared), coefficients.ERF))
    # The polynomial is fitted up to 6. From there on, it is enough that it stays bounded.
    place = fraction(divide(subtract(size, constant(0)), add(size, constant(1, 3 << 62))))
    rest = multiply(wide_exp(with_sign(squared, True)), series(place, coefficients.ERFC))
    result = choose(size.exponent < 0, near_zero, subtract(constant(0), scaled(rest, 2)))
    return nan_if(isnan(x), pack(with_sign(result, argument.negative)))


@sl.func
def split_log2(x: Wide, excess: Wide | None = None) -> tuple[Scalar, Wide]:
    """log2 |x|, as an int32 and a rest within ±1/2. `excess` is x - 1, where that is known better than x."""
    is_high = high(x.significand) > _ROOT_TWO_WORD
    whole, m = x.exponent + int32(is_high), sl.select(is_high, x.significand >> 2, x.significand >> 1)
    above = normalized(is_high, 1, sl.select(is_high, _UNIT - m, m - _UNIT))
    # m is (1 + s) / (1 - s).
    s = divide(above if excess is None else choose(whole == 0, excess, above), normalized(False, 1, m + _UNIT))
    return whole, multiply(scaled(s, 1), series(fraction(square(s)), coefficients.LOG2))


@sl.func
def _wide_log2(x: Wide, excess: Wide | None = None) -> Wide:
    whole, rest = split_log2(x, excess)
    return add(from_integer(whole), rest)


@sl.func
def wide_log1p(x: Wide) -> Wide:
    return multiply(_wide_log2(add(x, constant(0)), x), constant(*coefficients.LN_2))


@sl.func
def _with_edges(x: Scalar, logarithm: Wide) -> Scalar:
    result = sl.select(is_zero(x), -math.inf, sl.select(bits(x) == INFINITY, x, pack(logarithm)))
    return nan_if(isnan(x) | is_below_zero(x), result)


@sl.func
def log2(x: Scalar) -> Scalar:
    return _with_edges(x, _wide_log2(unpack(x)))


@sl.func
def log(x: Scalar) -> Scalar:
    return _with_edges(x, multiply(_wide_log2(unpack(x)), constant(*coefficients.LN_2)))


@sl.func
def log10(x: Scalar) -> Scalar:
    return _with_edges(x, multiply(_wide_log2(unpack(x)), constant(*coefficients.LOG10_2)))


@sl.func
def log1p(x: Scalar) -> Scalar:
    result = sl.select(bits(x) == INFINITY, x, pack(with_sign(wide_log1p(unpack(x)), top_bit(x))))
    result = sl.select(top_bit(x) & (size_bits(x) == ONE), -math.inf, result)
    return nan_if(isnan(x) | (top_bit(x) & (size_bits(x) > ONE)), result)


@sl.func
def asinh(x: Scalar) -> Scalar:
    size = magnitude(unpack(x))
    squared = square(size)
    excess = add(size, divide(squared, add(constant(0), sqrt(add(constant(0), squared)))))
    return sl.select(sl.isfinite(x), pack(with_sign(wide_log1p(excess), top_bit(x))), x)


@sl.func
def acosh(x: Scalar) -> Scalar:
    size = magnitude(unpack(x))
    above = subtract(size, constant(0))
    excess = add(above, sqrt(multiply(above, add(size, constant(0)))))
    return nan_if(top_bit(x) | (bits(x) < ONE), sl.select(sl.isfinite(x), pack(wide_log1p(excess)), x))


@sl.func
def atanh(x: Scalar) -> Scalar:
    size = magnitude(unpack(x))
    twice = wide_log1p(divide(scaled(size, 1), subtract(constant(0), size)))
    result = sl.select(size_bits(x) == ONE, math.inf, pack(scaled(twice, -1)))
    return nan_if(size_bits(x) > ONE, sl.copysign(result, x))


@sl.func
def _wide_pow(x: Wide, y: Wide) -> Wide:
    """|x|**y. The two parts of log2 |x| are multiplied apart: their sum would round off bits that y magnifies."""
    whole, rest = split_log2(x)
    # The products may differ in sign, so y is held where both still fit `whole_and_fraction`.
    held = Wide(y.negative, sl.select(whole == 0, y.exponent, min(y.exponent, _HUGE_POWER_EXPONENT)), y.significand)
    first, first_rest = whole_and_fraction(multiply(held, from_integer(whole)))
    second, second_rest = whole_and_fraction(multiply(held, rest))
    total = first_rest + second_rest
    return wide_exp2(first + second + int32(total < first_rest), total)


@sl.func
def pow(x: Scalar, y: Scalar) -> Scalar:
    power = unpack(y)
    at_limit = is_zero(x) | isinf(x)
    size = sl.select(isinf(x) != top_bit(y), math.inf, x.dtype(0))
    size = sl.select(at_limit, size, pack(_wide_pow(unpack(x), power)))

    # The bits of y from its units on.
    tail = power.significand << uint64(uint32(power.exponent))
    is_odd, is_whole = tail == TOP_BIT, (power.exponent >= 0) & (tail << 1 == 0)
    undefined = isnan(x) | isnan(y) | (top_bit(x) & ~at_limit & ~is_whole)
    result = nan_if(undefined, sl.select(is_odd, sl.copysign(size, x), size))
    return sl.select(is_zero(y) | (bits(x) == ONE), 1.0, result)


@sl.func
def rsqrt(x: Scalar) -> Scalar:
    return nan_if(isnan(x) | is_below_zero(x), pack(divide(constant(0), sqrt(unpack(x)))))


@sl.func
def hypot(x: Scalar, y: Scalar) -> Scalar:
    length = pack(sqrt(add(square(unpack(x)), square(unpack(y)))))
    return sl.select(isinf(x) | isinf(y), math.inf, nan_if(isnan(x) | isnan(y), length))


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
