"""Reductions with a row for each invocation, and the loops over a row that the other reductions also use."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.accumulators import Rows, Stage, accumulate, new_accumulator, total_of
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.plain.elementwise import store_vector
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Reduction, dispatch_1d

SHORT_ROW = 64


@sl.func
def _share(total: Scalar, lane: Scalar, lanes: int) -> Scalar:
    """How many of the items lane, lane + lanes, ... are below `total`."""
    return (total - lane + (lanes - 1)) // lanes


@sl.func
def _partial_total(stage: Stage, row: Scalar, totals: Any, lane: Scalar, lanes: int, width: int) -> Scalar:
    """Reduces this lane's share of a row: vectors of `width`, then leftovers."""
    length, load, acc = stage.length(row), stage.load, new_accumulator(stage)
    for i in range(_share(length // width, lane, lanes)):
        first = (i * lanes + lane) * width
        acc = accumulate(stage, acc, [load(row, first + part, *totals) for part in range(width)])
    if width > 1:
        for leftover in range(_share(length % width, lane, lanes)):
            acc = accumulate(stage, acc, [load(row, length // width * width + leftover * lanes + lane, *totals)])
    return total_of(acc)


@sl.func
def finish_row(rows: Rows, row: Scalar, totals: Any, lane: Scalar, lanes: int, width: int) -> None:
    """Computes and stores this lane's share of a row's results."""
    _, columns, _, compute, store = rows

    def vector(first: Scalar, width: int) -> None:
        store_vector(first, width, lambda at: compute(row, at, *totals), lambda at, value: store(row, at, value))

    if columns is None:
        if lane == 0:
            vector(0, 1)
        return
    for i in range(_share(columns // width, lane, lanes)):
        vector((i * lanes + lane) * width, width)
    if width > 1:
        for leftover in range(_share(columns % width, lane, lanes)):
            vector(columns // width * width + leftover * lanes + lane, 1)


@sl.func
def reduce_row(rows: Rows, row: Scalar, is_there: Scalar, share: Any, over_lanes: Function) -> None:
    """`share` is this lane, the row's lanes and a width. over_lanes(total, stage) combines the totals of all lanes."""
    totals: Any = ()
    for stage in rows.stages:
        # Vulkan brings a subgroup's lanes together again only where the whole workgroup runs, so no branch holds this.
        own = _partial_total(stage, row, totals, *share) if is_there else stage.dtype(stage.identity)
        totals = (*totals, over_lanes(own, stage))
    if is_there:
        finish_row(rows, row, totals, *share)


@sl.func
def reduce_serial(rows: Rows, width: int) -> None:
    row = sl.global_id(0)
    if row < rows.size:
        reduce_row(rows, row, True, (0, 1, width), lambda total, stage: total)


def _settings(work: Reduction) -> Iterator[tuple[int, int]]:
    device, length = heuristics_for(work.target), max(work.lengths)
    if work.family != "software":
        yield device.serial_workgroup, 1 if work.family == "plain" else WIDE
    elif work.is_general:
        yield 16, 1
    else:
        is_long = length >= 4 * SHORT_ROW and work.rows * length >= device.least_for_unrolling
        yield 16 if length >= SHORT_ROW else 128, WIDE * (device.long_row_vectors if is_long else 1)
    yield from product((16, 128), (4, 8, 16))


def _dispatch(work: Reduction, setting: tuple[int, int]) -> Dispatch:
    size, width = setting
    return dispatch_1d(reduce_serial, work.target, work.rows, size, width=width)


register(Schedule("reduce_serial", "reduction", FAMILIES, _settings, _dispatch))
