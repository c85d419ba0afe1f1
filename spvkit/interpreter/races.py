"""Finds data races exactly, whatever order the invocations were run in.

Two accesses are ordered if one invocation makes both, or if one workgroup does with a barrier between them. An access
is summed up in a stamp: its workgroup, its epoch (the barriers passed so far), its local id and its site, as the
digits of one integer. For each element and kind of access two stamps are enough. They are those of the highest and
the lowest workgroup, each from its last epoch, and with the highest and the lowest local id: if any earlier access is
unordered with a new one, one of these two is. Both are maxima, so that NumPy keeps them for many lanes at once.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from spvkit.interpreter.invocations import Array, Invocations

Kind: TypeAlias = Literal["read", "write", "atomic"]

_CONFLICTS: dict[Kind, tuple[Kind, ...]] = {
    "read": ("write", "atomic"),
    "write": ("write", "read", "atomic"),
    "atomic": ("write", "read"),
}


class Stamps:
    """The place value of each digit of a stamp. No stamp is 0, since sites count from 1."""

    def __init__(self, invocations: Invocations, sites: int) -> None:
        self.per_group = invocations.per_group
        self.local_unit = 1 << sites.bit_length()
        self.epoch_unit = self.local_unit << (invocations.per_group - 1).bit_length()
        self.group_unit = 1 << (62 - invocations.group_count.bit_length())
        self.flips = np.array([[0], [(2**62 - self.group_unit) | (self.epoch_unit - self.local_unit)]])
        """The second turns the order of workgroups and of local ids around."""

    def first(self, numbers: Array) -> Array:
        """The invocations' stamps in the first epoch, with no site."""
        groups = numbers // self.per_group
        return groups * self.group_unit + (numbers - groups * self.per_group) * self.local_unit

    def are_unordered(self, earlier: Array, stamps: Array) -> Array:
        difference = earlier ^ stamps
        same_epoch = (difference >= self.local_unit) & (difference < self.epoch_unit)
        return (difference >= self.group_unit) | same_epoch

    def invocation(self, stamp: int) -> int:
        return stamp // self.group_unit * self.per_group + stamp % self.epoch_unit // self.local_unit

    def site(self, stamp: int) -> int:
        return stamp % self.local_unit


class Race(NamedTuple):
    lane: int
    other_kind: Kind
    other_stamp: int


class History:
    """The stamps for one memory. Those of a kind of access take up room only once there is such an access."""

    def __init__(self, stamps: Stamps, size: int) -> None:
        self._stamps = stamps
        self._size = size
        self._extremes: dict[Kind, Array] = {}

    def record(self, kind: Kind, addresses: Array, stamps: Array) -> Race | None:
        """Recording comes first, so that lanes of this same access are compared with each other too."""
        if kind not in self._extremes:
            self._extremes[kind] = np.zeros((2, self._size), np.int64)
        flips = self._stamps.flips
        for extremes, flipped in zip(self._extremes[kind], stamps ^ flips, strict=True):
            np.maximum.at(extremes, addresses, flipped)
        races = []
        for other in _CONFLICTS[kind]:
            if other in self._extremes:
                kept = self._extremes[other].take(addresses, axis=1)
                earlier = kept ^ flips
                racing = self._stamps.are_unordered(earlier, stamps) & (kept != 0)
                if np.count_nonzero(racing):
                    lane = int(racing.any(axis=0).argmax())
                    races.append(Race(lane, other, int(earlier[racing[:, lane], lane].min())))
        return min(races, key=lambda race: (race.lane, race.other_stamp), default=None)
