"""Numbers the invocations of a launch: workgroup after workgroup, and within each with x changing fastest."""

from __future__ import annotations

from math import prod
from typing import Any, TypeAlias

import numpy as np

from spvkit.base.errors import BadValueError

Array: TypeAlias = Any
"""A NumPy array or scalar."""

SUBGROUP_SIZES = (4, 8, 16, 32, 64, 128)
_MAX_INVOCATIONS = 2**32


class Invocations:
    def __init__(self, workgroup_size: tuple[int, ...], groups: tuple[int, ...], subgroup_size: int) -> None:
        if type(subgroup_size) is not int or subgroup_size not in SUBGROUP_SIZES:
            raise BadValueError(f"subgroup_size must be a power of two from 4 to 128, not {subgroup_size!r}")
        self.workgroup_size = workgroup_size
        self.groups = groups
        self.subgroup_size = subgroup_size
        self.per_group = prod(workgroup_size)
        self.group_count = prod(groups)
        if (total := self.per_group * self.group_count) > _MAX_INVOCATIONS:
            raise BadValueError(f"{total:,} invocations are too many to interpret; use a smaller grid")

    def id(self, numbers: Array, kind: str, axis: int = 0) -> Array:
        match kind:
            case "local_id":
                return _coordinate(numbers % self.per_group, self.workgroup_size, axis)
            case "group_id":
                return _coordinate(numbers // self.per_group, self.groups, axis)
            case "global_id":
                first = self.id(numbers, "group_id", axis) * self.workgroup_size[axis]
                return first + self.id(numbers, "local_id", axis)
            case "subgroup_lane":
                return numbers % self.per_group % self.subgroup_size
            case "subgroup_id":
                return numbers % self.per_group // self.subgroup_size
        subgroups = -(-self.per_group // self.subgroup_size)
        return {"num_groups": self.groups[axis], "subgroup_size": self.subgroup_size, "num_subgroups": subgroups}[kind]

    def rank(self, numbers: Array) -> Array:
        """Orders invocations by global id, with z the most significant."""
        rank = np.int64(0)
        for axis in (2, 1, 0):
            rank = rank * self.groups[axis] * self.workgroup_size[axis] + self.id(numbers, "global_id", axis)
        return rank

    def name(self, number: int) -> str:
        """By its global id, as a launch's fault has it."""
        return f"invocation {self._ids(number, 'global_id')}"

    def full_name(self, number: int) -> str:
        if self.group_count == 1:
            return self.name(number)
        return f"{self.name(number)} (workgroup {self._ids(number, 'group_id')})"

    def _ids(self, number: int, kind: str) -> str:
        ids = tuple(self.id(number, kind, axis) for axis in range(3))
        return str(ids if any(ids[1:]) else ids[0])


def _coordinate(position: Array, sizes: tuple[int, ...], axis: int) -> Array:
    if sizes[axis] == prod(sizes):
        return position
    return position // prod(sizes[:axis]) % sizes[axis]
