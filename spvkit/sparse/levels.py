"""A sparse tensor's arrays, level by level, and the walks up and down the tree that they describe."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import BadValueError
from spvkit.ir.types import Shape
from spvkit.sparse.steps import BEYOND, below, ranks, take
from spvkit.tensor.formats import COMPRESSED, DENSE, Format, Level, groups
from spvkit.tensor.trace import active_trace


@dataclass(frozen=True)
class Description:
    """What is compiled in, besides the lengths and types of the arrays."""

    format: Format
    shape: Shape
    is_canonical: bool
    """Whether the entries are known to be in the order of the levels, with no duplicates."""

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        return self.format.over(self.shape)

    def __str__(self) -> str:
        order = "" if self.is_canonical else " whose entries may be unsorted"
        return f"{self.format} tensor of shape {self.shape}{order}"


class Entries(NamedTuple):
    """A list of entries that is never empty. Only the first `count` are used."""

    indices: tuple[Array, ...]
    """One array for each axis."""
    values: Array
    count: Array  # type: ignore[assignment]

    @property
    def used(self) -> Array:
        return below(self.count, len(self.values))

    def at(self, sources: Array, count: Array) -> Entries:
        return Entries(tuple(take(index, sources) for index in self.indices), take(self.values, sources), count)


class Tree:
    """A depth counts levels: the positions at depth 0 are the one root, and those at the last depth have the values."""

    def __init__(self, description: Description, values: Array, arrays: Sequence[Array]) -> None:
        self.description, self.levels, self.values = description, description.levels, values
        named = list(zip(description.format.arrays, arrays, strict=True))
        self.positions = {level: array for (level, role), array in named if role == "positions"}
        self.coordinates = {level: array for (level, role), array in named if role == "coordinates"}
        self.rooms = {group[0]: self._room(group) for group in groups(self.levels) if group[0] in self.positions}
        """For each compressed level, the most positions that the arrays can hold, and which array sets that."""
        self.capacities = [1]
        """The most positions at each depth."""
        for at, level in enumerate(self.levels):
            grown = self.capacities[-1] * (level.size if level.kind == DENSE else 1)
            self.capacities.append(self.rooms[at][0] if level.kind == COMPRESSED else grown)

    def _room(self, group: range) -> tuple[int, str]:
        limits = [(len(self.coordinates[at]), f"level {at}'s coordinates") for at in group]
        following = min((at for at in self.positions if at >= group.stop), default=len(self.levels))
        if children := prod(level.size for level in self.levels[group.stop : following]):
            if following in self.positions:
                limits.append(
                    (max(len(self.positions[following]) - 1, 0) // children, f"level {following}'s positions")
                )
            else:
                limits.append((len(self.values) // children, "the values"))
        return min(limits, key=lambda limit: limit[0])

    def require_lengths(self) -> None:
        """Those that do not depend on the data."""
        first = min(self.positions, default=len(self.levels))
        if not self.positions and len(self.values) < self.capacities[-1]:
            raise BadValueError(f"dense levels need {self.capacities[-1]} values, but there are {len(self.values)}")
        for at, positions in self.positions.items():
            if len(positions) < (needed := (self.capacities[at] if at == first else 0) + 1):
                raise BadValueError(
                    f"level {at} needs {needed} positions for the shape {self.description.shape}, "
                    f"but they end at offset {len(positions)}"
                )

    @cached_property
    def counts(self) -> list[Array | int]:
        """The used positions at each depth. Outside a trace they are read from the device."""
        counts: list[Array | int] = [1]
        for at, level in enumerate(self.levels):
            count = counts[-1]
            if level.kind == COMPRESSED:
                end = self.positions[at][count] if isinstance(count, int) else take(self.positions[at], count)
                count = end if active_trace() else int(end)
            counts.append(count * level.size if level.kind == DENSE else count)
        return counts

    def lengths(self) -> list[Array | int]:
        """The used length of the values, and then of each level array."""
        arrays = self.description.format.arrays
        return [
            self.counts[-1],
            *(self.counts[at] + 1 if role == "positions" else self.counts[at + 1] for at, role in arrays),
        ]

    def sorted_part(self, array: Array, count: Array | int, capacity: int) -> Array:
        """Fit for searching: what follows the used part is cut off or made greater."""
        return array[:count] if isinstance(count, int) else sk.where(below(count, capacity), array[:capacity], BEYOND)

    def parents(self, at: int) -> Array:
        """For each position of a compressed level."""
        ends = self.sorted_part(self.positions[at][1:], self.counts[at], self.capacities[at])
        return ranks([ends], self.capacities[at + 1], counts_ties=True)

    def indices(self, axes: Collection[int], depth: int) -> dict[int, Array]:
        """For each position at a depth, what the levels above it give of its index along these axes."""
        found: dict[int, Array] = {}
        count = self.capacities[depth]
        top = min((at for at in range(depth) if self.levels[at].axis in axes), default=depth)
        own = position = iota(count)

        def read(array: Array) -> Array:
            return array[:count] if position is own else take(array, position)

        for at in reversed(range(top, depth)):
            kind, axis, step, size = self.levels[at]
            if axis in axes:
                digit = read(self.coordinates[at]) if kind != DENSE else position % max(size, 1) if at else position
                share = digit if step == 1 else digit * step
                found[axis] = found[axis] + share if axis in found else share
            if at > top and kind == DENSE:
                position = position // max(size, 1)
            elif at > top and kind == COMPRESSED:
                position = read(self.parents(at))
        return found

    def first_descendants(self, depth: int) -> Array:
        """For each coordinate of level 0, and one past the last: its first position at a depth.

        Level 0 must be dense, or sorted.
        """
        size = self.levels[0].size
        own = starts = iota(size + 1)
        if self.levels[0].kind != DENSE:
            starts = ranks([self.sorted_part(self.coordinates[0], self.counts[1], self.capacities[1])], size + 1)
        for at, level in enumerate(self.levels[1:depth], 1):
            if level.kind == DENSE:
                starts = starts * level.size
            elif level.kind == COMPRESSED:
                starts = self.positions[at][: size + 1] if starts is own else take(self.positions[at], starts)
        return starts

    def entries(self) -> Entries:
        axes, capacity = range(len(self.description.shape)), self.capacities[-1]
        if not capacity:
            nowhere = tuple(sk.zeros(1, sk.int32) for _ in axes)
            return Entries(nowhere, sk.zeros(1, self.values.dtype), sk.zeros((), sk.int32))
        indices, count = self.indices(axes, len(self.levels)), sk.full((), self.counts[-1], sk.int32)
        return Entries(tuple(indices[axis] for axis in axes), self.values[:capacity], count)
