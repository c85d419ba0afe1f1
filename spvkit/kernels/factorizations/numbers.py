"""Kernel-language arithmetic that reads the same for real and complex numbers of either precision."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.float_formats import FloatFormat
from spvkit.kernels.math import parts
from spvkit.kernels.notation import Scalar


def format_of(dtype: DType) -> FloatFormat:
    assert dtype.part.format
    return dtype.part.format


def epsilon(dtype: DType) -> float:
    return 2.0 ** -format_of(dtype).mantissa_bits


def underflow_floor(dtype: DType) -> float:
    """In a matrix whose largest entry is near 1, less than this counts as zero: products of three do not underflow."""
    return 2.0 ** -((format_of(dtype).bias - 1) // 3)


def bits_type(dtype: DType) -> DType:
    return dtypes.int64 if dtype.part.bits == 64 else dtypes.int32


@sl.func
def size(z: Scalar) -> Scalar:
    """Within a factor of √2 of |z|, with no root and no overflow."""
    return max(abs(z.real), abs(z.imag)) if z.dtype.is_complex else abs(z)


@sl.func
def squared(z: Scalar) -> Scalar:
    return z.real * z.real + z.imag * z.imag if z.dtype.is_complex else z * z


@sl.func
def times(factor: Scalar, z: Scalar) -> Scalar:
    """A product that does not make a real factor complex first."""
    if z.dtype.is_complex and not factor.dtype.is_complex:
        return complex(factor * z.real, factor * z.imag)
    return factor * z


@sl.func
def minus_product(z: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """z - a * b. As one op, `float64` needs only one guard against flushed subnormals."""
    return sl.fma(-a, b, z) if z.dtype is dtypes.float64 else z - a * b


@sl.func
def over(z: Scalar, real: Scalar) -> Scalar:
    return complex(z.real / real, z.imag / real) if z.dtype.is_complex else z / real


@sl.func
def conjugated(z: Scalar, condition: Scalar) -> Scalar:
    return sl.select(condition, sl.conj(z), z) if z.dtype.is_complex else z


@sl.func
def exponent(x: Scalar) -> Scalar:
    """That of a real number, cut to where both 2**n and 2**-n are normal."""
    form = format_of(x.dtype)
    field = dtypes.int32(sl.bitcast(x, bits_type(x.dtype)) >> form.mantissa_bits) & (2 * form.bias + 1)
    return sl.clip(field - form.bias, 1 - form.bias, form.bias - 1)


@sl.func
def shifted(z: Scalar, n: Scalar) -> Scalar:
    """z * 2**n, for n in the range of `exponent`."""
    form = format_of(z.dtype)
    power = sl.bitcast(bits_type(z.dtype)(n + form.bias) << form.mantissa_bits, z.dtype.part)
    if z.dtype.is_complex:
        return complex(_unmoved_product(z.real, power), _unmoved_product(z.imag, power))
    return _unmoved_product(z, power)


@sl.func
def _unmoved_product(x: Scalar, y: Scalar) -> Scalar:
    """A driver may regroup plain float32 products, which would undo the scaling that keeps them in range."""
    return parts.multiply(x, y) if x.dtype.bits == 32 else x * y
