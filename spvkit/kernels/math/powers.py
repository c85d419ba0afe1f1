"""pow, the square roots and hypot."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import int32
from spvkit.kernels.math import coefficients
from spvkit.kernels.math.exponentials import LN2, LN2_HEAD, LN2_TAIL
from spvkit.kernels.math.logarithms import decompose
from spvkit.kernels.math.parts import (
    LEAST_NORMAL,
    add,
    bits,
    flip_sign,
    leading_half,
    multiply,
    nearest_whole,
    polynomial,
    power_of_two,
    split_constant,
    subtract,
)
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

_SLOPE = 2 / LN2
_SLOPE_HEAD, _SLOPE_TAIL = split_constant(_SLOPE)

# Each has few bits, so that products with it are exact. Beside it are the head and tail of its log2.
_LOW_CENTRE, _MIDDLE_CENTRE, _HIGH_CENTRE = ((c, *split_constant(math.log2(c))) for c in (51 / 64, 1.0, 5 / 4))


@sl.func
def _wide_log2(x: Scalar) -> tuple[Scalar, Scalar]:
    """log2(x) to about 32 bits, as a head of 12 bits and a tail."""
    e, m = decompose(x)
    centre, centre_head, centre_tail = (
        sl.select(m < 0.893, low, sl.select(m > 1.118, high, middle))
        for low, middle, high in zip(_LOW_CENTRE, _MIDDLE_CENTRE, _HIGH_CENTRE, strict=True)
    )
    # m / centre is (1 + s) / (1 - s). The tail of s is the exact remainder of the division, divided again.
    f, inverse = subtract(m, centre), native.exact_divide(1.0, add(m, centre))
    s_head, f_head = leading_half(f * inverse), leading_half(f)
    remainder = f
    for part in (add(centre, centre), f_head, subtract(f, f_head)):
        remainder = subtract(remainder, multiply(s_head, part))
    s_tail = multiply(remainder, inverse)
    s = add(s_head, s_tail)
    series = s * s * s * polynomial(s * s, coefficients.POW_LOG2)
    large, middling = add(e, centre_head), multiply(s_head, _SLOPE_HEAD)
    small = series + (s_tail * _SLOPE + (s_head * _SLOPE_TAIL + centre_tail))
    head = leading_half(add(add(large, middling), small))
    return head, add(add(subtract(large, head), middling), small)


@sl.func
def _wide_exp2(head: Scalar, tail: Scalar) -> Scalar:
    """2**(head + tail), for a sum within ±250. Only the last addition rounds much, so 3**3 is exactly 27."""
    whole, _ = nearest_whole(add(head, tail))
    head = subtract(head, whole)
    fraction = leading_half(add(head, tail))
    r_head = multiply(fraction, LN2_HEAD)
    r_tail = add(subtract(head, fraction), tail) * LN2 + fraction * LN2_TAIL
    r, leading = add(r_head, r_tail), add(1.0, r_head)
    rest = add(add(subtract(1.0, leading), r_head), r_tail) + r * r * polynomial(r, coefficients.EXPM1)
    n = int32(whole)
    return multiply(multiply(add(leading, rest), power_of_two(n >> 1)), power_of_two(n - (n >> 1)))


@sl.func
def pow(x: Scalar, y: Scalar) -> Scalar:
    base = abs(x)
    log_head, log_tail = _wide_log2(base)
    y_head = leading_half(y)
    head = multiply(y_head, log_head)
    tail = add(multiply(subtract(y, y_head), log_head), multiply(y, log_tail))
    in_range = (abs(head) < 200) & (base >= LEAST_NORMAL) & sl.isfinite(x) & sl.isfinite(y)
    limit = sl.select(base == 1, 1.0, sl.select((base > 1) == (y > 0), math.inf, 0.0))
    size = sl.select(in_range, _wide_exp2(head, tail), limit)

    whole = sl.floor(y) == y
    odd = whole & (sl.floor(0.5 * y) != 0.5 * y)
    undefined = sl.isnan(x) | sl.isnan(y) | ((x < 0) & (x > -math.inf) & ~whole)
    result = sl.select(undefined, math.nan, sl.select(odd, flip_sign(size, bits(x)), size))
    return sl.select((y == 0) | (x == 1), 1.0, result)


@sl.func
def sqrt(x: Scalar) -> Scalar:
    return sl.select(x <= -LEAST_NORMAL, math.nan, native.sqrt(x))


@sl.func
def rsqrt(x: Scalar) -> Scalar:
    return 1.0 / sl.sqrt(x)


@sl.func
def hypot(x: Scalar, y: Scalar) -> Scalar:
    # Scaling by a power of two is exact, and keeps the larger square far from both ends of the range.
    rough = abs(x) + abs(y)
    n = sl.select(rough > 2.0**40, 88, sl.select(rough < 2.0**-40, -88, 0))
    a, b = multiply(x, power_of_two(-n)), multiply(y, power_of_two(-n))
    return sl.select(sl.isinf(x) | sl.isinf(y), math.inf, multiply(sl.sqrt(a * a + b * b), power_of_two(n)))
