"""Polynomials in fixed point. A fraction is a uint64 that counts in 2**-64."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import int32, uint32, uint64
from spvkit.kernels.float64.wide import Wide, normalized
from spvkit.kernels.float64.words import high, shift_right, top_bit, upper_product
from spvkit.kernels.notation import Scalar

_WRAP = 1 << 64

MOST_WHOLE_BITS = 25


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
        product = upper_product(x, total)
        if min(coefficients[power:]) < 0:
            product -= sl.select(top_bit(total), x, uint64(0))
        total = product + coefficients[power - 1] % _WRAP
    return total


@sl.func
def series(x: Scalar, coefficients: tuple[int, ...]) -> Wide:
    return normalized(False, 0, polynomial(x, coefficients))
