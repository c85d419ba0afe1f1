"""Reductions along rows, in stages that may use the totals of earlier ones, then a result for each row or element."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.elementwise import store_pack
from spvkit.kernels.schedules.totals import Stage, begin, end, take_in

_LEAST_ABREAST = 16
"""So many words fill a line of a GPU's cache."""
_SHORT_ROW = 64
_LEAST_FOR_LONG_TURNS = 1 << 20
"""The elements that repay the longer compile."""


@sl.func
def _share(total: Scalar, lane: Scalar, lanes: int) -> Scalar:
    """How many of the items lane, lane + lanes, ... are below `total`."""
    return (total - lane + (lanes - 1)) // lanes


@sl.func
def partial_total(stage: Stage, row: Scalar, totals: Any, lane: Scalar, lanes: int, width: int) -> Scalar:
    """Reduces this lane's share of a row: packs of `width`, then leftovers."""
    length, load, running = stage[0](row), stage[1], begin(stage)
    for turn in range(_share(length // width, lane, lanes)):
        first = (turn * lanes + lane) * width
        running = take_in(stage, running, [load(row, first + part, *totals) for part in range(width)])
    if width > 1:
        for leftover in range(_share(length % width, lane, lanes)):
            running = take_in(stage, running, [load(row, length // width * width + leftover * lanes + lane, *totals)])
    return end(running)


@sl.func
def finish_row(row: Scalar, totals: Any, columns: Scalar, compute: Function, store: Function, share: Any) -> None:
    lane, lanes, width = share

    def pack(first: Scalar, width: int) -> None:
        store_pack(first, width, lambda at: compute(row, at, *totals), lambda at, value: store(row, at, value))

    if columns is None:
        if lane == 0:
            pack(0, 1)
        return
    for turn in range(_share(columns // width, lane, lanes)):
        pack((turn * lanes + lane) * width, width)
    if width > 1:
        for leftover in range(_share(columns % width, lane, lanes)):
            pack(columns // width * width + leftover * lanes + lane, 1)


@sl.func
def rows(count: Scalar, columns: Scalar, stages: Any, compute: Function, store: Function, width: int) -> None:
    """A row for each invocation."""
    row = sl.global_id(0)
    if row < count:
        totals: Any = ()
        for stage in stages:
            totals = (*totals, partial_total(stage, row, totals, 0, 1, width))
        finish_row(row, totals, columns, compute, store, (0, 1, width))


@sl.func
def shared_rows(
    count: Scalar, columns: Scalar, stages: Any, compute: Function, store: Function, width: int, abreast: int
) -> None:
    """`abreast` rows for each workgroup, whose invocations combine their shares in a tree.

    Neighbouring invocations take neighbouring rows, so rows that lie across memory are read with coalesced loads.
    """
    own, lanes = sl.local_id(0), sl.workgroup_size(0) // abreast
    lane, place = divmod(own, abreast)
    row = sl.group_id(0) * abreast + place
    is_there = abreast == 1 or row < count
    totals: Any = ()
    for stage in stages:
        combine, dtype, start = stage[2:5]
        tree = sl.shared(lanes * abreast, dtype)
        tree[own] = partial_total(stage, row, totals, lane, lanes, width) if is_there else dtype(start)
        sl.barrier()
        for level in sl.static_range(1, lanes.bit_length()):
            if lane < lanes >> level:
                tree[own] = combine(tree[own], tree[own + (lanes >> level) * abreast])
            sl.barrier()
        totals = (*totals, tree[place])
    if is_there:
        finish_row(row, totals, columns, compute, store, (lane, lanes, width))


def choose(count: int, length: int, is_along_memory: bool, target: Target, family: str, is_general: bool) -> Choice:
    """With `is_general`, the choice is one of as few as can be."""

    def variant(size: int, width: int) -> Choice:
        size = largest_workgroup(target, size)
        return Choice(rows, size, (ceil_divide(count, size), 1, 1), {"width": width})

    def shared(size: int, abreast: int) -> Choice:
        size = 1 << largest_workgroup(target, size).bit_length() - 1
        return Choice(shared_rows, size, (ceil_divide(count, abreast), 1, 1), {"width": WIDE, "abreast": abreast})

    if family == "gpu" and length >= _SHORT_ROW and (is_along_memory or count < _LEAST_ABREAST):
        return shared(256 if length >= 1024 and not is_general else 32, 1)
    if family == "gpu" and length >= _SHORT_ROW and count < 128 * target.busy_groups:
        # More rows abreast make longer runs in memory, but fewer workgroups.
        fitting = (n for n in (64, 32) if count >= n * target.busy_groups and not is_general)
        choice = shared(256, next(fitting, _LEAST_ABREAST))
        return choice._replace(others=lambda: [shared(size, n) for size in (256, 1024) for n in (16, 32, 64)])
    if family != "software":
        return variant(16 if target.kind == "software" else 128, 1 if family == "plain" else WIDE)
    if is_general:
        return variant(16, 1)
    # A software driver gives each core whole workgroups, so a few long rows need small ones.
    is_long = length >= 4 * _SHORT_ROW and count * length >= _LEAST_FOR_LONG_TURNS
    packs = 1 if not is_long else 2 if target.driver == "swiftshader" else 4
    choice = variant(16 if length >= _SHORT_ROW else 128, packs * WIDE)
    return choice._replace(others=lambda: [variant(size, width) for size in (16, 128) for width in (4, 8, 16)])
