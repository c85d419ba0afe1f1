"""Kernels on sorted keys: binary searches, and a scan that restarts with each key."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.notation import Constant, Function, Memory, Scalar

REACH = 32
"""How many values one pass of `combine_back` combines."""

KEYS_AN_INVOCATION = 16


def combine_back(combine: Function, keys: Memory, values: Memory, out: Memory, stride: int) -> None:
    """One pass of a scan that restarts with each key. Passes with strides of 1, REACH, REACH² and so on complete it."""
    i = sl.global_id(0)
    if i < len(keys):
        total, at, taken = values[i], i - stride, 1
        while taken < REACH and at >= 0 and keys[max(at, 0)] == keys[i]:
            total, at, taken = combine(values[at], total), at - stride, taken + 1
        out[i] = total


@sl.func
def first_not(is_before: Function, high: Scalar, low: Scalar = 0) -> Scalar:
    """The first number from `low` at which a falling condition is false, or `high`."""
    while low < high:
        middle = low + ((high - low) >> 1)
        goes_up = is_before(middle)
        low, high = sl.select(goes_up, middle + 1, low), sl.select(goes_up, high, middle)
    return low


def rank_keys(known: Memory, wanted: Memory, ranks: Memory, words: Constant, counts_ties: Constant) -> None:
    """For each wanted key, how many known ones come before it. A key is a row of `words` integers.

    Both lists are sorted, so the rank of an invocation's last key, and each one found, narrow its other searches.
    With None for `wanted`, its keys are 0, 1, 2 and so on.
    """

    def rank(position: Scalar, high: Scalar, low: Scalar) -> Scalar:
        key = [position] if wanted is None else [wanted[position, word] for word in range(words)]

        def is_before(at: Scalar) -> Scalar:
            before = counts_ties
            for word in sl.static_range(words - 1, -1, -1):
                other = known[at, word]
                before = (other < key[word]) | ((other == key[word]) & before)
            return before

        return first_not(is_before, high, low)

    first = sl.global_id(0) * KEYS_AN_INVOCATION
    count = min(KEYS_AN_INVOCATION, len(ranks) - first)
    if count > 0:
        low, high = 0, rank(first + count - 1, len(known), 0)
        for at in range(count):
            low = rank(first + at, high, low)
            ranks[first + at] = low


def count_before(table: Memory, keys: Memory, out: Memory, counts_equals: bool) -> None:
    """For each key, how many of the sorted table's come before it."""
    i = sl.global_id(0)
    if i < len(keys):
        key = keys[i]
        out[i] = first_not(lambda at: (table[at] < key) | (counts_equals & (table[at] == key)), len(table))
