"""log and the functions made of it. None branches, and each reads a subnormal argument as zero."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32
from spvkit.kernels.math import coefficients
from spvkit.kernels.math.exponentials import LN2
from spvkit.kernels.math.parts import (
    FRACTION_BITS,
    FRACTION_MASK,
    LEAST_NORMAL,
    add,
    bits,
    flip_sign,
    from_bits,
    multiply,
    polynomial,
    split_constant,
    subtract,
)
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

_ROOT_HALF_BITS = 0x3F3504F3
_LOG10_2_HEAD, _LOG10_2_TAIL = split_constant(math.log10(2))

# From here on, sqrt(x**2 + 1) and sqrt(x**2 - 1) round to x.
_LARGE = 2.0**13


@sl.func
def decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """The floats e and m for which a positive, normal x is 2**e m, with m from sqrt(1/2) to sqrt(2)."""
    whole = (bits(x) - _ROOT_HALF_BITS) & ~FRACTION_MASK
    return native.cast(whole, float32) * 2.0**-FRACTION_BITS, from_bits(bits(x) - whole)


@sl.func
def _reduced_log(m: Scalar) -> Scalar:
    # With f = m - 1 and s = f / (m + 1), the series starts at 2s, which is f - sf. So s's error is in a small term.
    f = subtract(m, 1.0)
    s = native.exact_divide(f, add(m, 1.0))
    square = s * s
    return subtract(f, multiply(s, f - square * polynomial(square, coefficients.LOG)))


@sl.func
def _with_edges(x: Scalar, logarithm: Scalar) -> Scalar:
    positive = sl.select(x < math.inf, logarithm, x)
    return sl.select(x < LEAST_NORMAL, sl.select(x > -LEAST_NORMAL, -math.inf, math.nan), positive)


@sl.func
def log(x: Scalar) -> Scalar:
    e, m = decompose(x)
    return _with_edges(x, sl.fma(e, LN2, _reduced_log(m)))


@sl.func
def log2(x: Scalar) -> Scalar:
    e, m = decompose(x)
    return _with_edges(x, sl.fma(_reduced_log(m), 1 / LN2, e))


@sl.func
def log10(x: Scalar) -> Scalar:
    e, m = decompose(x)
    tail = sl.fma(_reduced_log(m), math.log10(math.e), e * _LOG10_2_TAIL)
    return _with_edges(x, add(multiply(e, _LOG10_2_HEAD), tail))


@sl.func
def shifted_log(x: Scalar, doublings: Scalar = None) -> Scalar:
    """log((1 + x) 2**doublings). The sum's rounding error comes back as a first-order term.

    `doublings` is 0 for a small x.
    """
    total = add(1.0, x)
    e, m = decompose(total)
    lost = native.exact_divide(subtract(x, subtract(total, 1.0)), total)
    result = _with_edges(total, sl.fma(e if doublings is None else e + doublings, LN2, add(_reduced_log(m), lost)))
    # A sum that a driver has rounded away from 1 would drown so small an x.
    return sl.select(abs(x) < 2.0**-24, x, result)


@sl.func
def log1p(x: Scalar) -> Scalar:
    return shifted_log(x)


@sl.func
def asinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    large = size > _LARGE
    excess = size + square / (1.0 + sl.sqrt(1.0 + square))
    return flip_sign(shifted_log(sl.select(large, size - 1.0, excess), float32(large)), bits(x))


@sl.func
def acosh(x: Scalar) -> Scalar:
    above, large = subtract(x, 1.0), x > _LARGE
    excess = above + sl.sqrt(add(multiply(above, above), add(above, above)))
    return sl.select(x < 1, math.nan, shifted_log(sl.select(large, above, excess), float32(large)))


@sl.func
def atanh(x: Scalar) -> Scalar:
    size = abs(x)
    # Near zero, this keeps the division's error out of the leading term.
    near_zero = add(size, multiply(size, size) / subtract(1.0, size))
    ratio = sl.select(size < 0.5, near_zero, size / subtract(1.0, size))
    return flip_sign(multiply(0.5, shifted_log(add(ratio, ratio))), bits(x))
