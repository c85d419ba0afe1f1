"""The fields of a float64, and the ops that work on its bits: tests, comparisons and rounding to a whole number."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import float64, int32, uint32, uint64
from spvkit.kernels.float64.words import TOP_BIT, high, low, shift_right, top_bit
from spvkit.kernels.notation import Scalar

FRACTION_BITS = 52
FRACTION_MASK = (1 << FRACTION_BITS) - 1
BIAS = 1023
TOP_EXPONENT = 2047

ONE = BIAS << FRACTION_BITS
INFINITY = TOP_EXPONENT << FRACTION_BITS
_QUIET_NAN = INFINITY | 1 << FRACTION_BITS - 1

_HALF = BIAS - 1 << FRACTION_BITS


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


@sl.func
def equal(a: Scalar, b: Scalar) -> Scalar:
    return ((bits(a) == bits(b)) & ~isnan(a)) | (is_zero(a) & is_zero(b))


@sl.func
def not_equal(a: Scalar, b: Scalar) -> Scalar:
    return ~equal(a, b)


@sl.func
def less(a: Scalar, b: Scalar) -> Scalar:
    # If either is negative, the bits are in the opposite order to the numbers.
    differ = (bits(a) != bits(b)) & ~(is_zero(a) & is_zero(b))
    return differ & ((bits(a) < bits(b)) != (top_bit(a) | top_bit(b))) & ~(isnan(a) | isnan(b))


@sl.func
def less_equal(a: Scalar, b: Scalar) -> Scalar:
    return ~less(b, a) & ~(isnan(a) | isnan(b))


@sl.func
def greater(a: Scalar, b: Scalar) -> Scalar:
    return less(b, a)


@sl.func
def greater_equal(a: Scalar, b: Scalar) -> Scalar:
    return less_equal(b, a)


@sl.func
def maximum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select(greater(a, b) | isnan(a), a, b)


@sl.func
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select(less(a, b) | isnan(a), a, b)


@sl.func
def _after_point(x: Scalar) -> Scalar:
    """A mask, for |x| >= 1."""
    return shift_right(uint64(FRACTION_MASK), sl.clip(exponent_field(x) - BIAS, 0, FRACTION_BITS))


@sl.func
def _whole(x: Scalar, increment: Scalar, small_becomes_one: Scalar) -> Scalar:
    """Adds to its bits, then clears those after the point."""
    mask, small = _after_point(x), sl.select(small_becomes_one, uint64(ONE), uint64(0))
    return signed(sl.select(exponent_field(x) < BIAS, small, size_bits(x) + (increment & mask) & ~mask), top_bit(x))


@sl.func
def _directed(x: Scalar, away_from_zero: Scalar) -> Scalar:
    return _whole(x, sl.select(away_from_zero, uint64(FRACTION_MASK), uint64(0)), away_from_zero)


@sl.func
def trunc(x: Scalar) -> Scalar:
    return _directed(x, False)


@sl.func
def floor(x: Scalar) -> Scalar:
    return _directed(x, is_below_zero(x))


@sl.func
def ceil(x: Scalar) -> Scalar:
    return _directed(x, ~top_bit(x) & ~is_zero(x))


@sl.func
def round(x: Scalar) -> Scalar:
    mask = _after_point(x)
    # From 1 to 2, the bit before the point is the last of the exponent's field, which is odd as well.
    is_odd = size_bits(x) & mask + 1 != 0
    return _whole(x, (mask >> 1) + uint64(is_odd), size_bits(x) > _HALF)
