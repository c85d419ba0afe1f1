"""Matmul for a driver that loads by address: the microkernel of a BLAS library, with a subgroup as its vector.

The lanes take neighbouring columns, which is one vector load from B. An element of A is the same in all lanes, which is
one broadcast. Loads are then so cheap that a tile small enough for the registers is the fastest.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.ir.lengths import is_universal, varies
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Scalar
from spvkit.kernels.schedules.heuristics import Counts, Heuristics, heuristics_for
from spvkit.kernels.schedules.matmul import Product, multiply_add_for, transposed
from spvkit.kernels.schedules.software.matmul_costs import LOAD_CODE, Candidate, register_by_cost
from spvkit.kernels.schedules.software.strips import Strip, place_strip, refitted, store_strip, strip_for, strips_in
from spvkit.kernels.schedules.work import Dispatch, Matmul, ceil_divide

_SUBGROUPS = 4
"""Of a workgroup. They share only the cost of starting it."""
_SPILLED = 16
_IN_FLIGHT = 8
"""Multiply-adds: two pipes of four stages. Each waits for the last to its accumulator, so fewer take as long."""


class Tile(NamedTuple):
    rows: Strip
    line: int | None
    """If given, no strip of rows crosses a multiple of it."""
    lanes: int
    vectors: int
    """Across the tile."""
    run: Strip
    """The neighbouring columns that a lane takes."""
    unrolls: tuple[int, ...]
    """Each is the depth of one loop's iteration. A loop takes what the one before it leaves."""
    is_transposed: bool
    is_packed: bool
    """Whether B may be read up to a whole number of tiles."""
    walks_down: bool
    """Whether the next tile lies below this one."""
    lengths_vary: bool = False


@sl.func
def _accumulate(k: Scalar, unrolls: Any, dtype: DType, a: Any, b: Any) -> Any:
    """`a` and `b` give their values at a depth."""
    multiply_add, done = multiply_add_for(dtype), 0
    accs = [[dtype(0)] * len(b) for _ in a]
    for unroll in unrolls:
        iterations = (k - done) // unroll
        for i in range(iterations):
            for d in sl.static_range(unroll):
                depth = done + i * unroll + d
                ys = [load(depth) for load in b]
                accs = [
                    [multiply_add(x, y, acc) for y, acc in zip(ys, line, strict=True)]
                    for x, line in ((load(depth), line) for load, line in zip(a, accs, strict=True))
                ]
        done += iterations * unroll
    return accs


@sl.func
def matmul_microkernel(product: Product, tile: Tile) -> None:
    m, n, k, dtype, load_a, load_b, finish, store = transposed(product) if tile.is_transposed else product
    line, lanes, (run, alignment) = tile.line, tile.lanes, tile.run
    batch, width, length = sl.group_id(2), tile.vectors * lanes, m if line is None else line
    number, lane = divmod(sl.global_id(0), lanes)
    across, in_line = strips_in(n, width), strips_in(length, tile.rows.size)
    down = in_line if line is None else m // line * in_line
    if number >= across * down:
        return
    band, panel = divmod(number, down)[::-1] if tile.walks_down else divmod(number, across)
    if tile.lengths_vary:
        # This changes nothing, but bounds what the compiler takes them for.
        band, panel = min(band, down - 1), min(panel, across - 1)
    rows, own_rows = place_strip(band if line is None else band % in_line, length, tile.rows)
    if line is not None:
        rows = [band // in_line * line + row for row in rows]
    first = panel * width if tile.is_packed else min(panel * (width // alignment), (n - width) // alignment) * alignment
    columns = [first + at // run * run * lanes + lane * run + at % run for at in range(tile.vectors)]
    a = [lambda depth, row=row: load_a(batch, row, depth) for row in rows]
    b = [lambda depth, column=column: load_b(batch, depth, column) for column in columns]
    accs = _accumulate(k, tile.unrolls, dtype, a, b)
    for at in sl.static_range(0, tile.vectors, alignment):
        own = columns[at : at + alignment]
        if (own[0] >= panel * width) & (own[0] < n):
            results = [
                [finish(batch, row, column, acc) for column, acc in zip(own, of_row[at : at + alignment], strict=True)]
                for row, of_row in zip(rows, accs, strict=True)
            ]

            def store_row(row: Scalar, values: Any) -> None:
                for column, value in zip(own, values, strict=True):  # noqa: B023
                    store(batch, row, column, value)

            store_strip(rows, own_rows, results, store_row)


def _candidates(work: Matmul) -> Iterator[Candidate]:
    device, lanes, is_packed = heuristics_for(work.target), work.target.subgroup_size, work.panel > 0
    if work.is_general or not (work.target.loads_by_address and lanes):
        return
    for is_transposed in (work.packs_a,) if is_packed else (False, True):
        own = work.transposed() if is_transposed else work
        line = own.line if is_transposed and own.line and WIDE <= own.line < own.m else None
        widths = [work.panel // lanes] if is_packed else [count for count in (1, 2, 3) if count * lanes <= own.n]
        depths = dict.fromkeys(_unrolls(own, most) for most in ((4, 8, 32, 48) if work.is_static else (8, 32)))
        heights = list(range(2, 9)) if work.is_static else [WIDE, 6]
        if not is_packed and own.k * own.n > device.core_cache:
            # Each strip waits for all of B anew, in steps that the processor does not foresee.
            heights = [height for height in (*heights, 8) if height <= own.m][-1:]
        for height, vectors, unrolls, down in itertools.product(heights, widths, depths, (False, True)):
            if height <= (line or own.m) and height * vectors <= device.vector_registers:
                rows = strip_for(line or own.m, height, work.is_static)
                for size in [vectors] if is_packed else range(1, 2 + (vectors == 2 and not is_transposed)):
                    run = strip_for(own.n, size, work.is_static)
                    tile = Tile(rows, line, lanes, vectors, run, unrolls, is_transposed, is_packed, down)
                    yield _candidate(own, tile, device)


def _unrolls(work: Matmul, most: int) -> tuple[int, ...]:
    """Iterations of whole windows, as near to `most` as leaves little over."""
    if not work.is_static:
        return (most,) if work.k % most == 0 else (most, WIDE) if work.k % WIDE == 0 else (most, 1)
    step = next(step for step in (work.window, work.taps, 1) if step <= 2 * most)
    lengths = range(step, max(min(most + step // 2, work.k), step) + 1, step)
    unroll = min(lengths, key=lambda length: work.k // length + (work.k % length > 0) * (1 + work.k % length / 8))
    return (unroll, work.k % unroll) if work.k % unroll else (unroll,)


def _candidate(work: Matmul, tile: Tile, device: Heuristics) -> Candidate:
    rows, line, lanes, vectors, run, unrolls, is_transposed, is_packed, walks_down, _ = tile
    k, height, width, length = work.k, rows.size, vectors * lanes, line or work.m
    tiles = work.m // length * ceil_divide(length, height) * ceil_divide(work.n, width)
    iterations, accs, has_windows = ceil_divide(k, unrolls[0]), height * vectors, work.taps > 1 or bool(work.line)
    # Neighbouring windows in one line of an image share most of their elements.
    of_a = (height + work.taps - 1) / work.taps if line else height
    addresses = k * of_a if is_transposed and has_windows else iterations * height if work.a_along_k else k
    is_gathered = not is_packed and (work.b_along_k or (has_windows and not is_transposed) or run.size > 1)
    addresses += (
        iterations if is_packed else iterations * width if work.b_along_k else k * (width if has_windows else 1)
    )
    streamed, whole = (height, work.m) if walks_down else (width, work.n)
    misses = k * streamed / device.cache_line * (whole * k > device.core_cache * work.window)
    if walks_down != is_transposed and work.m * work.n > device.core_cache:
        misses += width if is_transposed else height
    is_paired = (rows if is_transposed else run).alignment % 2 == 0
    prologue = work.prologue * (of_a if is_transposed else vectors)
    # LLVM finishes the last depths of an iteration one accumulator after the other, and so spills what they load. After
    # the loop it moves each into the branch that stores it, which spills all unless the tile is stored as one.
    spilled = iterations * min(unrolls[0], _SPILLED) * (k > unrolls[0] or not work.is_static)
    if rows.alignment < height or not work.a_along_k:
        spilled += 3 * (k % unrolls[0] + unrolls[0] * (k < 2 * unrolls[0]))
    counts = Counts(
        multiply_adds=k * max(accs, _IN_FLIGHT),
        broadcasts=k * of_a,
        vector_loads=k * vectors * (not is_gathered),
        loads=k * vectors * is_gathered,
        addresses=addresses,
        spills=spilled * accs,
        iterations=iterations + 2,
        other_ops=k * prologue + accs * work.epilogue,
        vector_stores=accs * is_paired,
        stores=accs * (not is_paired),
        cache_misses=misses,
    )
    code = sum(unrolls) * (accs + of_a + width + prologue) + accs * (LOAD_CODE + work.epilogue)
    groups = ceil_divide(tiles, _SUBGROUPS), 1, work.batches
    dispatch = Dispatch(matmul_microkernel, lanes * _SUBGROUPS, groups, {"tile": tile})
    return Candidate(dispatch, counts, tiles * work.batches, code)


def _refit(work: Matmul, dispatch: Dispatch) -> Dispatch | None:
    tile = dispatch.parameters["tile"]
    own, width = work.transposed() if tile.is_transposed else work, tile.vectors * tile.lanes
    if not (tile.is_packed or (not is_universal(own.n) and width <= own.n)):
        return None
    length = tile.line or own.m
    tile = tile._replace(
        rows=refitted(tile.rows, length), run=strip_for(own.n, tile.run.size, work.is_static), lengths_vary=True
    )
    if varies(work.k):
        tile = tile._replace(unrolls=_unrolls(own._replace(is_static=False), 8))
    tiles = own.m // length * ceil_divide(length, tile.rows.size) * ceil_divide(own.n, width)
    return dispatch._replace(groups=(ceil_divide(tiles, _SUBGROUPS), 1, work.batches), parameters={"tile": tile})


register_by_cost("matmul_microkernel", _candidates, _refit)
