"""pow, rsqrt and hypot."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import int32, uint32, uint64
from spvkit.kernels.float64.encoding import ONE, bits, is_below_zero, is_zero, isinf, isnan, nan_if
from spvkit.kernels.float64.exponentials import wide_exp2
from spvkit.kernels.float64.logarithms import split_log2
from spvkit.kernels.float64.series import whole_and_fraction
from spvkit.kernels.float64.wide import (
    Wide,
    add,
    constant,
    divide,
    from_integer,
    multiply,
    pack,
    sqrt,
    square,
    unpack,
)
from spvkit.kernels.float64.words import TOP_BIT, top_bit
from spvkit.kernels.notation import Scalar

# Unless x is near 1, a power from 2**this on overflows or underflows.
_HUGE_POWER_EXPONENT = 12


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
