"""Interval arithmetic on the exact results of integer ops."""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import product
from typing import TypeAlias

from spvkit.base.dtypes import DType

Interval: TypeAlias = tuple[int, int]
"""The least and the greatest value."""

CASTS = ("cast", "saturating_cast")
_MONOTONIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "bitwise_invert": operator.invert,
    "minimum": min,
    "maximum": max,
    "sign": lambda a: (a > 0) - (a < 0),
}
"""In each operand while the others stay, so the extremes lie at the corners."""
_MONOTONIC_IN_A_RANGE: dict[str, tuple[Callable[..., int], int, int]] = {
    "floor_divide": (operator.floordiv, 1, 2**64),
    "bitwise_left_shift": (operator.lshift, 0, 31),
    "bitwise_right_shift": (operator.rshift, 0, 31),
}
"""The same, while the second operand is within these ends."""


def holds(dtype: DType, interval: Interval) -> bool:
    return bool(dtype.least <= interval[0] and interval[1] <= dtype.greatest)


def mapped(name: str, *intervals: Interval) -> Interval | None:
    (low, high), (last_low, last_high) = intervals[0], intervals[-1]
    if name in CASTS:
        return int(low), int(high)
    if name == "select":
        return union(*intervals[1:])
    if name in _MONOTONIC:
        return at_corners(_MONOTONIC[name], *intervals)
    if name in _MONOTONIC_IN_A_RANGE:
        function, least, greatest = _MONOTONIC_IN_A_RANGE[name]
        return at_corners(function, *intervals) if least <= last_low and last_high <= greatest else None
    if name == "abs":
        return 0, max(-low, high)
    if name == "remainder":
        return min(last_low + 1, 0), max(last_high - 1, 0)
    if name == "pow" and last_low >= 0 and last_high <= 64:
        most = max(-low, high, 1) ** last_high
        return -most if low < 0 else 0, most
    if name == "bitwise_and" and max(low, last_low) >= 0:
        return 0, min(high for low, high in intervals if low >= 0)
    if name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        power = 1 << max(high, last_high, ~low, ~last_low).bit_length()
        return -power if min(low, last_low) < 0 else 0, power - 1
    return None


def at_corners(function: Callable[..., int], *intervals: Interval) -> Interval:
    values = [function(*corner) for corner in product(*intervals)]
    return min(values), max(values)


def union(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)
