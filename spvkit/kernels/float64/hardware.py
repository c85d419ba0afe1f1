"""Sums and products on a device that has float64.

Vulkan has it round them correctly, but lets it flush subnormal numbers, as lavapipe 26 does. Where that may have
changed the result, which is rare, the op is done again in integers. Drivers also drop a constant zero from a sum and
take a product with it for zero, whatever the other operand is, so their answer is not used for zeros.
"""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint64
from spvkit.kernels.float64 import arithmetic, encoding
from spvkit.kernels.float64.encoding import FRACTION_BITS, is_zero, isfinite, negative, signed, size_bits
from spvkit.kernels.float64.words import high, top_bit
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

# From this exponent field up, a number is too large to notice a subnormal one, or to cancel down to one.
_LARGE_FIELD = 64
# The last bits of two numbers from this field up have a normal product.
_FACTOR_FIELD = 564


@sl.func
def add(a: Scalar, b: Scalar) -> Scalar:
    either = size_bits(a) | size_bits(b)
    total = sl.select(either == 0, signed(uint64(0), top_bit(a) & top_bit(b)), native.exact_add(a, b))
    if (high(either) < _LARGE_FIELD << FRACTION_BITS - 32) & (either != 0):
        total = arithmetic.add(a, b)
    return total


@sl.func
def subtract(a: Scalar, b: Scalar) -> Scalar:
    return add(a, negative(b))


@sl.func
def multiply(a: Scalar, b: Scalar) -> Scalar:
    has_zero = is_zero(a) | is_zero(b)
    product = sl.select(has_zero, multiply_with_zero(a, b), native.exact_multiply(a, b))
    # A flushed operand gives zero, or NaN with an infinity.
    field = encoding.exponent_field(product)
    if ((field == 0) | (field == encoding.TOP_EXPONENT)) & ~has_zero:
        product = arithmetic.multiply(a, b)
    return product


@sl.func
def may_flush(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Unless one is tiny but not 0, a * b and c are whole multiples of the least normal number, and so is their sum."""
    factor, term = _FACTOR_FIELD << FRACTION_BITS, _LARGE_FIELD << FRACTION_BITS
    return (size_bits(a) - 1 < factor) | (size_bits(b) - 1 < factor) | (size_bits(c) - 1 < term)


@sl.func
def fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return arithmetic.add(arithmetic.multiply(a, b), c) if may_flush(a, b, c) else native.fma(a, b, c)


# Where an operand is known to be zero, these are enough, on any device.


@sl.func
def add_with_zero(a: Scalar, b: Scalar) -> Scalar:
    size = size_bits(a) | size_bits(b)
    return signed(size, (top_bit(a) & top_bit(b)) | (top_bit(a) & ~is_zero(a)) | (top_bit(b) & ~is_zero(b)))


@sl.func
def subtract_with_zero(a: Scalar, b: Scalar) -> Scalar:
    return add_with_zero(a, negative(b))


@sl.func
def multiply_with_zero(a: Scalar, b: Scalar) -> Scalar:
    return encoding.nan_if(~(isfinite(a) & isfinite(b)), signed(uint64(0), top_bit(a) != top_bit(b)))
