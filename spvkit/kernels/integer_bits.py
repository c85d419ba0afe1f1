"""Integer casts and bit operations for the types that are not one whole word."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType, int32, uint32
from spvkit.kernels.notation import Scalar
from spvkit.lang import native


@sl.func
def convert(a: Scalar, to: DType, saturate: bool, natives: Any, rounds: bool) -> Scalar:
    """Between integers and bool: extends by the source's sign, then wraps."""
    source = a.dtype
    if saturate and not source.is_bool:
        return to(min(max(a, max(to.least, source.least)), min(to.greatest, source.greatest)))
    low = native.word(a, 0)
    if source.category == "int" and source.bits < 32:
        sign = 1 << source.bits - 1
        low = (low ^ sign) - sign
    if source.words > 1:
        high = native.word(a, 1)
    else:
        high = sl.select(int32(low) < 0, uint32(0xFFFFFFFF), 0) if source.category == "int" else uint32(0)
    return (low | high) != 0 if to.is_bool else native.from_words(to, *(low, high)[: to.words])


@sl.func
def bit_count(a: Scalar) -> Scalar:
    return a.dtype(sum(sl.bit_count(native.word(a, k)) for k in range(a.dtype.words)))


@sl.func
def bit_reverse(a: Scalar) -> Scalar:
    words = [sl.bit_reverse(native.word(a, k)) >> -a.dtype.bits % 32 for k in range(a.dtype.words)]
    return native.from_words(a.dtype, *words[::-1])
