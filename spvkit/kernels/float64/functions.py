"""The elementary functions: exp, log and pow, the circular functions, and those made of them."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, uint32, uint64
from spvkit.kernels import near_one
from spvkit.kernels.float64 import coefficients, encoding, wide, words
from spvkit.kernels.float64.encoding import ONE, bits, is_zero, isfinite, isinf, isnan, nan_if, size_bits
from spvkit.kernels.float64.wide import Wide, add, choose, constant, divide, multiply, pack, scaled, unpack
from spvkit.kernels.float64.words import high, low, shift_in, shift_right, top_bit
from spvkit.kernels.math.parts import power_of_two
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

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
        product = words.upper_product(x, total)
        if min(coefficients[power:]) < 0:
            product -= sl.select(top_bit(total), x, uint64(0))
        total = product + coefficients[power - 1] % _WRAP
    return total


@sl.func
def series(x: Scalar, coefficients: tuple[int, ...]) -> Wide:
    return wide.normalized(False, 0, polynomial(x, coefficients))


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
    return choose(x.exponent < _EXPM1_EXPONENT, near_zero, wide.subtract(wide_exp(x), constant(0)))


@sl.func
def exp(x: Scalar) -> Scalar:
    return nan_if(isnan(x), pack(wide_exp(unpack(x))))


@sl.func
def expm1(x: Scalar) -> Scalar:
    return nan_if(isnan(x), pack(_wide_expm1(unpack(x))))


@sl.func
def sinh(x: Scalar) -> Scalar:
    argument = unpack(x)
    grown = _wide_expm1(wide.magnitude(argument))
    twice = add(grown, divide(grown, add(grown, constant(0))))
    return nan_if(isnan(x), pack(wide.with_sign(scaled(twice, -1), argument.negative)))


@sl.func
def cosh(x: Scalar) -> Scalar:
    grown = wide_exp(wide.magnitude(unpack(x)))
    return nan_if(isnan(x), pack(scaled(add(grown, divide(constant(0), grown)), -1)))


@sl.func
def tanh(x: Scalar) -> Scalar:
    argument = unpack(x)
    grown = _wide_expm1(scaled(wide.magnitude(argument), 1))
    return nan_if(isnan(x), pack(wide.with_sign(divide(grown, add(grown, constant(1))), argument.negative)))


@sl.func
def erf(x: Scalar) -> Scalar:
    argument = unpack(x)
    size, squared = wide.magnitude(argument), wide.square(argument)
    near_zero = multiply(size, series(fraction(squared), coefficients.ERF))
    # The polynomial is fitted up to 6. From there on, it is enough that it stays bounded.
    place = fraction(divide(wide.subtract(size, constant(0)), add(size, constant(1, 3 << 62))))
    rest = multiply(wide_exp(wide.with_sign(squared, True)), series(place, coefficients.ERFC))
    result = choose(size.exponent < 0, near_zero, wide.subtract(constant(0), scaled(rest, 2)))
    return nan_if(isnan(x), pack(wide.with_sign(result, argument.negative)))


@sl.func
def split_log2(x: Wide, excess: Wide | None = None) -> tuple[Scalar, Wide]:
    """log2 |x|, as an int32 and a rest within ±1/2. `excess` is x - 1, where that is known better than x."""
    is_high = high(x.significand) > _ROOT_TWO_WORD
    whole, m = x.exponent + int32(is_high), sl.select(is_high, x.significand >> 2, x.significand >> 1)
    above = wide.normalized(is_high, 1, sl.select(is_high, _UNIT - m, m - _UNIT))
    # m is (1 + s) / (1 - s).
    s = divide(above if excess is None else choose(whole == 0, excess, above), wide.normalized(False, 1, m + _UNIT))
    return whole, multiply(scaled(s, 1), series(fraction(wide.square(s)), coefficients.LOG2))


@sl.func
def _wide_log2(x: Wide, excess: Wide | None = None) -> Wide:
    whole, rest = split_log2(x, excess)
    return add(wide.from_integer(whole), rest)


@sl.func
def wide_log1p(x: Wide) -> Wide:
    return multiply(_wide_log2(add(x, constant(0)), x), constant(*coefficients.LN_2))


@sl.func
def _with_edges(x: Scalar, logarithm: Wide) -> Scalar:
    result = sl.select(is_zero(x), -math.inf, sl.select(bits(x) == encoding.INFINITY, x, pack(logarithm)))
    return nan_if(isnan(x) | encoding.is_below_zero(x), result)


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
    result = sl.select(bits(x) == encoding.INFINITY, x, pack(wide.with_sign(wide_log1p(unpack(x)), top_bit(x))))
    result = sl.select(top_bit(x) & (size_bits(x) == ONE), -math.inf, result)
    return nan_if(isnan(x) | (top_bit(x) & (size_bits(x) > ONE)), result)


@sl.func
def asinh(x: Scalar) -> Scalar:
    size = wide.magnitude(unpack(x))
    squared = wide.square(size)
    excess = add(size, divide(squared, add(constant(0), wide.sqrt(add(constant(0), squared)))))
    return sl.select(sl.isfinite(x), pack(wide.with_sign(wide_log1p(excess), top_bit(x))), x)


@sl.func
def acosh(x: Scalar) -> Scalar:
    size = wide.magnitude(unpack(x))
    above = wide.subtract(size, constant(0))
    excess = add(above, wide.sqrt(multiply(above, add(size, constant(0)))))
    return nan_if(top_bit(x) | (bits(x) < ONE), sl.select(sl.isfinite(x), pack(wide_log1p(excess)), x))


@sl.func
def atanh(x: Scalar) -> Scalar:
    size = wide.magnitude(unpack(x))
    twice = wide_log1p(divide(scaled(size, 1), wide.subtract(constant(0), size)))
    result = sl.select(size_bits(x) == ONE, math.inf, pack(scaled(twice, -1)))
    return nan_if(size_bits(x) > ONE, sl.copysign(result, x))


@sl.func
def _wide_pow(x: Wide, y: Wide) -> Wide:
    """|x|**y. The two parts of log2 |x| are multiplied apart: their sum would round off bits that y magnifies."""
    whole, rest = split_log2(x)
    # The products may differ in sign, so y is held where both still fit `whole_and_fraction`.
    held = Wide(y.negative, sl.select(whole == 0, y.exponent, min(y.exponent, _HUGE_POWER_EXPONENT)), y.significand)
    first, first_rest = whole_and_fraction(multiply(held, wide.from_integer(whole)))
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
    is_odd, is_whole = tail == words.TOP_BIT, (power.exponent >= 0) & (tail << 1 == 0)
    undefined = isnan(x) | isnan(y) | (top_bit(x) & ~at_limit & ~is_whole)
    result = nan_if(undefined, sl.select(is_odd, sl.copysign(size, x), size))
    return sl.select(is_zero(y) | (bits(x) == ONE), 1.0, result)


@sl.func
def rsqrt(x: Scalar) -> Scalar:
    return nan_if(isnan(x) | encoding.is_below_zero(x), pack(divide(constant(0), wide.sqrt(unpack(x)))))


@sl.func
def hypot(x: Scalar, y: Scalar) -> Scalar:
    length = pack(wide.sqrt(add(wide.square(unpack(x)), wide.square(unpack(y)))))
    return sl.select(isinf(x) | isinf(y), math.inf, nan_if(isnan(x) | isnan(y), length))


@sl.func
def _turns(x: Scalar) -> tuple[Scalar, Scalar]:
    """What |x| has beyond whole turns, as a fraction of 128 bits, by Payne and Hanek's method.

    Some 60 of them are left where x is nearest to a right angle. A tiny x is read as a larger tiny one.
    """
    angle = wide.fields(x)
    # The bits of 1 / 2 pi that are skipped would only add whole turns.
    skipped = max(angle.exponent - coefficients.LEAST_ANGLE_EXPONENT, 0)
    limbs = [uint64(word) for word in coefficients.TURNS_PER_RADIAN]
    for distance in (16, 8, 4, 2, 1):
        wanted = skipped & 64 * distance != 0
        limbs = [sl.select(wanted, limbs[min(i + distance, len(limbs) - 1)], limbs[i]) for i in range(distance + 3)]
    first, second, third = (shift_in(limbs[i], limbs[i + 1], skipped & 63) for i in range(3))
    factor = angle.significand >> wide.SPARE_BITS
    upper, middle = words.full_product(factor, second)
    lower = middle + words.upper_product(factor, third)
    return upper + factor * first + uint64(lower < middle), lower


@sl.func
def _sine(upper: Scalar, lower: Scalar) -> Wide:
    """Of so many turns."""
    falling = sl.select(upper & _QUARTER_TURN == 0, uint64(0), ~uint64(0))
    head, tail = (upper << 2 | lower >> 62) ^ falling, lower << 2 ^ falling
    # No float64 is within 2**-62 right angles of a multiple of one, so the head is not 0.
    zeros = words.leading_zeros(head)
    right_angles = Wide(top_bit(upper), -1 - zeros, shift_in(head, tail, zeros))
    return multiply(right_angles, series(fraction(wide.square(right_angles)), coefficients.SIN))


@sl.func
def _odd_result(x: Scalar, of_size: Wide) -> Scalar:
    result = nan_if(~isfinite(x), pack(wide.with_sign(of_size, of_size.negative != top_bit(x))))
    return sl.select(encoding.exponent_field(x) < encoding.BIAS + coefficients.LEAST_ANGLE_EXPONENT, x, result)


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
    steep = wide.is_smaller(run, rise)
    slope = divide(choose(steep, run, rise), choose(steep, rise, run))
    from_axis = multiply(slope, series(fraction(wide.square(slope)), coefficients.ATAN))
    right_angle = constant(*coefficients.HALF_PI)
    axis = choose(steep, right_angle, scaled(right_angle, 1))
    turned = add(axis, wide.with_sign(from_axis, steep != run.negative))
    return pack(wide.with_sign(choose(steep | run.negative, turned, from_axis), rise.negative))


@sl.func
def _other_side(x: Wide) -> Wide:
    """sqrt(1 - x**2), from factors that are exact where it matters."""
    return wide.magnitude(wide.sqrt(multiply(wide.subtract(constant(0), x), add(constant(0), x))))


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


# Sums that may cancel more bits than a Wide has to spare.

# Of some 2**56 arguments, each 2**-53 from its neighbours, the closest pair should cancel about 110 bits.
_PRECISION = near_one.Precision(words=6, terms=42)
_OVER_SCALE = 2 - 32 * _PRECISION.words, (1 << 61 + 32 * _PRECISION.words) // _PRECISION.scale
# The plain formula is good enough while it cancels no more bits than this, with a gap under 2 between the arguments.
_MOST_CANCELLED = 6
_LEAST_EXPONENT = -1080


@sl.func
def _exact_square(x: Wide) -> tuple[Wide, Wide]:
    """Its first 60 or 61 bits, which leave `add` room to be exact, and the rest."""
    upper, lower = words.full_product(x.significand, x.significand)
    rest = upper << 61 | lower >> 3
    head = wide.normalized(False, 2 * x.exponent + 1, upper & ~uint64(7))
    return head, wide.normalized(False, 2 * x.exponent - 60, rest)


@sl.func
def plus_squares(start: Scalar, x: Scalar, y: Scalar) -> Scalar:
    """start + x² + y². The terms come by size, so a sum is exact for as long as a later one can cancel it."""
    a, b = unpack(x), unpack(y)
    large = _exact_square(choose(wide.is_smaller(a, b), b, a))
    small = _exact_square(choose(wide.is_smaller(a, b), a, b))
    return pack(add(add(add(add(unpack(start), large[0]), small[0]), large[1]), small[1]))


@sl.func
def _words(x: Wide, count: int) -> near_one.Long:
    """Of a magnitude below 1."""
    distance = -1 - x.exponent
    moved = shift_right(x.significand, distance & 31)
    parts = high(moved), low(moved), low(x.significand) << uint32(32 - (distance & 31))
    limbs = [uint32(0)] * count
    for place in sl.static_range(count):
        for k, part in enumerate(parts[: place + 1]):
            limbs[place] = sl.select(distance >> 5 == place - k, part, limbs[place])
    return tuple(limbs)


@sl.func
def _leading(negative: Scalar, limbs: near_one.Long) -> Wide:
    """Reads it as a whole number."""
    top, middle, bottom = (native.from_words(uint64, limbs[k + 1], limbs[k]) for k in (0, 2, 4))
    is_short = top == 0
    upper, lower = sl.select(is_short, middle, top), sl.select(is_short, bottom, middle)
    distance = words.leading_zeros(upper)
    return wide.normalized(negative, sl.select(is_short, 127, 191) - distance, shift_in(upper, lower, distance))


@sl.func
def _cancelled(needed: Scalar, a: Wide, z: Wide) -> Wide:
    """exp(-a) + exp(-z) - 1."""
    whole, part = whole_and_fraction(z)
    n = near_one.halvings(native.cast(whole, float32) + native.cast(int32(high(part) >> 1), float32) * 2.0**-31)
    fractions = _words(a, _PRECISION.words), _words(scaled(a, n - 1), 2), (high(part), low(part))
    return scaled(multiply(_leading(*near_one.excess(needed, *fractions, n, _PRECISION)), constant(*_OVER_SCALE)), -n)


@sl.func
def _ordered(x: Scalar, y: Scalar) -> tuple[Wide, Wide, Wide]:
    """The larger, the smaller, and the exponential of their difference."""
    a, b = unpack(x), unpack(y)
    gap = wide.subtract(a, b)
    return choose(gap.negative, b, a), choose(gap.negative, a, b), wide_exp(wide.with_sign(gap, True))


@sl.func
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    larger, smaller, ratio = _ordered(x, y)
    # The exponential magnifies the rounding of its argument, so the further out that is, the less may cancel.
    allowed = max(_MOST_CANCELLED - max(smaller.exponent, 0), 2)
    cancels = _cancels(larger, ratio, allowed)
    if cancels:
        ratio = _cancelled(cancels, wide.magnitude(larger), wide.magnitude(smaller))
    increase = wide_log1p(ratio)
    return nan_if(isnan(x) | isnan(y), pack(choose(cancels, increase, add(larger, increase))))


@sl.func
def _cancels(larger: Wide, ratio: Wide, bits: Scalar) -> Scalar:
    """Whether larger + log1p(ratio) is under 2**-bits of its terms. float32 can tell, from their leading words."""
    size, share = (native.cast(int32(high(x.significand) >> 1), float32) * 2.0**-30 for x in (larger, ratio))
    increase = sl.log1p(share * power_of_two(sl.clip(ratio.exponent, -30, 0)))
    size *= power_of_two(sl.clip(larger.exponent - min(ratio.exponent + 30, 0), -60, 60))
    is_close = abs(size - increase) < increase * power_of_two(-bits)
    return larger.negative & is_close & (ratio.exponent > _LEAST_EXPONENT)


@sl.func
def logaddexp_with_zero(x: Scalar, y: Scalar) -> Scalar:
    larger, _, ratio = _ordered(x, y)
    return nan_if(isnan(x) | isnan(y), pack(add(larger, wide_log1p(ratio))))
