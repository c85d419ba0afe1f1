"""The working form of a float64: 64 significant bits, and an exponent that does not overflow.

Arithmetic on it is all in integers, and has no special cases: zero and infinity are just very small and very large.
Each op keeps a sticky last bit, so one op on float64 operands, then `pack`, is correctly rounded. A longer formula has
11 bits to spare. NaN is the caller's concern.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, int64, uint32, uint64
from spvkit.kernels.float64 import words
from spvkit.kernels.float64.encoding import BIAS, FRACTION_BITS, INFINITY, TOP_EXPONENT, bits, exponent_field, signed
from spvkit.kernels.float64.words import TOP_BIT, high, low, shift_left, shift_right_sticky, top_bit
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

SPARE_BITS = 63 - FRACTION_BITS

_ZERO_EXPONENT = -(1 << 27)
_INFINITE_EXPONENT = 1 << 20

# The bits in each digit of a quotient or a root: enough to round to float64, or about all that a Wide holds.
ROUNDING_DIGITS = (17, 18, 18)
_ROOT_DIGITS = (15, 15, 15, 15)
_QUOTIENT_DIGITS = (15, 16, 16, 16)

DIGIT_BITS = 18


class _Wide(NamedTuple):
    """±significand * 2**(exponent - 63): a bool, an int32, and a uint64 that is 0 or has its top bit set."""

    negative: Scalar
    exponent: Scalar
    significand: Scalar


Wide: Any = _Wide
"""Untyped, like the names in `notation`, because a helper's result is."""


@sl.func
def constant(exponent: Scalar, significand: int = TOP_BIT) -> Wide:
    """By default, a power of two."""
    return Wide(False, exponent, uint64(significand))


@sl.func
def normalized(negative: Scalar, exponent: Scalar, significand: Scalar) -> Wide:
    distance = words.leading_zeros(significand)
    return Wide(
        negative, sl.select(significand == 0, _ZERO_EXPONENT, exponent - distance), shift_left(significand, distance)
    )


@sl.func
def from_integer(n: Scalar) -> Wide:
    return normalized(n < 0, 63, uint64(uint32(abs(n))))


@sl.func
def fields(x: Scalar) -> Wide:
    """Like `unpack`, but a subnormal number keeps its leading zeros. Only `add` takes that."""
    field = exponent_field(x)
    exponent = sl.select(field == TOP_EXPONENT, _INFINITE_EXPONENT, max(field, 1) - BIAS)
    significand = bits(x) << SPARE_BITS & TOP_BIT - 1 | sl.select(field == 0, uint64(0), uint64(TOP_BIT))
    return Wide(top_bit(x), exponent, significand)


@sl.func
def unpack(x: Scalar) -> Wide:
    return normalized(*fields(x))


@sl.func
def pack(x: Wide) -> Scalar:
    """The nearest float64, and the even one of two."""
    field = x.exponent + BIAS
    significand = shift_right_sticky(x.significand, max(1 - field, 0))
    kept = significand >> SPARE_BITS
    spare = uint32(significand) & (1 << SPARE_BITS) - 1
    rounds_up = spare + (uint32(kept) & 1) > 1 << SPARE_BITS - 1
    # The leading bit adds one to the exponent's field, and so does a carry out of the rounding.
    size = (uint64(uint32(max(field - 1, 0))) << FRACTION_BITS) + kept + uint64(rounds_up)
    return signed(sl.select(field >= TOP_EXPONENT, uint64(INFINITY), size), x.negative)


@sl.func
def choose(condition: Scalar, a: Wide, b: Wide) -> Wide:
    return Wide(*[sl.select(condition, first, second) for first, second in zip(a, b, strict=True)])


@sl.func
def with_sign(x: Wide, negative: Scalar) -> Wide:
    return Wide(negative, x.exponent, x.significand)


@sl.func
def magnitude(x: Wide) -> Wide:
    return with_sign(x, False)


@sl.func
def scaled(x: Wide, doublings: Scalar) -> Wide:
    return Wide(x.negative, x.exponent + doublings, x.significand)


@sl.func
def is_smaller(a: Wide, b: Wide) -> Scalar:
    """In magnitude."""
    return (a.exponent < b.exponent) | ((a.exponent == b.exponent) & (a.significand < b.significand))


@sl.func
def add(a: Wide, b: Wide) -> Wide:
    swapped = is_smaller(a, b)
    large, small = choose(swapped, b, a), choose(swapped, a, b)
    # Both give up a bit to make room for the carry.
    base, step = large.significand >> 1, shift_right_sticky(small.significand, large.exponent - small.exponent + 1)
    total = sl.select(a.negative == b.negative, base + step, base - step)
    return normalized(sl.select(total == 0, a.negative & b.negative, large.negative), large.exponent + 1, total)


@sl.func
def subtract(a: Wide, b: Wide) -> Wide:
    return add(a, with_sign(b, not b.negative))


@sl.func
def multiply(a: Wide, b: Wide) -> Wide:
    upper, lower = words.full_product(a.significand, b.significand)
    is_full = top_bit(upper)
    significand = sl.select(is_full, upper, upper << 1) | uint64(lower != 0)
    return Wide(a.negative != b.negative, a.exponent + b.exponent + int32(is_full), significand)


@sl.func
def square(x: Wide) -> Wide:
    """Its sign is known at compile time."""
    return magnitude(multiply(x, x))


@sl.func
def divide(a: Wide, b: Wide, digit_bits: tuple[int, ...] = _QUOTIENT_DIGITS) -> Wide:
    """Reads 62 bits of each. 0 / 0 is 0."""
    dividend, divisor = a.significand >> 2, (b.significand | TOP_BIT) >> 2
    is_short = dividend < divisor
    significand = quotient(sl.select(is_short, dividend << 1, dividend), divisor, digit_bits)
    exponent = sl.select(top_bit(a.significand), a.exponent - b.exponent - int32(is_short), _ZERO_EXPONENT)
    return Wide(a.negative != b.negative, exponent, significand)


@sl.func
def sqrt(x: Wide, digit_bits: tuple[int, ...] = _ROOT_DIGITS) -> Wide:
    """Of the magnitude, with x's sign."""
    aligned = sl.select(x.exponent & 1 == 0, x.significand >> 1, x.significand)
    return Wide(x.negative, x.exponent >> 1, root(aligned, digit_bits))


# Long division and square roots of significands. float32 guesses each digit, and the remainder is then found exactly,
# in integers that wrap. A guess is good to 21 bits on any driver that Vulkan allows, so a digit of 18 bits is off by
# less than one, and the next digit makes up for that.


@sl.func
def _roughly(word: Scalar) -> Scalar:
    """Reads it as signed."""
    return native.cast(int32(word), float32)


@sl.func
def _nearest(x: Scalar) -> Scalar:
    """In two's complement."""
    return uint64(int64(native.cast(sl.round(x), int32)))


@sl.func
def _floor_sticky(estimate: Scalar, rest: Scalar, places: int) -> Scalar:
    """From an estimate that is off by less than one: the true digits, at the top, and a last bit if more follow."""
    return (estimate - uint64(top_bit(rest))) << 63 - places | uint64(rest != 0)


@sl.func
def division_step(rest: Scalar, divisor: Scalar, places: Scalar) -> tuple[Scalar, Scalar]:
    """The next digit, and the new rest, which is smaller than the divisor. Both are signed.

    The divisor has 62 bits.
    """
    radix = _roughly(1 << places)
    digit = _nearest(_roughly(high(rest)) * (radix * native.exact_divide(1.0, _roughly(high(divisor)))))
    return digit, shift_left(rest, places) - digit * divisor


@sl.func
def quotient(dividend: Scalar, divisor: Scalar, digits: tuple[int, ...]) -> Scalar:
    """For a divisor of 62 bits and a quotient from 1 to 2. `digits` has the bits of each."""
    estimate, rest = uint64(0), dividend
    for places in digits:
        digit, rest = division_step(rest, divisor, places)
        estimate = (estimate << places) + digit
    return _floor_sticky(estimate, rest, sum(digits))


@sl.func
def root(square: Scalar, digits: tuple[int, ...]) -> Scalar:
    """For a square from 1 to 4, or 0, with 62 bits after the point. `digits` has the bits of each, 60 at most."""
    size = _roughly(high(square) >> 1) * 2.0**-29
    slope = native.rsqrt(native.maximum(size, 1.0))
    places = digits[0]
    estimate = _nearest(size * slope * 2.0**places)
    for more in digits[1:]:
        # A step of Newton's method: the rest, of which a word is enough, over twice the root.
        rest, point = _rest(square, estimate, places)
        dropped = point - places + 3 - 32
        step = _roughly(low(rest >> dropped)) * slope * 2.0 ** (dropped - point - 1 + places + more)
        estimate, places = (estimate << more) + _nearest(step), places + more
    return _floor_sticky(estimate, _rest(square, estimate, places)[0], places)


@sl.func
def _rest(square: Scalar, estimate: Scalar, places: int) -> tuple[Scalar, int]:
    """square - estimate**2, and its bits after the point. It is smaller than 2**(2 - places)."""
    point = max(2 * places, 62)
    return (square << point - 62) - (estimate * estimate << point - 2 * places), point
