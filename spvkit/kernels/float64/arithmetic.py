"""IEEE 754 arithmetic in integers: correctly rounded, with subnormal numbers. None has a loop or a branch."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.float64 import wide
from spvkit.kernels.float64.encoding import is_below_zero, is_zero, isinf, isnan, nan_if, negative
from spvkit.kernels.float64.wide import ROUNDING_DIGITS, fields, pack, unpack
from spvkit.kernels.float64.words import top_bit
from spvkit.kernels.notation import Scalar


@sl.func
def add(a: Scalar, b: Scalar) -> Scalar:
    undefined = isnan(a) | isnan(b) | (isinf(a) & isinf(b) & (top_bit(a) != top_bit(b)))
    return nan_if(undefined, pack(wide.add(fields(a), fields(b))))


@sl.func
def subtract(a: Scalar, b: Scalar) -> Scalar:
    return add(a, negative(b))


@sl.func
def multiply(a: Scalar, b: Scalar) -> Scalar:
    undefined = isnan(a) | isnan(b) | (isinf(a) & is_zero(b)) | (is_zero(a) & isinf(b))
    return nan_if(undefined, pack(wide.multiply(unpack(a), unpack(b))))


@sl.func
def divide(a: Scalar, b: Scalar) -> Scalar:
    undefined = isnan(a) | isnan(b) | (isinf(a) & isinf(b)) | (is_zero(a) & is_zero(b))
    return nan_if(undefined, pack(wide.divide(unpack(a), unpack(b), ROUNDING_DIGITS)))


@sl.func
def sqrt(x: Scalar) -> Scalar:
    return nan_if(isnan(x) | is_below_zero(x), pack(wide.sqrt(unpack(x), ROUNDING_DIGITS)))


@sl.func
def fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return a * b + c
