"""A sparse tensor as the operations hold it, its way into the IR, and the checks of its levels on the device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.trees import Node
from spvkit.api.numpy.checks import report
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import BadValueError
from spvkit.ir.core import Region, Value
from spvkit.sparse.levels import Description, Tree
from spvkit.sparse.steps import below, first_true, previous, staged
from spvkit.tensor.formats import groups
from spvkit.tensor.sparse_ops import PACK, UNPACK, pack_attributes
from spvkit.tensor.trace import active_trace


@dataclass(frozen=True, eq=False)
class Stored(Node):
    description: Description
    values: Array
    arrays: tuple[Array, ...]
    packed_in: Region | None = None
    """Set if a trace packed it. It is checked there, once an operation reads it or it is returned."""

    def _to_tree(self) -> tuple[Description, dict[str, Any]]:
        self._check()
        names = [f"{role}{level}" for level, role in self.description.format.arrays]
        return self.description, {"values": self.values, **dict(zip(names, self.arrays, strict=True))}

    @classmethod
    def _from_tree(cls, static: Description, parts: dict[str, Any]) -> Stored:
        values, *arrays = parts.values()
        return cls(static, values, tuple(arrays))

    def packed(self) -> Value | None:
        """In a trace: the sparse tensor that the arrays make now. Code that may be transformed has only the arrays."""
        if (trace := tracing.current()).recordings or len(trace.regions) > 1:
            return None
        operands = tuple(map(tracing.tensor, (self.values, *self.arrays)))
        attributes = pack_attributes(self.description.format, self.description.shape)
        key = PACK, trace.regions[-1], *operands, *attributes.values()
        value: Value = trace.once(key, lambda: trace.apply(PACK, *operands, **attributes))
        return value

    def unpacked(self) -> Tree:
        """With no check."""
        if not (trace := active_trace()):
            return Tree(self.description, self.values, self.arrays)
        if not self.packed_in:
            _checked_structures()[self._structure()] = self.description
        if not (packed := self.packed()):
            return Tree(self.description, sk.copy(self.values), list(map(sk.copy, self.arrays)))
        lengths = map(len, (self.values, *self.arrays))
        parts = trace.once(
            (UNPACK, packed), lambda: [trace.apply(UNPACK, packed, part=at, length=n) for at, n in enumerate(lengths)]
        )
        values, *arrays = map(tracing.wrap, parts)
        return Tree(self.description, values, arrays)

    def read(self) -> Tree:
        """For an operation."""
        self._check()
        return self.unpacked()

    def recognized(self) -> Stored:
        """In a trace: level arrays that were unpacked from a tensor need no check, and keep its order."""
        known = _checked_structures().get(self._structure())
        return self if known is None else replace(self, description=known, packed_in=None)

    def _check(self) -> None:
        """Where it was packed, so that a loop that reads it does not check it in every iteration."""
        if (trace := active_trace()) and self.packed_in:
            with trace.inside(self.packed_in):
                trace.once((check_in_trace, self.packed_in, self._structure()), lambda: check_in_trace(self.unpacked()))

    def _structure(self) -> tuple[Any, ...]:
        places = [(array.storage.value, array.layout) for array in map(tracing.traced, self.arrays)]
        return self.description.format, self.description.shape, len(self.values), *places


def _checked_structures() -> dict[tuple[Any, ...], Description]:
    structures: dict[tuple[Any, ...], Description] = tracing.current().once(Stored, dict)
    return structures


class _Rule(NamedTuple):
    level: int
    role: str
    text: str

    def array(self, tree: Tree) -> Array:
        return (tree.positions if self.role == "position" else tree.coordinates)[self.level]

    @property
    def opening(self) -> str:
        return f"level {self.level} has a bad {self.role} at offset "


def _rules(tree: Tree) -> Iterator[_Rule]:
    """From the top down, since a level means nothing under a bad one."""
    for at, level in enumerate(tree.levels):
        if at in tree.rooms:
            room, holder = tree.rooms[at]
            text = f"positions start at 0, never fall, and stay within {room}, which is what {holder} have room for"
            if at == min(tree.rooms) and len(tree.positions[at]) > (needed := tree.capacities[at] + 1):
                text += f"; the shape has a use for only {needed} of them"
            yield _Rule(at, "position", text)
        if at in tree.coordinates:
            yield _Rule(at, "coordinate", f"its coordinates are at least 0 and less than {level.size}")


def _first_fault(tree: Tree, rule: _Rule) -> Array:
    array, at = rule.array(tree), rule.level
    if rule.role == "coordinate":
        return first_true(below(tree.counts[at + 1], len(array)) & ((array < 0) | (array >= tree.levels[at].size)))
    offsets, parents = iota(len(array)), tree.counts[at]
    is_bad = sk.where(offsets == 0, array != 0, (array < previous(array)) | (array > tree.rooms[at][0]))
    is_bad = is_bad & (offsets <= parents)
    if isinstance(parents, int) and len(array) > parents + 1:
        # Spare room is fine, but entries that the shape has no place for would be lost.
        is_bad = is_bad | ((offsets == parents + 1) & (array > previous(array)))
    return first_true(is_bad)


def _first_disorder(tree: Tree, group: range) -> Array:
    """The first position whose coordinates do not come after those of its neighbour under the same parent."""
    at, capacity = group[0], tree.capacities[group.stop]
    keys = [*([tree.parents(at)] if at else []), *(tree.coordinates[level][:capacity] for level in group)]
    is_after = sk.zeros(capacity, sk.bool)
    for key in reversed(keys):
        is_after = (key > previous(key)) | ((key == previous(key)) & is_after)
    return first_true(~is_after & (iota(capacity) > 0) & below(tree.counts[group.stop], capacity))


@staged("description")
def _findings(description: Description, values: Array, arrays: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    tree = Tree(description, values, arrays)
    disorders = [_first_disorder(tree, group) for group in groups(tree.levels) if group[0] in tree.rooms]
    return [_first_fault(tree, rule) for rule in _rules(tree)], disorders


def check_now(description: Description, values: Array, arrays: Sequence[Array], given: Sequence[Array]) -> bool:
    """Waits, raises the first fault, and tells whether the entries are canonical.

    An error quotes `given`, which are the arrays before they became `int32`.
    """
    tree = Tree(description, values, given)
    faults, disorders = _findings(description, values, arrays)
    for rule, offset in zip(_rules(tree), map(int, faults), strict=True):
        if offset >= 0:
            raise BadValueError(f"{rule.opening}{offset}, {int(rule.array(tree)[offset])}: {rule.text}")
    return all(int(offset) < 0 for offset in disorders)


def check_in_trace(tree: Tree) -> None:
    for rule in _rules(tree):
        report(_first_fault(tree, rule), "value", rule.opening, f": {rule.text}")
