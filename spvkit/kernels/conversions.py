"""Casts to and from the real float types, with the answers of NumPy and ml_dtypes.

Drivers choose their own rounding in conversions and may flush subnormals, so this code works on bits. Most casts go
through float32, which holds every narrower float exactly. A wider source is first rounded to odd: that keeps whether
anything was lost, so the second rounding gives what a single one would have.
"""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import BY_NAME, DType, float32, float64, int32, int64, uint32, uint64
from spvkit.base.float_formats import FloatFormat
from spvkit.kernels.notation import Scalar
from spvkit.lang import native


@sl.func
def convert(a: Scalar, to: DType, saturate: bool, natives: frozenset[DType], rounds: bool) -> Scalar:
    """`natives` are the target's types beyond the basic four. `rounds` says that it rounds integers to nearest."""
    source = a.dtype
    if not to.is_float:
        number = a if source is float64 else decode(a)
        if to.is_bool:
            return magnitude_of(number) != 0
        return _float_to_integer(number, to, source, saturate, natives)
    if to is not float64:
        return encode(_to_float32(a, to, rounds), to, saturate)
    if source.is_integer:
        return _integer_to_float64(a, natives)
    double = a if source is float64 else widen(_to_float32(a, float32, rounds))
    return clamp_infinity(double) if saturate else double


@sl.func
def _to_float32(a: Scalar, final: DType, rounds: bool) -> Scalar:
    """Rounded so that a further rounding to `final` is right."""
    if a.dtype.is_bool:
        return sl.select(a, 1.0, 0.0)
    if a.dtype.is_integer:
        return _integer_to_float32(a, final, rounds)
    if a.dtype is float64:
        return shorten(a, to_odd=not is_single(final))
    return decode(a)


SIGN = 1 << 31


# The fields of float32 and float64 values, and rounding in integers.


def format_of(dtype: DType) -> FloatFormat:
    assert dtype.format, "only real floats come here"
    return dtype.format


def is_single(dtype: DType) -> bool:
    """Whether it has the precision of float32."""
    return format_of(dtype).mantissa_bits == format_of(float32).mantissa_bits


def unsigned_for(dtype: DType) -> DType:
    return uint64 if dtype.bits == 64 else uint32


def power_code(dtype: DType, exponent: int) -> int:
    """The bits of 2**exponent."""
    return (exponent + format_of(dtype).bias) << format_of(dtype).mantissa_bits


def infinity_code(dtype: DType) -> int:
    return power_code(dtype, format_of(dtype).bias + 1)


def code_at_least(dtype: DType, whole: int) -> int:
    """The bits of the least value that is not below a positive integer."""
    exponent = whole.bit_length() - 1
    steps = -(((1 << exponent) - whole << format_of(dtype).mantissa_bits) >> exponent)
    return power_code(dtype, exponent) + steps


@sl.func
def top_word(a: Scalar) -> Scalar:
    """It holds the sign and the exponent."""
    return native.word(a, a.dtype.bits // 32 - 1)


@sl.func
def _has_sign(a: Scalar) -> Scalar:
    return int32(top_word(a)) < 0


@sl.func
def magnitude_of(a: Scalar) -> Scalar:
    """The bits without the sign. They order as the absolute values do, with NaNs last."""
    return sl.bitcast(a, unsigned_for(a.dtype)) & (1 << a.dtype.bits - 1) - 1


@sl.func
def exponent_of(a: Scalar) -> Scalar:
    """Unbiased. Zeros and subnormals give one less than the least normal number."""
    format = a.dtype.format
    return int32((top_word(a) & SIGN - 1) >> format.mantissa_bits % 32) - format.bias


@sl.func
def clamp_infinity(a: Scalar) -> Scalar:
    unsigned = unsigned_for(a.dtype)
    return sl.bitcast(sl.bitcast(a, unsigned) - unsigned(magnitude_of(a) == infinity_code(a.dtype)), a.dtype)


@sl.func
def round_off(number: Scalar, count: Scalar, to_odd: bool = False) -> Scalar:
    """An unsigned number without its low `count` bits, of which there are 1 to 31. Ties go to even."""
    kept, unit = number >> count, uint32(1) << count
    lost = uint32(number) & unit - 1
    if to_odd:
        return kept | number.dtype(lost != 0)
    return kept + number.dtype(lost + (uint32(kept) & 1) > uint32(1) << count - 1)


# Between integers of any width, and float32 and float64.


@sl.func
def _integer_to_float32(a: Scalar, final: DType, rounds: bool) -> Scalar:
    """Rounded so that a further rounding to `final` is right."""
    source, is_last = a.dtype, is_single(final)
    # Integers below 2**24 convert exactly, and in a type of small range all others overflow, however they round.
    is_good = (is_last and rounds) or format_of(final).greatest_finite < 2**23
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
def _integer_to_float64(a: Scalar, natives: frozenset[DType]) -> Scalar:
    if a.dtype.bits <= 32 and float64 in natives:
        return native.cast(a if a.dtype is uint32 else int32(a), float64)
    return _round_to(a, float64, to_odd=False)


@sl.func
def _round_to(a: Scalar, to: DType, to_odd: bool) -> Scalar:
    unsigned, result, format = unsigned_for(a.dtype), unsigned_for(to), format_of(to)
    is_negative = a < 0
    size = sl.select(is_negative, -unsigned(a), unsigned(a))
    exponent = _highest_bit(size)
    significand, width = size << unsigned.bits - 1 - exponent, unsigned.bits
    if width > to.bits:
        significand, width = native.word(significand, 1) | uint32(native.word(significand, 0) != 0), 32
    excess = width - 1 - format.mantissa_bits
    fraction = round_off(significand, excess, to_odd) if excess > 0 else result(significand) << -excess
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
def _float_to_integer(a: Scalar, to: DType, source: DType, saturate: bool, natives: frozenset[DType]) -> Scalar:
    """`a` is a float32 or a float64, and holds a value of the type `source`."""
    whole = _truncate(a, to, natives)
    if not saturate and BY_NAME[to.host].in_numpy and BY_NAME[source.host].in_numpy:
        return whole
    magnitude, is_negative = magnitude_of(a), _has_sign(a)
    above, below = (magnitude.dtype(code_at_least(a.dtype, abs(end) + 1)) for end in (to.greatest, to.least))
    fits = magnitude < sl.select(is_negative, below, above)
    if not saturate:
        # Where either type is one of ml_dtypes', what does not fit becomes 0.
        return sl.select(fits, whole, 0)
    end = sl.select(is_negative, to(to.least), to(to.greatest))
    return sl.select(fits, whole, sl.select(magnitude > infinity_code(a.dtype), 0, end))


@sl.func
def _truncate(a: Scalar, to: DType, natives: frozenset[DType]) -> Scalar:
    """As x86-64 does it: to a signed integer of 32 or 64 bits, which then wraps."""
    if a.dtype is float32 and to is uint32:
        is_high = a >= 2.0**31
        return uint32(native.cast(a - sl.select(is_high, 2.0**31, 0.0), int32)) ^ uint32(is_high) << 31
    signed = int64 if to.bits == 64 or to is uint32 else int32
    if to is not uint64 and all(dtype.bits == 32 or dtype in natives for dtype in (a.dtype, signed)):
        return to(native.cast(a, signed))
    exponent, is_negative = exponent_of(a), _has_sign(a)
    significand = uint64(magnitude_of(a)) << 63 - a.dtype.format.mantissa_bits | 1 << 63
    size = significand >> uint32(63 - exponent)
    overflows = exponent >= signed.bits - 1
    if to is uint64:
        overflows &= is_negative | (magnitude_of(a) > infinity_code(a.dtype))
    return to(sl.select(overflows, signed(signed.least), signed(sl.select(is_negative, -size, size))))


# One codec, driven by a FloatFormat, between float32 and every float type of up to 32 bits.

_SINGLE = format_of(float32)
_INFINITY = infinity_code(float32)
_QUIET = 1 << _SINGLE.mantissa_bits - 1
"""The bit that makes a NaN of an infinity. Alone, it is also 2**-127."""


def _nan_code(format: FloatFormat) -> int:
    return format.greatest_code + 1 + (1 << format.mantissa_bits - 1 if format.specials == "ieee" else 0)


@sl.func
def decode(a: Scalar) -> Scalar:
    """Exact. It sits in the inner loop of quantized matmul, so it has no branch and shifts only left."""
    format, code = a.dtype.format, native.word(a, 0)
    if not format.is_signed:
        is_end = (code + 1) & 0xFE == 0
        return sl.bitcast(code << _SINGLE.mantissa_bits | sl.select(is_end, uint32(_QUIET), 0), float32)
    if format.exponent_bits == _SINGLE.exponent_bits:
        return sl.bitcast(code << 32 - format.bits, float32)
    width = format.exponent_bits + format.mantissa_bits
    magnitude = code & (1 << width) - 1
    fields = magnitude << _SINGLE.mantissa_bits - format.mantissa_bits
    normal = sl.bitcast(fields + power_code(float32, -format.bias), float32)
    # A subnormal, read as if it were normal, is the mean of its value and the least normal number.
    word = sl.bitcast(native.minimum(normal, sl.fma(normal, 2.0, -(2.0 ** (1 - format.bias)))), uint32)
    if format.specials == "ieee":
        word |= sl.select(int32(magnitude) > format.greatest_code, uint32(_INFINITY), 0)
    elif format.specials != "none":
        is_nan = (magnitude if format.specials == "nan_at_top" else code) == _nan_code(format)
        word |= sl.select(is_nan, uint32(_INFINITY | _QUIET), 0)
    return sl.bitcast(word | code << 31 - width & SIGN, float32)


@sl.func
def encode(a: Scalar, to: DType, saturate: bool) -> Scalar:
    format = format_of(to)
    if is_single(to):
        return sl.bitcast(clamp_infinity(a) if saturate else a, to)
    if not format.is_signed:
        return native.from_words(to, _nearest_power(a, to, saturate))
    magnitude = magnitude_of(a)
    dropped = _SINGLE.mantissa_bits - format.mantissa_bits
    code = round_off(magnitude - power_code(float32, -format.bias), dropped)
    if format.bias != _SINGLE.bias:
        # Scaling by a power of two is exact, and `round` does not depend on the driver's rounding mode.
        steps = sl.round(sl.bitcast(magnitude, float32) * 2.0 ** (format.bias + format.mantissa_bits - 1))
        is_subnormal = int32(magnitude) < power_code(float32, 1 - format.bias)
        code = sl.select(is_subnormal, uint32(native.cast(steps, int32)), code)
    # The code after the greatest number is the infinity, or in a type that has none the NaN.
    code = min(code, format.greatest_code + int(not saturate and format.specials != "none"))
    sign_bit = 1 << format.exponent_bits + format.mantissa_bits
    sign = sl.select(sl.bitcast(a, int32) < 0, uint32(sign_bit), 0)
    if format.specials == "nan_at_negative_zero":
        sign = sl.select(code == 0, 0, sign)
    # In a type with no NaN, ml_dtypes gives the zero of the other sign.
    nan = sign ^ sign_bit if format.specials == "none" else sign | _nan_code(format)
    code = sl.select(int32(magnitude) > _INFINITY, nan, sign | code)
    return native.from_words(to, code << format.padding)


@sl.func
def _nearest_power(a: Scalar, to: DType, saturate: bool) -> Scalar:
    """For a type that is only an exponent, and so has no zero or sign. Ties go up."""
    format, word = format_of(to), sl.bitcast(a, int32)
    code = sl.select(word < _QUIET + _QUIET // 2, 0, (uint32(word) + _QUIET) >> _SINGLE.mantissa_bits)
    if saturate:
        return sl.select(magnitude_of(a) > _INFINITY, _nan_code(format), min(code, format.greatest_code))
    return sl.select(word > 0, min(code, _nan_code(format)), _nan_code(format))


# Between float32 and float64.

_QUIET_NAN = 0x7FC00000


@sl.func
def widen(a: Scalar) -> Scalar:
    magnitude = int32(magnitude_of(a))
    # A subnormal's bits count units of 2**-149, and converting that count normalises it.
    is_subnormal = magnitude < power_code(float32, -126)
    fields = sl.select(is_subnormal, sl.bitcast(native.cast(magnitude, float32), uint32), uint32(magnitude))
    rebias = sl.select(is_subnormal, uint32(1023 - 127 - 149 << 20), 1023 - 127 << 20)
    high = sl.select(magnitude == 0, 0, (fields >> 3) + rebias)
    high |= sl.select(magnitude >= _INFINITY, uint32(infinity_code(float64) >> 32), 0)
    return native.from_words(float64, fields << 29, high | native.word(a, 0) & SIGN)


@sl.func
def shorten(a: Scalar, to_odd: bool) -> Scalar:
    low, high, exponent = native.word(a, 0), native.word(a, 1), exponent_of(a)
    # The leading 30 bits, of which the last also says whether any later one is set.
    significand = uint32(exponent > -1023) << 29 | (high & 0xFFFFF) << 9 | low >> 23 | uint32(low << 9 != 0)
    below_normal = min(max(-126 - exponent, 0), 25)
    # The significand's leading one adds to the exponent field, as does a carry from rounding.
    code = (uint32(max(exponent + 126, 0)) << 23) + round_off(significand, uint32(6 + below_normal), to_odd)
    overflow = sl.select(magnitude_of(a) > infinity_code(float64), uint32(_QUIET_NAN), _INFINITY)
    return sl.bitcast(sl.select(exponent > 127, overflow, code) | high & SIGN, float32)
