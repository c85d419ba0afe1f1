"""For `fast_math`: the ops that drivers lack, written plainly on those that they have."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.kernels.notation import Scalar


@sl.func
def expm1(x: Scalar) -> Scalar:
    return sl.exp(x) - 1.0


@sl.func
def log1p(x: Scalar) -> Scalar:
    return sl.log(1.0 + x)


@sl.func
def log10(x: Scalar) -> Scalar:
    return sl.log2(x) * math.log10(2)


@sl.func
def hypot(x: Scalar, y: Scalar) -> Scalar:
    return sl.sqrt(x * x + y * y)


@sl.func
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    return max(x, y) + sl.log1p(sl.exp(-abs(x - y)))


@sl.func
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    return sl.floor(x / y)


@sl.func
def remainder(x: Scalar, y: Scalar) -> Scalar:
    return x - y * sl.floor(x / y)
