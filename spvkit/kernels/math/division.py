"""`//` and `%` on floats, bit for bit as in NumPy. Both start from the exact remainder of the magnitudes."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32
from spvkit.kernels.math import parts
from spvkit.kernels.math.parts import FRACTION_BITS, add, bits, flip_sign, multiply, significand, subtract
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

# A float division gives a digit of this many bits to within one, even where it is 2.5 ULP off, as Vulkan allows.
_DIGIT_BITS = 19


@sl.func
def _steps_left(x: Scalar, y: Scalar) -> Scalar:
    """For |x| >= |y|: |x| mod |y|, as a whole number of y's last places. It is long division of the significands."""
    rest, divisor = significand(x), significand(y)
    rest -= sl.select(rest >= divisor, divisor, 0)
    places = (bits(abs(x)) >> FRACTION_BITS) - (bits(abs(y)) >> FRACTION_BITS)
    while places > 0:
        radix = parts.power_of_two(min(places, _DIGIT_BITS))
        digit = int32(sl.round(native.exact_divide(native.cast(rest, float32) * radix, native.cast(divisor, float32))))
        # The products wrap, but their difference is smaller than the divisor.
        rest = rest * int32(radix) - digit * divisor
        places -= _DIGIT_BITS
    return rest + sl.select(rest < 0, divisor, 0)


@sl.func
def _from_steps(steps: Scalar, y: Scalar) -> Scalar:
    """So many of y's last places, with y's sign."""
    unit = parts.from_bits(bits(abs(y)) & ~parts.FRACTION_MASK)
    return flip_sign(multiply(multiply(native.cast(steps, float32), 2.0**-FRACTION_BITS), unit), bits(y))


@sl.func
def _is_defined(x: Scalar, y: Scalar) -> Scalar:
    return sl.isfinite(x) & (abs(y) >= parts.LEAST_NORMAL)


@sl.func
def remainder(x: Scalar, y: Scalar) -> Scalar:
    steps, unlike = _steps_left(x, y), bits(x) ^ bits(y) < 0
    divided = _from_steps(sl.select(unlike & (steps != 0), significand(y) - steps, steps), y)
    undivided = sl.select(unlike & (x != 0), add(x, y), sl.copysign(x, y))
    return sl.select(_is_defined(x, y), sl.select(abs(x) < abs(y), undivided, divided), math.nan)


@sl.func
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    steps, signs = _steps_left(x, y), bits(x) ^ bits(y)
    # The remainder from a tiny divisor would be subnormal, and so might be lost.
    scale = sl.select(abs(y) < 2.0**-100, 2.0**24, 1.0)
    dividend, divisor = multiply(abs(x), scale), multiply(abs(y), scale)
    undivided = abs(x) < abs(y)
    size = sl.select(undivided, 0.0, subtract(dividend, _from_steps(steps, divisor)) / divisor)
    inexact = sl.select(undivided, x != 0, steps != 0)
    quotient = flip_sign(add(size, float32(inexact & (signs < 0))), signs)
    # That is a whole number but for its rounding errors. NumPy takes the nearest, and the lower of two.
    below = sl.floor(quotient)
    nearest = sl.select(subtract(quotient, below) > 0.5, add(below, 1.0), below)
    by_zero = (abs(y) < parts.LEAST_NORMAL) & (abs(x) > 0)
    return sl.select(_is_defined(x, y), nearest, sl.select(by_zero, flip_sign(math.inf, signs), math.nan))
