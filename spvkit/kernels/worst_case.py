"""float32 instructions as bad as Vulkan allows, made from a software driver's good ones.

Each error depends on a hash of the operands, so that it goes both ways and a run can be repeated.
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, uint32
from spvkit.kernels.math import parts
from spvkit.kernels.math.parts import FRACTION_MASK, add, bits, from_bits, leading_half, multiply, subtract
from spvkit.kernels.notation import Function, Scalar
from spvkit.lang import native


@sl.func
def _coin(a: Scalar, b: Scalar = 0.0) -> Scalar:
    return (bits(a) + 31 * bits(float32(b))) * -0x61C88647 < 0


@sl.func
def _is_normal(x: Scalar) -> Scalar:
    return (abs(x) >= parts.LEAST_NORMAL) & (abs(x) < math.inf)


@sl.func
def _moved(x: Scalar, steps: Scalar, is_outward: Scalar) -> Scalar:
    """It keeps its exponent, so that each step is one ULP."""
    fraction = min(max((bits(x) & FRACTION_MASK) + sl.select(is_outward, steps, -steps), 0), FRACTION_MASK)
    return sl.select(_is_normal(x), from_bits(bits(x) & ~FRACTION_MASK | fraction), x)


@sl.func
def flushed(x: Scalar) -> Scalar:
    return from_bits(bits(x) & sl.select(abs(x) < parts.LEAST_NORMAL, -(1 << 31), -1))


@sl.func
def divide(x: Scalar, y: Scalar) -> Scalar:
    """Half by the reciprocal, which is what GPUs do, and half as far off as is allowed."""
    by_reciprocal = multiply(x, flushed(native.exact_divide(1.0, y)))
    moved = _moved(native.exact_divide(x, y), 2, _coin(y, x))
    return sl.select(_coin(x, y) | (abs(y) > 2.0**126), by_reciprocal, moved)


@sl.func
def sqrt(x: Scalar) -> Scalar:
    return _moved(native.sqrt(x), 4, _coin(x))


@sl.func
def rsqrt(x: Scalar) -> Scalar:
    """The quotient is within 1.5 ULP, so it moves only the way that brings it nearer or just past."""
    root = native.sqrt(x)
    return _moved(native.exact_divide(1.0, root), 1, multiply(root, root) > x)


@sl.func
def exp2(x: Scalar) -> Scalar:
    return _moved(sl.pow(2.0, x), int32(native.minimum(2 + 2 * abs(x), 300.0)), _coin(x))


@sl.func
def exp(x: Scalar) -> Scalar:
    return _moved(sl.exp(x), int32(native.minimum(2 * abs(x), 300.0)), _coin(x))


@sl.func
def _off_by(result: Scalar, x: Scalar, error: float) -> Scalar:
    return add(result, sl.select(_coin(x), error, -error))


@sl.func
def log(x: Scalar) -> Scalar:
    return _off_by(sl.log(x), x, 2.0**-22)


@sl.func
def log2(x: Scalar) -> Scalar:
    return _off_by(sl.log2(x), x, 2.0**-22)


@sl.func
def sin(x: Scalar) -> Scalar:
    return _off_by(sl.sin(x), x, 0.99 * 2.0**-11)


@sl.func
def cos(x: Scalar) -> Scalar:
    return _off_by(sl.cos(x), x, 0.99 * 2.0**-11)


@sl.func
def atan(x: Scalar) -> Scalar:
    return _moved(sl.atan(x), 4090, _coin(x))


@sl.func
def _either_at_nan(a: Scalar, b: Scalar, usual: Function) -> Scalar:
    return sl.select(sl.isnan(a) | sl.isnan(b), sl.select(_coin(a, b), a, b), usual(a, b))


@sl.func
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return _either_at_nan(a, b, native.minimum)


@sl.func
def maximum(a: Scalar, b: Scalar) -> Scalar:
    return _either_at_nan(a, b, native.maximum)


@sl.func
def _either_neighbour(nearest: Scalar, error: Scalar, takes_other: Scalar) -> Scalar:
    """`error` is what the true result has beyond the nearest float."""
    other = from_bits(bits(nearest) + sl.select(bits(error) ^ bits(nearest) < 0, -1, 1))
    return sl.select(takes_other & _is_normal(error) & _is_normal(nearest) & _is_normal(other), other, nearest)


@sl.func
def from_integer(word: Scalar) -> Scalar:
    """It takes the farther neighbour."""
    low = word & 0xFF
    high = uint32(word - low) >> 8 if word.dtype is uint32 else (word - low) >> 8
    large, small = multiply(native.cast(int32(high), float32), 256.0), native.cast(int32(low), float32)
    total = add(large, small)
    return _either_neighbour(total, parts.sum_error(large, small, total), True)


@sl.func
def loose_add(a: Scalar, b: Scalar) -> Scalar:
    total = add(a, b)
    return _either_neighbour(total, parts.sum_error(a, b, total), _coin(a, b))


@sl.func
def loose_subtract(a: Scalar, b: Scalar) -> Scalar:
    return loose_add(a, -b)


@sl.func
def loose_multiply(a: Scalar, b: Scalar) -> Scalar:
    product = multiply(a, b)
    error = -product
    for left in (leading_half(a), subtract(a, leading_half(a))):
        for right in (leading_half(b), subtract(b, leading_half(b))):
            error = add(error, multiply(left, right))
    # The parts of a small product may be flushed, and then the error is not known.
    is_known = (abs(product) > 2.0**-70) & (native.minimum(abs(a), abs(b)) > 2.0**-100)
    return _either_neighbour(product, error, _coin(a, b) & is_known)


@sl.func
def loose_fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return loose_add(loose_multiply(a, b), c)
