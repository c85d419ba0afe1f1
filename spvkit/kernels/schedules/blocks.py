"""A small block of results for each invocation, with any reductions that they need, on software drivers.

The results are seen as planes of lines. A block is a strip of lines by a strip of each, and its loads all come before
its stores. So it reads overlapping windows and shared operands once, and transposes with wide accesses on both sides.
"""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.strips import place_braid, place_strip, store_strip, strip_for, strips_in
from spvkit.kernels.schedules.totals import Stage, begin, end, take_in

MAX_UNROLL = 32
"""The longest reduction that has no loop."""
LEAST_WORK = 1 << 16
"""The elements, or steps of reductions, that repay a block's longer compile."""
_WORK_PER_STEP = 1 << 14
"""Likewise, for each further element or step in the code."""
_MOST_STEPS = 320
_LEAST_BLOCKS = 64
_SIZES = {
    "overlapping": [(4, 8), (2, 8), (2, 4), (1, 8), (1, 4)],
    "transposing": [(4, 4)],
    "across": [(1, 8), (1, 4)],
    "along": [(1, 4), (1, 2)],
}
"""The heights and widths of blocks, the fastest first. "along" is for long rows that share an operand."""


class BlockShape(NamedTuple):
    planes: int
    lines: int
    line: int
    length: int = 1
    """Of the longest reduction."""
    taps: int = 1
    """If that runs through windows, the length of their lines."""
    walk: str = "across"
    """How neighbouring results read memory: a key of `_SIZES`."""
    is_static: bool = True

    @property
    def is_window(self) -> bool:
        """Windows come in few sizes, so even a kernel for many shapes is made for one of them."""
        return self.taps > 1 and self.length <= MAX_UNROLL


@sl.func
def _totals(stage: Stage, places: Any, earlier: Any, unroll: int) -> Any:
    """The rows of a plane all have one length."""
    length, load = stage[0](*places[0]), stage[1]

    def taken(first: Scalar, depth: int) -> Any:
        """One result after the other, since drivers keep this order and have few registers."""
        return [
            take_in(stage, run, [load(*place, first + d, *known) for d in range(depth)])
            for run, place, known in zip(runs, places, earlier, strict=True)
        ]

    runs = [begin(stage)] * len(places)
    for turn in range(length // unroll):
        runs = taken(turn * unroll, unroll)
    for leftover in range(length % unroll):
        runs = taken(length // unroll * unroll + leftover, 1)
    return [end(run) for run in runs]


@sl.func
def blocks(shape: Any, stages: Any, compute: Function, store: Function, strips: Any, order: Any, unroll: int) -> None:
    """`shape` is (planes, lines, line).

    `order` is how many neighbouring invocations take blocks that lie above each other, and how many share a braid.
    """
    (planes, lines, line), (down, along), (stack, lanes) = shape, strips, order
    rest, level = divmod(sl.global_id(0), stack)
    rest, lane = divmod(rest, lanes)
    rest, column = divmod(rest, strips_in(line, (along[0] * lanes, 1)))
    plane, band = divmod(rest, (strips_in(lines, down) + (stack - 1)) // stack)
    band = band * stack + level
    if plane < planes and band < strips_in(lines, down):
        ys, own_lines = place_strip(band, lines, down)
        xs, own_columns = (
            place_braid(column, lane, line, along[0], lanes) if lanes > 1 else place_strip(column, line, along)
        )
        places = [(plane, y, x) for y in ys for x in xs]
        known: Any = [()] * len(places)
        for stage in stages:
            known = [(*old, new) for old, new in zip(known, _totals(stage, places, known, unroll), strict=True)]
        values = [compute(*place, *totals) for place, totals in zip(places, known, strict=True)]

        def store_line(y: Scalar, own: Any) -> None:
            store_strip(xs, own_columns, own, lambda x, value: store(plane, y, x, value))

        store_strip(ys, own_lines, [values[at : at + len(xs)] for at in range(0, len(values), len(xs))], store_line)


def _span(length: int, most: int, is_static: bool) -> int:
    """The one that repeats least at the end of the axis, with a little against short ones and against odd ones."""
    spans = [span for span in range(1, min(most, length) + 1) if is_static or span in (1, WIDE, 2 * WIDE)]
    return min(spans, key=lambda span: ceil_divide(length, span) * (span + (1 if span % WIDE == 0 else 2)))


def _variant(shape: BlockShape, height: int, width: int, unroll: int, target: Target, lanes: int, stack: int) -> Choice:
    down = strip_for(shape.lines, _span(shape.lines, height, shape.is_static))
    if lanes > 1:
        span = _span(ceil_divide(shape.line, lanes), min(width, shape.line // lanes), shape.is_static)
        along = span, 1
    else:
        along = strip_for(shape.line, _span(shape.line, width, shape.is_static))
    bands = ceil_divide(shape.lines, down[0])
    stack = stack if bands >= 2 * stack else 1
    count = prod((shape.planes, ceil_divide(bands, stack), stack, ceil_divide(shape.line, along[0] * lanes), lanes))
    size = largest_workgroup(target, 64 if count >= 1024 else 16)
    parameters = {"strips": (down, along), "order": (stack, lanes), "unroll": unroll}
    return Choice(blocks, size, (ceil_divide(count, size), 1, 1), parameters)


def choose(shape: BlockShape, target: Target, by_address: bool) -> Choice:
    count, unroll = shape.planes * shape.lines * shape.line, WIDE
    if shape.is_window or (shape.is_static and shape.length <= MAX_UNROLL):
        unroll = shape.length
    elif shape.is_static and 1 < shape.taps <= 2 * WIDE:
        unroll = shape.taps
    elif shape.walk == "along":
        # Rows that lie a power of two apart evict each other from the cache, so a turn uses up a line of it.
        unroll = 4 * WIDE
    # Where sizes are push constants, simplification cannot see which loads are the same.
    is_hidden = shape.walk == "overlapping" and not (shape.is_static or shape.is_window)
    sizes = _SIZES["across" if is_hidden else shape.walk]
    # A stack reads all of each cache line that it touches.
    lanes, stack = 1, 4 if shape.walk == "transposing" else 1
    if by_address and (subgroup := target.subgroup_size):
        # The lanes then read side by side. In a braid their stores are slower, so only a long reduction gains.
        if shape.walk == "transposing":
            sizes, stack = [(2, 4)], subgroup
        elif shape.walk == "across" and shape.length > MAX_UNROLL and shape.line >= subgroup:
            lanes = subgroup
    most = min(min(count * shape.length // _WORK_PER_STEP, _MOST_STEPS) // unroll, count // _LEAST_BLOCKS)
    usual = next((size for size in sizes if prod(size) <= most), sizes[-1])
    others = dict.fromkeys([*sizes, (8, 8), (8, 4), (1, 16), (1, 1)])
    return _variant(shape, *usual, unroll, target, lanes, stack)._replace(
        others=lambda: [_variant(shape, *size, unroll, target, lanes, stack) for size in others]
    )
