"""Atomic operations of many lanes at once. Those on one address take effect in the order of the lanes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spvkit.interpreter.frames import bits
from spvkit.interpreter.invocations import Array

_FEW = 16


def update(elements: Array, addresses: Array, combine: Callable[..., Any], *operands: Array) -> Array:
    """Sets each element to `combine(old, *operands)`, and gives each lane the old value that it met."""
    if not len(addresses):
        return elements[addresses]
    order = np.argsort(addresses, kind="stable")
    ordered = addresses[order]
    heads = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    ends = np.append(heads[1:], len(order))
    old = np.empty(len(order), elements.dtype)
    # Each address has a queue of lanes. While there are many queues, serve the head of each in one step.
    while len(heads) > _FEW:
        lanes, places = order[heads], ordered[heads]
        old[lanes] = before = elements[places]
        elements[places] = combine(before, *(operand[lanes] for operand in operands))
        waiting = heads + 1 < ends
        heads, ends = heads[waiting] + 1, ends[waiting]
    for head, end in zip(heads, ends, strict=True):
        lanes, place = order[head:end], ordered[head]
        history = _history(elements[place], combine, [operand[lanes] for operand in operands])
        old[lanes], elements[place] = history[:-1], history[-1]
    return old


def _history(first: Array, combine: Callable[..., Any], operands: list[Array]) -> Array:
    """The values that one element takes, from the first on."""
    if isinstance(combine, np.ufunc):
        return combine.accumulate(np.append(first, operands[0]), dtype=first.dtype)
    if combine is exchange:
        return np.append(first, operands[0])
    # Most attempts at a compare-exchange fail, so try all that are left at once, and go on after the first to succeed.
    history, start = np.full(len(operands[0]) + 1, first), 0
    while start < len(operands[0]):
        outcomes = combine(history[start], *(operand[start:] for operand in operands))
        changes = np.flatnonzero(bits(outcomes) != bits(history[start]))
        if not len(changes):
            break
        start += changes[0] + 1
        history[start:] = outcomes[changes[0]]
    return history


def exchange(old: Array, value: Array) -> Array:
    return value


def compare_exchange(old: Array, expected: Array, value: Array) -> Array:
    return np.where(bits(old) == bits(expected), value, old)
