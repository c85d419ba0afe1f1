"""Sums that may cancel more bits than a Wide has to spare."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, uint32, uint64
from spvkit.kernels import near_one
from spvkit.kernels.float64.encoding import isnan, nan_if
from spvkit.kernels.float64.functions import whole_and_fraction, wide_exp, wide_log1p
from spvkit.kernels.float64.wide import (
    Wide,
    add,
    choose,
    constant,
    is_smaller,
    magnitude,
    multiply,
    normalized,
    pack,
    scaled,
    subtract,
    unpack,
    with_sign,
)
from spvkit.kernels.float64.words import full_product, high, leading_zeros, low, shift_in, shift_right
from spvkit.kernels.math.parts import power_of_two
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

# Of some 2**56 arguments, each 2**-53 from its neighbours, the closest pair should cancel about 110 bits.
_PRECISION = near_one.Precision(words=6, terms=42)
_OVER_SCALE = 2 - 32 * _PRECISION.words, (1 << 61 + 32 * _PRECISION.words) // _PRECISION.scale
# The plain formula is good enough while it cancels no more bits than this, with a gap under 2 between the arguments.
_MOST_CANCELLED = 6
_LEAST_EXPONENT = -1080


@sl.func
def _exact_square(x: Wide) -> tuple[Wide, Wide]:
    """Its first 60 or 61 bits, which leave `add` room to be exact, and the rest."""
    upper, lower = full_product(x.significand, x.significand)
    rest = upper << 61 | lower >> 3
    return normalized(False, 2 * x.exponent + 1, upper & ~uint64(7)), normalized(False, 2 * x.exponent - 60, rest)


@sl.func
def plus_squares(start: Scalar, x: Scalar, y: Scalar) -> Scalar:
    """start + x² + y². The terms come by size, so a sum is exact for as long as a later one can cancel it."""
    a, b = unpack(x), unpack(y)
    large, small = _exact_square(choose(is_smaller(a, b), b, a)), _exact_square(choose(is_smaller(a, b), a, b))
    return pack(add(add(add(add(unpack(start), large[0]), small[0]), large[1]), small[1]))


@sl.func
def _words(x: Wide, count: int) -> near_one.Long:
    """Of a magnitude below 1."""
    distance = -1 - x.exponent
    moved = shift_right(x.significand, distance & 31)
    parts = high(moved), low(moved), low(x.significand) << uint32(32 - (distance & 31))
    words = [uint32(0)] * count
    for place in sl.static_range(count):
        for k, part in enumerate(parts[: place + 1]):
            words[place] = sl.select(distance >> 5 == place - k, part, words[place])
    return tuple(words)


@sl.func
def _leading(negative: Scalar, words: near_one.Long) -> Wide:
    """Reads it as a whole number."""
    top, middle, bottom = (native.from_words(uint64, words[k + 1], words[k]) for k in (0, 2, 4))
    is_short = top == 0
    upper, lower = sl.select(is_short, middle, top), sl.select(is_short, bottom, middle)
    distance = leading_zeros(upper)
    return normalized(negative, sl.select(is_short, 127, 191) - distance, shift_in(upper, lower, distance))


@sl.func
def _cancelled(needed: Scalar, a: Wide, z: Wide) -> Wide:
    """exp(-a) + exp(-z) - 1."""
    whole, part = whole_and_fraction(z)
    n = near_one.halvings(native.cast(whole, float32) + native.cast(int32(high(part) >> 1), float32) * 2.0**-31)
    fractions = _words(a, _PRECISION.words), _words(scaled(a, n - 1), 2), (high(part), low(part))
    return scaled(multiply(_leading(*near_one.excess(needed, *fractions, n, _PRECISION)), constant(*_OVER_SCALE)), -n)


@sl.func
def _ordered(x: Scalar, y: Scalar) -> tuple[Wide, Wide, Wide]:
    """The larger, the smaller, and the exponential of their difference."""
    a, b = unpack(x), unpack(y)
    gap = subtract(a, b)
    return choose(gap.negative, b, a), choose(gap.negative, a, b), wide_exp(with_sign(gap, True))


@sl.func
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    larger, smaller, ratio = _ordered(x, y)
    # The exponential magnifies the rounding of its argument, so the further out that is, the less may cancel.
    allowed = max(_MOST_CANCELLED - max(smaller.exponent, 0), 2)
    cancels = _cancels(larger, ratio, allowed)
    if cancels:
        ratio = _cancelled(cancels, magnitude(larger), magnitude(smaller))
    increase = wide_log1p(ratio)
    return nan_if(isnan(x) | isnan(y), pack(choose(cancels, increase, add(larger, increase))))


@sl.func
def _cancels(larger: Wide, ratio: Wide, bits: Scalar) -> Scalar:
    """Whether larger + log1p(ratio) is under 2**-bits of its terms. float32 can tell, from their leading words."""
    size, share = (native.cast(int32(high(x.significand) >> 1), float32) * 2.0**-30 for x in (larger, ratio))
    increase = sl.log1p(share * power_of_two(sl.clip(ratio.exponent, -30, 0)))
    size *= power_of_two(sl.clip(larger.exponent - min(ratio.exponent + 30, 0), -60, 60))
    is_close = abs(size - increase) < increase * power_of_two(-bits)
    return larger.negative & is_close & (ratio.exponent > _LEAST_EXPONENT)


@sl.func
def logaddexp_with_zero(x: Scalar, y: Scalar) -> Scalar:
    larger, _, ratio = _ordered(x, y)
    return nan_if(isnan(x) | isnan(y), pack(add(larger, wide_log1p(ratio))))
