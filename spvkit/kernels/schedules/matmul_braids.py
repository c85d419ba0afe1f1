"""Matmul for a driver that loads by address: the classic kernel of a CPU library, with a subgroup as its vector.

The lanes take neighbouring columns, a braid, which is one vector load from B. An element of A is the same in all
lanes, which is one broadcast. Loads are then so cheap that a tile small enough for the registers is the fastest.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide
from spvkit.kernels.schedules.matmul_counts import LOAD_CODE, Candidate, Counts
from spvkit.kernels.schedules.matmul_edges import flipped
from spvkit.kernels.schedules.matmul_plain import multiply_add_for
from spvkit.kernels.schedules.strips import place_strip, store_strip, strip_for, strips_in

_SUBGROUPS = 4
"""Of a workgroup. They share only the cost of starting it."""
_MOST_SUMS = 16
"""The registers of AVX2, the fewest that such a driver is likely to have."""
_SPILLED = 16
_LINE = 16
_CACHED = 1 << 17
"""The elements in a line of the processor's cache, and those that stay in a core's own."""


@sl.func
def _sums(k: Scalar, unrolls: Any, dtype: DType, a: Any, b: Any) -> Any:
    """`a` and `b` give their values at a depth. Each length of turn takes what the one before it leaves."""
    multiply_add, done = multiply_add_for(dtype), 0
    totals = [[dtype(0)] * len(b) for _ in a]
    for unroll in unrolls:
        turns = (k - done) // unroll
        for turn in range(turns):
            for d in sl.static_range(unroll):
                depth = done + turn * unroll + d
                ys = [load(depth) for load in b]
                totals = [
                    [multiply_add(x, y, total) for y, total in zip(ys, line, strict=True)]
                    for x, line in ((load(depth), line) for load, line in zip(a, totals, strict=True))
                ]
        done += turns * unroll
    return totals


@sl.func
def matmul_braids(
    m: Scalar,
    n: Scalar,
    k: Scalar,
    dtype: DType,
    load_a: Function,
    load_b: Function,
    finish: Function,
    store: Function,
    tile: Any,
    line: Scalar,
    layout: Any,
) -> None:
    """`tile` is a strip of rows, the lanes of a braid, the braids, and the lengths of turns.

    No strip crosses a multiple of `line`, if that is given. `layout` says whether the product is transposed, whether
    B may be read up to a whole number of tiles, and whether one tile follows another downwards. It ends with the
    neighbouring columns that a lane takes, and a number that divides both them and `n`.
    """
    (strip, lanes, span, unrolls), (is_flipped, is_packed, walks_down, run, grain) = tile, layout
    if is_flipped:
        (m, n), (load_a, load_b, finish, store) = (n, m), flipped(load_a, load_b, finish, store)
    batch, width, length = sl.group_id(2), span * lanes, m if line is None else line
    number, lane = divmod(sl.global_id(0), lanes)
    across, in_line = (n + (width - 1)) // width, strips_in(length, strip)
    down = in_line if line is None else m // line * in_line
    if number >= across * down:
        return
    band, panel = divmod(number, down)[::-1] if walks_down else divmod(number, across)
    rows, own_rows = place_strip(band if line is None else band % in_line, length, strip)
    if line is not None:
        rows = [band // in_line * line + row for row in rows]
    first = panel * width if is_packed else min(panel * (width // grain), (n - width) // grain) * grain
    columns = [first + at // run * run * lanes + lane * run + at % run for at in range(span)]
    totals = _sums(
        k,
        unrolls,
        dtype,
        [lambda depth, row=row: load_a(batch, row, depth) for row in rows],
        [lambda depth, column=column: load_b(batch, depth, column) for column in columns],
    )
    for at in sl.static_range(0, span, grain):
        own = columns[at : at + grain]
        if (own[0] >= panel * width) & (own[0] < n):
            results = [
                [finish(batch, row, column, total) for column, total in zip(own, sums[at : at + grain], strict=True)]
                for row, sums in zip(rows, totals, strict=True)
            ]

            def store_row(row: Scalar, values: Any) -> None:
                for column, value in zip(own, values, strict=True):  # noqa: B023
                    store(batch, row, column, value)

            store_strip(rows, own_rows, results, store_row)


class _Tile(NamedTuple):
    height: int
    lanes: int
    span: int
    run: int
    unrolls: tuple[int, ...]
    is_flipped: bool
    walks_down: bool


def candidates(shape: MatmulShape, target: Target) -> Iterator[Candidate]:
    lanes = target.subgroup_size
    assert lanes
    for is_flipped in (shape.packs_a,) if shape.panel else (False, True):
        own = shape.flipped() if is_flipped else shape
        spans = [shape.panel // lanes] if shape.panel else [span for span in (1, 2, 3) if span * lanes <= own.n]
        unrolls = dict.fromkeys(_unrolls(own, most) for most in ((4, 8, 32, 48) if shape.is_static else (8, 32)))
        heights = list(range(2, 9)) if shape.is_static else [WIDE, 6]
        if not shape.panel and own.k * own.n > _CACHED:
            # Each strip waits for all of B anew, in steps that the processor does not foresee.
            heights = [height for height in (*heights, 8) if height <= own.m][-1:]
        for height, span, turns, walks_down in product(heights, spans, unrolls, (False, True)):
            if height <= _line(own, is_flipped) and height * span <= _MOST_SUMS:
                for run in [span] if shape.panel else range(1, 2 + (span == 2 and not is_flipped)):
                    yield _candidate(own, _Tile(height, lanes, span, run, turns, is_flipped, walks_down))


def _line(shape: MatmulShape, is_flipped: bool) -> int:
    """The rows among which strips are placed."""
    return shape.line if is_flipped and shape.line and shape.line >= WIDE else shape.m


def _unrolls(shape: MatmulShape, most: int) -> tuple[int, ...]:
    """Turns of whole windows, as near to `most` as leaves little over."""
    if not shape.is_static:
        return (most,) if shape.k % most == 0 else (most, WIDE) if shape.k % WIDE == 0 else (most, 1)
    step = next(step for step in (shape.window, shape.taps, 1) if step <= 2 * most)
    lengths = range(step, max(min(most + step // 2, shape.k), step) + 1, step)
    unroll = min(lengths, key=lambda length: shape.k // length + (shape.k % length > 0) * (1 + shape.k % length / 8))
    return (unroll, shape.k % unroll) if shape.k % unroll else (unroll,)


def _candidate(shape: MatmulShape, tile: _Tile) -> Candidate:
    (height, lanes, span, run, unrolls, is_flipped, walks_down), k = tile, shape.k
    line, width = _line(shape, is_flipped), span * lanes
    tiles = shape.m // line * ceil_divide(line, height) * ceil_divide(shape.n, width)
    strip, grain = strip_for(line, height, shape.is_static), strip_for(shape.n, run, shape.is_static)[1]
    turns, sums, taps = k // unrolls[0] + (k % unrolls[0] > 0), height * span, shape.taps
    has_windows = shape.taps > 1 or bool(shape.line)
    # Neighbouring windows in one line of an image share most of their elements.
    of_a = (height + taps - 1) / taps if line < shape.m else height
    addresses = k * of_a if is_flipped and has_windows else turns * height if shape.a_along_k else k
    is_gathered = not shape.panel and (shape.b_along_k or (has_windows and not is_flipped) or run > 1)
    addresses += turns if shape.panel else turns * width if shape.b_along_k else k * (width if has_windows else 1)
    streamed, whole = (height, shape.m) if walks_down else (width, shape.n)
    misses = k * streamed / _LINE * (whole * k > _CACHED * shape.window)
    misses += (walks_down != is_flipped) * (width if is_flipped else height) * (shape.m * shape.n > _CACHED)
    is_paired = (strip[1] if is_flipped else grain) % 2 == 0
    prologue = shape.prologue * (of_a if is_flipped else span)
    # LLVM finishes the last depths of a loop's turn one sum after the other, and so spills what they load. After the
    # loop it moves each sum into the branch that stores it, which spills all unless the tile is stored as one.
    spilled = turns * min(unrolls[0], _SPILLED) * (k > unrolls[0] or not shape.is_static)
    if strip[1] < height or not shape.a_along_k:
        spilled += 3 * (k % unrolls[0] + unrolls[0] * (k < 2 * unrolls[0]))
    counts = Counts(
        multiply_adds=k * sums,
        exchanges=k * of_a,
        wide_loads=k * span * (not is_gathered),
        loads=k * span * is_gathered,
        addresses=addresses,
        carries=spilled * sums,
        turns=turns + 2,
        other_ops=k * prologue + sums * shape.epilogue,
        wide_stores=sums * is_paired,
        stores=sums * (not is_paired),
        misses=misses,
    )
    code = sum(unrolls) * (sums + of_a + span * lanes + prologue) + sums * (LOAD_CODE + shape.epilogue)
    parameters = {
        "tile": (strip, lanes, span, unrolls),
        "line": line if line < shape.m else None,
        "layout": (is_flipped, shape.panel > 0, walks_down, run, grain),
    }
    groups = ceil_divide(tiles, _SUBGROUPS), 1, shape.batches
    choice = partial(Choice, matmul_braids, lanes * _SUBGROUPS, groups, parameters)
    return Candidate("braids", counts.times(tiles * shape.batches), groups[0] * shape.batches, code, choice)
