"""The fields of float32 and float64 values, and rounding in integers."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import DType, float32, int32, uint32, uint64
from spvkit.base.float_formats import FloatFormat
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

SIGN = 1 << 31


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
def is_negative(a: Scalar) -> Scalar:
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
