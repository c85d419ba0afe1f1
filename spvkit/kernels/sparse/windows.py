"""A run of the merge path that a whole subgroup takes, for a driver on which neighbouring loads are one vector.

A turn reads a window of entries, a pack for each lane, and the end of one segment for each lane. It sums the window
once, starting again wherever a segment starts, and each lane then fetches the sum at its segment's last entry. No
branch depends on the lengths of the segments, and no sum sees a neighbour's entries, which may be NaN.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import uint32
from spvkit.kernels.notation import Function, Scalar
from spvkit.lang import native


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
def _start_flags(start: Scalar, is_reached: Scalar, lanes: int, pack: int) -> Scalar:
    """A bit for each entry of this lane's pack, set where some lane's segment starts."""
    bit = sl.select(is_reached, uint32(1) << uint32(start & 31), uint32(0))
    words = [sl.select(start >> 5 == word, bit, uint32(0)) for word in range(-(-lanes * pack // 32))]
    word = _share_totals(words, lambda a, b: a | b, lanes)
    return word >> uint32(sl.subgroup_lane() * pack & 31) & uint32((1 << pack) - 1)


@sl.func
def _segment_sums(products: Any, flags: Scalar, start: Scalar, stop: Scalar, lanes: int, zero: Scalar) -> Scalar:
    """The sum of the window from `start` to `stop`, between which no flag is set."""
    pack, running = len(products), [products[0]]
    for at in sl.static_range(1, pack):
        running = [*running, products[at] + sl.select(flags & uint32(1 << at) != 0, zero, running[-1])]
    # Each lane's last sum takes in those below, down to a lane with a flag.
    tail = running[-1]
    for step in sl.static_range(lanes.bit_length() - 1):
        tail += sl.select(flags != 0, zero, _from_below(tail, 1 << step, lanes))
        flags |= _from_below(flags, 1 << step, lanes)
    holder = (stop - 1) // pack
    total = _pick([native.shuffle(each, holder & (lanes - 1)) for each in running], stop - 1)
    total += sl.select(start // pack < holder, native.shuffle(tail, (holder - 1) & (lanes - 1)), zero)
    return sl.select(start < stop, total, zero)


@sl.func
def sum_in_windows(place: Any, shape: Any, capacity: Scalar, spare: Scalar, hooks: Any, zero: Scalar) -> Any:
    """From an entry and its segment, gives the segment that the run leaves unfinished, and the lane's share of its sum.

    `capacity` must be at least one window, and at least every end. `bound_of` gives the first entry that, in that
    segment, is not of this run. A lane whose segment goes on stores to its row `spare`, which is quicker than not to.
    """
    (entry, segment), (lanes, pack), (load, end_of, bound_of, store) = place, shape, hooks
    lane, size, carry = sl.subgroup_lane(), lanes * pack, zero
    while entry < bound_of(segment):
        base, own = min(entry, capacity - size), segment + lane
        end, bound = end_of(own), min(bound_of(own), base + size + 1)
        is_done = end < bound
        stop = max(min(end, bound, base + size), entry) - base
        start = sl.select(lane == 0, entry - base, _from_below(stop, 1, lanes))
        flags = _start_flags(start, (lane == 0) | (_from_below(int(is_done), 1, lanes) != 0), lanes, pack)
        # The broadcasts tell the driver that all lanes hold the same.
        ended = sl.subgroup_broadcast(_share_totals([int(is_done)], lambda a, b: a + b, lanes), 0)
        final = min(ended, lanes - 1)
        entry, segment = base + sl.subgroup_broadcast(native.shuffle(stop, final), 0), segment + ended
        products = [load(base + pack * lane + at)[0] for at in range(pack)]
        total = _segment_sums(products, flags, start, stop, lanes, zero) + carry
        store(sl.select(is_done, own, spare), [total])
        carry = sl.select(lane == 0, native.shuffle(sl.select(is_done, zero, total), final), zero)
    return segment, carry
