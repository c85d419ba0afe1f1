"""Comparisons of float64 values, by their bits."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import int64
from spvkit.kernels.float64.encoding import bits, is_zero, isnan, size_bits
from spvkit.kernels.float64.words import top_bit
from spvkit.kernels.notation import Scalar


@sl.func
def _rank(x: Scalar) -> Scalar:
    """An integer that orders as the numbers do. Both zeros have the same."""
    size = int64(size_bits(x))
    return sl.select(top_bit(x), -size, size)


@sl.func
def equal(a: Scalar, b: Scalar) -> Scalar:
    return ((bits(a) == bits(b)) & ~isnan(a)) | (is_zero(a) & is_zero(b))


@sl.func
def not_equal(a: Scalar, b: Scalar) -> Scalar:
    return ~equal(a, b)


@sl.func
def less(a: Scalar, b: Scalar) -> Scalar:
    return (_rank(a) < _rank(b)) & ~(isnan(a) | isnan(b))


@sl.func
def less_equal(a: Scalar, b: Scalar) -> Scalar:
    return (_rank(a) <= _rank(b)) & ~(isnan(a) | isnan(b))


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
