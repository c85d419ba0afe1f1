"""What the math functions are built from.

A driver may fuse, reorder or cancel ordinary float ops. So a step whose rounding matters uses `add`, `subtract` and
`multiply`, which it must leave alone. `sl.fma` appears only where one rounding and two are both good enough.
Right shifts are avoided: on SwiftShader each costs as much as several other ops.
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

add, subtract, multiply = native.exact_add, native.exact_subtract, native.exact_multiply

LEAST_NORMAL = 2.0**-126
FRACTION_BITS = 23
FRACTION_MASK = (1 << FRACTION_BITS) - 1
ONE_BITS = 127 << FRACTION_BITS

# Floats near this one are 1 apart, so a whole number that is added to it lies in the low bits.
_ROUNDER = 1.5 * 2**FRACTION_BITS


def split_constant(value: float) -> tuple[float, float]:
    """A head of 12 bits, whose product with another such number is exact, and the rest."""
    fraction, exponent = math.frexp(value)
    head = math.ldexp(round(fraction * 2**12), exponent - 12)
    return head, value - head


@sl.func
def bits(x: Scalar) -> Scalar:
    return sl.bitcast(x, int32)


@sl.func
def from_bits(word: Scalar) -> Scalar:
    return sl.bitcast(word, float32)


@sl.func
def significand(x: Scalar) -> Scalar:
    """Of a normal number, as an integer of 24 bits."""
    return bits(x) & FRACTION_MASK | 1 << FRACTION_BITS


@sl.func
def leading_half(x: Scalar) -> Scalar:
    """The first 12 of the 24 significant bits."""
    return from_bits(bits(x) & -(1 << 12))


@sl.func
def flip_sign(x: Scalar, word: Scalar) -> Scalar:
    """-x if the word's top bit is set, else x."""
    return from_bits(bits(x) ^ (word & -(1 << 31)))


@sl.func
def nearest_whole(x: Scalar) -> tuple[Scalar, Scalar]:
    """For |x| < 2**22: the nearest whole number as a float, and an integer that equals it in the low 22 bits."""
    whole = native.round(x)
    return whole, bits(add(whole, _ROUNDER))


@sl.func
def power_of_two(n: Scalar) -> Scalar:
    """For n from -126 to 127. Only its low 9 bits count."""
    return from_bits((n << FRACTION_BITS) + ONE_BITS)


@sl.func
def at_most(x: Scalar, limit: Scalar) -> Scalar:
    """Keeps NaN, as the driver's minimum need not."""
    return sl.select(x > limit, limit, x)


@sl.func
def sum_error(a: Scalar, b: Scalar, total: Scalar) -> Scalar:
    """What the rounded `total` of a and b lacks, exactly."""
    b_share = subtract(total, a)
    return add(subtract(a, subtract(total, b_share)), subtract(b, b_share))


@sl.func
def polynomial(x: Scalar, coefficients: tuple[float, ...]) -> Scalar:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = sl.fma(total, x, coefficient)
    return total


@sl.func
def odd_series(x: Scalar, square: Scalar, coefficients: tuple[float, ...]) -> Scalar:
    """x + x**3 P(x**2)."""
    return add(x, multiply(x * square, polynomial(square, coefficients)))
