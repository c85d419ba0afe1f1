"""The results of array functions on Python numbers alone, such as `sk.sqrt(2)` and `sk.where(c, 0.1, 0.2)`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np

from spvkit.api.array import Array
from spvkit.ir.core import Value
from spvkit.tensor.layout import Layout

MAX_CASES = 8
"""With more numbers to choose from, a result is an ordinary array."""


Case: TypeAlias = tuple[Array | None, Any]
"""A condition and a number. The last case has no condition, and all the elements that no earlier one took."""


class WeakArray(Array):
    """It has a default type, and holds the numbers rounded to that. Beside another array it acts as they would.

    The conditions have its layout. An element that has been written no longer matches its case, and counts as it is.
    """

    __slots__ = ("cases", "unwritten")
    _used_attributes = ("cases",)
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
        cases = [(None if where is None else where.viewed(layout), number) for where, number in self.cases]
        return WeakArray.of(self.rounded().viewed(layout), cases, self.unwritten)

    def item(self, *index: int) -> Any:
        rounded, number = super().item(*index), self.cases[0][1]
        with np.errstate(all="ignore"):
            return number if len(self.cases) == 1 and self.dtype(number) == rounded else rounded

    def _to_tree(self) -> tuple[int, dict[str, Any]]:
        parts = [self.rounded(), *chain.from_iterable(self.cases)]
        return len(self.cases), dict(zip(map(str, count()), parts, strict=False))

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> WeakArray:
        rounded = next(rest := iter(parts.values()))
        return cls.of(rounded, list(zip(rest, rest)))  # noqa: B905
