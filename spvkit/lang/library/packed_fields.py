"""Fields of a struct that do not fill one word. `first` and `last` are the words of their first and last bytes."""

from __future__ import annotations

from typing import Any

from spvkit.base.dtypes import uint32
from spvkit.lang.atomics import atomic_and, atomic_or
from spvkit.lang.helpers import Func


@Func
def load_bytes(first: Any, last: Any, offset: Any, size: int) -> Any:
    shift = 8 * (offset & 3)
    if size == 1:
        return first[()] >> shift & 0xFF
    return first[()] >> shift | last[()] << 32 - shift


@Func
def store_bytes(first: Any, last: Any, offset: Any, size: int, bits: Any) -> None:
    # Atomic, because other invocations may be writing the words' other bytes.
    shift, mask = 8 * (offset & 3), uint32((1 << 8 * size) - 1)
    atomic_and(first, (), ~(mask << shift))
    atomic_or(first, (), bits << shift)
    if size > 1 and shift != 0:
        atomic_and(last, (), ~(mask >> 32 - shift))
        atomic_or(last, (), bits >> 32 - shift)
