"""64-bit integers as pairs of words, for a device that lacks them."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import int32, uint32, uint64
from spvkit.kernels.notation import Function, Scalar
from spvkit.lang import native


@sl.func
def _halves(a: Scalar) -> tuple[Scalar, Scalar]:
    return native.word(a, 0), native.word(a, 1)


@sl.func
def _each_half(combine: Function, a: Scalar, b: Scalar) -> Scalar:
    return native.from_words(a.dtype, *[combine(x, y) for x, y in zip(_halves(a), _halves(b), strict=True)])


@sl.func
def _high(a: Scalar) -> Scalar:
    """With the sign that the whole has."""
    return int32(native.word(a, 1)) if a.dtype.category == "int" else native.word(a, 1)


@sl.func
def add(a: Scalar, b: Scalar) -> Scalar:
    (a_low, a_high), (b_low, b_high) = _halves(a), _halves(b)
    return native.from_words(a.dtype, a_low + b_low, a_high + b_high + uint32(a_low + b_low < a_low))


@sl.func
def subtract(a: Scalar, b: Scalar) -> Scalar:
    (a_low, a_high), (b_low, b_high) = _halves(a), _halves(b)
    return native.from_words(a.dtype, a_low - b_low, a_high - b_high - uint32(a_low < b_low))


@sl.func
def multiply(a: Scalar, b: Scalar) -> Scalar:
    (a_low, a_high), (b_low, b_high) = _halves(a), _halves(b)
    return native.from_words(
        a.dtype, a_low * b_low, native.multiply_high(a_low, b_low) + a_low * b_high + a_high * b_low
    )


@sl.func
def negative(a: Scalar) -> Scalar:
    return 0 - a


@sl.func
def abs(a: Scalar) -> Scalar:
    return sl.select(_high(a) < 0, -a, a) if a.dtype.category == "int" else a


@sl.func
def equal(a: Scalar, b: Scalar) -> Scalar:
    return (native.word(a, 0) == native.word(b, 0)) & (native.word(a, 1) == native.word(b, 1))


@sl.func
def not_equal(a: Scalar, b: Scalar) -> Scalar:
    return ~(a == b)


@sl.func
def less(a: Scalar, b: Scalar) -> Scalar:
    return (_high(a) < _high(b)) | ((_high(a) == _high(b)) & (native.word(a, 0) < native.word(b, 0)))


@sl.func
def less_equal(a: Scalar, b: Scalar) -> Scalar:
    return ~(b < a)


@sl.func
def greater(a: Scalar, b: Scalar) -> Scalar:
    return b < a


@sl.func
def greater_equal(a: Scalar, b: Scalar) -> Scalar:
    return ~(a < b)


@sl.func
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select(a < b, a, b)


@sl.func
def maximum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select(a < b, b, a)


@sl.func
def bitwise_and(a: Scalar, b: Scalar) -> Scalar:
    return _each_half(lambda x, y: x & y, a, b)


@sl.func
def bitwise_or(a: Scalar, b: Scalar) -> Scalar:
    return _each_half(lambda x, y: x | y, a, b)


@sl.func
def bitwise_xor(a: Scalar, b: Scalar) -> Scalar:
    return _each_half(lambda x, y: x ^ y, a, b)


@sl.func
def bitwise_invert(a: Scalar) -> Scalar:
    return native.from_words(a.dtype, ~native.word(a, 0), ~native.word(a, 1))


@sl.func
def _distance(b: Any) -> tuple[Any, Any]:
    """Whether a shift moves a whole word, and by how many bits besides. It may be known at compile time."""
    count = b if native.is_known(b) else native.word(b, 0)
    return count & 32 != 0, count & 31


@sl.func
def shift_left(a: Scalar, b: Any) -> Scalar:
    (low, high), (whole, count) = _halves(a), _distance(b)
    moved = native.shift_left(low, count)
    # In two steps, since a shift by 32 is undefined.
    carried = low >> 32 - count if native.is_known(count) else native.shift_right(low >> 1, 31 - count)
    return native.from_words(
        a.dtype, uint32(0) if whole else moved, moved if whole else native.shift_left(high, count) | carried
    )


@sl.func
def shift_right(a: Scalar, b: Any) -> Scalar:
    (low, high), (whole, count) = _halves(a), _distance(b)
    moved = uint32(native.shift_right(_high(a), _high(a).dtype(count)))
    carried = high << 32 - count if native.is_known(count) else native.shift_left(high << 1, 31 - count)
    fill = sl.select(_high(a) < 0, uint32(0xFFFFFFFF), 0) if a.dtype.category == "int" else uint32(0)
    return native.from_words(
        a.dtype, moved if whole else native.shift_right(low, count) | carried, fill if whole else moved
    )


@sl.func
def _highest_bit(a: Scalar) -> Scalar:
    low, high = _halves(a)
    return int32(sl.select(high != 0, native.highest_bit(high) + 32, native.highest_bit(low)))


@sl.func
def _long_division(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """One instruction if both fit a word, and otherwise an iteration for each bit that the quotient can have."""
    (a_low, a_high), (b_low, b_high) = _halves(a), _halves(b)
    if a_high | b_high == 0:
        low = native.divide(a_low, b_low)
        return a.dtype(low), a.dtype(a_low - low * b_low)
    rest, quotient = uint64(a), uint64(0)
    places = _highest_bit(rest) - _highest_bit(uint64(b))
    divisor = native.shift_left(uint64(b), uint64(max(places, 0)))
    for _ in range(places + 1):
        fits = rest >= divisor
        rest, quotient = sl.select(fits, rest - divisor, rest), quotient + quotient + uint64(fits)
        divisor >>= 1
    return a.dtype(quotient), a.dtype(rest)


@sl.func
def divide(a: Scalar, b: Scalar) -> Scalar:
    return _long_division(a, b)[0]


@sl.func
def modulo(a: Scalar, b: Scalar) -> Scalar:
    return _long_division(a, b)[1]
