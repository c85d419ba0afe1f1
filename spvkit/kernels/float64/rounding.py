"""Rounds a float64 to a whole number: add to its bits, then clear those after the point."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint64
from spvkit.kernels.float64.encoding import (
    BIAS,
    FRACTION_BITS,
    FRACTION_MASK,
    ONE,
    exponent_field,
    is_below_zero,
    is_zero,
    signed,
    size_bits,
)
from spvkit.kernels.float64.words import shift_right, top_bit
from spvkit.kernels.notation import Scalar

_HALF = BIAS - 1 << FRACTION_BITS


@sl.func
def _after_point(x: Scalar) -> Scalar:
    """A mask, for |x| >= 1."""
    return shift_right(uint64(FRACTION_MASK), sl.clip(exponent_field(x) - BIAS, 0, FRACTION_BITS))


@sl.func
def _whole(x: Scalar, increment: Scalar, small_becomes_one: Scalar) -> Scalar:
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
