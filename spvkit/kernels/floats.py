"""Float ops that need no approximation."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32
from spvkit.kernels.math.parts import bits, flip_sign, from_bits
from spvkit.kernels.notation import Scalar

_INFINITY_BITS = 0x7F800000


@sl.func
def maximum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select((a > b) | sl.isnan(a), a, b)


@sl.func
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select((a < b) | sl.isnan(a), a, b)


@sl.func
def signbit(a: Scalar) -> Scalar:
    return bits(a) < 0


@sl.func
def isfinite(a: Scalar) -> Scalar:
    return bits(a) & _INFINITY_BITS != _INFINITY_BITS


@sl.func
def copysign(a: Scalar, b: Scalar) -> Scalar:
    return from_bits(bits(a) & 0x7FFFFFFF | bits(b) & -0x80000000)


@sl.func
def sign(a: Scalar) -> Scalar:
    return sl.select(sl.isnan(a), math.nan, float32(a > 0) - float32(a < 0))


# Drivers drop a product or a quotient that has a constant zero in it, whatever the other operand turns out to be.
# lavapipe leaves x / 0.0 uninitialised. So these two stand in when either operand is known to be zero.


@sl.func
def multiply_with_zero(a: Scalar, b: Scalar) -> Scalar:
    return sl.select(sl.isfinite(a) & sl.isfinite(b), flip_sign(0.0, bits(a) ^ bits(b)), math.nan)


@sl.func
def divide_with_zero(a: Scalar, b: Scalar) -> Scalar:
    size = sl.select(abs(a) > abs(b), math.inf, sl.select(abs(a) < abs(b), 0.0, math.nan))
    return flip_sign(size, bits(a) ^ bits(b))
