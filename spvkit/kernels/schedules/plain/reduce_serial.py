"""Reductions with a row for each invocation, and the loops over a row that the other reductions also use."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.accumulators import Rows, Stage, accumulate, new_accumulator, total_of, tree_reduce
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.plain.elementwise import store_all
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Reduction, dispatch_1d

SHORT_ROW = 64


@sl.func
def _share(total: Scalar, lane: Scalar, lanes: int) -> Scalar:
    """How many of the items lane, lane + lanes, ... are below `total`."""
    return (total - lane + (lanes - 1)) // lanes


@sl.func
def over_row(length: Scalar, share: Any, step: Function, accs: Any) -> Any:
    """Runs accs = step(accs, columns) on a lane's share of a row: `unroll` vectors at a time, one, then leftovers."""
    lane, lanes, width, unroll = share
    vectors, done = length // width, 0
    if unroll > 1:
        done = vectors // (lanes * unroll) * (lanes * unroll)
        for i in range(vectors // (lanes * unroll)):
            firsts = [((i * unroll + vector) * lanes + lane) * width for vector in range(unroll)]
            accs = step(accs, [first + part for first in firsts for part in range(width)])
    for i in range(_share(vectors - done, lane, lanes)):
        accs = step(accs, [(done + i * lanes + lane) * width + part for part in range(width)])
    if width > 1:
        for leftover in range(_share(length % width, lane, lanes)):
            accs = step(accs, [vectors * width + leftover * lanes + lane])
    return accs


@sl.func
def row_totals(stages: Any, rows: Any, share: Any, over_lanes: Function) -> Any:
    """For each of these rows, which have one length, its totals. over_lanes(totals, stage) combines those of all lanes.

    A row is a tuple of indices. `share` is this lane, the row's lanes, the width of a vector, and an unroll factor.
    """

    def totals_of(stage: Stage, earlier: Any) -> Any:
        def step(accs: Any, columns: Any) -> Any:
            return [
                accumulate(stage, acc, [stage.load(*row, at, *own) for at in columns])
                for acc, row, own in zip(accs, rows, earlier, strict=True)
            ]

        accs = over_row(stage.length(*rows[0]), share, step, [new_accumulator(stage)] * len(rows))
        return over_lanes([total_of(acc) for acc in accs], stage)

    known: Any = [()] * len(rows)
    for stage in stages:
        known = [(*old, new) for old, new in zip(known, totals_of(stage, known), strict=True)]
    return known


@sl.func
def finish_row(rows: Rows, row: Scalar, totals: Any, lane: Scalar, lanes: int, width: int) -> None:
    """Computes and stores this lane's share of a row's results."""
    _, columns, _, compute, store = rows

    def vector(first: Scalar, width: int) -> None:
        places = [first + part for part in range(width)]
        store_all(places, lambda at: compute(row, at, *totals), lambda at, value: store(row, at, value))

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
def resident_row(rows: Rows, row: Scalar, is_own: Scalar, share: Any, over_lanes: Function) -> None:
    """The row stays in registers, so `share` must cover it without a loop, and every stage must have its length.

    The stages then share their loads and arithmetic: a softmax reads each element once, and takes one exponential.
    """
    lane, lanes, width, count = share
    vectors, own = rows.stages[0].length(row) // width, [at * lanes + lane for at in range(count)]
    places = [[min(vector, vectors - 1) * width + part for part in range(width)] for vector in own]
    totals: Any = ()
    for stage in rows.stages:
        partials = [tree_reduce([stage.load(row, at, *totals) for at in vector], stage.combine) for vector in places]
        identity = stage.dtype(stage.identity)
        partials = [sl.select(vector < vectors, part, identity) for vector, part in zip(own, partials, strict=True)]
        totals = (*totals, *over_lanes([tree_reduce(partials, stage.combine)], stage))
    if rows.columns is None:
        if is_own:
            finish_row(rows, row, totals, lane, lanes, 1)
        return
    values = [[rows.compute(row, at, *totals) for at in vector] for vector in places]
    for vector, columns, results in zip(own, places, values, strict=True):
        if is_own and vector < vectors:
            for at, value in zip(columns, results, strict=True):
                rows.store(row, at, value)


@sl.func
def reduce_serial(rows: Rows, width: int) -> None:
    row = sl.global_id(0)
    if row < rows.size:
        (totals,) = row_totals(rows.stages, [(row,)], (0, 1, width, 1), lambda totals, stage: totals)
        finish_row(rows, row, totals, 0, 1, width)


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


register(Schedule("reduce_serial", "reduction", FAMILIES, _settings, _dispatch, fits_any_size=True))
