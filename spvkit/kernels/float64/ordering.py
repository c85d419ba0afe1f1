"""Comparisons of float64 values, by their bits."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.float64.encoding import bits, is_zero, isnan
from spvkit.kernels.float64.words import top_bit
from spvkit.kernels.notation import Scalar


@sl.func
def equal(a: Scalar, b: Scalar) -> Scalar:
    return ((bits(a) == bits(b)) & ~isnan(a)) | (is_zero(a) & is_zero(b))


@sl.func
def not_equal(a: Scalar, b: Scalar) -> Scalar:
    return ~equal(a, b)


@sl.func
def less(a: Scalar, b: Scalar) -> Scalar:
    # If either is negative, the bits are in the opposite order to the numbers.
    differ = (bits(a) != bits(b)) & ~(is_zero(a) & is_zero(b))
    return differ & ((bits(a) < bits(b)) != (top_bit(a) | top_bit(b))) & ~(isnan(a) | isnan(b))


@sl.func
def less_equal(a: Scalar, b: Scalar) -> Scalar:
    return ~less(b, a) & ~(isnan(a) | isnan(b))


@sl.func
def greater(a: Scalar, b: Scalar) -> Scalar:
    return less(b, a)


@sl.func
def greater_equal(a: Scalar, b: Scalar) -> Scalar:
    return less_equal(b, a)


@sl.func
def maximum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select(greater(a, b) | isnan(a), a, b)


@sl.func
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select(less(a, b) | isnan(a), a, b)
