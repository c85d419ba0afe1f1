"""Runs a kernel. Workgroups go in batches, whose invocations all run in step, so a barrier has nothing to wait for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from spvkit.base.errors import CompileError, KernelError
from spvkit.interpreter import atomics, images
from spvkit.interpreter.addresses import AddressSpace
from spvkit.interpreter.frames import Access, Frame, Memory, Pointer, bits, buffer_memory, junk, pick
from spvkit.interpreter.invocations import Array, Invocations
from spvkit.interpreter.races import Kind
from spvkit.ir.core import Function, Op, Region, Value
from spvkit.ir.meanings import meaning
from spvkit.ir.memory_ops import ALL_ACCESSES, ALLOCATE, COMPARE_EXCHANGE, LOAD, WIDE, accessed_memory, split_bounds
from spvkit.ir.opdef import REGISTRY, Effect
from spvkit.ir.parallel_ops import SUBGROUP_COMBINERS
from spvkit.ir.report_ops import render
from spvkit.ir.types import ImageType, MemoryType, SamplerType

_MAX_LINES = 100_000
_MAX_LANES = 1 << 15
_MAX_CONTENDING_LANES = 64
"""A retry loop may let one lane through an iteration, so its cost grows as the square of the batch."""
_BATCH_BYTES = 64 << 20
_WORKGROUP_BYTES = 2 << 30
_BYTES_A_VALUE = 4
_BYTES_AN_ELEMENT = 56
"""Of a shared or local array, with the checker's records of it."""

MAX_ITERATIONS = 30_000
"""Of one while loop. All loops together, most of which are sure to end, may take _ALL_LOOPS times as many."""
_ALL_LOOPS = 10
_FIRST_PROGRESS_CHECK = 64

_BALLOT_BITS = 128


class Machine:
    """An op with no NumPy meaning has a method, `on_` and its name, which gives the list of its results."""

    def __init__(
        self, kernel: Function, groups: tuple[int, ...], subgroup_size: int = 32, max_iterations: int = MAX_ITERATIONS
    ) -> None:
        self.invocations = Invocations(kernel.attributes["workgroup_size"], groups, subgroup_size)
        self.max_iterations = max_iterations
        self.batch = range(0)
        """The numbers of the running invocations."""
        self.iterations = 0
        """Of all loops so far. Of two branches that run side by side, only the longer counts."""
        self.kernel = kernel
        self.allocations: dict[Op, Pointer] = {}
        self.printed: list[tuple[int, str]] = []
        self.lost_lines = 0
        self.addresses = AddressSpace({})

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Gives the arguments as the kernel leaves them. Buffers are copied; an array given twice is one memory.

        An image is a BoundImage, which is changed in place, and a sampler is its SamplerState.
        """
        memories: dict[int, Memory] = {}
        held: list[Any] = []
        for parameter, argument in zip(self.kernel.body.arguments, arguments, strict=True):
            if not isinstance(parameter.type, MemoryType):
                held.append(parameter.dtype(argument))
                continue
            if isinstance(parameter.type, ImageType | SamplerType):
                held.append(argument)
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
        self.batch, self.iterations = batch, 0
        self.allocations.clear()

    # Control flow

    def region(self, region: Region, frame: Frame, arguments: Sequence[Any] = ()) -> list[Any]:
        frame.update(zip(region.arguments, arguments, strict=True))
        held = frame.__getitem__
        for op in region.ops:
            definition = op.definition
            if definition.numpy is None:
                frame.update(zip(op.results, getattr(self, "on_" + definition.name)(op, frame), strict=True))
                continue
            if definition.effect is Effect.PARTIAL and not held(op.operands[-1]).all():
                lane = frame.lanes(op.operands[-1]).astype(bool).argmin()
                raise self.fault(op, frame.numbers[lane], f"gives 0 to {definition.name}, which is undefined for it")
            function = meaning(definition, (op.operands or op.results)[0].dtype, op.results[0].dtype)
            frame[op.results[0]] = function(*map(held, op.operands), **op.attributes)
        return list(map(held, region.yields))

    def fault(self, op: Op, number: int, what: str) -> KernelError:
        return KernelError(f"{self.invocations.name(int(number))} {what}", op.location)

    def on_if(self, op: Op, frame: Frame) -> list[Any]:
        condition = frame[op.operands[0]]
        taken = np.count_nonzero(condition)
        if taken in (0, condition.size):
            return self.region(op.regions[not taken], frame)
        results = list(map(frame.blank, op.results))
        before = most = self.iterations
        for region, takes in zip(op.regions, (condition, ~condition), strict=True):
            if region.ops or region.yields:
                chosen, self.iterations = np.flatnonzero(takes), before
                for result, part in zip(results, self.region(region, frame.part(chosen, op)), strict=True):
                    result[chosen] = part
                most = max(most, self.iterations)
        self.iterations = most
        return results

    def on_for(self, op: Op, frame: Frame) -> list[Any]:
        def test(inner: Frame, iteration: int, carried: list[Any]) -> Array:
            return inner[op.operands[0]] > iteration

        def body(inner: Frame, iteration: int, carried: list[Any]) -> list[Any]:
            return self.region(op.regions[0], inner, [np.int32(iteration), *carried])

        return self._loop(op, frame, op.operands[1:], test, body)

    def on_while(self, op: Op, frame: Frame) -> list[Any]:
        def test(inner: Frame, iteration: int, carried: list[Any]) -> Array:
            return self.region(op.regions[0], inner, carried)[0]

        def body(inner: Frame, iteration: int, carried: list[Any]) -> list[Any]:
            if iteration >= self.max_iterations:
                raise self._too_long(op, inner, f"{iteration:,} iterations")
            following = self.region(op.regions[1], inner, carried)
            if iteration >= _FIRST_PROGRESS_CHECK and iteration.bit_count() == 1:
                self._require_progress(op, inner, carried, following)
            return following

        return self._loop(op, frame, op.operands, test, body)

    def _loop(
        self,
        op: Op,
        frame: Frame,
        initial: Sequence[Value],
        test: Callable[[Frame, int, list[Any]], Array],
        body: Callable[[Frame, int, list[Any]], list[Any]],
    ) -> list[Any]:
        inner, carried = frame, [frame[value] for value in initial]
        results: list[Any] = []
        for iteration in count():
            stays = test(inner, iteration, carried)
            if not (stays.all() if stays.ndim else stays):
                if inner is frame and not stays.any():
                    return carried
                if inner is frame:
                    results, places = list(map(frame.blank, op.results)), np.arange(len(frame.numbers))
                stays = np.broadcast_to(stays, places.shape)
                leaving, staying = np.flatnonzero(~stays), np.flatnonzero(stays)
                for result, held, value in zip(results, carried, initial, strict=True):
                    result[places[leaving]] = pick(held, value.type, leaving)
                if not len(staying):
                    break
                carried = [pick(held, value.type, staying) for held, value in zip(carried, initial, strict=True)]
                places = places[staying]
                inner = frame.part(places, op)
            if self.iterations >= _ALL_LOOPS * self.max_iterations:
                raise self._too_long(op, inner, f"{self.iterations:,} iterations of all its loops")
            self.iterations += 1
            carried = body(inner, iteration, carried)
        return results

    def _too_long(self, op: Op, frame: Frame, taken: str) -> KernelError:
        advice = "if it does end, pass a larger max_turns"
        return self.fault(op, frame.numbers[0], f"is still in this loop after {taken}; {advice}")

    def _require_progress(self, op: Op, frame: Frame, before: list[Any], after: list[Any]) -> None:
        if (deciding := _deciding_values(op)) is None:
            return
        stuck = np.ones(len(frame.numbers), bool)
        for position in deciding:
            stuck &= bits(before[position]) == bits(after[position])
        if stuck.any():
            problem = "never leaves this loop: nothing that its condition depends on changes"
            raise self.fault(op, frame.numbers[stuck.argmax()], problem)

    # Memory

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

    def on_memory_at(self, op: Op, frame: Frame) -> list[Any]:
        return [self.addresses.pointer(op.results[0].dtype.dtype, op.results[0].name or "a pointer")]

    on_image_load, on_image_store = images.on_image_load, images.on_image_store
    on_image_atomic = on_image_compare_exchange = images.on_image_atomic
    on_sample = on_sample_gradients = on_gather_texels = images.on_sample

    def on_load(self, op: Op, frame: Frame) -> list[Any]:
        access = self.access(op, frame, "read")
        return [self.widened(op, frame, access, access.pointer.elements[access.places])]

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
        combine = atomics.exchange if kind == "exchange" else meaning(REGISTRY[kind], dtype, dtype)
        return self._atomic(op, frame, combine)

    def on_compare_exchange(self, op: Op, frame: Frame) -> list[Any]:
        return self._atomic(op, frame, atomics.compare_exchange)

    def _atomic(self, op: Op, frame: Frame, combine: Any) -> list[Any]:
        access = self.access(op, frame, "atomic")
        operands = map(access.frame.lanes, split_bounds(op.definition, op.operands)[0][2:])
        old = atomics.update(access.pointer.elements, access.places, combine, *operands)
        return [self.widened(op, frame, access, old)]

    @staticmethod
    def widened(op: Op, frame: Frame, access: Access, values: Array) -> Array:
        """The result for every lane: zero where the access was dropped."""
        if access.frame is frame:
            return values
        result = frame.blank(op.results[0])
        result[access.frame.chosen] = values
        return result

    def within_bounds(self, op: Op, frame: Frame) -> Frame:
        """The lanes whose indices are good."""
        bad: Array = None
        for index, extent in index_pairs(op):
            # Read without sign, a negative index is too large.
            outside = frame[index].view(np.uint32) >= frame[extent]
            bad = outside if bad is None else bad | outside
        if bad is not None and np.count_nonzero(bad):
            bad = np.broadcast_to(bad, frame.numbers.shape)
            self.bad_indices(op, frame.part(np.flatnonzero(bad), op))
            frame = frame.part(np.flatnonzero(~bad), op)
        return frame

    def access(self, op: Op, frame: Frame, kind: Kind, width: int = 1) -> Access:
        pointer, frame = frame[op.operands[0]], self.within_bounds(op, frame)
        places = frame.lanes(op.operands[1]).astype(np.intp)
        if pointer.memory is self.addresses.memory and (source := accessed_memory(op).op):
            low, high = (frame.lanes(word).astype(np.uint64) for word in source.operands)
            places, is_inside = self.addresses.places(addresses := high << 32 | low, places, pointer.elements.itemsize)
            if not is_inside.all():
                where = f"from the address {addresses[is_inside.argmin()]:#x}, outside every array that it may reach"
                raise self.fault(op, frame.numbers[is_inside.argmin()], f"accesses {pointer.name} {where}")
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

    def note_access(self, op: Op, access: Access, kind: Kind) -> None:
        """Told of every access, whatever op makes it."""

    # Reports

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

    # Ops by which invocations work together. Only the running lanes of a subgroup take part.

    def on_id(self, op: Op, frame: Frame) -> list[Any]:
        return [np.int32(self.invocations.id(frame.numbers, **op.attributes))]

    def on_barrier(self, op: Op, frame: Frame) -> list[Any]:
        return []

    def on_subgroup_reduce(self, op: Op, frame: Frame) -> list[Any]:
        table, values = _Subgroups(self.invocations, frame), frame.lanes(op.operands[0])
        return [_combiner(op).reduceat(values, table.leaders, dtype=values.dtype)[table.rows]]

    def on_subgroup_scan(self, op: Op, frame: Frame) -> list[Any]:
        table, values = _Subgroups(self.invocations, frame), frame.lanes(op.operands[0])
        identity = op.operands[0].dtype.identity(op.attributes["combine"])
        terms = np.insert(table.filled(values, identity, self.invocations.subgroup_size), 0, identity, axis=1)
        totals = _combiner(op).accumulate(terms, axis=1, dtype=values.dtype)
        return [totals[table.rows, table.columns + (not op.attributes["exclusive"])]]

    def on_subgroup_ballot(self, op: Op, frame: Frame) -> list[Any]:
        table = _Subgroups(self.invocations, frame)
        votes = table.filled(frame.lanes(op.operands[0]), False, _BALLOT_BITS)
        return [np.packbits(votes, axis=1, bitorder="little").view("<u4")[table.rows]]

    def on_subgroup_broadcast(self, op: Op, frame: Frame) -> list[Any]:
        return self._from_lanes(op, frame, np.full(len(frame.numbers), op.attributes["lane"]))

    def on_subgroup_shuffle(self, op: Op, frame: Frame) -> list[Any]:
        return self._from_lanes(op, frame, frame.lanes(op.operands[1]))

    def on_quad_swap(self, op: Op, frame: Frame) -> list[Any]:
        return self._from_lanes(op, frame, self.invocations.id(frame.numbers, "subgroup_lane") ^ op.attributes["mask"])

    def _from_lanes(self, op: Op, frame: Frame, wanted: Array) -> list[Any]:
        table, size = _Subgroups(self.invocations, frame), self.invocations.subgroup_size
        # The last column stands for every lane that does not exist.
        columns = np.where((wanted >= 0) & (wanted < size), wanted, size)
        positions = table.filled(np.arange(len(wanted)), -1, size + 1)[table.rows, columns]
        if positions.min() < 0:
            lane = positions.argmin()
            problem = (
                f"takes a value from lane {wanted[lane]} of its subgroup of {size}, which is not running this code"
            )
            raise self.fault(op, frame.numbers[lane], problem)
        return [frame.lanes(op.operands[0])[positions]]

    # Cooperative matrices. Every lane keeps the whole of each, and does the whole op.

    def on_matrix_fill(self, op: Op, frame: Frame) -> list[Any]:
        return [np.tile(frame.lanes(op.operands[0])[:, None, None], (op.attributes["rows"], op.attributes["columns"]))]

    def on_matrix_combine(self, op: Op, frame: Frame) -> list[Any]:
        return [getattr(np, op.attributes["combine"])(*map(frame.lanes, op.operands))]

    def on_matrix_load(self, op: Op, frame: Frame) -> list[Any]:
        dtype, by_columns = op.results[0].dtype, op.attributes["by_columns"]
        lines, length = (op.attributes["rows"], op.attributes["columns"])[:: -1 if by_columns else 1]
        pointer, places = self._tile(op, frame, (lines, length * dtype.itemsize // 4))
        self.note_access(op, Access(pointer, frame, places), "read")
        matrices = pointer.elements[places].view(dtype.dtype)
        return [matrices.swapaxes(1, 2) if by_columns else matrices]

    def on_matrix_multiply_add(self, op: Op, frame: Frame) -> list[Any]:
        a, b, accumulator = map(frame.lanes, op.operands)
        return [accumulator + a.astype(accumulator.dtype) @ b.astype(accumulator.dtype)]

    def on_matrix_as_factor(self, op: Op, frame: Frame) -> list[Any]:
        return [frame[op.operands[0]].astype(op.attributes["to"].dtype)]

    def on_matrix_map(self, op: Op, frame: Frame) -> list[Any]:
        matrices, result = list(map(frame.lanes, op.operands)), frame.blank(op.results[0])
        for i, j in np.ndindex(result.shape[1:]):
            arguments = np.int32(i), np.int32(j), *(matrix[:, i, j] for matrix in matrices)
            (result[:, i, j],) = self.region(op.regions[0], frame, arguments)
        return [result]

    def on_matrix_reduce_rows(self, op: Op, frame: Frame) -> list[Any]:
        total, *others = np.moveaxis(frame.lanes(op.operands[0]), 2, 0)
        for column in others:
            (total,) = self.region(op.regions[0], frame, [total, column])
        return [np.stack([total] * (1 + len(others)), 2)]

    def on_matrix_store(self, op: Op, frame: Frame) -> list[Any]:
        accumulator = frame.lanes(op.operands[2])
        pointer, places = self._tile(op, frame, accumulator.shape[1:])
        # The subgroup writes once, as its first lane.
        first = np.flatnonzero(self.invocations.id(frame.numbers, "subgroup_lane", 0) == 0)
        self.note_access(op, Access(pointer, frame.part(first, op), places[first]), "write")
        pointer.elements[places] = accumulator.view(np.uint32)
        return []

    def _tile(self, op: Op, frame: Frame, shape: tuple[int, int]) -> tuple[Pointer, Array]:
        pointer, corners = frame[op.operands[0]], frame.lanes(op.operands[1])
        corners = corners + (frame.numbers - self.batch.start) // pointer.memory.owners * pointer.length
        offsets = np.arange(shape[0])[:, None] * op.attributes["stride"] + np.arange(shape[1])
        return pointer, corners[:, None, None] + offsets


def index_pairs(op: Op) -> list[tuple[Value, Value]]:
    """Each index of an access, with its extent."""
    bounds = split_bounds(op.definition, op.operands)[1]
    return list(zip(bounds[::2], bounds[1::2], strict=True))


def _deciding_values(loop: Op) -> list[int] | None:
    """The positions of the carried values that alone decide whether the loop goes on; None if more does.

    If an iteration leaves those as they were, so will every later one, and the loop never ends.
    """
    test, body = loop.regions
    inside = {op for region in loop.regions for op in region.walk()}
    writes = any(op.definition in ALL_ACCESSES and op.definition.effect is Effect.WRITE for op in inside)
    positions = {argument: k for region in loop.regions for k, argument in enumerate(region.arguments)}
    seen: set[Value] = set()
    pending = list(test.yields)
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if value in positions:
            pending.append(body.yields[positions[value]])
        elif (op := value.op) and op in inside:
            if op.definition.effect in (Effect.READ, Effect.WRITE) and (writes or op.definition is not LOAD):
                return None
            pending += op.operands
            for region in op.regions:
                pending += region.yields
    return sorted({positions[value] for value in seen if value in positions})


class _Subgroups:
    """Arranges a frame's lanes with a row for each subgroup, and a column for each lane of it."""

    def __init__(self, invocations: Invocations, frame: Frame) -> None:
        self.columns = invocations.id(frame.numbers, "subgroup_lane")
        firsts = frame.numbers - self.columns
        is_leader = np.append(True, firsts[1:] != firsts[:-1])
        self.leaders = np.flatnonzero(is_leader)
        """The position of each subgroup's lowest running lane."""
        self.rows = np.cumsum(is_leader) - 1

    def filled(self, values: Array, absent: object, width: int) -> Array:
        table = np.full((len(self.leaders), width), absent, values.dtype)
        table[self.rows, self.columns] = values
        return table


def _combiner(op: Op) -> Any:
    return SUBGROUP_COMBINERS[op.attributes["combine"]].numpy
