"""Runs a kernel. Workgroups go in batches, whose invocations all run in step, so a barrier has nothing to wait for."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from spvkit.base.errors import CompileError
from spvkit.interpreter import atomics
from spvkit.interpreter.control import MAX_ITERATIONS, Control
from spvkit.interpreter.frames import Frame, junk
from spvkit.interpreter.invocations import Array, Invocations
from spvkit.interpreter.matrices import MatrixOps
from spvkit.interpreter.memory import Access, Memory, Pointer, buffer_memory
from spvkit.interpreter.races import Kind
from spvkit.interpreter.subgroups import SubgroupOps
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.meanings import meaning
from spvkit.ir.memory_ops import ALLOCATE, COMPARE_EXCHANGE, WIDE, split_bounds
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.report_ops import render
from spvkit.ir.types import MemoryType

_MAX_LINES = 100_000
_MAX_LANES = 1 << 15
_MAX_CONTENDING_LANES = 64
"""A retry loop may let one lane through a turn, so its cost grows as the square of the batch."""
_BATCH_BYTES = 64 << 20
_WORKGROUP_BYTES = 2 << 30
_BYTES_A_VALUE = 4
_BYTES_AN_ELEMENT = 56
"""Of a shared or local array, with the checker's records of it."""


class Machine(SubgroupOps, MatrixOps):
    def __init__(
        self, kernel: Function, groups: tuple[int, ...], subgroup_size: int = 32, max_turns: int = MAX_ITERATIONS
    ) -> None:
        super().__init__(Invocations(kernel.attributes["workgroup_size"], groups, subgroup_size), max_turns)
        self.kernel = kernel
        self.allocations: dict[Op, Pointer] = {}
        self.printed: list[tuple[int, str]] = []
        self.lost_lines = 0

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Gives the arguments as the kernel leaves them. Buffers are copied; an array given twice is one memory."""
        memories: dict[int, Memory] = {}
        held: list[Any] = []
        for parameter, argument in zip(self.kernel.body.arguments, arguments, strict=True):
            if not isinstance(parameter.type, MemoryType):
                held.append(parameter.dtype(argument))
                continue
            memory = memories.get(id(argument)) or memories.setdefault(id(argument), buffer_memory(argument))
            held.append(Pointer(memory, memory.elements, memory.length, parameter.name).as_type(parameter.dtype.dtype))
        try:
            with np.errstate(all="ignore"):
                self.run_batches(held)
        finally:
            print(*(text for _, text in sorted(self.printed, key=lambda line: line[0])), sep="", end="")
            if self.lost_lines:
                print(f"spvkit: {self.lost_lines:,} more lines were printed than are kept", file=sys.stderr)
        return [
            value.memory.elements[: given.size].reshape(given.shape) if isinstance(value, Pointer) else value
            for value, given in zip(held, arguments, strict=True)
        ]

    def run_batches(self, arguments: list[Any]) -> None:
        size = self.invocations.per_group
        total, most = size * self.invocations.group_count, self._groups_a_batch() * size
        # The first batch is one workgroup, so that a fault which all of them have is found at little cost.
        first, end = 0, size
        while first < total and not self.is_settled(first):
            self.start_batch(range(first, end))
            self.region(self.kernel.body, Frame(np.arange(first, end)), arguments)
            first, end = end, min(end + most, total)

    def _groups_a_batch(self) -> int:
        size, needed, lanes = self.invocations.per_group, 1, _MAX_LANES
        for op in self.kernel.body.walk():
            needed += len(op.results) * _BYTES_A_VALUE * size
            if op.definition is COMPARE_EXCHANGE:
                lanes = _MAX_CONTENDING_LANES
            elif op.definition is ALLOCATE:
                copies = size if op.attributes["space"] == "local" else 1
                needed += op.attributes["length"] * copies * _BYTES_AN_ELEMENT
        if needed > _WORKGROUP_BYTES:
            message = f"one workgroup of {self.kernel.name} is too large to interpret: it needs {needed:,} bytes"
            raise CompileError(message, self.kernel.location)
        return max(min(lanes // size, _BATCH_BYTES // needed), 1)

    def is_settled(self, first: int) -> bool:
        """Whether the invocations from this one on cannot change the outcome."""
        return False

    def start_batch(self, batch: range) -> None:
        self.batch, self.turns = batch, 0
        self.allocations.clear()

    def on_id(self, op: Op, frame: Frame) -> list[Any]:
        return [np.int32(self.invocations.id(frame.numbers, **op.attributes))]

    def on_barrier(self, op: Op, frame: Frame) -> list[Any]:
        return []

    def on_allocate(self, op: Op, frame: Frame) -> list[Any]:
        if op not in self.allocations:
            space, length = op.attributes["space"], op.attributes["length"]
            owners = self.invocations.per_group if space == "shared" else 1
            elements = junk(len(self.batch) // owners * length, op.attributes["dtype"].dtype)
            name = op.results[0].name or f"<{space} array>"
            self.allocations[op] = Pointer(Memory(elements, length, owners), elements, length, name)
        return [self.allocations[op]]

    def on_words(self, op: Op, frame: Frame) -> list[Any]:
        return [frame[op.operands[0]].as_type(op.results[0].dtype.dtype)]

    on_units = on_words

    def on_load(self, op: Op, frame: Frame) -> list[Any]:
        access = self.access(op, frame, "read")
        return _widened(op, frame, access, access.pointer.elements[access.places])

    def on_store(self, op: Op, frame: Frame) -> list[Any]:
        access = self.access(op, frame, "write")
        access.pointer.elements[access.places] = access.frame[op.operands[2]]
        return []

    def on_load_wide(self, op: Op, frame: Frame) -> list[Any]:
        access = self.access(op, frame, "read", WIDE)
        return [access.pointer.elements[access.places]]

    def on_store_wide(self, op: Op, frame: Frame) -> list[Any]:
        access = self.access(op, frame, "write", WIDE)
        access.pointer.elements[access.places] = frame[op.operands[2]]
        return []

    def on_atomic(self, op: Op, frame: Frame) -> list[Any]:
        kind, dtype = op.attributes["kind"], op.results[0].dtype
        return self._atomic(
            op, frame, atomics.exchange if kind == "exchange" else meaning(REGISTRY[kind], dtype, dtype)
        )

    def on_compare_exchange(self, op: Op, frame: Frame) -> list[Any]:
        return self._atomic(op, frame, atomics.compare_exchange)

    def _atomic(self, op: Op, frame: Frame, combine: Any) -> list[Any]:
        access = self.access(op, frame, "atomic")
        operands = map(access.frame.lanes, split_bounds(op.definition, op.operands)[0][2:])
        return _widened(op, frame, access, atomics.update(access.pointer.elements, access.places, combine, *operands))

    def access(self, op: Op, frame: Frame, kind: Kind, width: int = 1) -> Access:
        pointer: Pointer = frame[op.operands[0]]
        bad: Array = None
        for index, extent in index_pairs(op):
            # Read without sign, a negative index is too large.
            outside = frame[index].view(np.uint32) >= frame[extent]
            bad = outside if bad is None else bad | outside
        if bad is not None and np.count_nonzero(bad):
            bad = np.broadcast_to(bad, frame.numbers.shape)
            self.bad_indices(op, frame.part(np.flatnonzero(bad), op))
            frame = frame.part(np.flatnonzero(~bad), op)
        places = frame.lanes(op.operands[1]).astype(np.intp)
        stray = places.view(np.uintp) >= max(pointer.length - width + 1, 0)
        if width > 1:
            stray |= places % width != 0
        if np.count_nonzero(stray):
            lane = stray.argmax()
            where = f"{pointer.name} at the unchecked address {places[lane]}, but it has {pointer.length} elements"
            raise self.fault(op, frame.numbers[lane], f"accesses {where}" + " (the access is wide)" * (width > 1))
        if owners := pointer.memory.owners:
            places += (frame.numbers - self.batch.start) // owners * pointer.length
        access = Access(pointer, frame, places if width == 1 else places[:, None] + np.arange(width))
        self.note_access(op, access, kind)
        return access

    def bad_indices(self, op: Op, frame: Frame) -> None:
        """Told of the lanes whose access is dropped."""

    def on_print(self, op: Op, frame: Frame) -> list[Any]:
        columns = list(map(frame.lanes, op.operands))
        kept = frame.numbers[: _MAX_LINES - len(self.printed)]
        self.lost_lines += len(frame.numbers) - len(kept)
        for lane, rank in enumerate(self.invocations.rank(kept).tolist()):
            self.printed.append((rank, render(op.attributes["text"], [column[lane] for column in columns])))
        return []

    def on_assert(self, op: Op, frame: Frame) -> list[Any]:
        if not (holds := frame.lanes(op.operands[0])).all():
            self.failed_assert(op, frame.part(np.flatnonzero(~holds), op))
        return []

    def failed_assert(self, op: Op, frame: Frame) -> None:
        """Told of the lanes whose condition is false."""


def index_pairs(op: Op) -> list[tuple[Value, Value]]:
    """Each index of an access, with its extent."""
    bounds = split_bounds(op.definition, op.operands)[1]
    return list(zip(bounds[::2], bounds[1::2], strict=True))


def _widened(op: Op, frame: Frame, access: Access, values: Array) -> list[Any]:
    """The result for every lane: zero where the access was dropped."""
    if access.frame is frame:
        return [values]
    result = frame.blank(op.results[0])
    result[access.frame.chosen] = values
    return [result]


def evaluate(function: Function, *arguments: Any) -> list[Any]:
    """What a function yields, if it is a tensor function or does only arithmetic on scalars."""
    parameters = function.body.arguments
    held = [np.asarray(given, value.dtype.dtype) for value, given in zip(parameters, arguments, strict=True)]
    with np.errstate(all="ignore"):
        control = Control(Invocations((1, 1, 1), (1, 1, 1), 4), MAX_ITERATIONS)
        return list(map(np.asarray, control.region(function.body, Frame(np.arange(1)), held)))
