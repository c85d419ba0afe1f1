"""Between float32 and float64. A driver's own conversion may flush subnormals, and rounds as it likes."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import float32, float64, int32, uint32
from spvkit.kernels.conversions.bits import SIGN, exponent_of, infinity_code, magnitude_of, power_code, round_off
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

_INFINITY = infinity_code(float32)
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
