"""logaddexp. If the larger argument is a little below zero, the result may be far smaller than the terms that make it.

There it is log1p(expm1(larger) + exp(smaller)), with each term carried in two floats. Where even those cancel, which
is rare, the sum comes from `near_one`.
"""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, uint32
from spvkit.kernels import near_one
from spvkit.kernels.math.exponentials import (
    EXP_LEAST,
    LN2,
    LN2_HEAD,
    LN2_TAIL,
    reduce,
    reduced_expm1,
    scaled,
    shifted_log,
)
from spvkit.kernels.math.parts import (
    add,
    leading_half,
    multiply,
    nearest_whole,
    polynomial,
    power_of_two,
    subtract,
    sum_error,
)
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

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
    whole, n = nearest_whole(x * (1 / LN2))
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
    return larger, smaller, gap, sum_error(smaller, -larger, gap)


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
def with_zero(x: Scalar, y: Scalar) -> Scalar:
    """Softplus, in which nothing cancels and the gap is exact."""
    larger, _, gap, _ = _ordered(x, y)
    n, r = reduce(gap)
    ratio = sl.select(gap < EXP_LEAST, 0.0, scaled(add(1.0, reduced_expm1(r)), n))
    return sl.select(sl.isnan(gap), gap, add(larger, shifted_log(ratio)))
