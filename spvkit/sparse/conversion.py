"""Operations that give a sparse tensor new places: conversions, unions and intersections.

Each makes a sorted list of entries, from which `assemble` builds the levels of any format.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import report
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.sparse.contraction import segment_sums, summed_in
from spvkit.sparse.levels import Description, Entries
from spvkit.sparse.products import result_type
from spvkit.sparse.steps import BEYOND, compacted, numbered, placed, previous, ranks, staged, take
from spvkit.sparse.stored import Stored
from spvkit.tensor.formats import DENSE, Format, Level, groups
from spvkit.tensor.shapes import int32_size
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
        capacities.append(int32_size((parents,))[0])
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


@staged()
def _entries(tensor: Stored) -> Entries:
    return tensor.read().entries()


def _is_ordered_as(tensor: Stored, wanted: Description) -> bool:
    own = tensor.description
    return own.is_canonical and (own.format.order, own.format.blocks) == (wanted.format.order, wanted.format.blocks)


def converted(tensor: Stored, format: Format) -> Stored:
    """Canonical: sorted, with duplicates summed."""
    wanted = Description(format, tensor.description.shape, True)
    if tensor.description == wanted:
        return tensor
    entries = _entries(tensor) if _is_ordered_as(tensor, wanted) else sorted_entries(_entries(tensor), wanted)
    return assemble(entries, wanted, has_duplicates=not tensor.description.is_canonical)


def canonical(tensor: Stored) -> Stored:
    return converted(tensor, tensor.description.format)


def from_dense(x: Array, format: Format, capacity: int | None) -> Stored:
    description = Description(format, x.shape, True)
    if active_trace():
        room = x.size if capacity is None else min(capacity, x.size)
    else:
        room = int(_count_nonzero(x))
        if capacity is not None and room > capacity:
            raise BadValueError(f"the array has {room}{_overflow(capacity)}")
    entries = _nonzero_entries(x, description, max(room, 1))
    if active_trace() and room < x.size:
        report(sk.where(entries.count > room, entries.count, -1), "value", "the array has ", _overflow(room))
    return assemble(entries, description)


def _overflow(capacity: int) -> str:
    return f" elements that are not zero, more than the capacity of {capacity}"


@staged()
def _count_nonzero(x: Array) -> Array:
    return sk.sum(sk.astype(x, sk.bool), dtype=sk.int32)


@staged("description", "capacity")
def _nonzero_entries(x: Array, description: Description, capacity: int) -> Entries:
    """Seen as a tensor whose levels are all dense, the array has its entries in order."""
    format, levels = description.format, description.levels
    by_axis = sorted(range(len(levels)), key=lambda at: levels[at].axis)
    split = x.reshape([levels[at].size for at in by_axis])
    values = sk.permute_dims(split, [by_axis.index(at) for at in range(len(levels))]).reshape(-1)
    everywhere = Description(Format(["dense"] * len(levels), format.order, format.blocks), x.shape, True)
    entries = Stored(everywhere, values, ()).read().entries()
    return entries.at(*compacted(sk.astype(entries.values, sk.bool) & entries.used, capacity))


def _aligned(name: str, a: Stored, b: Stored) -> tuple[Stored, Stored]:
    """Both canonical, and in the order of the first."""
    if a.description.shape != b.description.shape:
        raise ShapeError(
            f"{name} needs sparse tensors of one shape, not {a.description.shape} and {b.description.shape}"
        )
    result_type(name, a.values, b.values)
    a = canonical(a)
    return a, b if _is_ordered_as(b, a.description) else converted(b, a.description.format)


def add(a: Stored, b: Stored, subtracts: bool = False) -> Stored:
    a, b = _aligned("subtract" if subtracts else "add", a, b)
    return assemble(_merged(a, b, subtracts), a.description, has_duplicates=True)


def multiply(a: Stored, b: Stored) -> Stored:
    a, b = _aligned("multiply", a, b)
    return assemble(_shared(a, b), a.description)


def _keyed(tensor: Stored, like: Stored) -> tuple[Entries, list[Array]]:
    entries = tensor.read().entries()
    return entries, sort_keys(entries, like.description.levels)


@staged("subtracts")
def _merged(a: Stored, b: Stored, subtracts: bool) -> Entries:
    """An entry's place in the merged list is its own, and the number of the other's entries that come before it."""
    (left, left_keys), (right, right_keys) = _keyed(a, a), _keyed(b, a)
    dtype = result_type("add", a.values, b.values)
    first, second = (tracing.wrap(tracing.tensor(entries.values, dtype)) for entries in (left, right))
    own, other = iota(len(first)), iota(len(second))
    sources = placed(sk.zeros(len(own) + len(other), sk.int32), own + ranks(right_keys, left_keys), own)
    sources = placed(sources, other + ranks(left_keys, right_keys, counts_ties=True), other + len(own))
    indices = tuple(sk.concat(pair) for pair in zip(left.indices, right.indices, strict=True))
    count = left.count + right.count
    second = sk.zeros_like(second) - second if subtracts else second
    return Entries(indices, sk.concat([first, second]), count).at(sources, count)


@staged()
def _shared(a: Stored, b: Stored) -> Entries:
    (left, left_keys), (right, right_keys) = _keyed(a, a), _keyed(b, a)
    partners = ranks(right_keys, left_keys)
    matches: Any = left.used
    for own, other in zip(left_keys, right_keys, strict=True):
        matches = matches & (own == take(other, partners))
    products = left._replace(values=left.values * take(right.values, partners))
    return products.at(*compacted(matches, min(len(left.values), len(right.values))))
