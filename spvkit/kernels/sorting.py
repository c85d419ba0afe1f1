"""A stable merge sort of rows of unsigned keys. Each pass is a dispatch, so no workgroup waits for another."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.notation import Memory, Scalar

FIRST_RUN = 8
"""The keys that an invocation sorts in its registers."""
MERGE_SPAN = 32
"""The most keys that an invocation merges, after searching for where they start."""


def sort_runs(keys: Memory, merged: Memory, order: Memory, rows: int, length: int) -> None:
    row, run = divmod(sl.global_id(0), (length - 1) // FIRST_RUN + 1)
    if row < rows:
        start, first = row * length, run * FIRST_RUN
        # Past the end stand the greatest keys, which stay last since equal keys keep their order.
        places = [first + part for part in range(FIRST_RUN)]
        values = [
            sl.select(at < length, keys[start + min(at, length - 1)], keys.dtype(keys.dtype.greatest)) for at in places
        ]
        for phase in sl.static_range(FIRST_RUN):
            for a in sl.static_range(phase % 2, FIRST_RUN - 1, 2):
                swaps = values[a + 1] < values[a]
                values[a], values[a + 1] = _exchanged(swaps, values[a], values[a + 1])
                places[a], places[a + 1] = _exchanged(swaps, places[a], places[a + 1])
        for part in sl.static_range(FIRST_RUN):
            if first + part < length:
                merged[start + first + part] = values[part]
                order[start + first + part] = places[part]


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
