"""exp and the functions made of it. None branches.

Each writes its argument as n log(2) + r with |r| <= log(2) / 2, so that exp(x) is 2**n exp(r).
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.kernels.math import coefficients
from spvkit.kernels.math.parts import (
    FRACTION_BITS,
    add,
    at_most,
    bits,
    flip_sign,
    from_bits,
    multiply,
    nearest_whole,
    odd_series,
    polynomial,
    power_of_two,
    split_constant,
    subtract,
)
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

LN2 = math.log(2)
LN2_HEAD, LN2_TAIL = split_constant(LN2)

# The first and last float32 whose exp is a normal number.
EXP_LEAST, EXP_GREATEST = -87.33654, 88.72283


@sl.func
def reduce(x: Scalar) -> tuple[Scalar, Scalar]:
    """n, in the low bits of an integer, and r."""
    whole, n = nearest_whole(x * (1 / LN2))
    return n, subtract(subtract(x, multiply(whole, LN2_HEAD)), multiply(whole, LN2_TAIL))


@sl.func
def reduced_expm1(r: Scalar) -> Scalar:
    return add(r, multiply(r * r, polynomial(r, coefficients.EXPM1)))


@sl.func
def scaled(x: Scalar, n: Scalar) -> Scalar:
    """x * 2**n, if that is a normal number."""
    return from_bits(bits(x) + (n << FRACTION_BITS))


@sl.func
def exp(x: Scalar) -> Scalar:
    n, r = reduce(x)
    result = scaled(polynomial(r, (1.0, *coefficients.EXP)), n)
    return sl.select(x < EXP_LEAST, 0.0, sl.select(x <= EXP_GREATEST, result, add(x, math.inf)))


@sl.func
def expm1(x: Scalar) -> Scalar:
    n, r = reduce(native.minimum(native.maximum(x, -20.0), 89.0))
    # Works on half the result, because n reaches 128.
    scale = power_of_two(n - 1)
    half = add(multiply(scale, reduced_expm1(r)), subtract(scale, 0.5))
    return sl.select(abs(x) > 2.0**-25, add(half, half), x)


@sl.func
def _half_exp(x: Scalar) -> Scalar:
    """For x >= 0. It is finite a little further than exp is."""
    n, r = reduce(at_most(x, 89.5))
    quarter = multiply(add(1.0, reduced_expm1(r)), power_of_two(n - 2))
    return add(quarter, quarter)


@sl.func
def sinh(x: Scalar) -> Scalar:
    size = abs(x)
    half = _half_exp(size)
    return flip_sign(sl.select(size < 1, odd_series(size, x * x, coefficients.SINH), half - 0.25 / half), bits(x))


@sl.func
def cosh(x: Scalar) -> Scalar:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@sl.func
def tanh(x: Scalar) -> Scalar:
    """expm1(2x) / (expm1(2x) + 2). The quotient damps the error of a large n, so log(2) needs no tail."""
    twice = 2.0 * at_most(abs(x), 10.0)
    whole, n = nearest_whole(twice * (1 / LN2))
    scale = power_of_two(n)
    grown = add(multiply(scale, reduced_expm1(sl.fma(whole, -LN2, twice))), subtract(scale, 1.0))
    return flip_sign(grown / add(grown, 2.0), bits(x))


@sl.func
def erf(x: Scalar) -> Scalar:
    size = abs(x)
    # The driver's exp2 is good enough here: Vulkan bounds its error, and 1 - erf(x) is under a quarter.
    rest = native.exp2(polynomial(native.minimum(size, 4.0), coefficients.ERFC_LOG2))
    near_zero = multiply(size, polynomial(x * x, coefficients.ERF))
    return flip_sign(sl.select(size > 0.875, 1.0 - rest, near_zero), bits(x))
