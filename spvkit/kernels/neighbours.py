"""Stepping between neighbouring floats of any format. It works on the bits, so subnormal numbers are kept."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import int32, int64
from spvkit.kernels.notation import Scalar
from spvkit.lang import native


@sl.func
def _rank(a: Scalar) -> tuple[Scalar, Scalar]:
    """Its place among the type's values, counted from zero, and its sign bit where it stands."""
    format = a.dtype.format
    bits = sl.bitcast(a, int64) if format.bits == 64 else int32(native.word(a))
    magnitude = bits & (1 << format.bits - format.is_signed) - 1
    return sl.select(bits != magnitude, -1, 1) * (magnitude >> format.padding), bits ^ magnitude


@sl.func
def nextafter(a: Scalar, b: Scalar) -> Scalar:
    format = a.dtype.format
    (start, own_sign), (goal, goal_sign) = _rank(a), _rank(b)
    rank = start + int32(start < goal) - int32(start > goal)
    sign = sl.select((start == 0) | (start == goal), goal_sign, own_sign)
    if format.specials == "nan_at_negative_zero":
        sign = sl.select(rank == 0, 0, sign)
    bits = abs(rank) << format.padding | sign
    result = sl.bitcast(bits, a.dtype) if format.bits == 64 else native.from_words(a.dtype, bits)
    return sl.select(sl.isnan(a) | sl.isnan(b), math.nan, result)
