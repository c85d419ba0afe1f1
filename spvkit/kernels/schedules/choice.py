"""What a schedule is chosen from, and what the choice is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from spvkit.base.target import Target
from spvkit.lang.helpers import Func


class Choice(NamedTuple):
    schedule: Func
    workgroup_size: int
    groups: tuple[int, int, int]
    parameters: dict[str, Any]
    others: Callable[[], Iterable[Choice]] = tuple
    """The variants worth timing. Each suits the same shape and target, and takes the same hooks."""


class MatmulShape(NamedTuple):
    batches: int
    m: int
    n: int
    k: int
    a_along_k: bool
    """Whether a step in depth is a step in A's memory, and likewise for B."""
    b_along_k: bool
    is_static: bool = True
    """Whether the kernel serves this shape alone. If not, the fewer different choices, the fewer compiles."""
    line: int | None = None
    """If B's columns are the pixels of an image, the length of its lines."""
    taps: int = 1
    """If B's depth runs through windows, the length of their lines."""
    window: int = 1
    """Likewise, the elements of a whole one."""
    panel: int = 0
    """If an operand is packed, the width of its panels."""
    packs_a: bool = False
    prologue: int = 0
    """The scalar ops that get an element of B, without the index arithmetic that known sizes fold away."""
    epilogue: int = 0
    """The scalar ops that finish and store a sum."""

    def flipped(self) -> MatmulShape:
        """That of the transposed product. `line`, the windows and `prologue` are then of A."""
        return self._replace(m=self.n, n=self.m, a_along_k=self.b_along_k, b_along_k=self.a_along_k)


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def largest_workgroup(target: Target, wanted: int) -> int:
    return min(wanted, target.max_workgroup_invocations, target.max_workgroup_size[0])
