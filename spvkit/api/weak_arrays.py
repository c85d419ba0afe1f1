"""The results of array functions on Python numbers alone, such as `sk.sqrt(2)` and `sk.where(c, 0.1, 0.2)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array import Array
from spvkit.ir.core import Value
from spvkit.tensor.layout import Layout

MAX_CASES = 8
"""With more numbers to choose from, a result is an ordinary array."""


class Case(NamedTuple):
    where: Array | None
    """None in the last case, which has all the elements that no earlier one took."""
    number: Any


class WeakArray(Array):
    """It has a default type, and holds the numbers rounded to that. Beside another array it acts as they would.

    The conditions have its layout. An element that has been written no longer matches its case, and counts as it is.
    """

    __slots__ = ("cases", "unwritten")
    cases: Sequence[Case]
    unwritten: Value | None
    """In a trace, what its storage held at first."""

    @classmethod
    def of(cls, rounded: Array, cases: Sequence[Case], unwritten: Value | None = None) -> WeakArray:
        array = cls(rounded.storage, rounded.dtype, rounded.layout, rounded._binding)
        array.cases, array.unwritten = cases, unwritten
        return array

    def rounded(self) -> Array:
        return Array(self.storage, self.dtype, self.layout, self._binding)

    def viewed(self, layout: Layout) -> Array:
        cases = [Case(None if where is None else where.viewed(layout), number) for where, number in self.cases]
        return WeakArray.of(self.rounded().viewed(layout), cases, self.unwritten)

    def item(self, *index: int) -> Any:
        rounded, number = super().item(*index), self.cases[0].number
        with np.errstate(all="ignore"):
            return number if len(self.cases) == 1 and self.dtype(number) == rounded else rounded

    def _to_tree(self) -> tuple[int, dict[str, Any]]:
        return len(self.cases), {"rounded": self.rounded(), "cases": self.cases}

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> WeakArray:
        return cls.of(**parts)
