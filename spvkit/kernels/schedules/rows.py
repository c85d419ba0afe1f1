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

_MANY_ROWS = 8192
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
def shared_rows(count: Scalar, columns: Scalar, stages: Any, compute: Function, store: Function, width: int) -> None:
    """A row for each workgroup, whose invocations combine their shares in a tree."""
    row, lane, lanes = sl.group_id(0), sl.local_id(0), sl.workgroup_size(0)
    totals: Any = ()
    for stage in stages:
        combine, dtype = stage[2:4]
        tree = sl.shared(lanes, dtype)
        tree[lane] = partial_total(stage, row, totals, lane, lanes, width)
        sl.barrier()
        for level in sl.static_range(1, lanes.bit_length()):
            if lane < lanes >> level:
                tree[lane] = combine(tree[lane], tree[lane + (lanes >> level)])
            sl.barrier()
        totals = (*totals, tree[0])
    finish_row(row, totals, columns, compute, store, (lane, lanes, width))


def choose(count: int, length: int, is_along_memory: bool, target: Target, family: str, is_general: bool) -> Choice:
    """With `is_general`, the choice is one of as few as can be."""

    def variant(size: int, width: int) -> Choice:
        size = largest_workgroup(target, size)
        return Choice(rows, size, (ceil_divide(count, size), 1, 1), {"width": width})

    if family == "gpu" and length >= _SHORT_ROW and (is_along_memory or count < _MANY_ROWS):
        wanted = largest_workgroup(target, 256 if length >= 1024 and not is_general else 32)
        return Choice(shared_rows, 1 << (wanted.bit_length() - 1), (count, 1, 1), {"width": WIDE})
    if family != "software":
        return variant(16 if target.kind == "software" else 128, 1 if family == "plain" else WIDE)
    if is_general:
        return variant(16, 1)
    # A software driver gives each core whole workgroups, so a few long rows need small ones.
    is_long = length >= 4 * _SHORT_ROW and count * length >= _LEAST_FOR_LONG_TURNS
    packs = 1 if not is_long else 2 if target.driver == "swiftshader" else 4
    choice = variant(16 if length >= _SHORT_ROW else 128, packs * WIDE)
    return choice._replace(others=lambda: [variant(size, width) for size in (16, 128) for width in (4, 8, 16)])
