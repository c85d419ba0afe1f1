"""From random words to numbers. The last axis of `words` has those of one number."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.base.dtypes import DType, uint64

_LOW_WORD = 2**32 - 1


def _fraction(words: Array, dtype: DType) -> Array:
    """A multiple of the type's half epsilon in [0, 1), so that no rounding can reach 1."""
    assert dtype.format
    digits = dtype.format.mantissa_bits + 1
    whole = words[..., 0] if dtype.words == 1 else sk.astype(words[..., 0], uint64) << 32 | words[..., 1]
    return sk.astype(whole >> whole.dtype.bits - digits, dtype.accumulator) * 2.0**-digits


@fused("words", "low", "high")
def uniform(words: Array, low: Any, high: Any, dtype: DType) -> Array:
    low, high = sk.astype(low, dtype.accumulator), sk.astype(high, dtype.accumulator)
    span, fraction = high - low, _fraction(words, dtype)
    return sk.astype(sk.where(sk.isinf(span), low * (1 - fraction) + high * fraction, low + span * fraction), dtype)


def _exponential(words: Array, dtype: DType) -> Array:
    return 0 - sk.log(1 - _fraction(words, dtype.accumulator))


@fused("words", "scale")
def exponential(words: Array, scale: Any, dtype: DType) -> Array:
    return sk.astype(_exponential(words, dtype) * scale, dtype)


@fused("words", "loc", "scale")
def normal(words: Array, loc: Any, scale: Any, dtype: DType) -> Array:
    """By Box and Muller's transform, which unlike rejection takes a fixed number of words."""
    radius = sk.sqrt(2 * _exponential(words, dtype))
    fraction = _fraction(words[..., dtype.words :], dtype.accumulator)
    return sk.astype(radius * sk.cos(2 * math.pi * fraction) * scale + loc, dtype)


@fused("words", "low", "last")
def integers(words: Array, low: Any, last: Any, dtype: DType) -> Array:
    """The words, read as one fraction, times the number of choices. A word more than it needs makes the bias tiny."""
    start = sk.astype(sk.astype(low, dtype), uint64)
    gap = sk.astype(sk.astype(last, dtype), uint64) - start
    upper, lower = gap >> 32, (gap & _LOW_WORD) + 1
    offset = sk.zeros((), uint64)
    for word in sk.unstack(words, axis=-1):
        offset = word * upper + (offset >> 32) + (word * lower + (offset & _LOW_WORD) >> 32)
    return sk.astype(start + offset, dtype)
