"""exp, log, pow and the functions made of them. Only logaddexp branches.

An exponential writes its argument as n log(2) + r with |r| <= log(2) / 2, so that exp(x) is 2**n exp(r).
A logarithm reads a subnormal argument as zero.
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, uint32
from spvkit.kernels import near_one
from spvkit.kernels.math import coefficients, parts
from spvkit.kernels.math.parts import add, bits, flip_sign, leading_half, multiply, polynomial, power_of_two, subtract
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

LN2 = math.log(2)
LN2_HEAD, LN2_TAIL = parts.split_constant(LN2)

# The first and last float32 whose exp is a normal number.
EXP_LEAST, EXP_GREATEST = -87.33654, 88.72283

_ROOT_HALF_BITS = 0x3F3504F3
_LOG10_2_HEAD, _LOG10_2_TAIL = parts.split_constant(math.log10(2))

# From here on, sqrt(x**2 + 1) and sqrt(x**2 - 1) round to x.
_LARGE = 2.0**13

_SLOPE = 2 / LN2
_SLOPE_HEAD, _SLOPE_TAIL = parts.split_constant(_SLOPE)

# Each has few bits, so that products with it are exact. Beside it are the head and tail of its log2.
_LOW_CENTRE, _MIDDLE_CENTRE, _HIGH_CENTRE = ((c, *parts.split_constant(math.log2(c))) for c in (51 / 64, 1.0, 5 / 4))


@sl.func
def reduce(x: Scalar) -> tuple[Scalar, Scalar]:
    """n, in the low bits of an integer, and r."""
    whole, n = parts.nearest_whole(x * (1 / LN2))
    return n, subtract(subtract(x, multiply(whole, LN2_HEAD)), multiply(whole, LN2_TAIL))


@sl.func
def reduced_expm1(r: Scalar) -> Scalar:
    return add(r, multiply(r * r, polynomial(r, coefficients.EXPM1)))


@sl.func
def scaled(x: Scalar, n: Scalar) -> Scalar:
    """x * 2**n, if that is a normal number."""
    return parts.from_bits(bits(x) + (n << parts.FRACTION_BITS))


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
    n, r = reduce(parts.at_most(x, 89.5))
    quarter = multiply(add(1.0, reduced_expm1(r)), power_of_two(n - 2))
    return add(quarter, quarter)


@sl.func
def sinh(x: Scalar) -> Scalar:
    size = abs(x)
    half = _half_exp(size)
    return flip_sign(sl.select(size < 1, parts.odd_series(size, x * x, coefficients.SINH), half - 0.25 / half), bits(x))


@sl.func
def cosh(x: Scalar) -> Scalar:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@sl.func
def tanh(x: Scalar) -> Scalar:
    """expm1(2x) / (expm1(2x) + 2). The quotient damps the error of a large n, so log(2) needs no tail."""
    twice = 2.0 * parts.at_most(abs(x), 10.0)
    whole, n = parts.nearest_whole(twice * (1 / LN2))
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


@sl.func
def decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """The floats e and m for which a positive, normal x is 2**e m, with m from sqrt(1/2) to sqrt(2)."""
    whole = (bits(x) - _ROOT_HALF_BITS) & ~parts.FRACTION_MASK
    return native.cast(whole, float32) * 2.0**-parts.FRACTION_BITS, parts.from_bits(bits(x) - whole)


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
    return sl.select(x < parts.LEAST_NORMAL, sl.select(x > -parts.LEAST_NORMAL, -math.inf, math.nan), positive)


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
    whole, _ = parts.nearest_whole(add(head, tail))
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
    in_range = (abs(head) < 200) & (base >= parts.LEAST_NORMAL) & sl.isfinite(x) & sl.isfinite(y)
    limit = sl.select(base == 1, 1.0, sl.select((base > 1) == (y > 0), math.inf, 0.0))
    size = sl.select(in_range, _wide_exp2(head, tail), limit)

    whole = sl.floor(y) == y
    odd = whole & (sl.floor(0.5 * y) != 0.5 * y)
    undefined = sl.isnan(x) | sl.isnan(y) | ((x < 0) & (x > -math.inf) & ~whole)
    result = sl.select(undefined, math.nan, sl.select(odd, flip_sign(size, bits(x)), size))
    return sl.select((y == 0) | (x == 1), 1.0, result)


@sl.func
def sqrt(x: Scalar) -> Scalar:
    return sl.select(x <= -parts.LEAST_NORMAL, math.nan, native.sqrt(x))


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


# logaddexp. If the larger argument is a little below zero, the result may be far smaller than the terms that make it.
# There it is log1p(expm1(larger) + exp(smaller)), with each term carried in two floats. Where even those cancel, which
# is rare, the sum comes from `near_one`.

# The closest pair of float32 arguments cancels 56 bits.
_PRECISION = near_one.Precision(words=3, terms=22)
_TAYLOR = (1 / 6, 1 / 24, 1 / 120, 1 / 720, 1 / 5040, 1 / 40320)

# Terms are summed at 2**this times their size, so that none that counts is subnormal.
_LIFT = 64
_LEAST_ARGUMENT = -128.0
# Outside these, the result is at least as large as what the smaller argument adds to it.
_LOW, _HIGH = -1.4, 2.0**-100
# Two floats hold enough of a sum that is at least this share of its terms.
_LEAST_SHARE = 2.0**-6


@sl.func
def _ordered_sum(large: Scalar, small: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded sum and what it lacks. `large` may also be zero."""
    total = add(large, small)
    return total, subtract(small, subtract(total, large))


@sl.func
def _lifted_exp(x: Scalar, x_tail: Scalar, offset: float) -> tuple[Scalar, Scalar]:
    """(exp(x + x_tail) + offset) 2**_LIFT, in two floats, to about 30 bits."""
    whole, n = parts.nearest_whole(x * (1 / LN2))
    r, r_tail = _ordered_sum(subtract(x, multiply(whole, LN2_HEAD)), subtract(x_tail, multiply(whole, LN2_TAIL)))
    half = leading_half(r)
    grown, lost = _ordered_sum(r, multiply(multiply(half, half), 0.5))
    rest = sl.fma(r * r * r, polynomial(r, _TAYLOR), multiply(subtract(r, half), add(r, half)) * 0.5)
    scale = power_of_two(n + _LIFT)
    head, tail = _ordered_sum(add(scale, offset * 2.0**_LIFT) if offset else scale, multiply(scale, grown))
    return head, add(tail, multiply(scale, add(rest, add(lost, sl.fma(r_tail, grown, r_tail)))))


@sl.func
def _words(x: Scalar, count: int) -> near_one.Long:
    """Of the fraction of a positive x."""
    words: list[Scalar] = []
    for _ in sl.static_range(count):
        x = multiply(subtract(x, sl.floor(x)), 2.0**32)
        words = [*words, native.cast(x, uint32)]
    return tuple(words)


@sl.func
def _cancelled(needed: Scalar, a: Scalar, z: Scalar) -> Scalar:
    """(exp(-a) + exp(-z) - 1) 2**_LIFT."""
    n = near_one.halvings(z)
    fractions = _words(a, _PRECISION.words), _words(scaled(a, n - 1), 1), _words(z, 1)
    is_negative, words = near_one.excess(needed, *fractions, n, _PRECISION)
    size = native.cast(words[0], float32) * 2.0**32 + native.cast(words[1], float32)
    size = sl.fma(size, 2.0**32, native.cast(words[2], float32)) * (1 / _PRECISION.scale)
    return multiply(sl.select(is_negative, -size, size), power_of_two(int32(_LIFT) - n))


@sl.func
def _ordered(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """The larger, the smaller, their rounded difference, and what that lacks."""
    larger, smaller = sl.select(x > y, x, y), sl.select(x > y, y, x)
    gap = subtract(smaller, larger)
    return larger, smaller, gap, parts.sum_error(smaller, -larger, gap)


@sl.func
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    larger, smaller, gap, gap_tail = _ordered(x, y)
    may_cancel = (larger > _LOW) & (larger < _HIGH)
    power = sl.select(may_cancel, smaller, gap)
    head, tail = _lifted_exp(power, sl.select(may_cancel, 0.0, gap_tail), 0.0)
    head, tail = (sl.select(power < _LEAST_ARGUMENT, 0.0, part) for part in (head, tail))
    other, other_tail = _lifted_exp(sl.select(may_cancel, larger, 0.0), 0.0, -1.0)
    total = add(add(head, other), add(tail, other_tail))
    cancels = abs(total) < head * _LEAST_SHARE
    if cancels:
        total = _cancelled(cancels, -larger, -smaller)
    increase = shifted_log(multiply(total, 2.0**-_LIFT))
    result = sl.select(may_cancel, sl.copysign(increase, total), add(larger, increase))
    # The gap is NaN for like infinities too, and there the sum of the two is the result.
    return sl.select(sl.isnan(gap), add(x, y), result)


@sl.func
def logaddexp_with_zero(x: Scalar, y: Scalar) -> Scalar:
    """Softplus, in which nothing cancels and the gap is exact."""
    larger, _, gap, _ = _ordered(x, y)
    n, r = reduce(gap)
    ratio = sl.select(gap < EXP_LEAST, 0.0, scaled(add(1.0, reduced_expm1(r)), n))
    return sl.select(sl.isnan(gap), gap, add(larger, shifted_log(ratio)))
