"""Reductions whose rows are shared by invocations, laid out so that neighbouring ones load neighbouring vectors."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import gcd
from typing import Any

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.lengths import is_universal, typical, varies
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function
from spvkit.kernels.schedules.accumulators import Rows
from spvkit.kernels.schedules.collectives import MAX_SLOTS, Lanes, all_reduce, lanes_for, row_and_lane
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.plain.reduce_serial import SHORT_ROW, finish_row, resident_row, row_totals
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import (
    Blocks,
    Dispatch,
    Reduction,
    ceil_divide,
    largest_workgroup,
    next_power_of_two,
    vector_width,
)

_LONG_ROW = 1024
_ACROSS = 16
"""The invocations whose vectors fill a cache line, even of `float16`."""
_PER_LANE = 16
"""The elements of a row that repay combining a lane's total with the others."""
_PER_GROUP = 512
"""The invocations that hide the memory's latency, for each of `Target.busy_groups`."""
_CHUNKS = 256, 4096
_LEAST_TO_CUT = 1 << 20


def workgroup_for(target: Target, wanted: int | None = None) -> int:
    """A power of two. The default is the vendor's."""
    return 1 << largest_workgroup(target, wanted or heuristics_for(target).streaming.workgroup).bit_length() - 1


def lanes_along(target: Target, rows: int, length: int) -> int:
    """For contiguous rows: a subgroup if the row fills one, and more until the device is busy."""
    subgroup, useful = target.subgroup_size or 32, next_power_of_two(length // _PER_LANE)
    wanted = max(next_power_of_two(_PER_GROUP * target.busy_groups // rows), 32)
    return min(max(min(wanted, useful), subgroup if length >= WIDE * subgroup else 1), workgroup_for(target))


def lanes_across(target: Target, side_by_side: int, rows: int, length: int) -> int:
    """For strided rows, of which so many lie side by side: as few as keep the device busy."""
    most = max(workgroup_for(target) // min(next_power_of_two(side_by_side), _ACROSS), 1)
    wanted = next_power_of_two(_PER_GROUP * target.busy_groups // rows) if side_by_side >= _ACROSS else most
    return min(wanted, next_power_of_two(length // _PER_LANE), most)


def strided_chunk(rows: int, length: int, busy_groups: int) -> int:
    """Into chunks of what length to cut strided rows, so that all of a GPU reads them. It may be their own."""
    if not busy_groups or rows * length < _LEAST_TO_CUT:
        return length
    parts = ceil_divide(_PER_GROUP * busy_groups * WIDE // _ACROSS, rows)
    least = _CHUNKS[0] * max(_ACROSS * WIDE // next_power_of_two(rows), 1)
    chunk = max(next_power_of_two(length // parts), least)
    return length if 2 * chunk > length and length <= 4 * _CHUNKS[1] else min(chunk, _CHUNKS[1])


@sl.func
def reduce_rows(rows: Rows, lanes: Lanes, width: int, unroll: int, height: int) -> None:
    """The lanes take `height` rows together, which then share the loads of an operand such as a matrix's vector."""
    number, lane = row_and_lane(lanes)
    own = [(min(number * height + at, rows.size - 1),) for at in range(height)]
    share = lane, lanes.size, width, unroll
    known = row_totals(rows.stages, own, share, lambda totals, stage: all_reduce(totals, stage.op, lanes))
    for at, totals in enumerate(known):
        if number * height + at < rows.size:
            finish_row(rows, number * height + at, totals, lane, lanes.size, width)


def _width(work: Reduction) -> int:
    return vector_width(work.itemsize, gcd(*typical(work.lengths)), work.is_static and not work.is_chunked)


def _reads_along_rows(work: Reduction) -> bool:
    work = typical(work)
    is_long = max(work.lengths) >= (SHORT_ROW if work.is_general else 2 * _PER_LANE)
    return is_long and (work.is_contiguous or work.rows < _ACROSS)


def _matches(work: Reduction) -> bool:
    return _reads_along_rows(work) or (max(work.lengths) >= SHORT_ROW and work.rows < 128 * work.target.busy_groups)


def _settings(work: Reduction) -> Iterator[tuple[int, int, int, int]]:
    """The workgroup's size, the lanes of a row, the unroll factor and the height."""
    target, length = work.target, max(work.lengths)
    size, unroll = workgroup_for(target), 1 if work.is_general else heuristics_for(target).streaming.unroll
    if not _reads_along_rows(work):
        # More rows make longer runs in memory, but fewer workgroups.
        fitting = (n for n in (64, 32) if work.rows >= n * target.busy_groups and not work.is_general)
        yield size, size // next(fitting, _ACROSS), 1, 1
        yield from ((size, size // n, 1, 1) for size, n in product((256, 1024), (_ACROSS, 32, 64)))
    elif work.is_general:
        yield size, size if length >= _LONG_ROW else target.subgroup_size or 32, 1, 1
    else:
        shares = work.shares_operand and not work.is_chunked and work.words <= 2
        height = 2 if shares and unroll > 2 and work.rows >= 8 * target.busy_groups else 1
        lanes = lanes_along(target, work.rows // height, length)
        yield size, lanes, min(unroll, next_power_of_two(length // (WIDE * lanes) + 1) // 2 or 1), height
        for lanes, unroll in product((32, 64, 256, 1024), (2, 4, 8)):
            if lanes * unroll * WIDE <= length:
                yield from (
                    (max(size, lanes), lanes, unroll, n) for n in (1, 2, 4)[: 1 + 2 * shares] if n * unroll <= 8
                )


def _dispatch(work: Reduction, setting: tuple[int, int, int, int]) -> Dispatch:
    size, count, unroll, height = setting
    count = min(count, size := workgroup_for(work.target, size))
    lanes = lanes_for(work.target, count, work.is_basic) if _reads_along_rows(work) else Lanes(count, is_across=True)
    groups = ceil_divide(work.rows, height * size // count), 1, 1
    # Wider vectors take the place of unrolling.
    width = min(_width(work), WIDE * unroll)
    return Dispatch(
        reduce_rows, size, groups, {"lanes": lanes, "width": width, "unroll": unroll * WIDE // width, "height": height}
    )


register(Schedule("reduce_rows", "reduction", ("gpu",), _settings, _dispatch, _matches, priority=1, fits_any_size=True))


@sl.func
def reduce_resident(rows: Rows, lanes: Lanes, width: int, count: int) -> None:
    """A row that several passes need is read once, as `count` vectors for each lane."""
    row, lane = row_and_lane(lanes)
    own, share = min(row, rows.size - 1), (lane, lanes.size, width, count)
    resident_row(rows, own, row < rows.size, share, lambda totals, stage: all_reduce(totals, stage.op, lanes))


def _resident_lanes(work: Reduction) -> list[int]:
    target, length = work.target, work.lengths[0]
    device, subgroup = heuristics_for(target).streaming, target.subgroup_size or 32
    # Without vectors each element has an address and a mask of its own.
    most = device.resident // (1 if work.is_basic and work.is_aligned else 2)
    usual = max(next_power_of_two(ceil_divide(length, min(most, _PER_LANE))), subgroup * (length >= WIDE * subgroup))
    usual = min(usual, workgroup_for(target, device.largest_workgroup))

    def fits(lanes: int) -> bool:
        has_room = 4 * work.words * max(lanes, device.workgroup) * 4 // 3 <= target.max_shared_bytes
        return has_room and lanes == workgroup_for(target, lanes) and lanes <= length <= most * lanes

    return [lanes for lanes in (usual, usual // 2, usual * 2, usual * 4) if lanes and fits(lanes)]


def _is_resident(work: Reduction) -> bool:
    if varies(work.lengths) and (typical(work.lengths[0]) < SHORT_ROW or any(map(is_universal, work.lengths))):
        return False  # Each power of two needs a kernel of its own.
    has_passes = len(work.lengths) > 1 or work.columns > 1
    is_even = len(set(work.lengths)) == 1 and work.columns in (1, work.lengths[0])
    return has_passes and is_even and work.is_contiguous and not work.is_general and bool(_resident_lanes(work))


def _resident(work: Reduction, lanes: int) -> Dispatch:
    size, width = max(lanes, workgroup_for(work.target)), _width(work) if work.is_aligned else 1
    count = ceil_divide(work.lengths[0] // width, lanes)
    parameters = {"width": width, "count": count if work.is_static else next_power_of_two(count)}
    groups = ceil_divide(work.rows, size // lanes), 1, 1
    return Dispatch(reduce_resident, size, groups, {"lanes": lanes_for(work.target, lanes, work.is_basic)} | parameters)


register(Schedule("reduce_resident", "reduction", ("gpu",), _resident_lanes, _resident, _is_resident, priority=2))


@sl.func
def reduce_columns(
    shape: Any, stages: Any, compute: Function, store: Function, lanes: Lanes, width: int, unroll: int
) -> None:
    """For strided rows, as in a vector times a matrix. An invocation takes `width` neighbouring ones, as a vector."""
    (planes, lines, line), (number, lane) = shape, row_and_lane(lanes)
    count = planes * lines * (line // width)
    rest, vector = divmod(min(number, count - 1), line // width)
    places = [(*divmod(rest, lines), vector * width + part) for part in range(width)]
    share, owners = (lane, lanes.size, unroll, 1), [0] * width if len(stages) == 1 else None
    known = row_totals(stages, places, share, lambda totals, stage: all_reduce(totals, stage.op, lanes, owners))
    if lane == 0 and number < count:
        values = [compute(*place, *totals) for place, totals in zip(places, known, strict=True)]
        for place, value in zip(places, values, strict=True):
            store(*place, value)


def _column_width(work: Blocks) -> int:
    """Each result has an accumulator, so bytes go four at a time."""
    is_roomy = work.is_static and work.itemsize == 2 and work.words == 1 and work.target.registers > 64
    return 1 if work.line % WIDE else vector_width(work.itemsize, work.line, is_roomy)


def _has_columns(work: Blocks) -> bool:
    return work.is_strided and 6 * work.words * MAX_SLOTS <= work.target.max_shared_bytes


def _column_settings(work: Blocks) -> Iterator[tuple[int, int, int]]:
    """The workgroup's size, the lanes of a row, and the unroll factor."""
    vectors, size = work.line // _column_width(work), workgroup_for(work.target)
    lanes = lanes_across(work.target, vectors, work.planes * work.lines * vectors, work.length)
    yield size, lanes, heuristics_for(work.target).streaming.unroll
    for size, lanes, unroll in product((128, 256, 1024), (1, 4, 16, 64), (4, 8)):
        if size == workgroup_for(work.target, size) and 8 * lanes <= size <= 256 * lanes <= 16 * work.length:
            yield size, lanes, unroll


def _columns(work: Blocks, setting: tuple[int, int, int]) -> Dispatch:
    (size, lanes, unroll), width = setting, _column_width(work)
    groups = ceil_divide(work.planes * work.lines * work.line // width, size // lanes), 1, 1
    parameters = {"lanes": Lanes(lanes, is_across=True), "width": width, "unroll": unroll}
    return Dispatch(reduce_columns, size, groups, parameters)


register(
    Schedule(
        "reduce_columns", "blocks", ("gpu",), _column_settings, _columns, _has_columns, priority=1, fits_any_size=True
    )
)
