"""Finds the least keys of rows without sorting them. Of equal keys, the first wins.

A row is cut into chunks of about one length, each with at least as many keys as are wanted. `least` gets the places of
each chunk's, side by side, and is the `places` of the next step, as in `radix_sort`.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import int32
from spvkit.kernels.notation import Constant, Memory, Scalar
from spvkit.kernels.radix_sort import DIGITS, digit_of, entry
from spvkit.kernels.schedules.collectives import exclusive_scan, lane_of


@sl.func
def _chunk(keys: Memory, places: Memory, least: Memory, number: Scalar) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """Its row, its number there, its start and its length."""
    row, chunk = divmod(number, least.shape[1])
    length, longer = divmod((keys if places is None else places).shape[1], least.shape[1])
    return row, chunk, chunk * length + min(chunk, longer), length + int32(chunk < longer)


def insert_least(keys: Memory, places: Memory, least: Memory, slots: Constant) -> None:
    """An invocation keeps the least of its chunk so far in registers, in order."""
    row, chunk, start, length = _chunk(keys, places, least, sl.global_id(0))
    if row < len(keys):
        (count,) = slots
        best, found = [keys.dtype(keys.dtype.greatest)] * count, [int32(0)] * count
        for i in range(length):
            key, place = entry(keys, places, row, start + i)
            if (key < best[-1]) | (i < count):
                moves = [(key < other) | (i <= at) for at, other in enumerate(best)]
                best, found = _inserted(key, best, moves), _inserted(place, found, moves)
        for at, place in enumerate(found):
            if at < least.shape[2]:
                least[row, chunk, at] = place


@sl.func
def _inserted(value: Scalar, values: Any, moves: Any) -> Any:
    arriving = [value] + [sl.select(moves[at], values[at], value) for at in range(len(values) - 1)]
    return [sl.select(*each) for each in zip(moves, arriving, values, strict=True)]


def radix_select(keys: Memory, places: Memory, least: Memory, digits: int, tiling: Constant) -> None:
    """A workgroup finds the last wanted key byte by byte, and then copies the places up to it as they stand."""
    (row, chunk, start, length), (lanes, each) = _chunk(keys, places, least, sl.group_id(0)), tiling
    lane, share, tiles = lane_of(lanes), DIGITS // lanes.size, (length + (tiling.size - 1)) // tiling.size
    counts, chosen = sl.shared(DIGITS, int32), sl.shared(3, int32)

    def entries(positions: Any) -> Any:
        return [(at < length, *entry(keys, places, row, start + min(at, length - 1))) for at in positions]

    # All keys below `low` are wanted, and the first `wanted` of those from there to `high`, which are `left` in all.
    low, wanted, left = keys.dtype(0), least.shape[2], length
    high = keys.dtype(keys.dtype.greatest)
    for byte in range(digits - 1, -1, -1):
        for i in range(share):
            counts[lane * share + i] = 0
        sl.barrier()
        for tile in range(sl.select(wanted < left, tiles, 0)):
            for is_there, key, _ in entries([(tile * each + i) * lanes.size + lane for i in range(each)]):
                if is_there & (key >= low) & (key <= high):
                    sl.atomic_add(counts, digit_of(key, byte), 1)
        sl.barrier()
        own = 0
        for i in range(share):
            own += counts[lane * share + i]
        (before,), _ = exclusive_scan([own], "add", lanes)
        for i in range(share):
            count = counts[lane * share + i]
            if before < wanted <= before + count:
                chosen[0], chosen[1], chosen[2] = lane * share + i, wanted - before, count
            before += count
        sl.barrier()
        if wanted < left:
            unit = keys.dtype(1) << keys.dtype(8 * byte)
            low += keys.dtype(chosen[0]) * unit
            high, wanted, left = low + (unit - 1), chosen[1], chosen[2]

    below, within = 0, 0
    for tile in range(tiles):
        found = entries([(tile * lanes.size + lane) * each + i for i in range(each)])
        # Both counts of a tile fit one word.
        kinds = [sl.select(is_there & (key <= high), sl.select(key < low, 1, 1 << 16), 0) for is_there, key, _ in found]
        (before,), (total,) = exclusive_scan([sum(kinds)], "add", lanes)
        if sum(kinds) != 0:
            for kind, (_, _, place) in zip(kinds, found, strict=True):
                rank = within + (before >> 16)
                if (kind == 1) | ((kind != 0) & (rank < wanted)):
                    least[row, chunk, below + (before & 0xFFFF) + min(rank, wanted)] = place
                before += kind
        below, within = below + (total & 0xFFFF), within + (total >> 16)
        if lanes.uses_shared:
            sl.barrier()
