"""Running totals of rows that invocations share. They go through a row tile by tile, and carry its total along."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.accumulators import Stage, tree_reduce
from spvkit.kernels.schedules.collectives import Lanes, exclusive_scan, lanes_for, row_and_lane
from spvkit.kernels.schedules.gpu.reductions import lanes_across, workgroup_for
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.plain.reduce_serial import SHORT_ROW
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Scan, ceil_divide, next_power_of_two
from spvkit.lang import native

HEADROOM = 2.0**32
"""Floats that are divided by this can be summed in any order without overflow."""


@sl.func
def _scaled(x: Scalar) -> Scalar:
    """A driver would take a plain factor out of the sum."""
    return native.exact_multiply(x, x.dtype(1 / HEADROOM))


@sl.func
def scan_tiles(
    count: Scalar, longest: Scalar, stage: Stage, start: Function, store: Function, lanes: Lanes, width: int, each: int
) -> None:
    """In a tile, a lane takes `each` neighbouring vectors of `width`."""
    number, lane = row_and_lane(lanes)
    row, combine, identity = min(number, count - 1), stage.combine, stage.dtype(stage.identity)
    vectors, carry = stage.length(row) // width, start(row)
    # A sum out of order may overflow where the running sum does not, so a scaled one goes along.
    guards_overflow = stage.op == "add" and stage.dtype.is_float

    def continued(carry: Scalar, totals: Any) -> Scalar:
        total = combine(carry, totals[0])
        if guards_overflow:
            return sl.select(sl.isfinite(total), total, (_scaled(carry) + totals[1]) * HEADROOM)
        return total

    for tile in range((longest // width + (lanes.size * each - 1)) // (lanes.size * each)):
        own = [(tile * lanes.size + lane) * each + at for at in range(each)]
        loaded = [[stage.load(row, min(at, vectors - 1) * width + part) for part in range(width)] for at in own]
        values = [sl.select(at < vectors, x, identity) for at, vector in zip(own, loaded, strict=True) for x in vector]
        copies = [values, [_scaled(x) for x in values]] if guards_overflow else [values]
        before, totals = exclusive_scan([tree_reduce(copy, combine) for copy in copies], stage.op, lanes)
        running = [continued(carry, before)]
        for value in values:
            running = [*running, combine(running[-1], value)]
        for at, vector in enumerate(own):
            if number < count and vector < vectors:
                for part in sl.static_range(width):
                    store(row, vector * width + part, running[at * width + part + 1])
        carry = continued(carry, totals)
        if lanes.uses_shared:
            sl.barrier()


def _matches(work: Scan) -> bool:
    """Floats are multiplied in order, since a part might overflow and then meet a zero."""
    is_ordered = work.op == "multiply" and work.dtype.part.is_float
    return work.length >= SHORT_ROW and not is_ordered


def _is_across(work: Scan) -> bool:
    return work.is_strided and work.rows >= 16


def _settings(work: Scan) -> Iterator[tuple[int, int]]:
    """The lanes of a row, and the elements that each takes at a time."""
    target, size = work.target, workgroup_for(work.target)
    each = 2 * WIDE if work.dtype.is_basic and heuristics_for(target).streaming.unroll > 1 else WIDE
    if _is_across(work):
        yield size // 16 if work.is_general else lanes_across(target, work.rows, work.rows, work.length), each
    elif work.is_general:
        yield size if work.length >= 1024 else min(target.subgroup_size or 32, size), each
    else:
        yield min(next_power_of_two(work.length // each), size), each
    lanes = (4, 16) if _is_across(work) else (32, 64, 256, 512)
    yield from ((n, each) for n in lanes for each in (4, 8, 16) if n == workgroup_for(target, n) <= work.length // each)


def _dispatch(work: Scan, setting: tuple[int, int]) -> Dispatch:
    (count, each), target, width = setting, work.target, WIDE if work.is_aligned else 1
    lanes = Lanes(count, is_across=True) if _is_across(work) else lanes_for(target, count, work.dtype.is_basic)
    size = max(count, workgroup_for(target))
    groups = ceil_divide(work.rows, size // count), 1, 1
    return Dispatch(scan_tiles, size, groups, {"lanes": lanes, "width": width, "each": each // width})


register(Schedule("scan_tiles", "scan", ("gpu",), _settings, _dispatch, _matches, priority=1, fits_any_size=True))
