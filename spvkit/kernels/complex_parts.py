"""Complex numbers as pairs of floats: taking them apart, putting them together, and casts."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.promotion import complex_of
from spvkit.kernels.notation import Scalar
from spvkit.lang import native


@sl.func
def _part(a: Scalar, which: int) -> Scalar:
    part = a.dtype.part
    if part.bits < 32:
        return native.from_words(part, native.word(a, 0) >> which * part.bits)
    return native.from_words(part, *[native.word(a, which * part.words + k) for k in range(part.words)])


@sl.func
def real(a: Scalar) -> Scalar:
    return _part(a, 0)


@sl.func
def imag(a: Scalar) -> Scalar:
    return _part(a, 1)


@sl.func
def complex(a: Scalar, b: Scalar) -> Scalar:
    whole = complex_of(a.dtype)
    words = [native.word(whole.part(part), k) for part in (a, b) for k in range(whole.part.words)]
    return native.from_words(whole, *(words if whole.words > 1 else [words[0] | words[1] << whole.part.bits]))


@sl.func
def convert(a: Scalar, to: DType, saturate: bool, natives: Any, rounds: bool) -> Scalar:
    """As in NumPy, a cast to a real type drops the imaginary part."""
    x, y = (real(a), imag(a)) if a.dtype.is_complex else (a, 0)
    if to.is_bool:
        return to(x) | to(y)
    return complex(to.part(x), to.part(y)) if to.is_complex else to(x)
