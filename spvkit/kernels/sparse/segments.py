"""Sums of products over the segments of a sparse tensor, with the same work for every invocation.

This is the merge path of Merrill and Garland. The entries and the ends of the segments form one sequence, in which
entry `e` of segment `s` is item `e + s`, and each invocation takes a run of it. So neither one long segment nor many
empty ones make an invocation's loops longer. What a run has of its last, unfinished segment is its carry.

`sum_runs` is launched without bounds checks, and clamps every index that comes from data.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType, uint32
from spvkit.kernels.notation import Memory, Scalar
from spvkit.kernels.sparse import Constant
from spvkit.kernels.sparse.search import first_not


class Digit(NamedTuple):
    """A dense level's share of an index, which is `entry // stride % size * step`."""

    stride: int
    size: int
    step: int


class Walk(NamedTuple):
    """What the loop is generated from. A tile is the dense levels under the last level that stores coordinates."""

    dtype: DType
    """That of the sums."""
    pack: int
    """The neighbouring entries that are read at once."""
    width: int
    """The neighbouring columns that an invocation sums."""
    tile: int = 1
    """The entries of one tile that go into one sum."""
    layers: int = 1
    """The sums that one tile goes into, as the rows of a block do. Each has invocations of its own."""
    layer_stride: int = 1
    digits: tuple[tuple[Digit, ...], ...] = ()
    """For each factor, the tile's levels along its axis."""


@sl.func
def _products(walk: Walk, values: Memory, factors: Any, entry: Scalar, layer: Scalar, column: Scalar) -> Any:
    """An entry's value times its rows of the factors, in `walk.width` columns."""
    stride = walk.layer_stride
    position = (entry // stride * walk.layers + layer) * stride + entry % stride
    products = [walk.dtype(values[position])] * walk.width
    for digits, (indices, factor, rows, columns) in zip(walk.digits, factors, strict=False):
        row = 0 if indices is None else indices[entry // walk.tile]
        for digit in digits:
            row += entry // digit.stride % digit.size * digit.step
        first = (int(min(uint32(row), uint32(rows - 1))) * columns + column) * walk.width
        products = [product * walk.dtype(factor[first + at]) for at, product in enumerate(products)]
    return products


@sl.func
def _tree_sum(terms: Any) -> Scalar:
    half = len(terms) // 2
    return _tree_sum(terms[:half]) + _tree_sum(terms[half:]) if half else terms[0]


@sl.func
def _advance(state: Any, last: Scalar, limit: Scalar, pack: int, hooks: Any, zero: Scalar) -> Any:
    """Takes the items before `last`, as long as their packs end by `limit`.

    A turn takes what one segment has of one aligned pack. It has no branch, since lanes that part ways cost a software
    driver more than the loads and the store that a branch would save.
    """
    entry, segment, totals = state
    load, end_of, store, own_row = hooks
    whole = limit // pack * pack
    while (entry + segment < last) & (entry < whole):
        base, end, room = entry // pack * pack, max(end_of(segment), entry), last - segment
        stop = min(end, base + pack, room)
        products = [load(base + at) for at in range(pack)]
        # The others are left out, not multiplied by zero, since they may be NaN.
        chosen = [(at == pack - 1 or entry - base < at + 1) & (at < stop - base) for at in range(pack)]
        totals = [
            total + _tree_sum([sl.select(chosen[at], products[at][column], zero) for at in range(pack)])
            for column, total in enumerate(totals)
        ]
        is_done = end < min(base + pack + 1, room)
        store(sl.select(is_done, min(segment, own_row), own_row), totals)
        entry, segment, totals = stop, segment + int(is_done), [sl.select(is_done, zero, total) for total in totals]
    return entry, segment, totals


def sum_runs(
    values: Memory,
    starts: Memory,
    first_indices: Memory,
    first_factor: Memory,
    second_indices: Memory,
    second_factor: Memory,
    sums: Memory,
    unfinished: Memory,
    run: int,
    columns: int,
    first_rows: int,
    second_rows: int,
    walk: Constant,
    is_vector: Constant,
) -> None:
    """Segment `s` is the entries from `starts[s]` to `starts[s + 1]`. `columns` counts in units of `walk.width`.

    `sums` gets a row for each segment, of what the run that ends it has, and after those a row for each run's carry.
    `unfinished` gets the segment that each carry belongs to.
    """
    columns = 1 if is_vector else columns
    number, share = divmod(sl.global_id(0), walk.layers * columns)
    if number >= len(unfinished):
        return
    layer, column = divmod(share, columns)
    segments, capacity, zero = len(starts) - 1, len(values) // walk.layers, walk.dtype(0)
    factors = (first_indices, first_factor, first_rows, columns), (second_indices, second_factor, second_rows, columns)
    count = sl.clip(starts[segments], 0, capacity)

    def load(entry: Scalar) -> Any:
        return _products(walk, values, factors, entry, layer, column)

    def end_of(segment: Scalar) -> Scalar:
        return starts[min(segment + 1, segments)]

    def store(row: Scalar, totals: Any) -> None:
        for at, total in enumerate(totals):
            sums[(row * walk.layers * columns + share) * walk.width + at] = total

    first = number * run
    last = first + min(run, segments + count - first)
    segment = first_not(lambda at: starts[at + 1] + at < first, min(segments, first))
    state, hooks = (first - segment, segment, [zero] * walk.width), (end_of, store, segments + number)
    if walk.pack > 1:
        state = _advance(state, last, capacity, walk.pack, (load, *hooks), zero)
    # What is left is part of a pack, and the ends of the segments after the last entry.
    _, segment, totals = _advance(state, last, capacity + 1, 1, (lambda at: load(min(at, capacity - 1)), *hooks), zero)
    store(segments + number, totals)
    if share == 0:
        unfinished[number] = segment


def add_carries(sums: Memory, unfinished: Memory) -> None:
    """The first of the runs that leave a segment unfinished adds all their carries to its sum, in order."""
    runs = len(unfinished)
    segments = len(sums) - runs
    number, column = divmod(sl.global_id(0), sums.shape[1])
    if number < runs:
        segment = unfinished[number]
        if segment < segments and (number == 0 or unfinished[number - 1] != segment):
            total, following = sums[segments + number, column], number + 1
            while following < runs and unfinished[following] == segment:
                total += sums[segments + following, column]
                following += 1
            sums[segment, column] += total
