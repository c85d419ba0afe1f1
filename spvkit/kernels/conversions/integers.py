"""Between integers of any width, and float32 and float64."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import BY_NAME, DType, float32, float64, int32, int64, uint32, uint64
from spvkit.kernels.conversions import bits
from spvkit.kernels.notation import Scalar
from spvkit.lang import native


@sl.func
def to_float32(a: Scalar, final: DType, rounds: bool) -> Scalar:
    """Rounded so that a further rounding to `final` is right."""
    source, is_last = a.dtype, bits.is_single(final)
    # Integers below 2**24 convert exactly, and in a type of small range all others overflow, however they round.
    is_good = (is_last and rounds) or bits.format_of(final).greatest_finite < 2**23
    if source.bits < 32 or (source.bits == 32 and is_good):
        return _word_to_float32(a) if source is uint32 else native.cast(int32(a), float32)
    return _round_to(a, float32, to_odd=not is_last)


@sl.func
def _word_to_float32(a: Scalar) -> Scalar:
    """SwiftShader's own conversion of a uint32 rounds twice. These two parts are exact, and their sum rounds once."""
    low = a & 0xFFFF
    high = native.cast(int32(a - low), float32) + sl.select(int32(a) < 0, 2.0**32, 0.0)
    return native.exact_add(high, native.cast(int32(low), float32))


@sl.func
def to_float64(a: Scalar, natives: frozenset[DType]) -> Scalar:
    if a.dtype.bits <= 32 and float64 in natives:
        return native.cast(a if a.dtype is uint32 else int32(a), float64)
    return _round_to(a, float64, to_odd=False)


@sl.func
def _round_to(a: Scalar, to: DType, to_odd: bool) -> Scalar:
    unsigned, result, format = bits.unsigned_for(a.dtype), bits.unsigned_for(to), bits.format_of(to)
    is_negative = a < 0
    size = sl.select(is_negative, -unsigned(a), unsigned(a))
    exponent = _highest_bit(size)
    significand, width = size << unsigned.bits - 1 - exponent, unsigned.bits
    if width > to.bits:
        significand, width = native.word(significand, 1) | uint32(native.word(significand, 0) != 0), 32
    excess = width - 1 - format.mantissa_bits
    fraction = bits.round_off(significand, excess, to_odd) if excess > 0 else result(significand) << -excess
    # The significand's leading one adds to the exponent field, as does a carry from rounding.
    code = (result(exponent + (format.bias - 1)) << format.mantissa_bits) + fraction
    return sl.bitcast(sl.select(a == 0, 0, code) | result(is_negative) << to.bits - 1, to)


@sl.func
def _highest_bit(a: Scalar) -> Scalar:
    low = uint32(native.highest_bit(native.word(a, 0)))
    if a.dtype.bits == 32:
        return low
    high = native.word(a, 1)
    return sl.select(high == 0, low, uint32(native.highest_bit(high)) + 32)


@sl.func
def from_float(a: Scalar, to: DType, source: DType, saturate: bool, natives: frozenset[DType]) -> Scalar:
    """`a` is a float32 or a float64, and holds a value of the type `source`."""
    whole = _truncate(a, to, natives)
    if not saturate and BY_NAME[to.host].in_numpy and BY_NAME[source.host].in_numpy:
        return whole
    magnitude, is_negative = bits.magnitude_of(a), bits.is_negative(a)
    above, below = (magnitude.dtype(bits.code_at_least(a.dtype, abs(end) + 1)) for end in (to.greatest, to.least))
    fits = magnitude < sl.select(is_negative, below, above)
    if not saturate:
        # Where either type is one of ml_dtypes', what does not fit becomes 0.
        return sl.select(fits, whole, 0)
    end = sl.select(is_negative, to(to.least), to(to.greatest))
    return sl.select(fits, whole, sl.select(magnitude > bits.infinity_code(a.dtype), 0, end))


@sl.func
def _truncate(a: Scalar, to: DType, natives: frozenset[DType]) -> Scalar:
    """As x86-64 does it: to a signed integer of 32 or 64 bits, which then wraps."""
    if a.dtype is float32 and to is uint32:
        is_high = a >= 2.0**31
        return uint32(native.cast(a - sl.select(is_high, 2.0**31, 0.0), int32)) ^ uint32(is_high) << 31
    signed = int64 if to.bits == 64 or to is uint32 else int32
    if to is not uint64 and all(dtype.bits == 32 or dtype in natives for dtype in (a.dtype, signed)):
        return to(native.cast(a, signed))
    exponent, is_negative = bits.exponent_of(a), bits.is_negative(a)
    significand = uint64(bits.magnitude_of(a)) << 63 - a.dtype.format.mantissa_bits | 1 << 63
    size = significand >> uint32(63 - exponent)
    overflows = exponent >= signed.bits - 1
    if to is uint64:
        overflows &= is_negative | (bits.magnitude_of(a) > bits.infinity_code(a.dtype))
    return to(sl.select(overflows, signed(signed.least), signed(sl.select(is_negative, -size, size))))
