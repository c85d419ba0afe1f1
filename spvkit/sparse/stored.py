"""A sparse tensor as the operations hold it, and its way into the IR."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.trees import Node
from spvkit.ir.core import Region, Value
from spvkit.sparse.checks import check_in_trace
from spvkit.sparse.levels import Description, Tree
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

    def packed(self) -> Value:
        """In a trace: the sparse tensor that the arrays make now."""
        trace, operands = tracing.current(), tuple(map(tracing.tensor, (self.values, *self.arrays)))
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
        packed, lengths = self.packed(), map(len, (self.values, *self.arrays))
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
        """Where it was packed, so that a loop that reads it does not check it on every turn."""
        if (trace := active_trace()) and self.packed_in:
            with trace.inside(self.packed_in):
                trace.once((check_in_trace, self.packed_in, self._structure()), lambda: check_in_trace(self.unpacked()))

    def _structure(self) -> tuple[Any, ...]:
        places = [(array.storage.value, array.layout) for array in map(tracing.traced, self.arrays)]
        return self.description.format, self.description.shape, len(self.values), *places


def _checked_structures() -> dict[tuple[Any, ...], Description]:
    structures: dict[tuple[Any, ...], Description] = tracing.current().once(Stored, dict)
    return structures
