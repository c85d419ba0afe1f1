"""Cuts a kernel's work into pieces, where its tensors are longer than one binding or than int32 counts.

A piece is a box of the group's results. Interval analysis of its addresses gives the window of each slot that it
reaches, and only that is bound. Addresses count from its start, so they stay int32 unless a piece really reaches
further, as a gather does. A window of one binding also spares each access the test for its page.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple

from spvkit.base.errors import DeviceError
from spvkit.base.target import Target
from spvkit.compiler.tensor import patterns
from spvkit.compiler.tensor.fusion import Group, Piece, extents_of, row_length
from spvkit.compiler.tensor.scalar_code import Place, ScalarCode
from spvkit.compiler.tensor.scheduling import plain_code
from spvkit.ir.affine import variable
from spvkit.ir.core import Value
from spvkit.ir.lengths import value_of, varies
from spvkit.ir.types import Shape
from spvkit.tensor import shapes
from spvkit.tensor.indexed_ops import SCAN
from spvkit.tensor.primitives import CONTRACT, tensor_of

_MOST_FOR_SPEED = 256
"""About so many pieces are made to save tests for pages. More would take too long to plan."""


class _Window(NamedTuple):
    """What a piece reaches of one slot."""

    start: int
    """In bytes."""
    pages: int
    nbytes: int
    needs_int64: bool


def pieces(
    group: Group, places: Mapping[Value, Place], target: Target, only_if_needed: bool
) -> Iterator[tuple[Group, Mapping[Value, Place]]]:
    """Nearly always the group as it is."""
    tensors = *group.loads, group.root
    ends = (value_of(tensor_of(t).size) + slack(target) * bool(places[t].base_offset) for t in tensors)
    pages = {places[tensor].slot: places[tensor].pages for tensor in tensors}
    is_needed = max(value_of(group.size), *ends) > shapes.MAX_INDEX or not _can_bind(list(pages.values()), target)
    # A saved program cannot hold windows, and cutting fixes the lengths that vary.
    is_faster = max(pages.values()) > 1 and target.part_bytes and not varies(*extents_of(*group.ops), group.size)
    if is_needed or (is_faster and not only_if_needed):
        yield from _Cutter(group, places, target).pieces()
    else:
        yield group, places


def slack(target: Target) -> int:
    """In bytes. An input that does not start its binding reaches a little further."""
    return max(target.binding_alignment, 16)


def _can_bind(pages: list[int], target: Target) -> bool:
    return sum(pages) <= max(target.max_storage_buffers, len(pages))


class _Cutter:
    def __init__(self, group: Group, places: Mapping[Value, Place], target: Target) -> None:
        self.group, self.places, self.target = group, places, target
        self.most_results = (shapes.MAX_INDEX + 1) // 2
        """Schedules round their grids up, and ids are int32."""
        scan = group.rooted_in(SCAN)
        self.rows = tensor_of(scan.operands[1]).size if scan else group.size // group.columns
        self.columns = row_length(scan) if scan else group.columns
        self.pages = [places[tensor].pages for tensor in (*group.loads, group.root)]

    def pieces(self) -> Iterator[tuple[Group, Mapping[Value, Place]]]:
        pending = [self.group]
        while pending:
            group = pending.pop()
            windows = self._windows(group)
            if halves := self._halves(group, windows):
                pending += reversed(halves)
            else:
                self._require_runnable(group, windows)
                yield group, {tensor: self._place(tensor, windows) for tensor in (*group.loads, group.root)}

    def _code(self, group: Group) -> ScalarCode:
        return plain_code(group, self.places, self.target)

    def _windows(self, group: Group) -> dict[int, _Window]:
        windows = {}
        for slot, reached in self._code(group).reached.items():
            itemsize = (first_tensor := reached[0][0]).dtype.itemsize
            more = slack(self.target) * bool(self.places[first_tensor].base_offset)
            # An interval may overstate, as where the last chunk of a row is short.
            start = min(max(low, 0) for _, low, _ in reached) * itemsize
            end = max(min(high + 1, tensor_of(tensor).size) for tensor, _, high in reached) * itemsize + more
            first, pages = self._bound(start, end)
            needs_int64 = pages * self.target.page_bytes // itemsize > shapes.MAX_INDEX + 1
            windows[slot] = _Window(first, pages, value_of(end - start), needs_int64)
        return windows

    def _bound(self, start: int, end: int) -> tuple[int, int]:
        """The first byte and the pages that cover these. One binding may start anywhere in an allocation."""
        page, part = self.target.page_bytes, self.target.part_bytes
        if part and not varies(start, end):
            first = start - start % slack(self.target)
            if end - first <= page and first // part == (end - 1) // part:
                return first, 1
        first = int(start // page)
        return first * page, int((end - 1) // page) + 1 - first

    def _halves(self, group: Group, windows: Mapping[int, _Window]) -> list[Group] | None:
        """Along the axis that narrows the windows most, if the piece is too large or that does enough for them."""
        is_too_large = group.size > self.most_results
        is_crowded = not _can_bind([window.pages for window in windows.values()], self.target)
        paged = [slot for slot, window in windows.items() if window.pages > 1]
        pressing = [slot for slot in paged if is_crowded or windows[slot].needs_int64]
        long = {slot for slot in paged if windows[slot].nbytes > self.target.page_bytes // 2}
        # Windows that narrow along different axes, as those of a transpose do, multiply the pieces.
        wanted = 1 if prod(self.pages) <= _MOST_FOR_SPEED else len(long) if max(self.pages) <= _MOST_FOR_SPEED else inf
        if not (is_too_large or pressing or long) or not (piece := group.piece or self._whole()):
            return None
        gains: dict[int, int] = {}
        for axis in (axis for axis, length in enumerate(piece.shape) if length > 1):
            after = self._windows(self._parts(piece, axis, piece.shape[axis] // 2)[0])
            narrowed = {slot for slot, window in after.items() if 4 * window.nbytes <= 3 * windows[slot].nbytes}
            if is_too_large or narrowed.intersection(pressing) or len(narrowed & long) >= max(wanted, 1):
                gains[axis] = sum(windows[slot].nbytes for slot in narrowed.intersection(pressing or paged))
        if not gains:
            return None
        # At a power of two, so that the pieces of a dense tensor keep to its pages.
        axis = max(gains, key=gains.__getitem__)
        return self._parts(piece, axis, 1 << (piece.shape[axis] - 1).bit_length() - 1)

    def _parts(self, piece: Piece, axis: int, at: int) -> list[Group]:
        """What lies before that position of the axis, and the rest."""
        parts = []
        for skipped, length in (0, at), (at, piece.shape[axis] - at):
            start, shape = list(piece.start), list(piece.shape)
            start[axis], shape[axis] = start[axis] + skipped, length
            own = Piece(piece.whole, tuple(start), tuple(shape))
            parts.append(replace(self.group, piece=own, size=prod(shape) * self.columns))
        return parts

    def _whole(self) -> Piece | None:
        """None for the kinds of work that are never cut."""
        if op := self.group.contraction:
            if op.definition is not CONTRACT or "packed" in op.attributes:
                return None
            shape: Shape = tensor_of(op.results[0]).shape
        else:
            inner = patterns.periods(self._code(self.group).divisions, variable(0, 0, self.rows - 1))
            shape = self.rows // prod(inner), *inner[::-1]
        shape = tuple(map(int, shape))
        return Piece(shape, (0,) * len(shape), shape)

    def _place(self, tensor: Value, windows: Mapping[int, _Window]) -> Place:
        place = self.places[tensor]
        window = windows.get(place.slot, _Window(0, 1, 0, False))
        first = window.start // tensor.dtype.itemsize
        return place._replace(pages=window.pages, first_element=first, needs_int64=window.needs_int64)

    def _require_runnable(self, group: Group, windows: Mapping[int, _Window]) -> None:
        target, location = self.target, group.ops[0].location if group.ops else None
        if not _can_bind(pages := [window.pages for window in windows.values()], target):
            raise DeviceError(
                f"the arrays of this operation need {sum(pages)} bindings of {target.page_bytes:,} bytes, but "
                f"{target.name} has {target.max_storage_buffers}; work on smaller parts",
                location,
            )
        if (op := group.contraction) and op.definition is not CONTRACT:
            for tensor in (*op.operands, *op.results):
                shapes.require_int32(tensor_of(tensor).size, location=op.location)
