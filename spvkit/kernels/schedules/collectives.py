"""Reductions and scans among the invocations that share a row, by subgroup ops and through shared memory.

The whole workgroup must reach each call: Vulkan brings a subgroup's lanes together again only there.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.ir.opdef import REGISTRY
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.accumulators import tree_reduce
from spvkit.lang.python_builtins import scalar_function
from spvkit.lang.subgroups import COMBINERS

_NAMES = {op: name for name, op in COMBINERS.items()}
_FAN_IN, _WIDE_FAN_IN = 16, 4
"""The most values that an invocation reads from shared memory between two barriers. Ops on wide types are long."""
MAX_SLOTS = 1024
"""The values in shared memory at a time, in one reduction."""


class Lanes(NamedTuple):
    """The invocations that share a row. A workgroup has a whole number of rows."""

    size: int
    """A power of two."""
    subgroup: int = 0
    """If they are whole subgroups, whose ops take the values, the size of one."""
    is_across: bool = False
    """Whether neighbouring invocations take neighbouring rows, so that strided rows coalesce."""

    @property
    def uses_shared(self) -> bool:
        return self.size > max(self.subgroup, 1)

    def levels(self, dtype: DType) -> list[tuple[int, int]]:
        """For each trip through shared memory, the lanes that already have one total, and how many such runs join."""
        levels, run = [], self.subgroup or 1
        while run < self.size:
            levels.append((run, min(self.size // run, _FAN_IN if dtype.is_basic else _WIDE_FAN_IN)))
            run *= levels[-1][1]
        return levels


def lanes_for(target: Target, size: int, is_basic: bool = True) -> Lanes:
    """Side by side along a row. `is_basic` says that the values have 32 bits."""
    subgroup = target.subgroup_size if is_basic and "arithmetic" in target.subgroup_operations else None
    return Lanes(size, subgroup if subgroup and size >= subgroup else 0)


@sl.func
def _place_and_lane(lanes: Lanes) -> tuple[Scalar, Scalar]:
    if lanes.is_across:
        return sl.local_id(0) % (sl.workgroup_size(0) // lanes.size), sl.local_id(0) * lanes.size // sl.workgroup_size(
            0
        )
    if not lanes.subgroup:
        return sl.local_id(0) // lanes.size, sl.local_id(0) % lanes.size
    # The bounds change no value, and tell the compiler the ranges.
    place, subgroup = divmod(
        min(sl.subgroup_id(), sl.workgroup_size(0) // lanes.subgroup - 1), lanes.size // lanes.subgroup
    )
    return place, subgroup * lanes.subgroup + min(sl.subgroup_lane(), lanes.subgroup - 1)


@sl.func
def lane_of(lanes: Lanes) -> Scalar:
    return _place_and_lane(lanes)[1]


@sl.func
def row_and_lane(lanes: Lanes) -> tuple[Scalar, Scalar]:
    place, lane = _place_and_lane(lanes)
    return sl.group_id(0) * (sl.workgroup_size(0) // lanes.size) + place, lane


@sl.func
def _exchange(values: Any, lanes: Lanes, run: int, fan_in: int, join: Function) -> Any:
    """The last lane of a run has its values. Gives join(at, read) for each; read() has it from all joining runs."""
    (place, lane), rows, runs = _place_and_lane(lanes), sl.workgroup_size(0) // lanes.size, lanes.size // run
    batch, own = min(max(MAX_SLOTS // (rows * runs), 1), len(values)), lane // run
    shared = sl.shared((batch, rows * runs), values[0].dtype)

    def slot(number: Scalar) -> Scalar:
        return number * rows + place if lanes.is_across else place * runs + number

    def joined(at: int) -> Any:
        return join(at, lambda: [shared[at % batch, slot(own // fan_in * fan_in + other)] for other in range(fan_in)])

    found: Any = []
    for first in sl.static_range(0, len(values), batch):
        some = values[first : first + batch]
        if first:
            sl.barrier()
        if lane % run == run - 1:
            for at, value in enumerate(some):
                shared[at, slot(own)] = value
        sl.barrier()
        found = found + [joined(first + at) for at in range(len(some))]
    return found


@sl.func
def all_reduce(values: Any, op: str, lanes: Lanes, owners: Any = None) -> Any:
    """Each of the values, combined over the row's lanes by the scalar op of that name.

    `owners` has, for each, the one lane that needs it. The others then do less, and get any value.
    """
    if lanes.subgroup:
        values = [sl.subgroup_reduce(value, _NAMES[op]) for value in values]

    def for_all(at: int, read: Function) -> Scalar:
        return tree_reduce(read(), scalar_function(REGISTRY[op]))

    def for_owner(at: int, read: Function) -> Scalar:
        return for_all(at, read) if lane_of(lanes) == owners[at] else values[at]

    for run, fan_in in lanes.levels(values[0].dtype):
        values = _exchange(values, lanes, run, fan_in, for_owner if owners and run * fan_in == lanes.size else for_all)
    return values


@sl.func
def exclusive_scan(values: Any, op: str, lanes: Lanes) -> tuple[Any, Any]:
    """Each of the values, combined over the earlier lanes, and over all. A loop needs a barrier between two calls."""
    combine, identity = scalar_function(REGISTRY[op]), values[0].dtype(values[0].dtype.identity(op))
    before = [identity] * len(values)
    if lanes.subgroup:
        before = [sl.subgroup_scan(value, _NAMES[op], exclusive=True) for value in values]
        if lanes.uses_shared:
            values = [combine(earlier, value) for earlier, value in zip(before, values, strict=True)]
        else:
            values = [sl.subgroup_reduce(value, _NAMES[op]) for value in values]

    def joined(parts: Any, own: Scalar) -> tuple[Scalar, Scalar]:
        earlier, total = identity, parts[0]
        for at in sl.static_range(1, len(parts)):
            earlier, total = sl.select(own == at, total, earlier), combine(total, parts[at])
        return earlier, total

    for run, fan_in in lanes.levels(values[0].dtype):
        own = lane_of(lanes) // run % fan_in
        found = [joined(parts, own) for parts in _exchange(values, lanes, run, fan_in, lambda at, read: read())]
        before = [combine(earlier, within) for (earlier, _), within in zip(found, before, strict=True)]
        values = [total for _, total in found]
    return before, values
