"""Reductions in which the invocations that share a row combine their totals in a tree, in shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.schedules.accumulators import Rows
from spvkit.kernels.schedules.plain.reduce_serial import SHORT_ROW, finish_row, partial_total
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Reduction, ceil_divide, largest_workgroup

LONG_ROW = 1024
"""From this length on, a row has a whole large workgroup."""
_CACHE_LINE = 16
"""In words."""


@sl.func
def reduce_workgroup(rows: Rows, height: int) -> None:
    """A workgroup has `height` rows. Neighbouring invocations take neighbouring ones, so strided rows coalesce."""
    own, lanes = sl.local_id(0), sl.workgroup_size(0) // height
    lane, place = divmod(own, height)
    row = sl.group_id(0) * height + place
    is_there = height == 1 or row < rows.size
    totals: Any = ()
    for stage in rows.stages:
        tree = sl.shared(lanes * height, stage.dtype)
        tree[own] = partial_total(stage, row, totals, lane, lanes, WIDE) if is_there else stage.dtype(stage.identity)
        sl.barrier()
        for level in sl.static_range(1, lanes.bit_length()):
            if lane < lanes >> level:
                tree[own] = stage.combine(tree[own], tree[own + (lanes >> level) * height])
            sl.barrier()
        totals = (*totals, tree[place])
    if is_there:
        finish_row(rows, row, totals, lane, lanes, WIDE)


def reads_along_rows(work: Reduction) -> bool:
    """Whether neighbouring invocations should take neighbouring elements of one row."""
    return max(work.lengths) >= SHORT_ROW and (work.is_contiguous or work.rows < _CACHE_LINE)


def _matches(work: Reduction) -> bool:
    return reads_along_rows(work) or (max(work.lengths) >= SHORT_ROW and work.rows < 128 * work.target.busy_groups)


def _settings(work: Reduction) -> Iterator[tuple[int, int]]:
    if reads_along_rows(work):
        yield 256 if max(work.lengths) >= LONG_ROW and not work.is_general else 32, 1
        yield from product((32, 128, 256, 1024), [1])
    else:
        # More rows make longer runs in memory, but fewer workgroups.
        yield from ((256, n) for n in (64, 32) if work.rows >= n * work.target.busy_groups and not work.is_general)
        yield from product((256, 1024), (_CACHE_LINE, 32, 64))


def _dispatch(work: Reduction, setting: tuple[int, int]) -> Dispatch:
    size, height = 1 << largest_workgroup(work.target, setting[0]).bit_length() - 1, setting[1]
    return Dispatch(reduce_workgroup, size, (ceil_divide(work.rows, height), 1, 1), {"height": height})


register(Schedule("reduce_workgroup", "reduction", ("gpu",), _settings, _dispatch, _matches, priority=1))
