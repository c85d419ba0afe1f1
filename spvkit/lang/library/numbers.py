"""Small functions of numbers. Each takes vectors too."""

from __future__ import annotations

from typing import Any

from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import bit_count, bit_reverse


@Func
def clip(x: Any, low: Any, high: Any) -> Any:
    """`x`, held between the two bounds."""
    return min(max(x, low), high)


@Func
def count_trailing_zeros(x: Any) -> Any:
    """The zero bits below the lowest one; the type's width for 0."""
    return bit_count(~x & (x - 1))


@Func
def count_leading_zeros(x: Any) -> Any:
    """The zero bits above the highest one; the type's width for 0."""
    return count_trailing_zeros(bit_reverse(x))
