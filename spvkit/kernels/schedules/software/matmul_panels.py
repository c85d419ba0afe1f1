"""Matmul for SwiftShader: each lane copies a panel of B to a local array, and multiplies each row of A by it.

There a load from an address that is known at compile time is one instruction, any other is about forty, and a value
that a loop carries is fourteen. So the multiply-adds read the panel at fixed places, and an iteration takes one row of
A and carries nothing. Each lane of a quad loads a quarter of that row, and gets the rest by quad swaps.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.ir.lengths import varies
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.schedules.heuristics import Counts, heuristics_for
from spvkit.kernels.schedules.matmul import Product, multiply_add_for, transposed
from spvkit.kernels.schedules.software.matmul_costs import LOAD_CODE, Candidate, register_by_cost
from spvkit.kernels.schedules.software.strips import Strip, place_strip, refitted, store_strip, strip_for, strips_in
from spvkit.kernels.schedules.work import Dispatch, Matmul, ceil_divide

_QUAD = 4


class Tile(NamedTuple):
    height: int
    columns: Strip
    run: int
    """The neighbouring depths that a lane loads together. It divides `k`."""
    runs: int
    """Of a panel."""
    is_transposed: bool
    divides_k: bool
    covers_k: bool
    """Whether the depth is whole panels, and whether one is enough."""
    stops_early: bool = False
    """Whether the last tile skips the rows that it lacks, where the height could not be chosen to fit."""


@sl.func
def _times_panel(row: Any, panel: Memory, dtype: DType) -> list[Scalar]:
    """`row` has this lane's runs of A. The panel is stored in the order in which the quad swaps bring the others."""
    multiply_add, depth = multiply_add_for(dtype), 0
    accs = [dtype(0)] * panel.shape[1]
    for run in row:
        for other in sl.static_range(_QUAD):
            for own in run:
                x = sl.quad_swap(own, other)
                # The driver keeps this order, and has registers for the accumulators only if each load is used at once.
                accs = [multiply_add(panel[depth, j], x, acc) for j, acc in enumerate(accs)]
                depth += 1
    return accs


@sl.func
def matmul_panels(product: Product, tile: Tile) -> None:
    m, n, k, dtype, load_a, load_b, finish, store = transposed(product) if tile.is_transposed else product
    height, (width, _), run, runs = tile[:4]
    batch, top, lane = sl.group_id(2), sl.group_id(1) * height, sl.local_id(0)
    count, end = strips_in(n, width), k // run
    columns, owned = place_strip(min(sl.global_id(0), count - 1), n, tile.columns)
    panel, rows = sl.local((runs * run, width), dtype), min(m - top, height) if tile.stops_early else height

    def or_zero(i: Scalar, load: Function) -> Scalar:
        """Past the depth both sides are zero, since either might else be infinite."""
        return load(i * run) if tile.divides_k else sl.select(i < end, load(min(i, end - 1) * run), dtype(0))

    def fill(part: Scalar) -> None:
        for at in range(runs):
            for d in range(run):
                for j, column in enumerate(columns):
                    value = or_zero(part * runs + at, lambda first: load_b(batch, first + d, column))  # noqa: B023
                    panel[(at ^ lane) * run + d, j] = value

    def products(part: Scalar, at: Scalar) -> Any:
        row, numbers = min(top + at, m - 1), [part * runs + first + lane for first in range(0, runs, _QUAD)]
        own = [[or_zero(i, lambda first, d=d: load_a(batch, row, first + d)) for d in range(run)] for i in numbers]
        return _times_panel(own, panel, dtype)

    def finish_row(row: Scalar, totals: Any) -> None:
        if (row < m) & (sl.global_id(0) < count):
            results = [finish(batch, row, column, total) for column, total in zip(columns, totals, strict=True)]
            store_strip(columns, owned, results, lambda column, value: store(batch, row, column, value))

    if tile.covers_k:
        fill(0)
        for at in range(rows):
            finish_row(top + at, products(0, at))
        return
    accs = sl.local((height, width), dtype)
    for at in range(height):
        for j in sl.static_range(width):
            accs[at, j] = dtype(0)
    for part in range(strips_in(end, runs)):
        fill(part)
        for at in range(rows):
            for j, total in enumerate(products(part, at)):
                accs[at, j] += total
    for at in range(height):
        finish_row(top + at, [accs[at, j] for j in range(width)])


def _candidates(work: Matmul) -> Iterator[Candidate]:
    device, widths = heuristics_for(work.target), range(1, 9) if work.is_static else (1, 4, 8)
    if work.is_general or device.cluster.exchange != "quad":
        return
    lengths = {run for run in (work.taps, WIDE) if work.k % run == 0 and 1 < run <= 2 * WIDE} or {1}
    for is_transposed, run, width in itertools.product((False, True), sorted(lengths), widths):
        own = work.transposed() if is_transposed else work
        # Each depth is rounded so that the panels are equally full.
        parts = {
            ceil_divide(work.k, depth) for depth in (16, 32, 64, 128, 256) if depth * width <= device.max_panel_loop
        }
        counts = {ceil_divide(work.k, part * run * _QUAD) * _QUAD for part in parts}
        heights = {ceil_divide(own.m, ceil_divide(own.m, most)) for most in (128, 512)}
        if not work.is_static:
            counts, heights = {16 // run, 64 // run}, {8, 32, 128}
        if width <= own.n and (width in (1, 2, 4, 8) or ceil_divide(own.n, width * _QUAD) <= 8):
            for runs, height in itertools.product(sorted(counts), sorted(heights)):
                yield _candidate(own, height, width, run, runs, is_transposed)


def _candidate(work: Matmul, height: int, width: int, run: int, runs: int, is_transposed: bool) -> Candidate:
    columns, parts = strip_for(work.n, width, work.is_static), ceil_divide(work.k, run * runs)
    depth, has_windows = parts * run * runs, work.taps > 1 or bool(work.line)
    tile = Tile(height, columns, run, runs, is_transposed, depth == work.k, work.is_static and parts == 1)
    of_a, of_b, results = height * depth / _QUAD, depth * width, height * width
    a_is_wide = work.a_along_k and run % WIDE == 0 and not (has_windows and is_transposed)
    b_is_wide = not work.b_along_k and columns.alignment % WIDE == 0 and (is_transposed or not has_windows)
    stores_are_wide = not is_transposed and columns.alignment % WIDE == 0
    a_ops = work.prologue * is_transposed + (not tile.divides_k)
    counts = Counts(
        multiply_adds=results * depth,
        broadcasts=height * depth,
        vector_loads=of_a * a_is_wide + of_b * b_is_wide,
        loads=of_a * (not a_is_wide) + of_b * (not b_is_wide),
        addresses=of_b,
        spills=results * (parts + 1) * (not tile.covers_k),
        iterations=height * parts,
        other_ops=of_a * a_ops + of_b * work.prologue * (not is_transposed) + results * work.epilogue,
        vector_stores=results * stores_are_wide,
        stores=results * (not stores_are_wide),
        cache_misses=(of_a if is_transposed else of_b) * has_windows,
    )
    code = run * runs * (width + 1 + (LOAD_CODE / (WIDE if a_is_wide else 1) + a_ops) / _QUAD)
    code += width * (4 * LOAD_CODE + work.epilogue)
    dispatch = Dispatch(matmul_panels, _QUAD, work.grid(height, width * _QUAD), {"tile": tile})
    return Candidate(dispatch, counts, prod(dispatch.groups), code)


def _refit(work: Matmul, dispatch: Dispatch) -> Dispatch | None:
    tile = dispatch.parameters["tile"]
    own = work.transposed() if tile.is_transposed else work
    tile = tile._replace(columns=refitted(tile.columns, own.n), stops_early=varies(own.m))
    if varies(work.k):
        run = 1 if work.k % tile.run else tile.run
        tile = tile._replace(run=run, runs=tile.runs * tile.run // run, divides_k=False, covers_k=False)
    return dispatch._replace(groups=own.grid(tile.height, tile.columns.size * _QUAD), parameters={"tile": tile})


register_by_cost("matmul_panels", _candidates, _refit)
