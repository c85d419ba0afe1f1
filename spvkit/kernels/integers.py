"""Integer ops with NumPy's result where SPIR-V has none: signs in division, division by zero, and wide shifts."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint32, uint64
from spvkit.kernels.notation import Scalar
from spvkit.lang import native


@sl.func
def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    divisor = sl.select(b == 0, 1, abs(b))
    if a.dtype.category == "uint":
        return sl.select(b == 0, 0, native.divide(a, divisor))
    # With unlike signs, floor(a / b) is ~((|a| - 1) // |b|).
    negative = ((a ^ b) < 0) & (a != 0)
    quotient = native.divide(abs(a) - a.dtype(negative), divisor)
    return sl.select(b == 0, 0, sl.select(negative, ~quotient, quotient))


@sl.func
def remainder(a: Scalar, b: Scalar) -> Scalar:
    return sl.select(b == 0, 0, a - a // b * b)


@sl.func
def _unsigned(a: Scalar) -> Scalar:
    return uint64(a) if a.dtype.bits == 64 else uint32(a)


@sl.func
def _is_distance(a: Scalar, b: Scalar) -> Scalar:
    return 0 <= b < a.dtype.bits if native.is_known(b) else _unsigned(b) < a.dtype.bits


@sl.func
def bitwise_left_shift(a: Scalar, b: Scalar) -> Scalar:
    return native.shift_left(a, b) if _is_distance(a, b) else 0 * a


@sl.func
def bitwise_right_shift(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.category == "uint":
        return native.shift_right(a, b) if _is_distance(a, b) else 0 * a
    return native.shift_right(a, b if _is_distance(a, b) else a.dtype.bits - 1)


@sl.func
def sign(a: Scalar) -> Scalar:
    return a.dtype(a > 0) - a.dtype(a < 0)


@sl.func
def pow(a: Scalar, b: Scalar) -> Scalar:
    result, square, rest = a.dtype(1), a, _unsigned(b)
    while rest != 0:
        result *= sl.select(rest & 1, square, 1)
        square *= square
        rest >>= 1
    return sl.select((b < 0) & (abs(a) != 1), 0, result)
