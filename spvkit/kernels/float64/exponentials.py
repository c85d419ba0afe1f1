"""exp and the functions made of it."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint64
from spvkit.kernels.float64 import coefficients
from spvkit.kernels.float64.encoding import isnan, nan_if
from spvkit.kernels.float64.series import fraction, polynomial, series, whole_and_fraction
from spvkit.kernels.float64.wide import (
    Wide,
    add,
    choose,
    constant,
    divide,
    magnitude,
    multiply,
    pack,
    scaled,
    square,
    subtract,
    unpack,
    with_sign,
)
from spvkit.kernels.notation import Scalar

# Below 2**this, exp(x) - 1 would cancel too many bits, so it has a polynomial of its own.
_EXPM1_EXPONENT = -4


@sl.func
def wide_exp2(whole: Scalar, rest: Scalar) -> Wide:
    """2**(whole + rest), for an int32 and a fraction."""
    return Wide(False, whole, polynomial(rest, coefficients.EXP2))


@sl.func
def wide_exp(x: Wide) -> Wide:
    return wide_exp2(*whole_and_fraction(multiply(x, constant(*coefficients.LOG2_E))))


@sl.func
def _wide_expm1(x: Wide) -> Wide:
    size = fraction(x)
    shifted = sl.select(x.negative, -size, size) + uint64(1 << 64 + _EXPM1_EXPONENT)
    near_zero = multiply(x, series(shifted, coefficients.EXPM1))
    return choose(x.exponent < _EXPM1_EXPONENT, near_zero, subtract(wide_exp(x), constant(0)))


@sl.func
def exp(x: Scalar) -> Scalar:
    return nan_if(isnan(x), pack(wide_exp(unpack(x))))


@sl.func
def expm1(x: Scalar) -> Scalar:
    return nan_if(isnan(x), pack(_wide_expm1(unpack(x))))


@sl.func
def sinh(x: Scalar) -> Scalar:
    argument = unpack(x)
    grown = _wide_expm1(magnitude(argument))
    twice = add(grown, divide(grown, add(grown, constant(0))))
    return nan_if(isnan(x), pack(with_sign(scaled(twice, -1), argument.negative)))


@sl.func
def cosh(x: Scalar) -> Scalar:
    grown = wide_exp(magnitude(unpack(x)))
    return nan_if(isnan(x), pack(scaled(add(grown, divide(constant(0), grown)), -1)))


@sl.func
def tanh(x: Scalar) -> Scalar:
    argument = unpack(x)
    grown = _wide_expm1(scaled(magnitude(argument), 1))
    return nan_if(isnan(x), pack(with_sign(divide(grown, add(grown, constant(1))), argument.negative)))


@sl.func
def erf(x: Scalar) -> Scalar:
    argument = unpack(x)
    size, squared = magnitude(argument), square(argument)
    near_zero = multiply(size, series(fraction(squared), coefficients.ERF))
    # The polynomial is fitted up to 6. From there on, it is enough that it stays bounded.
    place = fraction(divide(subtract(size, constant(0)), add(size, constant(1, 3 << 62))))
    rest = multiply(wide_exp(with_sign(squared, True)), series(place, coefficients.ERFC))
    result = choose(size.exponent < 0, near_zero, subtract(constant(0), scaled(rest, 2)))
    return nan_if(isnan(x), pack(with_sign(result, argument.negative)))
