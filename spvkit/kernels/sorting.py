"""A stable merge sort of rows of unsigned keys. No workgroup waits for another."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.radix_sort import entry

FIRST_RUN = 8
"""The keys that an invocation sorts in its registers."""
MERGE_SPAN = 32
"""The most keys that an invocation merges, after searching for where they start."""


def sort_runs(keys: Memory, merged: Memory, order: Memory, rows: int, length: int) -> None:
    row, run = divmod(sl.global_id(0), (length - 1) // FIRST_RUN + 1)
    if row < rows:
        start, first = row * length, run * FIRST_RUN
        values, places = _first_run(lambda at: (keys[start + at], at), first, length)
        for part in sl.static_range(FIRST_RUN):
            if first + part < length:
                merged[start + first + part] = values[part]
                order[start + first + part] = places[part]


@sl.func
def _first_run(load: Function, first: Scalar, length: Scalar) -> tuple[Any, Any]:
    """Past the end stand the greatest keys, which stay last since equal keys keep their order."""
    entries = [(first + part < length, *load(min(first + part, length - 1))) for part in range(FIRST_RUN)]
    values = [sl.select(is_there, key, key.dtype(key.dtype.greatest)) for is_there, key, _ in entries]
    places = [place for _, _, place in entries]
    for phase in sl.static_range(FIRST_RUN):
        for a in sl.static_range(phase % 2, FIRST_RUN - 1, 2):
            swaps = values[a + 1] < values[a]
            values[a], values[a + 1] = _exchanged(swaps, values[a], values[a + 1])
            places[a], places[a + 1] = _exchanged(swaps, places[a], places[a + 1])
    return values, places


@sl.func
def _exchanged(swaps: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return sl.select(swaps, b, a), sl.select(swaps, a, b)


def merge_runs(
    keys: Memory, places: Memory, merged: Memory, order: Memory, rows: int, length: int, run: int, span: int
) -> None:
    """Merges neighbouring sorted runs. An invocation writes `span` keys, which divides twice the run."""
    row, part = divmod(sl.global_id(0), (length - 1) // span + 1)
    if row < rows:
        first = part * span
        pair = first // run // 2 * run * 2
        left_length = min(run, length - pair)
        right_length = min(run, length - pair - left_length)
        left, done = row * length + pair, first - pair
        right, end = left + left_length, left + left_length + right_length
        # Finds how many of the keys before its own come from the left run.
        low, high = max(done - right_length, 0), min(done, left_length)
        while low < high:
            middle = low + ((high - low) >> 1)
            if keys[left + middle] <= keys[right + done - middle - 1]:
                low = middle + 1
            else:
                high = middle
        a, b = left + low, right + done - low
        a_key, b_key = keys[min(a, end - 1)], keys[min(b, end - 1)]
        for step in range(min(span, length - first)):
            takes_left = (a < right) & ((b >= end) | (a_key <= b_key))
            taken = sl.select(takes_left, a, b)
            merged[left + done + step] = sl.select(takes_left, a_key, b_key)
            order[left + done + step] = places[taken]
            following = keys[min(taken + 1, end - 1)]
            a, a_key = sl.select(takes_left, a + 1, a), sl.select(takes_left, following, a_key)
            b, b_key = sl.select(takes_left, b, b + 1), sl.select(takes_left, b_key, following)


def sort_serially(keys: Memory, places: Memory, spare: Memory, order: Memory, size: int, count: int) -> None:
    """All passes in one invocation, for a tile of `size` of a row, whose first `count` go to `order`.

    `places` is as in `radix_sort`. Passes go back and forth along the second axis of `spare`, and stop at the count.
    """
    whole = (keys if places is None else places).shape[1]
    row, tile = divmod(sl.global_id(0), (whole - 1) // size + 1)
    if row < len(keys):
        start, side, run = tile * size, 0, FIRST_RUN
        end = min(start + size, whole)
        for first in range(start, end, FIRST_RUN):
            for part, place in enumerate(_first_run(lambda at: entry(keys, places, row, at), first, end)[1]):
                spare[row, 0, first + part] = place
        while run < end - start:
            for left in range(start, end, 2 * run):
                a, b = left, min(left + run, end)
                a_end, b_end = min(a + count, b), min(b + min(count, run), end)
                a_place, b_place = spare[row, side, a], spare[row, side, sl.select(b < end, b, a)]
                a_key, b_key = keys[row, a_place], keys[row, b_place]
                for to in range(left, left + min(count, 2 * run, end - left)):
                    takes_left = (a < a_end) & ((b >= b_end) | (a_key <= b_key))
                    spare[row, 1 - side, to] = sl.select(takes_left, a_place, b_place)
                    a, b = a + int(takes_left), b + int(not takes_left)
                    place = spare[row, side, sl.select(takes_left, min(a, a_end - 1), min(b, b_end - 1))]
                    key = keys[row, place]
                    a_place, a_key = sl.select(takes_left, place, a_place), sl.select(takes_left, key, a_key)
                    b_place, b_key = sl.select(takes_left, b_place, place), sl.select(takes_left, b_key, key)
            side, run = 1 - side, 2 * run
        for at in range(start, min(start + count, end)):
            order[row, at] = spare[row, side, at]
