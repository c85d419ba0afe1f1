"""Which invocation holds which element of a tile.

The bits of an invocation's number choose its place along each axis. Invocations that differ only in other bits hold
the same elements, and the first of them is their owner. Places past an axis's end repeat its last element.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple, TypeAlias

from spvkit.lang.tiles.ops import Shape

Slot: TypeAlias = tuple[int, int]
"""Numbers an invocation's own elements along each axis."""


class Axis(NamedTuple):
    """`among` invocations, whose numbers are `stride` apart, take turns at runs of neighbours."""

    length: int = 1
    among: int = 1
    stride: int = 1
    run: int = 1
    slots: int = 1

    @property
    def period(self) -> int:
        return self.among * self.run

    @property
    def covered(self) -> int:
        return self.among * self.slots

    def offset(self, slot: int) -> int:
        """Its position in the first invocation."""
        return slot // self.run * self.period + slot % self.run


class Layout(NamedTuple):
    rows: Axis = Axis()
    columns: Axis = Axis()
    block: Shape | None = None
    """If the tile is in cooperative matrices, the shape of one. The axes then deal those to subgroups."""
    is_flipped: bool = False
    """Whether the matrices hold its transpose."""

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return self.rows, self.columns

    @property
    def slots(self) -> list[Slot]:
        return list(product(range(self.rows.slots), range(self.columns.slots)))

    @property
    def covered(self) -> Shape:
        height, width = self.block or (1, 1)
        return self.rows.covered * height, self.columns.covered * width

    @property
    def vector_axis(self) -> int:
        return int(self.columns.run >= self.rows.run)

    def vector(self, slot: Slot) -> list[Slot]:
        """The slots of the run of neighbours that this one is in."""
        along = self.vector_axis
        first = slot[along] - slot[along] % (run := self.axes[along].run)
        return [(slot[0], at) if along else (at, slot[1]) for at in range(first, first + run)]

    def vectors(self) -> list[list[Slot]]:
        return [vector for slot in self.slots if (vector := self.vector(slot))[0] == slot]

    def transposed(self) -> Layout:
        return Layout(self.columns, self.rows, self.block, bool(self.block) and not self.is_flipped)

    def of_operand(self, shape: Shape) -> Layout:
        """That of a tile which is broadcast to this one. A matrix then has the same in all its rows, or columns."""
        return self._replace(
            rows=self.rows if shape[0] > 1 else Axis(), columns=self.columns if shape[1] > 1 else Axis()
        )


def _axis(length: int, among: int, stride: int, run: int, least_run: int = 1) -> Axis:
    among = min(among, 1 << (-(-length // least_run) - 1).bit_length())
    slots = -(-length // (among * least_run)) * least_run
    return Axis(length, among, stride if among > 1 else 1, min(run, slots & -slots), slots)


def _grids(shape: Shape, count: int, runs: Shape, least_run: int = 1, stride: int = 1) -> Iterator[Layout]:
    """Each way to divide the invocations, whose count is a power of two. The fewest along a row come first."""
    for across in (1 << bit for bit in range(count.bit_length())):
        rows = _axis(shape[0], count // across, across * stride, runs[0])
        yield Layout(rows, _axis(shape[1], across, stride, runs[1], least_run))


def _size(layout: Layout) -> int:
    return layout.rows.slots * layout.columns.slots


def coalesced(shape: Shape, invocations: int, run: int, least_run: int = 1) -> Layout:
    """For memory in row-major order: neighbouring invocations take neighbouring vectors."""
    if shape[1] == 1 < shape[0] and least_run == 1:
        return coalesced(shape[::-1], invocations, run).transposed()
    options = [
        each for least in {least_run, max(run, least_run)} for each in _grids(shape, invocations, (1, run), least)
    ]
    # Whole vectors are worth some idle places.
    options = [each for each in options if 2 * _size(each) <= 3 * min(map(_size, options))]
    return min(options, key=lambda each: (_size(each) // each.columns.run, _size(each), -each.columns.among))


def by_rows(shape: Shape, invocations: int) -> Layout:
    """For reductions along rows: as few invocations as can be share one."""
    return min(_grids(shape, invocations, (1, 8)), key=_size)


def for_products(rows: int, columns: int, others: Iterable[Shape], invocations: int) -> Layout:
    """An accumulator in registers. `others` has the width and depth of each product with so many rows.

    They all divide their rows alike, so that what is reduced from one can scale another where it stands.
    """
    costs = [0] * invocations.bit_length()
    for width, depth in others:
        for at, each in enumerate(_grids((rows, width), invocations, (4, 4))):
            costs[at] += depth * (_size(each) + sum(axis.slots + 2 * axis.slots // axis.run for axis in each.axes))
    return list(_grids((rows, columns), invocations, (4, 4)))[costs.index(min(costs))]


def in_matrices(shape: Shape, block: Shape, invocations: int, lanes: int, keeps_rows: bool) -> Layout:
    """An accumulator on matrix units. The squarer a subgroup's part, the fewer factors it loads."""
    counts = -(-shape[0] // block[0]), -(-shape[1] // block[1])
    options = list(_grids(counts, invocations // lanes, (1, 1), stride=lanes))[: 1 if keeps_rows else None]
    return min(options, key=lambda each: (_size(each), each.rows.slots + each.columns.slots))._replace(block=block)
