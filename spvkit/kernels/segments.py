"""Kernels on sorted keys."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.notation import Function, Memory

REACH = 32
"""How many values one pass of `combine_back` combines."""


def combine_back(combine: Function, keys: Memory, values: Memory, out: Memory, stride: int) -> None:
    """One pass of a scan that restarts with each key. Passes with strides of 1, REACH, REACH² and so on complete it."""
    i = sl.global_id(0)
    if i < len(keys):
        total, at, taken = values[i], i - stride, 1
        while taken < REACH and at >= 0 and keys[max(at, 0)] == keys[i]:
            total, at, taken = combine(values[at], total), at - stride, taken + 1
        out[i] = total


def count_before(table: Memory, keys: Memory, out: Memory, counts_equals: bool) -> None:
    """For each key, how many of the sorted table's come before it."""
    i = sl.global_id(0)
    if i < len(keys):
        key, low, high = keys[i], 0, len(table)
        while low < high:
            middle = low + ((high - low) >> 1)
            other = table[middle]
            is_before = (other < key) | (counts_equals & (other == key))
            low, high = sl.select(is_before, middle + 1, low), sl.select(is_before, high, middle)
        out[i] = low
