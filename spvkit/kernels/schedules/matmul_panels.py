"""Matmul for SwiftShader: each lane holds a panel of B, and the rows of A stream past it.

There a load from an address that is known at compile time is one instruction, any other is about forty, and a sum that
a loop carries is fourteen. So B goes once into a local array, from which the multiply-adds read it at fixed places. A
turn takes one row of A, of which each lane of a quad loads a quarter, and carries nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import prod
from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide
from spvkit.kernels.schedules.matmul_counts import LOAD_CODE, Candidate, Counts
from spvkit.kernels.schedules.matmul_edges import flipped
from spvkit.kernels.schedules.matmul_plain import multiply_add_for
from spvkit.kernels.schedules.strips import place_strip, store_strip, strip_for, strips_in
from spvkit.kernels.schedules.teams import from_teammate

QUAD = 4
_MOST_HELD = 1024
"""A turn with more multiply-adds than this outgrows the processor's instruction caches."""


@sl.func
def _times_panel(row: Any, panel: Memory, dtype: DType) -> list[Scalar]:
    """`row` has this lane's runs of A. The panel has each teammate's run where that teammate's turn comes."""
    multiply_add, span, depth = multiply_add_for(dtype), panel.shape[1], 0
    totals = [dtype(0)] * span
    for run in row:
        for teammate in sl.static_range(QUAD):
            for own in run:
                x = from_teammate(own, teammate, "quad")
                # The driver keeps this order, and has registers for the sums only if each load is used at once.
                totals = [multiply_add(panel[depth, j], x, total) for j, total in enumerate(totals)]
                depth += 1
    return totals


@sl.func
def matmul_panels(
    m: Scalar,
    n: Scalar,
    k: Scalar,
    dtype: DType,
    load_a: Function,
    load_b: Function,
    finish: Function,
    store: Function,
    tile: Any,
    depths: Any,
    is_flipped: bool,
) -> None:
    """`tile` is the rows of a workgroup, and a strip.

    `depths` is the length of a run, which divides `k`, and the runs of a panel. Then come whether panels divide
    `k` too, and whether one is deep enough.
    """
    if is_flipped:
        (m, n), (load_a, load_b, finish, store) = (n, m), flipped(load_a, load_b, finish, store)
    (height, strip), (run, held, is_whole, is_shallow) = tile, depths
    batch, top, span, seat = sl.group_id(2), sl.group_id(1) * height, strip[0], sl.local_id(0)
    count, runs = strips_in(n, strip), k // run
    columns, owned = place_strip(min(sl.global_id(0), count - 1), n, strip)
    panel = sl.local((held * run, span), dtype)

    def or_zero(number: Scalar, load: Function) -> Scalar:
        """Past the depth both sides are zero, since either might else be infinite."""
        return load(number * run) if is_whole else sl.select(number < runs, load(min(number, runs - 1) * run), dtype(0))

    def fill(part: Scalar) -> None:
        for at in range(held):
            for d in range(run):
                for j, column in enumerate(columns):
                    value = or_zero(part * held + at, lambda first: load_b(batch, first + d, column))  # noqa: B023
                    panel[(at ^ seat) * run + d, j] = value

    def products(part: Scalar, at: Scalar) -> Any:
        row, numbers = min(top + at, m - 1), [part * held + first + seat for first in range(0, held, QUAD)]
        own = [[or_zero(i, lambda first, d=d: load_a(batch, row, first + d)) for d in range(run)] for i in numbers]
        return _times_panel(own, panel, dtype)

    def finish_row(row: Scalar, totals: Any) -> None:
        if (row < m) & (sl.global_id(0) < count):
            results = [finish(batch, row, column, total) for column, total in zip(columns, totals, strict=True)]
            store_strip(columns, owned, results, lambda column, value: store(batch, row, column, value))

    if is_shallow:
        fill(0)
        for at in range(height):
            finish_row(top + at, products(0, at))
        return
    sums = sl.local((height, span), dtype)
    for at in range(height):
        for j in sl.static_range(span):
            sums[at, j] = dtype(0)
    for part in range((runs + (held - 1)) // held):
        fill(part)
        for at in range(height):
            for j, total in enumerate(products(part, at)):
                sums[at, j] += total
    for at in range(height):
        finish_row(top + at, [sums[at, j] for j in range(span)])


def candidates(shape: MatmulShape) -> Iterator[Candidate]:
    runs = {run for run in (shape.taps, WIDE) if shape.k % run == 0 and 1 < run <= 2 * WIDE} or {1}
    for is_flipped, run, span in product((False, True), sorted(runs), range(1, 9) if shape.is_static else (1, 4, 8)):
        own = shape.flipped() if is_flipped else shape
        # Each depth is rounded so that the panels are equally full.
        parts = {ceil_divide(shape.k, depth) for depth in (16, 32, 64, 128, 256) if depth * span <= _MOST_HELD}
        helds = {ceil_divide(shape.k, part * run * QUAD) * QUAD for part in parts}
        heights = {ceil_divide(own.m, ceil_divide(own.m, most)) for most in (128, 512)}
        if not shape.is_static:
            helds, heights = {16 // run, 64 // run}, {8, 32, 128}
        if span <= own.n and (span in (1, 2, 4, 8) or ceil_divide(own.n, span * QUAD) <= 8):
            for held, height in product(sorted(helds), sorted(heights)):
                yield _candidate(own, height, span, run, held, is_flipped)


def _candidate(shape: MatmulShape, height: int, span: int, run: int, held: int, is_flipped: bool) -> Candidate:
    strip, parts = strip_for(shape.n, span, shape.is_static), ceil_divide(shape.k, run * held)
    depth, is_shallow = parts * run * held, shape.is_static and parts == 1
    has_windows, is_whole = shape.taps > 1 or bool(shape.line), depth == shape.k
    of_a, of_b, results = height * depth / QUAD, depth * span, height * span
    a_is_wide = shape.a_along_k and run % WIDE == 0 and not (has_windows and is_flipped)
    b_is_wide = not shape.b_along_k and strip[1] % WIDE == 0 and (is_flipped or not has_windows)
    stores_are_wide = not is_flipped and strip[1] % WIDE == 0
    a_ops = shape.prologue * is_flipped + (not is_whole)
    counts = Counts(
        multiply_adds=results * depth,
        exchanges=height * depth,
        wide_loads=of_a * a_is_wide + of_b * b_is_wide,
        loads=of_a * (not a_is_wide) + of_b * (not b_is_wide),
        addresses=of_b,
        carries=results * (parts + 1) * (not is_shallow),
        turns=height * parts,
        other_ops=of_a * a_ops + of_b * shape.prologue * (not is_flipped) + results * shape.epilogue,
        wide_stores=results * stores_are_wide,
        stores=results * (not stores_are_wide),
        misses=of_a * has_windows * is_flipped + of_b * has_windows * (not is_flipped),
    )
    code = run * held * (span + 1 + (LOAD_CODE / (WIDE if a_is_wide else 1) + a_ops) / QUAD)
    code += span * (4 * LOAD_CODE + shape.epilogue)
    parameters = {"tile": (height, strip), "depths": (run, held, is_whole, is_shallow), "is_flipped": is_flipped}
    groups = ceil_divide(shape.n, span * QUAD), ceil_divide(shape.m, height), shape.batches
    choice = partial(Choice, matmul_panels, QUAD, groups, parameters)
    return Candidate("panels", counts.times(prod(groups)), prod(groups), code, choice)
