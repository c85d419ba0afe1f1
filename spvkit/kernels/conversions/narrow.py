"""One codec, driven by a FloatFormat, between float32 and every float type of up to 32 bits."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import DType, float32, int32, uint32
from spvkit.base.float_formats import FloatFormat
from spvkit.kernels.conversions import bits
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

_SINGLE = bits.format_of(float32)
_INFINITY = bits.infinity_code(float32)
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
    normal = sl.bitcast(fields + bits.power_code(float32, -format.bias), float32)
    # A subnormal, read as if it were normal, is the mean of its value and the least normal number.
    word = sl.bitcast(native.minimum(normal, sl.fma(normal, 2.0, -(2.0 ** (1 - format.bias)))), uint32)
    if format.specials == "ieee":
        word |= sl.select(int32(magnitude) > format.greatest_code, uint32(_INFINITY), 0)
    elif format.specials != "none":
        is_nan = (magnitude if format.specials == "nan_at_top" else code) == _nan_code(format)
        word |= sl.select(is_nan, uint32(_INFINITY | _QUIET), 0)
    return sl.bitcast(word | code << 31 - width & bits.SIGN, float32)


@sl.func
def encode(a: Scalar, to: DType, saturate: bool) -> Scalar:
    format = bits.format_of(to)
    if bits.is_single(to):
        return sl.bitcast(bits.clamp_infinity(a) if saturate else a, to)
    if not format.is_signed:
        return native.from_words(to, _nearest_power(a, to, saturate))
    magnitude = bits.magnitude_of(a)
    dropped = _SINGLE.mantissa_bits - format.mantissa_bits
    code = bits.round_off(magnitude - bits.power_code(float32, -format.bias), dropped)
    if format.bias != _SINGLE.bias:
        # Scaling by a power of two is exact, and `round` does not depend on the driver's rounding mode.
        steps = sl.round(sl.bitcast(magnitude, float32) * 2.0 ** (format.bias + format.mantissa_bits - 1))
        is_subnormal = int32(magnitude) < bits.power_code(float32, 1 - format.bias)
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
    format, word = bits.format_of(to), sl.bitcast(a, int32)
    code = sl.select(word < _QUIET + _QUIET // 2, 0, (uint32(word) + _QUIET) >> _SINGLE.mantissa_bits)
    if saturate:
        return sl.select(bits.magnitude_of(a) > _INFINITY, _nan_code(format), min(code, format.greatest_code))
    return sl.select(word > 0, min(code, _nan_code(format)), _nan_code(format))
