"""Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3"."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import uint32
from spvkit.lang import native

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10


@sl.func
def philox(counter: tuple[Any, ...], key: tuple[Any, ...]) -> tuple[Any, ...]:
    """Four random words, from four words of counter and two of key."""
    (a, b, c, d), (low, high) = counter, key
    first, second = uint32(_MULTIPLIERS[0]), uint32(_MULTIPLIERS[1])
    for _ in sl.static_range(_ROUNDS):
        a, b, c, d = (
            native.multiply_high(c, second) ^ b ^ low,
            c * second,
            native.multiply_high(a, first) ^ d ^ high,
            a * first,
        )
        low, high = low + _KEY_STEPS[0], high + _KEY_STEPS[1]
    return a, b, c, d
