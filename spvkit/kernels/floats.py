"""Float ops that need no approximation."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32
from spvkit.kernels.notation import Scalar


@sl.func
def maximum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select((a > b) | sl.isnan(a), a, b)


@sl.func
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return sl.select((a < b) | sl.isnan(a), a, b)


@sl.func
def signbit(a: Scalar) -> Scalar:
    return sl.bitcast(a, int32) < 0


@sl.func
def isfinite(a: Scalar) -> Scalar:
    return sl.bitcast(a, int32) & 0x7F800000 != 0x7F800000


@sl.func
def copysign(a: Scalar, b: Scalar) -> Scalar:
    return sl.bitcast(sl.bitcast(a, int32) & 0x7FFFFFFF | sl.bitcast(b, int32) & -0x80000000, float32)


@sl.func
def sign(a: Scalar) -> Scalar:
    return sl.select(sl.isnan(a), math.nan, float32(a > 0) - float32(a < 0))
