"""Register blocking: a small block of results for each invocation, with any reductions that they need.

A block is a strip of lines by a strip of each, and its loads all come before its stores. So it reads overlapping
windows and shared operands once, and transposes with wide accesses on both sides.
"""

from __future__ import annotations

from math import prod
from typing import Any

from spvkit import lang as sl
from spvkit.ir.lengths import is_universal, surely, typical, varies
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.accumulators import Stage, accumulate, new_accumulator, total_of
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.software.reductions import prefers_clusters
from spvkit.kernels.schedules.software.strips import (
    Strip,
    place_interleaved,
    place_strip,
    store_strip,
    strip_for,
    strips_in,
)
from spvkit.kernels.schedules.work import MAX_UNROLL, Blocks, Dispatch, ceil_divide, dispatch_1d

_LEAST_BLOCKS = 64
_SIZES = {
    "overlapping": [(4, 8), (2, 8), (2, 4), (1, 8), (1, 4)],
    "transposing": [(4, 4)],
    "across": [(1, 8), (1, 4)],
    "along": [(1, 4), (1, 2)],
}
"""The heights and widths of blocks, the fastest first."""


@sl.func
def _totals(stage: Stage, places: Any, earlier: Any, unroll: int, order: Any) -> Any:
    """The rows of a plane all have one length. `order`, if given, is that of the terms of a whole window."""
    length = stage.length(*places[0])
    if order and not stage.is_compensated:
        totals = [stage.dtype(stage.identity)] * len(places)
        for at, tap in order:
            if stage.multiply_add is None:
                totals[at] = stage.combine(totals[at], stage.load(*places[at], tap, *earlier[at]))
            else:
                totals[at] = stage.multiply_add(*places[at], tap, *earlier[at], totals[at])
        return totals

    def step(first: Scalar, depth: int) -> Any:
        """One result after the other, since drivers keep this order and have few registers."""
        return [
            accumulate(stage, acc, [stage.load(*place, first + d, *known) for d in range(depth)])
            for acc, place, known in zip(accs, places, earlier, strict=True)
        ]

    accs = [new_accumulator(stage)] * len(places)
    for i in range(length // unroll):
        accs = step(i * unroll, unroll)
    for leftover in range(length % unroll):
        accs = step(length // unroll * unroll + leftover, 1)
    return [total_of(acc) for acc in accs]


def _by_source_line(height: int, width: int, length: int, taps: int) -> list[tuple[int, int]]:
    """Each result with each tap, so that all uses of a loaded line are together, and it needs no register after."""
    terms = ((at // width + tap // taps, tap, at) for at in range(height * width) for tap in range(length))
    return [(at, tap) for _, tap, at in sorted(terms)]


@sl.func
def block_values(stages: Any, compute: Function, plane: Scalar, ys: Any, xs: Any, unroll: int, taps: int) -> Any:
    """For each line. With `taps`, the one stage is a window of `unroll` elements, in lines of that length."""
    places = [(plane, y, x) for y in ys for x in xs]
    order = _by_source_line(len(ys), len(xs), unroll, taps) if taps and len(stages) == 1 else None
    known: Any = [()] * len(places)
    for stage in stages:
        known = [(*old, new) for old, new in zip(known, _totals(stage, places, known, unroll, order), strict=True)]
    values = [compute(*place, *totals) for place, totals in zip(places, known, strict=True)]
    return [values[at : at + len(xs)] for at in range(0, len(values), len(xs))]


@sl.func
def blocked(shape: Any, stages: Any, compute: Function, store: Function, strips: Any, order: Any, steps: Any) -> None:
    """`order` is how many neighbouring invocations take blocks above each other, and how many interleave theirs."""
    (planes, lines, line), (down, along), (stack, lanes) = shape, strips, order
    rest, level = divmod(sl.global_id(0), stack)
    rest, lane = divmod(rest, lanes)
    rest, column = divmod(rest, strips_in(line, along.size * lanes))
    plane, band = divmod(rest, (strips_in(lines, down.size) + (stack - 1)) // stack)
    band = band * stack + level
    if plane < planes and band < strips_in(lines, down.size):
        ys, own_lines = place_strip(band, lines, down)
        xs, own_columns = (
            place_interleaved(column, lane, line, along.size, lanes) if lanes > 1 else place_strip(column, line, along)
        )
        values = block_values(stages, compute, plane, ys, xs, *steps)

        def store_line(y: Scalar, own: Any) -> None:
            store_strip(xs, own_columns, own, lambda x, value: store(plane, y, x, value))

        store_strip(ys, own_lines, values, store_line)


def _matches(work: Blocks) -> bool:
    return not (work.pattern == "along" and prefers_clusters(work.target, work.by_address, shares_operand=True))


def _unroll(work: Blocks) -> int:
    if work.is_window or (work.is_static and work.length <= MAX_UNROLL):
        return work.length
    if work.is_static and 1 < work.taps <= 2 * WIDE:
        return work.taps
    # Rows that lie a power of two apart evict each other from the cache, so an iteration uses up a line of it.
    return heuristics_for(work.target).cache_line if work.pattern == "along" else WIDE


def steps_for(work: Blocks) -> tuple[int, int]:
    """The last arguments of `block_values`."""
    return _unroll(work), work.taps if work.is_window and work.is_sliding else 0


def _settings(work: Blocks) -> list[tuple[int, int]]:
    device, count = heuristics_for(work.target), work.planes * work.lines * work.line
    # Where sizes are push constants, simplification cannot see which loads are the same.
    is_hidden = work.pattern == "overlapping" and not (work.is_static or work.is_window)
    sizes = _SIZES["across" if is_hidden else work.pattern]
    if work.by_address and work.pattern == "transposing":
        sizes = [(2, 4)]
    steps = min(count * work.length // device.least_per_block_step, device.max_block_steps // work.bulk)
    most = min(steps // _unroll(work), count // _LEAST_BLOCKS)
    return [next((size for size in sizes if prod(size) <= most), sizes[-1]), *sizes, (8, 8), (8, 4), (1, 16), (1, 1)]


def _has_room(size: int, length: int) -> bool:
    """A program cannot choose again for a shorter axis."""
    return size == 1 or (surely(size, length) if is_universal(length) else size <= length)


def strip_size(length: int, most: int, is_static: bool) -> int:
    """The one that repeats least at the end of the axis, with a little against short ones and against odd ones."""
    is_free = is_static and not varies(length)
    sizes = [
        size for size in range(1, most + 1) if (is_free or size in (1, WIDE, 2 * WIDE)) and _has_room(size, length)
    ]
    return min(sizes, key=lambda size: ceil_divide(typical(length), size) * (size + (1 if size % WIDE == 0 else 2)))


def dispatch_blocks(work: Blocks, setting: tuple[int, int]) -> Dispatch:
    # By address, lanes gain from reading side by side. Interleaved stores are slower, so that takes a long reduction.
    (height, width), subgroup = setting, work.target.subgroup_size if work.by_address else None
    lanes = (
        subgroup
        if subgroup
        and work.pattern == "across"
        and typical(work.length) > MAX_UNROLL
        and _has_room(subgroup, work.line)
        else 1
    )
    down = strip_for(work.lines, strip_size(work.lines, height, work.is_static))
    most = next(n for n in range(width, 0, -1) if n == 1 or _has_room(n * lanes, work.line))
    size = strip_size(ceil_divide(work.line, lanes), most, work.is_static)
    along = Strip(size, 1) if lanes > 1 else strip_for(work.line, size)
    # A stack reads all of each cache line that it touches.
    bands, stack = ceil_divide(work.lines, down.size), subgroup or 4
    stack = stack if work.pattern == "transposing" and typical(bands) >= 2 * stack else 1
    count = prod((work.planes, ceil_divide(bands, stack), stack, ceil_divide(work.line, size * lanes), lanes))
    parameters = {"strips": (down, along), "order": (stack, lanes), "steps": steps_for(work)}
    return dispatch_1d(blocked, work.target, count, 64 if typical(count) >= 1024 else 16, **parameters)


register(Schedule("blocked", "blocks", ("software",), _settings, dispatch_blocks, _matches, fits_any_size=True))
