"""Integer steps on 64 bits that the language has no op for."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import int32, uint32, uint64
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

TOP_BIT = 1 << 63


@sl.func
def low(x: Scalar) -> Scalar:
    return native.word(x, 0)


@sl.func
def high(x: Scalar) -> Scalar:
    return native.word(x, 1)


@sl.func
def top_bit(x: Scalar) -> Scalar:
    return int32(high(x)) < 0


@sl.func
def leading_zeros(x: Scalar) -> Scalar:
    """63 for zero, so that the result is always a distance to shift by."""
    is_short = high(x) == 0
    return sl.select(is_short, 63, 31) - int32(native.highest_bit(sl.select(is_short, low(x) | 1, high(x))))


@sl.func
def shift_left(x: Scalar, distance: Scalar) -> Scalar:
    """By 0 to 63."""
    return native.shift_left(x, uint64(uint32(distance)))


@sl.func
def shift_right(x: Scalar, distance: Scalar) -> Scalar:
    """By 0 to 63."""
    return native.shift_right(x, uint64(uint32(distance)))


@sl.func
def shift_right_sticky(x: Scalar, distance: Scalar) -> Scalar:
    """By 0 or more. The last bit is set if any set bit fell off, which is all that rounding needs to know of them."""
    distance = min(distance, 63)
    kept = shift_right(x, distance)
    return kept | uint64(shift_left(kept, distance) != x)


@sl.func
def shift_in(upper: Scalar, lower: Scalar, distance: Scalar) -> Scalar:
    """The upper half of a number of 128 bits, after a shift to the left by 0 to 63."""
    return shift_left(upper, distance) | shift_right(lower >> 1, 63 - distance)


@sl.func
def _word_product(a: Scalar, b: Scalar) -> Scalar:
    return native.from_words(uint64, a * b, native.multiply_high(a, b))


@sl.func
def full_product(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """The upper and lower half of a * b."""
    least = _word_product(low(a), low(b))
    cross = _word_product(high(a), low(b)) + uint64(high(least))
    middle = _word_product(low(a), high(b)) + uint64(low(cross))
    upper = _word_product(high(a), high(b)) + uint64(high(cross)) + uint64(high(middle))
    return upper, native.from_words(uint64, low(least), low(middle))


@sl.func
def upper_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of a * b, or up to 2 less, for half the work."""
    crosses = native.multiply_high(high(a), low(b)), native.multiply_high(low(a), high(b))
    return _word_product(high(a), high(b)) + uint64(crosses[0]) + uint64(crosses[1])
