"""Runs a kernel. Workgroups go in batches, whose invocations all run in step, so a barrier has nothing to wait for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.interp import atomics
from spvkit.interp.control import MAX_TURNS, Control
from spvkit.interp.frames import Frame, junk
from spvkit.interp.invocations import Array, Invocations
from spvkit.interp.memory import Memory, Pointer, buffer_memory
from spvkit.interp.races import Kind
from spvkit.interp.subgroups import SubgroupOps
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.memory_ops import ALLOCATE, COMPARE_EXCHANGE, WIDE, split_bounds
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.report_ops import render
from spvkit.ir.types import MemoryType

_MAX_LANES = 1 << 15
_MAX_CONTENDING_LANES = 64
"""A retry loop may let one lane through a turn, so its cost grows as the square of the batch."""
_BATCH_BYTES = 64 << 20
_BYTES_A_VALUE = 4
_BYTES_AN_ELEMENT = 56
"""Of a shared or local array, with the checker's records of it."""


class Access(NamedTuple):
    """The lanes of a memory op whose indices are good."""

    pointer: Pointer
    frame: Frame
    places: Array
    """In the pointer's elements; with a second axis for a wide access."""


class Machine(SubgroupOps):
    def __init__(
        self, kernel: Function, groups: tuple[int, ...], subgroup_size: int = 32, max_turns: int = MAX_TURNS
    ) -> None:
        super().__init__(Invocations(kernel.attributes["workgroup_size"], groups, subgroup_size), max_turns)
        self.kernel = kernel
        self.batch = range(0)
        """The numbers of the running invocations."""
        self.allocations: dict[Op, Pointer] = {}
        self.accumulators: dict[Value, Array] = {}
        self.printed: list[tuple[int, str]] = []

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
        return max(min(lanes // size, _BATCH_BYTES // needed), 1)

    def is_settled(self, first: int) -> bool:
        """Whether the invocations from this one on cannot change the outcome."""
        return False

    def start_batch(self, batch: range) -> None:
        self.batch, self.turns = batch, 0
        self.allocations.clear()
        self.accumulators.clear()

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

    def on_matrix_zeros(self, op: Op, frame: Frame) -> list[Any]:
        """Each lane keeps the whole accumulator."""
        shape = len(self.batch), op.attributes["rows"], op.attributes["columns"]
        self.accumulators.setdefault(op.results[0], np.zeros(shape, np.float32))[frame.numbers - self.batch.start] = 0
        return [None]

    def on_matrix_multiply_add(self, op: Op, frame: Frame) -> list[Any]:
        total, depth = self.accumulators[op.operands[0]], op.attributes["depth"]
        factors = []
        for operand, name, shape in ((1, "a", (total.shape[1], depth // 2)), (3, "b", (depth, total.shape[2] // 2))):
            pointer, places = self._tile(op, frame, operand, shape, op.attributes[f"{name}_stride"])
            factors.append(pointer.elements[places].view(np.float16).astype(np.float32))
        total[frame.numbers - self.batch.start] += np.matmul(*factors)
        return []

    def on_matrix_store(self, op: Op, frame: Frame) -> list[Any]:
        total = self.accumulators[op.operands[0]]
        pointer, places = self._tile(op, frame, 1, total.shape[1:], op.attributes["stride"])
        pointer.elements[places] = total[frame.numbers - self.batch.start]
        return []

    def _tile(self, op: Op, frame: Frame, operand: int, shape: tuple[int, int], stride: int) -> tuple[Pointer, Array]:
        pointer, corners = frame[op.operands[operand]], frame.lanes(op.operands[operand + 1])
        corners = corners + (frame.numbers - self.batch.start) // pointer.memory.owners * pointer.length
        return pointer, corners[:, None, None] + np.arange(shape[0])[:, None] * stride + np.arange(shape[1])

    def on_words(self, op: Op, frame: Frame) -> list[Any]:
        return [frame[op.operands[0]].as_type(op.results[0].dtype.dtype)]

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
        kind = op.attributes["kind"]
        return self._atomic(op, frame, atomics.exchange if kind == "exchange" else REGISTRY[kind].numpy)

    def on_compare_exchange(self, op: Op, frame: Frame) -> list[Any]:
        return self._atomic(op, frame, atomics.compare_exchange)

    def _atomic(self, op: Op, frame: Frame, combine: Any) -> list[Any]:
        access = self.access(op, frame, "atomic")
        operands = map(access.frame.lanes, split_bounds(op.definition, op.operands)[0][2:])
        return _widened(op, frame, access, atomics.update(access.pointer.elements, access.places, combine, *operands))

    def access(self, op: Op, frame: Frame, kind: Kind, width: int = 1) -> Access:
        pointer: Pointer = frame[op.operands[0]]
        good: Array = np.True_
        for index, extent in index_pairs(op):
            good = good & (frame[index] >= 0) & (frame[index] < frame[extent])
        if not good.all():
            good = np.broadcast_to(good, frame.numbers.shape)
            self.bad_indices(op, frame.part(np.flatnonzero(~good), op))
            frame = frame.part(np.flatnonzero(good), op)
        places = frame.lanes(op.operands[1]).astype(np.intp)
        stray = places.view(np.uintp) >= max(pointer.length - width + 1, 0)
        if width > 1:
            stray |= places % width != 0
        if stray.any():
            lane = stray.argmax()
            where = f"{pointer.name} at the unchecked address {places[lane]}, but it has {pointer.length} elements"
            raise self.fault(op, frame.numbers[lane], f"accesses {where}" + " (the access is wide)" * (width > 1))
        if owners := pointer.memory.owners:
            places += (frame.numbers - self.batch.start) // owners * pointer.length
        return Access(pointer, frame, places if width == 1 else places[:, None] + np.arange(width))

    def bad_indices(self, op: Op, frame: Frame) -> None:
        """Told of the lanes whose access is dropped."""

    def on_print(self, op: Op, frame: Frame) -> list[Any]:
        columns = list(map(frame.lanes, op.operands))
        for lane, rank in enumerate(self.invocations.rank(frame.numbers).tolist()):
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
        control = Control(Invocations((1, 1, 1), (1, 1, 1), 4), MAX_TURNS)
        return list(map(np.asarray, control.region(function.body, Frame(np.arange(1)), held)))
