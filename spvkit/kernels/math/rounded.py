"""`/` and `sqrt`, correctly rounded on a driver whose own are as far off as Vulkan allows.

The driver only guesses the significand, to within a few units. What that guess leaves over is exact in integers that
wrap, and gives the rest of the digits. Neither result can lie halfway between two floats, so there is no tie to break.
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, uint32
from spvkit.kernels.floats import divide_with_zero
from spvkit.kernels.math.parts import FRACTION_BITS, FRACTION_MASK, bits, flip_sign, from_bits, multiply, significand
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

_UNIT = 1 << FRACTION_BITS
_MARGIN = 8
"""More than a guess can be too large by, so that the rest is positive."""


@sl.func
def _is_normal(word: Scalar) -> Scalar:
    """Of a positive float's bits."""
    return uint32(word - _UNIT) < 254 * _UNIT


@sl.func
def _floor_or_next(rest: Scalar, inverse: Scalar) -> Scalar:
    """The floor of rest * inverse, or the next number where that is much the nearer. So one test ends the rounding."""
    return native.cast(sl.fma(native.cast(rest, float32), inverse, 0.25), int32)


@sl.func
def divide(x: Scalar, y: Scalar) -> Scalar:
    # A subnormal divisor becomes normal, unless the device reads it as zero. Only an infinite quotient overflows here.
    lift = sl.select(abs(y) < 2.0**-24, 2.0**24, 1.0)
    x, y = multiply(x, lift), multiply(y, lift)
    dividend, divisor = significand(x), significand(y)
    dividend += sl.select(dividend < divisor, dividend, 0)
    inverse = native.exact_divide(1.0, native.cast(divisor, float32))
    guess = native.cast(native.cast(dividend, float32) * (inverse * _UNIT), int32) - _MARGIN
    rest = dividend * _UNIT - guess * divisor
    more = _floor_or_next(rest, inverse)
    rest -= more * divisor
    quotient = guess + more + int32(rest + rest > divisor)
    # The difference of the bits has the quotient's exponent, with the borrow that a smaller significand needs.
    a, b = bits(x) & 0x7FFFFFFF, bits(y) & 0x7FFFFFFF
    exponent = (a - b & ~FRACTION_MASK) + 127 * _UNIT
    size = from_bits(exponent - _UNIT + quotient)
    is_plain = _is_normal(a) & _is_normal(b) & _is_normal(exponent)
    return sl.select(is_plain, flip_sign(size, bits(x) ^ bits(y)), divide_with_zero(x, y))


@sl.func
def divide_by_known(x: Scalar, y: float) -> Scalar:
    fraction, exponent = math.frexp(y)
    return multiply(x, 1 / y) if abs(fraction) == 0.5 and abs(exponent) < 126 else divide(x, float32(y))


@sl.func
def sqrt(x: Scalar) -> Scalar:
    is_tiny = x < 2.0**-100
    x = multiply(x, sl.select(is_tiny, 2.0**24, 1.0))
    # An odd exponent gives a bit to the significand, which then stands for a number from 1 to 4.
    square = significand(x) + sl.select(bits(x) & _UNIT == 0, significand(x), 0)
    size = native.cast(square, float32)
    slope = native.rsqrt(size * (1 / _UNIT))
    root = native.cast(size * slope, int32) - _MARGIN
    root += _floor_or_next(square * _UNIT - root * root, slope * (0.5 / _UNIT))
    root += int32(square * _UNIT - root * root > root)
    exponent = ((bits(x) >> 1) + 125 * _UNIT // 2 & ~FRACTION_MASK) - sl.select(is_tiny, 12 * _UNIT, 0)
    return sl.select(_is_normal(bits(x)), from_bits(exponent + root), sl.select(x < 0, math.nan, x))
