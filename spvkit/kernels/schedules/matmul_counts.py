"""What a variant of a matmul schedule would make a software driver do. `matmul_costs` puts prices on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from spvkit.kernels.schedules.choice import Choice

LOAD_CODE = 6
"""A load compiles as slowly as this many multiply-adds."""


class Counts(NamedTuple):
    """Of events, each for all the lanes of a subgroup."""

    multiply_adds: float = 0
    exchanges: float = 0
    """Values that go from one lane, or from one address, to all lanes."""
    wide_loads: float = 0
    """Elements that come with their neighbours."""
    loads: float = 0
    addresses: float = 0
    """Those that are computed anew, and are not a fixed distance from another."""
    carries: float = 0
    """Sums that go to memory and back."""
    turns: float = 0
    other_ops: float = 0
    """Those of prologues and epilogues."""
    wide_stores: float = 0
    stores: float = 0
    misses: float = 0
    """Lines of memory that are not in the processor's own cache."""

    def times(self, factor: float) -> Counts:
        return Counts(*(count * factor for count in self))


class Candidate(NamedTuple):
    schedule: str
    counts: Counts
    groups: int
    code: float
    """Its length, in multiply-adds."""
    choice: Callable[[], Choice]
