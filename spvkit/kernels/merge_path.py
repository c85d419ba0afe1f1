"""Sums of products over the segments of a sparse tensor, with the same work for every invocation.

This is the merge path of Merrill and Garland. The entries and the ends of the segments form one sequence, in which
entry `e` of segment `s` is item `e + END_WEIGHT * s`, and each invocation takes a run of it. So neither one long
segment nor many empty ones make an invocation's loops longer. What a run has of its last, unfinished segment is its
carry.

`sum_runs` is launched without bounds checks, and clamps every index that comes from data.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType, uint32
from spvkit.kernels.notation import Constant, Function, Memory, Scalar
from spvkit.kernels.searching import first_not
from spvkit.lang import native

END_WEIGHT = 2
"""The entries that the end of a segment counts as, so that runs of short and of long segments take about as long."""


class Digit(NamedTuple):
    """A dense level's share of an index, which is `entry // stride % size * step`."""

    stride: int
    size: int
    step: int


class Factor(NamedTuple):
    """A matrix, of which each entry takes one row: that of its tile's index, if it has any, and its own digits."""

    matrix: Any
    indices: Any
    digits: tuple[Digit, ...]


def factors_of(arrays: Iterable[Any], indexed: Sequence[int], digits: Sequence[int]) -> Iterator[Factor]:
    """From the op's last operands and its attributes. There a digit is four numbers, starting with its factor."""
    arrays = iter(arrays)
    for number, has_indices in enumerate(indexed):
        own = (Digit(*digits[at + 1 : at + 4]) for at in range(0, len(digits), 4) if digits[at] == number)
        yield Factor(next(arrays), next(arrays) if has_indices else None, tuple(own))


class Walk(NamedTuple):
    """What the loop is generated from. A tile is the dense levels under the last level that stores coordinates."""

    dtype: DType
    """That of the sums."""
    vector: int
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
    window_vector: int = 0
    """Unless 0, the vector with which a subgroup takes its runs as one, on a target where that pays.

    It needs one column, one layer, and runs that fill their workgroups.
    """


class _State(NamedTuple):
    """Where a run stands."""

    entry: Scalar
    segment: Scalar
    end: Scalar
    """That of the segment."""
    totals: Any


@sl.func
def _clamp(index: Scalar, highest: Scalar) -> Scalar:
    """In one instruction, so a negative index becomes the highest too."""
    return int(min(uint32(index), uint32(highest)))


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
        first = (_clamp(row, rows - 1) * columns + column) * walk.width
        products = [product * walk.dtype(factor[first + at]) for at, product in enumerate(products)]
    return products


@sl.func
def _tree_sum(terms: Any) -> Scalar:
    half = len(terms) // 2
    return _tree_sum(terms[:half]) + _tree_sum(terms[half:]) if half else terms[0]


@sl.func
def _take(state: _State, last: Scalar, base: Scalar, products: Any, zero: Scalar) -> _State:
    """Adds what the segment has, in this run, of the vector at `base`."""
    entry, segment, end, totals = state
    stop = max(entry, min(end, base + len(products), last - END_WEIGHT * segment))
    low, high = entry - base, stop - base
    # The others are left out, not multiplied by zero, since they may be NaN.
    parts = [
        _tree_sum([sl.select((low < at + 1) & (at < high), row[column], zero) for at, row in enumerate(products)])
        for column in range(len(totals))
    ]
    return _State(stop, segment, end, [total + part for total, part in zip(totals, parts, strict=False)])


@sl.func
def _advance(state: _State, last: Scalar, limit: Scalar, vector: int, hooks: Any, zero: Scalar) -> _State:
    """Takes the items before `last`, as long as their vectors end by `limit`.

    An iteration reads one aligned vector, ends at most one segment, and gives the rest of the vector to the next, so
    a vector is read again only if several segments end in it. An inner loop over the ends would leave most lanes idle.
    """
    load, end_of, store = hooks
    whole = limit // vector * vector
    while (state.entry + END_WEIGHT * state.segment < last) & (state.entry < whole):
        base = state.entry // vector * vector
        products = [load(base + at) for at in range(vector)]
        entry, segment, end, totals = _take(state, last, base, products, zero)
        is_done = end < min(base + vector + 1, last - END_WEIGHT * segment)
        if is_done:
            store(segment, totals)
            end = end_of(segment + 1)
        state = _State(entry, segment + int(is_done), end, [sl.select(is_done, zero, total) for total in totals])
        if vector > 1:
            state = _take(state, last, base, products, zero)
    return state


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
    lanes = native.addressed_lanes() if walk.window_vector else 1
    columns = 1 if is_vector else columns
    number, share = divmod(sl.global_id(0), walk.layers * columns)
    if number // lanes >= len(unfinished) // lanes:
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

    # Whatever `starts` holds, no run ends a segment past the last: that would be an item at or after `last`.
    first = number // lanes * lanes * run
    last = first + min(lanes * run, END_WEIGHT * segments + count - first)
    segment = first_not(lambda at: starts[at + 1] + END_WEIGHT * at < first, min(segments, first))
    entry = sl.clip(max(first - END_WEIGHT * segment, starts[segment]), 0, capacity)
    if lanes > 1:
        hooks: Any = load, lambda at: _clamp(end_of(at), count), lambda at: last - END_WEIGHT * at, store
        shape = lanes, walk.window_vector
        segment, carry = sum_in_windows((entry, segment), shape, capacity, segments + number, hooks, zero)
        totals = [carry]
    else:
        state, hooks = _State(entry, segment, end_of(segment), [zero] * walk.width), (end_of, store)
        if walk.vector > 1:
            state = _advance(state, last, capacity, walk.vector, (load, *hooks), zero)
        # What is left is part of a vector, and the ends of the segments after the last entry.
        state = _advance(state, last, capacity + 1, 1, (lambda at: load(min(at, capacity - 1)), *hooks), zero)
        segment, totals = state.segment, state.totals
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


# A run that a whole subgroup takes, for a driver on which neighbouring loads are one vector.
#
# An iteration reads a window of entries, a vector for each lane, and the end of one segment for each lane. It sums the
# window once, starting again wherever a segment starts, and each lane then fetches the sum at its segment's last entry.
# No branch depends on the lengths of the segments, and no sum sees a neighbour's entries, which may be NaN.


@sl.func
def _from_below(value: Scalar, distance: int, lanes: int) -> Scalar:
    """The lowest lanes get those of the highest."""
    return native.shuffle(value, (sl.subgroup_lane() - distance) & (lanes - 1))


@sl.func
def _share_totals(values: Any, combine: Function, lanes: int) -> Scalar:
    """Combines each value over the lanes. The first total goes to the lowest lanes, and so on in equal shares."""
    if lanes == 1:
        return values[0]
    half, lane = len(values) // 2, sl.subgroup_lane()
    is_upper = lane & lanes // 2 != 0
    halved = [
        combine(sl.select(is_upper, high, low), native.shuffle(sl.select(is_upper, low, high), lane ^ lanes // 2))
        for low, high in zip(values[: max(half, 1)], values[half:], strict=False)
    ]
    return _share_totals(halved, combine, lanes // 2)


@sl.func
def _pick(values: Any, index: Scalar) -> Scalar:
    """By the low bits of the index."""
    half = len(values) // 2
    if not half:
        return values[0]
    return sl.select(index & half != 0, _pick(values[half:], index), _pick(values[:half], index))


@sl.func
def _start_flags(start: Scalar, is_reached: Scalar, lanes: int, vector: int) -> Scalar:
    """A bit for each entry of this lane's vector, set where some lane's segment starts."""
    bit = sl.select(is_reached, uint32(1) << uint32(start & 31), uint32(0))
    words = [sl.select(start >> 5 == word, bit, uint32(0)) for word in range(-(-lanes * vector // 32))]
    word = _share_totals(words, lambda a, b: a | b, lanes)
    return word >> uint32(sl.subgroup_lane() * vector & 31) & uint32((1 << vector) - 1)


@sl.func
def _segment_sums(products: Any, flags: Scalar, start: Scalar, stop: Scalar, lanes: int, zero: Scalar) -> Scalar:
    """The sum of the window from `start` to `stop`, between which no flag is set."""
    vector, running = len(products), [products[0]]
    for at in sl.static_range(1, vector):
        running = [*running, products[at] + sl.select(flags & uint32(1 << at) != 0, zero, running[-1])]
    # Each lane's last sum takes in those below, down to a lane with a flag.
    tail = running[-1]
    for step in sl.static_range(lanes.bit_length() - 1):
        tail += sl.select(flags != 0, zero, _from_below(tail, 1 << step, lanes))
        flags |= _from_below(flags, 1 << step, lanes)
    holder = (stop - 1) // vector
    total = _pick([native.shuffle(each, holder & (lanes - 1)) for each in running], stop - 1)
    total += sl.select(start // vector < holder, native.shuffle(tail, (holder - 1) & (lanes - 1)), zero)
    return sl.select(start < stop, total, zero)


@sl.func
def sum_in_windows(place: Any, shape: Any, capacity: Scalar, spare: Scalar, hooks: Any, zero: Scalar) -> Any:
    """From an entry and its segment, gives the segment that the run leaves unfinished, and the lane's share of its sum.

    `capacity` must be at least one window, and at least every end. `bound_of` gives the first entry that, in that
    segment, is not of this run. A lane whose segment goes on stores to its row `spare`, which is quicker than not to.
    """
    (entry, segment), (lanes, vector), (load, end_of, bound_of, store) = place, shape, hooks
    lane, size, carry = sl.subgroup_lane(), lanes * vector, zero
    while entry < bound_of(segment):
        base, own = min(entry, capacity - size), segment + lane
        end, bound = end_of(own), min(bound_of(own), base + size + 1)
        is_done = end < bound
        stop = max(min(end, bound, base + size), entry) - base
        start = sl.select(lane == 0, entry - base, _from_below(stop, 1, lanes))
        flags = _start_flags(start, (lane == 0) | (_from_below(int(is_done), 1, lanes) != 0), lanes, vector)
        # The broadcasts tell the driver that all lanes hold the same.
        ended = sl.subgroup_broadcast(_share_totals([int(is_done)], lambda a, b: a + b, lanes), 0)
        final = min(ended, lanes - 1)
        entry, segment = base + sl.subgroup_broadcast(native.shuffle(stop, final), 0), segment + ended
        products = [load(base + vector * lane + at)[0] for at in range(vector)]
        total = _segment_sums(products, flags, start, stop, lanes, zero) + carry
        store(sl.select(is_done, own, spare), [total])
        carry = sl.select(lane == 0, native.shuffle(sl.select(is_done, zero, total), final), zero)
    return segment, carry
