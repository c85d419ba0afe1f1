"""The fields of a float64, and the ops that only read or move its bits."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import float64, int32, uint32, uint64
from spvkit.kernels.float64.words import TOP_BIT, high, low, top_bit
from spvkit.kernels.notation import Scalar

FRACTION_BITS = 52
FRACTION_MASK = (1 << FRACTION_BITS) - 1
BIAS = 1023
TOP_EXPONENT = 2047

ONE = BIAS << FRACTION_BITS
INFINITY = TOP_EXPONENT << FRACTION_BITS
_QUIET_NAN = INFINITY | 1 << FRACTION_BITS - 1


@sl.func
def bits(x: Scalar) -> Scalar:
    return sl.bitcast(x, uint64)


@sl.func
def size_bits(x: Scalar) -> Scalar:
    """They order as the magnitudes do, with NaN above infinity."""
    return bits(x) & TOP_BIT - 1


@sl.func
def exponent_field(x: Scalar) -> Scalar:
    return int32(high(x) >> FRACTION_BITS - 32) & TOP_EXPONENT


@sl.func
def signed(size: Scalar, negative: Scalar) -> Scalar:
    """The float64 of these bits and this sign."""
    return sl.bitcast(size | sl.select(negative, uint64(TOP_BIT), uint64(0)), float64)


@sl.func
def nan_if(undefined: Scalar, x: Scalar) -> Scalar:
    return sl.bitcast(bits(x) | sl.select(undefined, uint64(_QUIET_NAN), uint64(0)), float64)


@sl.func
def is_zero(x: Scalar) -> Scalar:
    return size_bits(x) == 0


@sl.func
def is_below_zero(x: Scalar) -> Scalar:
    return top_bit(x) & ~is_zero(x)


@sl.func
def isnan(x: Scalar) -> Scalar:
    return high(size_bits(x)) | uint32(low(x) != 0) > INFINITY >> 32


@sl.func
def isinf(x: Scalar) -> Scalar:
    return size_bits(x) == INFINITY


@sl.func
def isfinite(x: Scalar) -> Scalar:
    return high(size_bits(x)) < INFINITY >> 32


@sl.func
def signbit(x: Scalar) -> Scalar:
    return top_bit(x)


@sl.func
def negative(x: Scalar) -> Scalar:
    return sl.bitcast(bits(x) ^ TOP_BIT, float64)


@sl.func
def abs(x: Scalar) -> Scalar:
    return signed(size_bits(x), False)


@sl.func
def copysign(x: Scalar, y: Scalar) -> Scalar:
    return signed(size_bits(x), top_bit(y))


@sl.func
def sign(x: Scalar) -> Scalar:
    return nan_if(isnan(x), signed(sl.select(is_zero(x), uint64(0), uint64(ONE)), is_below_zero(x)))
