"""Which lengths of a jitted function's arguments vary: those that have been seen to."""

from __future__ import annotations

from collections.abc import Hashable
from math import gcd
from typing import Any, NamedTuple

from spvkit.api.calls.signature import Call, Instance
from spvkit.base.cache import BoundedCache
from spvkit.ir.memory_ops import WIDE
from spvkit.ir.types import Shape
from spvkit.runtime.storage import Operand
from spvkit.tensor.layout import Layout, contiguous

_MOST_FAILURES = 3
_FIRST_PATIENCE = 16
_FEW_SHAPES = 8
"""So many may take turns, as a network's layers do, and still each be compiled in."""


class Axis(NamedTuple):
    leaf: int
    axis: int
    multiple: int
    """Every length so far was a multiple of it."""
    group: Hashable
    """Axes of one group have been equal so far. None if the function needs this length's value."""


class Generalizer:
    def __init__(self) -> None:
        self.varying: dict[int, frozenset[int]] = {}
        """By leaf. It is replaced whole, so that a call needs no lock."""
        self._last: BoundedCache[Hashable, dict[tuple[int, int], tuple[int, int, int]]] = BoundedCache(64)
        """For each kind of call and each axis: its length, what divides all its lengths, and a hash of them."""
        self._failures = 0
        self._counts: dict[Call, int] = {}
        self._counted, self._patience = 0, _FIRST_PATIENCE

    def axes(self, call: Call) -> list[Axis]:
        """Takes note of a call that must be compiled. Gives the axes to compile it for all lengths of."""
        kinds = call.with_any_instances().kinds
        key = call[:3], *((k.dtype, len(k.layout.shape)) if type(k) is Operand else k for k in kinds)
        last, now, varying = self._last.get(key, {}), {}, dict(self.varying)
        for leaf, kind in enumerate(kinds):
            for axis, length in enumerate(kind.layout.shape if type(kind) is Operand else ()):
                before, divisor, history = last.get((leaf, axis), (length, WIDE, 0))
                now[leaf, axis] = length, gcd(divisor, length) if length > 1 else divisor, hash((history, length))
                if length != before:
                    varying[leaf] = varying.get(leaf, frozenset()) | {axis}
        self._last.keep(key, now)
        self.varying = varying
        return [
            Axis(leaf, axis, WIDE if divisor == WIDE else 1, history if self._failures < _MOST_FAILURES else None)
            for (leaf, axis), (length, divisor, history) in now.items()
            if length > 1 and axis in varying.get(leaf, ())
        ]

    def pattern(self, call: Call) -> Hashable:
        """What the calls that one compilation may serve have in common."""
        kinds: list[Any] = [(Instance, kind.type) if type(kind) is Instance else kind for kind in call.kinds]
        for leaf, axes in self.varying.items():
            if leaf < len(kinds) and type(kind := kinds[leaf]) is Operand:
                shape, strides, offset = layout = kind.layout
                lengths = tuple([n if n < 2 or axis not in axes else None for axis, n in enumerate(shape)])
                order = strides == contiguous(shape).strides or dense_order(layout) or strides
                kinds[leaf] = kind.dtype, kind.alignment, lengths, order, offset
        return call[:3], call.classes, *kinds

    def note(self, has_failed: bool) -> None:
        """A function that needs its lengths' values soon gets them, as each try costs a trace."""
        if self._failures < _MOST_FAILURES:
            self._failures = self._failures + 1 if has_failed else 0

    def has_settled(self, call: Call) -> bool:
        """Whether these lengths have come so often of late that they deserve kernels of their own."""
        if self._counted >= _FEW_SHAPES * self._patience:
            self._counts, self._counted = {}, 0
        self._counted += 1
        self._counts[call] = count = self._counts.get(call, 0) + 1
        if count < self._patience:
            return False
        self._patience += _FIRST_PATIENCE
        return True


def dense_order(layout: Layout) -> Shape | None:
    """The order of its axes in memory, if it has no gaps, so that its lengths decide its strides."""
    if layout.is_contiguous:
        return tuple(range(len(layout.shape)))
    order = tuple(sorted(range(len(layout.shape)), key=layout.strides.__getitem__, reverse=True))
    return order if layout.permuted(order).is_contiguous else None
