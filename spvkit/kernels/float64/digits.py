"""Long division and square roots of significands.

float32 guesses each digit, and the remainder is then found exactly, in integers that wrap. A guess is good to 21 bits
on any driver that Vulkan allows, so a digit of 18 bits is off by less than one, and the next digit makes up for that.
"""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, int64, uint64
from spvkit.kernels.float64.words import high, low, shift_left, top_bit
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

DIGIT_BITS = 18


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
