"""NumPy's five symmetric windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.tensor.shapes import as_integer


def _window(length: Any, shape: Callable[[Array], Array]) -> Array:
    """`shape` takes the distance from the middle, which is 1 at the ends."""
    count = max(as_integer(length, "the length of a window"), 0)
    return shape(sk.abs(sk.arange(1.0 - count, count, 2)) / (count - 1)) if count > 1 else sk.ones(count)


def bartlett(M: int) -> Array:
    return _window(M, lambda r: 1 - r)


def hanning(M: int) -> Array:
    return _window(M, lambda r: 0.5 + 0.5 * sk.cos(math.pi * r))


def hamming(M: int) -> Array:
    return _window(M, lambda r: 0.54 + 0.46 * sk.cos(math.pi * r))


def blackman(M: int) -> Array:
    return _window(M, lambda r: 0.42 + 0.5 * sk.cos(math.pi * r) + 0.08 * sk.cos(2 * math.pi * r))


def kaiser(M: int, beta: Any) -> Array:
    def shape(r: Array) -> Array:
        # Scaled, since the Bessel function itself overflows float32 from 92 on.
        peak = sk.abs(sk.astype(beta, r.dtype))
        x = peak * sk.sqrt(sk.maximum((1 - r) * (1 + r), 0))
        return sk.exp(x - peak) * sk.special.i0e(x) / sk.special.i0e(peak)

    return _window(M, shape)
