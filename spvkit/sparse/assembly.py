"""Builds the levels of any format from a list of entries. Every operation whose result has new places ends here."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.ranges import iota
from spvkit.sparse.levels import Description, Entries
from spvkit.sparse.products import result_type
from spvkit.sparse.segments import segment_sums, summed_in
from spvkit.sparse.steps import BEYOND, numbered, placed, previous, ranks, staged
from spvkit.sparse.stored import Stored
from spvkit.tensor.formats import DENSE, Level, groups
from spvkit.tensor.shapes import checked_size
from spvkit.tensor.trace import active_trace


class _Numbers(NamedTuple):
    """Of a compressed level."""

    positions: Array
    """Each entry's."""
    total: Array


def _coordinates(entries: Entries, level: Level) -> Array:
    return entries.indices[level.axis] // level.step % max(level.size, 1)


def sort_keys(entries: Entries, levels: Sequence[Level]) -> list[Array]:
    """As few words as hold the coordinates of all levels, the weightiest first. Unused entries come last."""
    words: list[Array] = []
    span = BEYOND
    for level in levels:
        if words and span * level.size < BEYOND:
            words[-1], span = words[-1] * level.size + _coordinates(entries, level), span * level.size
        else:
            words, span = [*words, _coordinates(entries, level)], level.size
    return [sk.where(entries.used, word, BEYOND) for word in words]


@staged("description")
def sorted_entries(entries: Entries, description: Description) -> Entries:
    """Duplicates keep their order."""
    for word in reversed(range(len(sort_keys(entries, description.levels)))):
        entries = entries.at(sk.argsort(sort_keys(entries, description.levels)[word], stable=True), entries.count)
    return entries


def assemble(entries: Entries, description: Description, has_duplicates: bool = False) -> Stored:
    """From sorted entries. Outside a trace it waits for their numbers, and the result has no spare room."""
    numbers = _number(entries, description)
    capacities, parents = [], 1
    for group in groups(description.levels):
        parents *= prod(description.levels[at].size for at in group)
        if group[0] in numbers:
            parents = min(parents, len(entries.values)) if active_trace() else int(numbers[group[0]].total)
        capacities.append(checked_size((parents,))[0])
    return _fill(entries, numbers, description, tuple(capacities), has_duplicates)


@staged("description")
def _number(entries: Entries, description: Description) -> dict[int, _Numbers]:
    """An entry opens a position in a compressed level if it differs from the one before, there or above."""
    numbers, differs = {}, iota(len(entries.values)) == 0
    for group in groups(description.levels):
        for at in group:
            coordinates = _coordinates(entries, description.levels[at])
            differs = differs | (coordinates != previous(coordinates))
        if description.levels[group[0]].kind != DENSE:
            numbers[group[0]] = _Numbers(*numbered(differs & entries.used))
    return numbers


@staged("description", "capacities", "has_duplicates")
def _fill(
    entries: Entries,
    numbers: dict[int, _Numbers],
    description: Description,
    capacities: Sequence[int],
    has_duplicates: bool,
) -> Stored:
    levels, length, arrays = description.levels, len(entries.values), []
    positions = sk.zeros(length, sk.int32)
    for group, parents, capacity in zip(groups(levels), (1, *capacities), capacities, strict=False):
        if group[0] not in numbers:
            positions = positions * levels[group[0]].size + _coordinates(entries, levels[group[0]])
            continue
        own = numbers[group[0]].positions
        opened = sk.where(entries.used & ((iota(length) == 0) | (own != previous(own))), own, BEYOND)
        owners = placed(sk.full(capacity, BEYOND, sk.int32), opened, positions)
        arrays.append(ranks([owners], parents + 1))
        arrays += [placed(sk.zeros(capacity, sk.int32), opened, _coordinates(entries, levels[at])) for at in group]
        positions = own
    positions, dtype = sk.where(entries.used, positions, BEYOND), entries.values.dtype
    if has_duplicates and capacities[-1]:
        summed = summed_in(result_type("summing duplicates", entries.values))
        values = sk.astype(segment_sums(entries.values, ranks([positions], capacities[-1] + 1), summed), dtype)[:, 0]
    else:
        values = placed(sk.zeros(capacities[-1], dtype), positions, entries.values)
    return Stored(description, values, tuple(arrays))
