"""Runs a kernel as written, before any pass, and raises KernelError for its first fault."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from spvkit.base.errors import Error, KernelError
from spvkit.base.location import Location
from spvkit.interpreter.frames import Access, Frame, Memory, Pointer
from spvkit.interpreter.invocations import Array
from spvkit.interpreter.machine import MAX_ITERATIONS, Machine, index_pairs
from spvkit.interpreter.races import History, Kind, Race, Stamps
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Function, Op
from spvkit.ir.image_ops import IMAGE_OPS, SAMPLES
from spvkit.ir.matrix_ops import MATRIX_OPS
from spvkit.ir.memory_ops import ACCESSES, bad_index_text, is_at_address, may_fault, written_memory
from spvkit.ir.report_ops import ERRORS, assertion_text, render
from spvkit.ir.scalar_ops import INVERT

_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}


class TwoLineKernelError(KernelError):
    """A fault that takes two lines of the kernel. `other` tells of the second."""

    def __init__(self, message: str, location: Location | None = None, other: Error | None = None) -> None:
        super().__init__(message, location)
        self.other = other

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.other}"


class Checker(Machine):
    def __init__(
        self,
        kernel: Function,
        groups: tuple[int, ...],
        subgroup_size: int = 32,
        max_iterations: int = MAX_ITERATIONS,
        threads: tuple[int, ...] = (),
    ) -> None:
        """The invocations past `threads` only pad workgroups, and may have bad indices and false assertions."""
        self._threads = () if kernel.attributes.get("checks_padding") else threads
        super().__init__(kernel, groups, subgroup_size, max_iterations)
        self._accesses = [op for op in kernel.body.walk() if op.definition in (*ACCESSES, *MATRIX_OPS, *IMAGE_OPS)]
        self._sites = {op: site for site, op in enumerate(self._accesses, 1)}
        self._stamps = Stamps(self.invocations, len(self._sites))
        self._histories: WeakKeyDictionary[Memory, History] = WeakKeyDictionary()
        self._written: dict[Memory, Array] = {}
        self._clocks = np.zeros(0, np.int64)
        """The stamp of each running invocation, without a site."""
        self._lowest: tuple[int, Error] | None = None

    def run_batches(self, arguments: list[Any]) -> None:
        written = written_memory(self.kernel)
        for parameter, pointer in zip(self.kernel.body.arguments, arguments, strict=True):
            if parameter in written:
                self._histories[pointer.memory] = History(self._stamps, len(pointer.memory.elements))
        if any(map(is_at_address, written)):
            self._histories[self.addresses.memory] = History(self._stamps, len(self.addresses.memory.elements))
        try:
            super().run_batches(arguments)
        except KernelError:
            # An earlier bad index or failed assert is the likelier cause.
            if self._lowest is None:
                raise
        if self._lowest:
            raise self._lowest[1]

    def start_batch(self, batch: range) -> None:
        super().start_batch(batch)
        self._clocks = self._stamps.first(np.arange(batch.start, batch.stop))
        self._written.clear()

    def is_settled(self, first: int) -> bool:
        # Ranks rise from each workgroup's first invocation to the next one's, and that is its lowest.
        return self._lowest is not None and bool(self._lowest[0] < self.invocations.rank(first))

    def _defer(self, op: Op, frame: Frame, error: str, describe: Callable[[int], str]) -> None:
        """All of the frame's lanes have a fault. The run goes on, since a lower invocation may yet have one."""
        ranks, counts = self.invocations.rank(frame.numbers), np.ones(len(frame.numbers), bool)
        for axis, threads in enumerate(self._threads):
            counts &= self.invocations.id(frame.numbers, "global_id", axis) < threads
        if not counts.any():
            return
        lane = int(np.flatnonzero(counts)[ranks[counts].argmin()])
        if self._lowest is None or ranks[lane] < self._lowest[0]:
            message = f"{describe(lane)}, in {self.invocations.name(int(frame.numbers[lane]))}"
            self._lowest = int(ranks[lane]), ERRORS[error](message, op.location)

    def bad_indices(self, op: Op, frame: Frame) -> None:
        def describe(lane: int) -> str:
            pairs = [(frame.lanes(index)[lane], frame.lanes(extent)[lane]) for index, extent in index_pairs(op)]
            axis = next(axis for axis, (index, extent) in enumerate(pairs) if not 0 <= index < extent)
            return bad_index_text(op, axis).format(*pairs[axis])

        if may_fault(op):
            self._defer(op, frame, "index", describe)

    def failed_assert(self, op: Op, frame: Frame) -> None:
        values = list(map(frame.lanes, op.operands[1:]))
        text, error = assertion_text(op), op.attributes["error"]
        self._defer(op, frame, error, lambda lane: render(text, [value[lane] for value in values]))

    def on_allocate(self, op: Op, frame: Frame) -> list[Any]:
        (pointer,) = super().on_allocate(op, frame)
        memory = pointer.memory
        if memory not in self._written:
            self._written[memory] = np.zeros(len(memory.elements), bool)
            if memory.owners > 1:
                self._histories[memory] = History(self._stamps, len(memory.elements))
        elif op.attributes["space"] == "local":
            self._written[memory].reshape(-1, memory.length)[frame.numbers - self.batch.start] = False
        return [pointer]

    def on_barrier(self, op: Op, frame: Frame) -> list[Any]:
        size = self.invocations.per_group
        lanes, stamps = frame.numbers - self.batch.start, self._stamps
        if (partial := np.bincount(lanes // size) % size != 0).any():
            raise self._divergence(op, frame, self.batch.start + int(partial.argmax()) * size)
        self._clocks[lanes] += stamps.epoch_unit
        if (self._clocks[lanes[::size]] % stamps.group_unit < stamps.epoch_unit).any():
            raise self.fault(op, frame.numbers[0], "passes more barriers than can be checked on a grid this large")
        return []

    def _divergence(self, op: Op, frame: Frame, first: int) -> KernelError:
        members = np.arange(first, first + self.invocations.per_group)
        present = np.isin(members, frame.numbers)
        absent = int(members[present.argmin()])
        while frame.parent is not None and absent not in frame.parent.numbers:
            frame = frame.parent
        assert frame.cause
        name = self.invocations.name
        return TwoLineKernelError(
            f"divergent barrier: {name(int(members[present.argmax()]))} reaches it, but {name(absent)} does not",
            op.location,
            Error("they part ways here", _deciding_op(frame.cause).location),
        )

    def note_access(self, op: Op, access: Access, kind: Kind) -> None:
        memory, numbers = access.pointer.memory, access.frame.numbers
        if not len(numbers):
            return
        places = _memory_places(access.pointer, access.places)
        per_lane = len(places) // len(numbers)
        if history := self._histories.get(memory):
            stamps = self._clocks[numbers - self.batch.start] + self._sites[op]
            if race := history.record(kind, places, stamps.repeat(per_lane) if per_lane > 1 else stamps):
                raise self._race(op, access.frame, kind, race._replace(lane=race.lane // per_lane))
        if (written := self._written.get(memory)) is not None:
            if kind != "write" and op.attributes.get("kind") != "exchange" and np.count_nonzero(~written[places]):
                lane = int(written[places].argmin()) // per_lane
                what = f"{_VERBS[kind]} {_element(op, access.frame, lane)}, which has not been written"
                raise self.fault(op, numbers[lane], what)
            written[places] = True

    def _race(self, op: Op, frame: Frame, kind: Kind, race: Race) -> KernelError:
        name, size = self.invocations.full_name, self.invocations.per_group
        number, other = int(frame.numbers[race.lane]), self._stamps.invocation(race.other_stamp)
        other_op = self._accesses[self._stamps.site(race.other_stamp) - 1]
        reason = "with no barrier between" if number // size == other // size else "and nothing orders two workgroups"
        names = frame[op.operands[0]].name, other_op.operands[0].name
        alias = f" as {names[1]}" if names[1] not in ("", names[0]) else ""
        return TwoLineKernelError(
            f"data race on {names[0]}: {name(number)} {_VERBS[kind]} {_element(op, frame, race.lane)} here",
            op.location,
            Error(f"{name(other)} {_VERBS[race.other_kind]} it{alias} here, {reason}", other_op.location),
        )


def _deciding_op(cause: Op) -> Op:
    """The branch that skips the code after a return or a continue tests a flag, which the user's own branch set."""
    source = cause.operands[0].op if cause.definition is IF else None
    if source and source.definition is INVERT:
        source = source.operands[0].op
    return source if source and source.regions else cause


def _memory_places(pointer: Pointer, places: Array) -> Array:
    """Counted in the memory's own elements, of which the pointer's may each cover several."""
    scale = pointer.elements.itemsize // pointer.memory.elements.itemsize
    return (places if scale == 1 else places[..., None] * scale + np.arange(scale)).reshape(-1)


def _element(op: Op, frame: Frame, lane: int) -> str:
    if op.definition in SAMPLES:
        return f"a texel of {frame[op.operands[0]].name}"
    indices = [index for index, _ in index_pairs(op)] or [op.operands[1]]
    return f"{frame[op.operands[0]].name}[{', '.join(str(frame.lanes(index)[lane]) for index in indices)}]"
