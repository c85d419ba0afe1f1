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

from spvkit.interp.invocations import Array, Invocations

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
        self.epochs = self.group_unit // self.epoch_unit
        self.flip = (2**62 - self.group_unit) | (self.epoch_unit - self.local_unit)
        """Turns the order of workgroups and of local ids around."""

    def make(self, numbers: Array, epochs: Array, site: int) -> Array:
        groups = numbers // self.per_group
        local_ids = numbers - groups * self.per_group
        return groups * self.group_unit + epochs * self.epoch_unit + local_ids * self.local_unit + site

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
        flips = 0, self._stamps.flip
        if kind not in self._extremes:
            self._extremes[kind] = np.zeros((2, self._size), np.int64)
        for extremes, flip in zip(self._extremes[kind], flips, strict=True):
            np.maximum.at(extremes, addresses, stamps ^ flip)
        races = []
        for other in _CONFLICTS[kind]:
            for extremes, flip in zip(self._extremes.get(other, ()), flips, strict=False):
                kept = extremes[addresses]
                racing = self._stamps.are_unordered(kept ^ flip, stamps) & (kept != 0)
                if racing.any():
                    lane = int(racing.argmax())
                    races.append(Race(lane, other, int(kept[lane]) ^ flip))
        return min(races, key=lambda race: (race.lane, race.other_stamp), default=None)
