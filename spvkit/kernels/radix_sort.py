"""Stable radix sorts of rows of unsigned keys, from the least significant byte.

A pass counts each tile's digits, scans the counts, and moves the keys. Each step is a dispatch, so no workgroup waits
for another. `places` are positions in the rows of `keys`, and None stands for all of them in order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import int32, uint32
from spvkit.kernels.notation import Constant, Memory, Scalar
from spvkit.kernels.schedules.collectives import Lanes, exclusive_scan, lane_of

DIGITS = 256
_BANKS = 32


class Tiling(NamedTuple):
    """A workgroup, and the keys that each of its invocations has."""

    lanes: Lanes
    each: int

    @property
    def size(self) -> int:
        return self.lanes.size * self.each


@sl.func
def digit_of(key: Scalar, byte: Scalar) -> Scalar:
    return int32(uint32(key >> key.dtype(8 * (byte & 7) if key.dtype.bits == 64 else 8 * (byte & 3))) & 255)


@sl.func
def entry(keys: Memory, places: Memory, row: Scalar, at: Scalar) -> tuple[Scalar, Scalar]:
    """A key and its place."""
    place = at if places is None else places[row, at]
    return keys[row, place], place


@sl.func
def _padded(slot: Scalar) -> Scalar:
    """So that the invocations' runs of neighbours start in different banks."""
    return slot + (slot >> _BANKS.bit_length() - 1)


@sl.func
def _sort_words(words: Memory, lane: Scalar, tiling: Tiling) -> None:
    """Each word is a digit, above 16 bits of its own. They are split by two bits at a time, with packed counters."""
    sl.barrier()
    for step in range(4):
        own = [words[_padded(lane * tiling.each + at)] for at in range(tiling.each)]
        fields = [8 * ((word >> 16 + 2 * step) & 3) for word in own]
        counts: Any = [int32(0)]
        for field in fields:
            counts = [*counts, counts[-1] + (1 << field)]
        halves = [counts[-1] & 0xFF00FF, (counts[-1] >> 8) & 0xFF00FF]
        (even, odd), (all_even, all_odd) = exclusive_scan(halves, "add", tiling.lanes)
        zeros, below_two = all_even & 0xFFFF, (all_even + all_odd) & 0xFFFF
        even, odd = even + (below_two << 16), odd + zeros + ((below_two + (all_even >> 16)) << 16)
        if not tiling.lanes.uses_shared:
            sl.barrier()
        for word, field, earlier in zip(own, fields, counts, strict=False):
            start = (sl.select((field & 8) != 0, odd, even) >> (field & 16)) & 0xFFFF
            words[_padded(start + ((earlier >> field) & 255))] = word
        sl.barrier()


def sort_tiles(keys: Memory, places: Memory, order: Memory, height: int, digits: int, tiling: Constant) -> None:
    """All passes in shared memory. A tile is `height` whole rows, or part of one. `order` may have shorter rows."""
    length, size, lane = (keys if places is None else places).shape[1], tiling.size, lane_of(tiling.lanes)
    band, part = divmod(sl.group_id(0), (length + (size - 1)) // size)
    first = band * height * length + part * size
    count = min(min(height, len(keys) - band * height) * length - part * size, size)
    staged, words = sl.shared(size, keys.dtype), sl.shared(_padded(size), int32)
    for i in range(tiling.each):
        slot = i * tiling.lanes.size + lane
        staged[slot] = entry(keys, places, *divmod(first + min(slot, count - 1), length))[0]
        words[_padded(slot)] = slot
    # The row is the most significant digit.
    for byte in range(digits + int32(height > 1)):
        for i in range(tiling.each):
            at = _padded(i * tiling.lanes.size + lane)
            slot = words[at] & 0xFFFF
            digit = digit_of(staged[slot], byte) if byte < digits else slot // length
            words[at] = sl.select(slot < count, digit, DIGITS - 1) << 16 | slot
        _sort_words(words, lane, tiling)
    for i in range(tiling.each):
        slot = i * tiling.lanes.size + lane
        row, at = divmod(first + slot, length)
        if slot < count and at < order.shape[1]:
            source = at + (words[_padded(slot)] & 0xFFFF) - slot
            order[row, at] = source if places is None else places[row, source]


def merge_by_rank(keys: Memory, places: Memory, order: Memory, run: int) -> None:
    """Merges all of a row's sorted runs at once: each key searches the others for its rank."""
    length = places.shape[1]
    row, at = divmod(sl.global_id(0), length)
    if row < len(keys):
        (key, place), rank = entry(keys, places, row, at), 0
        for start in range(0, length, run):
            low, high = start, min(start + run, length)
            while low < high:
                middle = (low + high) >> 1
                other = keys[row, places[row, middle]]
                is_before = (other < key) | ((other == key) & (middle < at))
                low, high = sl.select(is_before, middle + 1, low), sl.select(is_before, high, middle)
            rank += low - start
        if rank < order.shape[1]:
            order[row, rank] = place


def count_digits(keys: Memory, counts: Memory, byte: int, tiling: Constant) -> None:
    """`counts` is by row, digit and tile. A workgroup has an invocation for each digit."""
    (row, tile), own, found = divmod(sl.group_id(0), counts.shape[2]), sl.local_id(0), sl.shared(DIGITS, int32)
    found[own] = 0
    sl.barrier()
    places, last = [tile * tiling.size + i * DIGITS + own for i in range(tiling.each)], keys.shape[1] - 1
    for at, key in zip(places, [keys[row, min(at, last)] for at in places], strict=True):
        if at <= last:
            sl.atomic_add(found, digit_of(key, byte), 1)
    sl.barrier()
    counts[row, own, tile] = found[own]


def move_keys(
    keys: Memory, places: Memory, ends: Memory, moved: Memory, order: Memory, byte: int, tiling: Constant
) -> None:
    """`ends` has the counts summed along the tiles. A tile is sorted first, so that each digit is one run."""
    (row, tile), lane, size = divmod(sl.group_id(0), ends.shape[2]), lane_of(tiling.lanes), tiling.size
    first, slots = tile * size, [i * DIGITS + lane for i in range(tiling.each)]
    count = min(keys.shape[1] - first, size)
    own_keys, own_places = sl.shared(size, keys.dtype), sl.shared(size, int32)
    words, shifts = sl.shared(_padded(size), int32), sl.shared(DIGITS, int32)
    for slot in slots:
        at = first + min(slot, count - 1)
        own_keys[slot] = key = keys[row, at]
        own_places[slot] = at if places is None else places[row, at]
        words[_padded(slot)] = sl.select(slot < count, digit_of(key, byte), DIGITS - 1) << 16 | slot
    earlier = sl.select(tile > 0, ends[row, lane, max(tile - 1, 0)], 0)
    counts = [ends[row, lane, ends.shape[2] - 1], ends[row, lane, tile] - earlier]
    (in_row, in_tile), _ = exclusive_scan(counts, "add", tiling.lanes)
    shifts[lane] = in_row + earlier - in_tile
    _sort_words(words, lane, tiling)
    for slot in slots:
        if slot < count:
            word = words[_padded(slot)]
            at = shifts[word >> 16] + slot
            order[row, at] = own_places[word & 0xFFFF]
            if moved is not None:
                moved[row, at] = own_keys[word & 0xFFFF]


def count_digits_serially(keys: Memory, counts: Memory, byte: int, size: int) -> None:
    """With a tile for each invocation, for drivers whose barriers are slow."""
    row, tile = divmod(sl.global_id(0), counts.shape[2])
    if row < len(keys):
        found = sl.local(DIGITS, int32)
        for digit in range(DIGITS):
            found[digit] = 0
        for at in range(tile * size, min((tile + 1) * size, keys.shape[1])):
            found[digit_of(keys[row, at], byte)] += 1
        for digit in range(DIGITS):
            counts[row, digit, tile] = found[digit]


def move_keys_serially(
    keys: Memory, places: Memory, ends: Memory, moved: Memory, order: Memory, byte: int, size: int
) -> None:
    """It goes backwards, from the end of each digit's run."""
    row, tile = divmod(sl.global_id(0), ends.shape[2])
    if row < len(keys):
        free, before = sl.local(DIGITS, int32), 0
        for digit in range(DIGITS):
            free[digit] = before + ends[row, digit, tile]
            before += ends[row, digit, ends.shape[2] - 1]
        for at in range(min((tile + 1) * size, keys.shape[1]) - 1, tile * size - 1, -1):
            key = keys[row, at]
            digit = digit_of(key, byte)
            free[digit] = to = free[digit] - 1
            order[row, to] = at if places is None else places[row, at]
            if moved is not None:
                moved[row, to] = key
