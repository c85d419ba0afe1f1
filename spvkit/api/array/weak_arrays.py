"""The results of array functions on Python numbers alone, such as `sk.sqrt(2)` and `sk.where(c, 0.1, 0.2)`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.trees import Branch
from spvkit.ir.core import Value
from spvkit.tensor.layout import Layout

MAX_CASES = 8
"""With more numbers to choose from, a result is an ordinary array."""


Case: TypeAlias = tuple[Array | None, Any]
"""A condition and a number. The last case has no condition, and all the elements that no earlier one took.

An earlier one has none if the numbers differ when rounded, so that the elements themselves tell which they are.
"""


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
        return len(self.cases), dict(zip(structure_for(len(self.cases)).keys, parts, strict=True))

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> WeakArray:
        rounded = next(rest := iter(parts.values()))
        return cls.of(rounded, list(zip(rest, rest)))  # noqa: B905


@cache
def structure_for(cases: int) -> Branch:
    return Branch(WeakArray, tuple(map(str, range(1 + 2 * cases))), (None,) * (1 + 2 * cases), cases)


def differ_when_rounded(a: float, b: float) -> bool:
    """In float32, on a device that flushes subnormals. False where that is in doubt."""
    return abs(a - b) > 1e-30 + 1e-6 * abs(a) and abs(a) < 1e30
