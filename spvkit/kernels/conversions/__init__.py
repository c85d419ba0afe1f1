"""Casts to and from the real float types, with the answers of NumPy and ml_dtypes.

Drivers choose their own rounding in conversions and may flush subnormals, so this code works on bits. Most casts go
through float32, which holds every narrower float exactly. A wider source is first rounded to odd: that keeps whether
anything was lost, so the second rounding gives what a single one would have.
"""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import DType, float32, float64
from spvkit.kernels.conversions import integers, narrow, wide
from spvkit.kernels.conversions.bits import clamp_infinity, is_single, magnitude_of
from spvkit.kernels.notation import Scalar


@sl.func
def convert(a: Scalar, to: DType, saturate: bool, natives: frozenset[DType], rounds: bool) -> Scalar:
    """`natives` are the target's types beyond the basic four. `rounds` says that it rounds integers to nearest."""
    source = a.dtype
    if not to.is_float:
        number = a if source is float64 else narrow.decode(a)
        if to.is_bool:
            return magnitude_of(number) != 0
        return integers.from_float(number, to, source, saturate, natives)
    if to is not float64:
        return narrow.encode(_to_float32(a, to, rounds), to, saturate)
    if source.is_integer:
        return integers.to_float64(a, natives)
    double = a if source is float64 else wide.widen(_to_float32(a, float32, rounds))
    return clamp_infinity(double) if saturate else double


@sl.func
def _to_float32(a: Scalar, final: DType, rounds: bool) -> Scalar:
    """Rounded so that a further rounding to `final` is right."""
    if a.dtype.is_bool:
        return sl.select(a, 1.0, 0.0)
    if a.dtype.is_integer:
        return integers.to_float32(a, final, rounds)
    if a.dtype is float64:
        return wide.shorten(a, to_odd=not is_single(final))
    return narrow.decode(a)
