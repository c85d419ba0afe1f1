"""log and the functions made of it."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import int32
from spvkit.kernels.float64 import coefficients
from spvkit.kernels.float64.encoding import INFINITY, ONE, bits, is_below_zero, is_zero, isnan, nan_if, size_bits
from spvkit.kernels.float64.series import fraction, series
from spvkit.kernels.float64.wide import (
    Wide,
    add,
    choose,
    constant,
    divide,
    from_integer,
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
from spvkit.kernels.float64.words import high, top_bit
from spvkit.kernels.notation import Scalar

_ROOT_TWO_WORD = int(math.sqrt(2) * 2**31)
_UNIT = 1 << 62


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
