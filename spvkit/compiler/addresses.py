"""Reads buffers through their device addresses, on a driver where that is several times as fast.

lavapipe tests and loads each lane's element by itself. But a load from one address in all lanes is a plain scalar load,
and LLVM joins eight of those, with a choice by lane between them, into one vector load.

It runs such a load even where no lane is active, with whatever address comes out. So each is first clamped to the
block of memory that the buffer lies in, which changes no address that the kernel means.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from spvkit.base.dtypes import int32, uint32, uint64
from spvkit.base.target import Target
from spvkit.compiler.emit.interface import ADDRESS, buffer_parameters, scalar_bytes
from spvkit.compiler.simplify import simplify
from spvkit.compiler.uniformity import Uniformity
from spvkit.compiler.widen import is_aligned, split_address
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import BITCAST, CAST, FROM_WORDS, WORD
from spvkit.ir.core import Function, Op, Region, Value, constant
from spvkit.ir.memory_ops import ADVANCE, LOAD, LOAD_LANES, LOAD_WIDE, WIDE, accessed_memory, written_memory
from spvkit.ir.parallel_ops import SUBGROUP_BROADCAST
from spvkit.ir.rewriter import Rewriter

_LONGEST_RUN = 2048
"""In bytes. No block of memory is shorter, so a clamp always finds room."""
_WORDS = ("low", "high", "reach")
"""Of the push constants for each buffer: its address, and the bytes from there to the end of its block."""


class _Run(NamedTuple):
    """Loads of one region from `first` to before `end`, counted from one base. They share a clamp."""

    first: int
    end: int
    offsets: tuple[int, ...] | None
    """Each lane's distance from the first lane, if that is known."""
    is_converged: bool
    pairs: frozenset[int]
    """The even places from which two words are read as one, which halves the work of putting lanes together."""


def load_by_address(kernel: Function, target: Target) -> Function:
    if not target.loads_by_address or "subgroup_size" not in kernel.attributes:
        return kernel
    kernel = simplify(kernel)
    # The guard on loops comes later, and may take a word.
    free = target.max_push_constant_bytes - scalar_bytes(kernel) - 4 * (target.max_loop_iterations is not None)
    room = free // (4 * len(_WORDS))
    written = written_memory(kernel)
    words = {
        buffer: [Value(uint32, name=f"{ADDRESS}{binding}.{word}") for word in _WORDS]
        for binding, buffer in enumerate(buffer_parameters(kernel))
        if buffer not in written
    }
    words = dict(list(words.items())[: max(room, 0)])
    runs: dict[Op, _Run] = {}
    _find_runs(kernel.body, words, uniformity := Uniformity(kernel), runs)
    addressed = _Addressed(words, runs, uniformity, kernel.attributes["subgroup_size"]).function(kernel)
    addressed.body.arguments += [word for own in words.values() for word in own]
    return addressed


def _find_runs(region: Region, buffers: dict[Value, list[Value]], uniformity: Uniformity, runs: dict[Op, _Run]) -> None:
    families: dict[tuple[Value, Value], list[tuple[int, Op]]] = defaultdict(list)
    for op in region.ops:
        for inner in op.regions:
            _find_runs(inner, buffers, uniformity, runs)
        if op.definition in (LOAD, LOAD_WIDE) and accessed_memory(op) in buffers:
            base, offset = split_address(op.operands[1])
            families[op.operands[0], base].append((offset, op))
    is_converged = region in uniformity.converged
    for (memory, base), loads in families.items():
        longest = _LONGEST_RUN // memory.dtype.itemsize
        lanes = uniformity.of(base)
        offsets = lanes and tuple(offset - lanes.offsets[0] for offset in lanes.offsets)
        # An idle lane's address may be past the end, and the clamp would then move the others too.
        if offsets and (max(offsets) - min(offsets) > longest // 2 or (any(offsets) and not is_converged)):
            offsets = None
        low, high = min(offsets or (0,)), max(offsets or (0,))
        width = 2 if memory.dtype.itemsize == 4 and (not offsets or any(offsets)) and is_aligned(base, 2) else 1
        loads.sort(key=lambda load: load[0])
        while loads:
            first = loads[0][0] + low
            first -= first % width
            members = [(offset, op) for offset, op in loads if offset + high + WIDE - first <= longest]
            places = {offset + part for offset, op in members for part in range(_width(op))}
            end = -(-(max(places) + high + 1) // width) * width
            pairs = frozenset(at for at in places if width == 2 and at % 2 == 0 and at + 1 in places)
            if width == 2 and offsets == tuple(range(0, 2 * len(offsets or ()), 2)):
                # The lanes' pairs are whole vectors, which cost less than half of their words one by one.
                pairs = frozenset(at - at % 2 for at in places)
            # One element for some of the lanes is just what the driver's own load is made for.
            if offsets or is_converged or len(places) > 1:
                runs.update((op, _Run(first, end, offsets, is_converged, pairs)) for _, op in members)
            loads = loads[len(members) :]


def _width(load: Op) -> int:
    return WIDE if load.definition is LOAD_WIDE else 1


def _before_cast(index: Value) -> Value:
    """The index before a cast between int32 and uint32."""
    op = index.op
    return op.operands[0] if op and op.definition is CAST and op.operands[0].type in (int32, uint32) else index


class _Addressed(Rewriter):
    def __init__(
        self, words: dict[Value, list[Value]], runs: dict[Op, _Run], uniformity: Uniformity, lanes: int
    ) -> None:
        super().__init__()
        self.words, self.runs, self.uniformity, self.lanes = words, runs, uniformity, lanes
        self.pointers: dict[tuple[Region, Value, Value, _Run], list[Value]] = {}
        self.loaded: dict[object, Value] = {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if (run := self.runs.get(op)) is None:
            return super().rewrite(op, operands)
        builder, dtype, (base, offset) = self.builder, operands[0].dtype, split_address(op.operands[1])
        if (key := (builder.region, op.operands[0], base, run)) not in self.pointers:
            self.pointers[key] = self._pointers(self.words[accessed_memory(op)], base, run, dtype.itemsize)

        def element(at: int) -> Value:
            width = 2 if at - at % 2 in run.pairs else 1
            if (place := (key, at - at % width)) not in self.loaded:
                offsets = tuple((at + own - run.first) // width for own in run.offsets or (0,) * self.lanes)
                moved = uint64 if width == 2 else dtype
                self.loaded[place] = builder(LOAD_LANES, *self.pointers[key], dtype=moved, offsets=offsets)
            if width == 1:
                return self.loaded[place]
            return builder(BITCAST, builder(WORD, self.loaded[place], index=at % 2), to=dtype)

        parts = [element(offset + part) for part in range(_width(op))]
        return [builder(ops.VECTOR, *parts)] if op.definition is LOAD_WIDE else parts

    def _pointers(self, words: list[Value], base: Value, run: _Run, itemsize: int) -> list[Value]:
        builder, (low, high, reach) = self.builder, words
        length = builder(ops.NATIVE_DIVIDE, builder(BITCAST, reach, to=int32), constant(itemsize, int32))
        # Near the end of a block this is negative, and the run lies before the buffer.
        last = builder(ops.SUBTRACT, length, constant(run.end - run.first, int32))
        address = builder(FROM_WORDS, low, high, to=uint64)
        address = builder(ADVANCE, address, builder(ops.MINIMUM, last, constant(0, int32)), stride=itemsize)
        limit = self._unsigned(builder(ops.MAXIMUM, last, constant(0, int32)))
        if not run.first and not any(run.offsets or ()) and (bounded := self._bounded(base)):
            base, limit = bounded[0], builder(ops.MINIMUM, limit, self._unsigned(self.current(bounded[1])))

        def clamped(start: Value) -> Value:
            """One instruction serves both ends, since a negative start is large when read as unsigned."""
            start = builder(ops.ADD, start, constant(run.first, int32)) if run.first else start
            return builder(ops.MINIMUM, self._unsigned(start), limit)

        def of_each_lane(value: Value) -> list[Value]:
            return [builder(SUBGROUP_BROADCAST, value, lane=lane) for lane in range(self.lanes)]

        if run.offsets:
            starts = [clamped(self._in_first_lane(base))]
        elif run.is_converged and not self._is_loaded(base):
            starts = of_each_lane(clamped(self.current(base)))
        else:
            # What comes from an idle lane is undefined, so the clamp must follow the broadcast.
            # A loaded index gains from this order too: it stays a scalar for each lane.
            starts = list(map(clamped, of_each_lane(self.current(base))))
        return [builder(ADVANCE, address, start, stride=itemsize) for start in starts]

    def _unsigned(self, value: Value) -> Value:
        return value if value.type is uint32 else self.builder(BITCAST, value, to=uint32)

    def _bounded(self, index: Value) -> Sequence[Value] | None:
        """If it is a minimum with a uniform bound, the other operand and that bound, which then shares the clamp.

        The minimum may be signed, since no index that the kernel means is negative.
        """
        op = _before_cast(index).op
        if not op or op.definition is not ops.MINIMUM:
            return None
        operands = sorted(op.operands, key=self.uniformity.is_uniform)
        return operands if self.uniformity.is_uniform(operands[1]) else None

    def _is_loaded(self, index: Value) -> bool:
        op = _before_cast(index).op
        return (op.operands[0].op if op and op.definition is ops.EXTRACT else op) in self.runs

    def _in_first_lane(self, value: Value) -> Value:
        """Computed anew from the lane's number, so that the driver sees it to be uniform."""
        if (lanes := self.uniformity.of(value)) and not lanes.multiple and value.type is int32:
            return constant(lanes.offsets[0], int32)
        if (op := value.op) is None or self.uniformity.is_uniform(value):
            return self.current(value)
        return self.builder(op.definition, *map(self._in_first_lane, op.operands), **op.attributes)
