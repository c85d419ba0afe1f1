"""The shared memory through which tiles pass. Buffers whose lives do not overlap share words, and barriers stand only
where an access could race with an earlier one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from spvkit.base.dtypes import int32, uint32
from spvkit.base.location import Location
from spvkit.ir.builder import Builder
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Op, Region, Value, constant
from spvkit.ir.memory_ops import ALLOCATE, WIDE
from spvkit.ir.parallel_ops import BARRIER
from spvkit.ir.scalar_ops import ADD
from spvkit.ir.types import memory_type

_ZERO = constant(0, int32)


@dataclass(eq=False)
class Buffer:
    words: int
    base: Value
    """Its first word's address. The op that gives it is completed last."""
    start: int = 0
    born: int = -1
    dies: int = -1

    def lives_with(self, other: Buffer) -> bool:
        return other.born <= self.dies and self.born <= other.dies

    def overlaps(self, other: Buffer) -> bool:
        return self.start < other.start + other.words and other.start < self.start + self.words


class Access(NamedTuple):
    buffer: Buffer | None
    """None stands for all the kernel's own arrays, any two of which may be one."""
    writes: bool

    def races(self, other: Access) -> bool:
        a, b = self.buffer, other.buffer
        return (self.writes or other.writes) and (a.overlaps(b) if a and b else a is b)


class SharedMemory:
    def __init__(self, builder: Builder, in_vectors: bool) -> None:
        self._builder = builder
        hints = {"in_vectors": True} if in_vectors else {}
        self._allocation = builder.make(ALLOCATE, (), {"space": "shared", "dtype": uint32, "length": 1} | hints)
        (self.words,) = self._allocation.results
        self.words.name = "tiles"
        self._buffers: dict[Buffer, Location] = {}
        self._accesses: dict[Op, Access] = {}
        self._needed: set[Op] = set()
        self._neighbours: set[frozenset[Buffer | None]] = set()
        self._clock = 0

    def allocate(self, words: int) -> Buffer:
        buffer = Buffer(-(-words // WIDE) * WIDE, self._builder(ADD, _ZERO, _ZERO))
        self._buffers[buffer] = self._builder.location
        return buffer

    def announce(self, buffer: Buffer | None, writes: bool) -> None:
        """Call it where the whole workgroup is, before some accesses. It adds a barrier, which may go again."""
        self._builder.do(BARRIER)
        self._accesses[self._builder.region.ops[-1]] = Access(buffer, writes)

    def finish(self, body: Region, limit: int) -> None:
        """`limit` is the target's shared memory, in bytes."""
        self._measure_lives(body)
        limit -= sum(
            op.attributes["length"] * max(op.attributes["dtype"].itemsize, 4)
            for op in body.walk()
            if op.definition is ALLOCATE and op.attributes["space"] == "shared"
        )
        # Buffers that a loop uses between the same two barriers stay apart if there is room, which saves a barrier.
        self._place(lambda a, b: True)
        self._order(body, set())
        self._needed.clear()
        for apart in (self._neighbours, ()):
            length = self._place(lambda a, b: a.lives_with(b) or frozenset((a, b)) in apart)  # noqa: B023
            if 4 * length <= limit:
                break
        for buffer in self._buffers:
            assert buffer.base.op
            buffer.base.op.operands = _ZERO, constant(buffer.start, int32)
        if self._buffers:
            allocation, largest = self._allocation, max(self._buffers, key=lambda each: each.words)
            allocation.attributes, allocation.location = (
                {**allocation.attributes, "length": length},
                self._buffers[largest],
            )
            self.words.type = memory_type("shared", uint32, length)
            body.ops.insert(0, allocation)
        self._order(body, set())
        for region in [body, *(region for op in body.walk() for region in op.regions)]:
            region.ops = [op for op in region.ops if op in self._needed or op not in self._accesses]

    def _place(self, stay_apart: Callable[[Buffer, Buffer], bool]) -> int:
        """Each in the first gap that it fits, in the order of their births. Gives the words that they take."""
        placed: list[Buffer] = []
        for buffer in self._buffers:
            buffer.start = 0
            for other in sorted(placed, key=lambda each: each.start):
                if buffer.overlaps(other) and stay_apart(buffer, other):
                    buffer.start = other.start + other.words
            placed.append(buffer)
        return max((buffer.start + buffer.words for buffer in placed), default=0)

    def _measure_lives(self, region: Region) -> None:
        for op in region.ops:
            start = self._clock = self._clock + 1
            if op in self._accesses and (buffer := self._accesses[op].buffer):
                buffer.born, buffer.dies = start if buffer.born < 0 else buffer.born, start
            for inner in op.regions:
                self._measure_lives(inner)
            for buffer in self._buffers if op.regions and op.definition is not IF and self._clock > start else ():
                if 0 <= buffer.born < start < buffer.dies:
                    buffer.dies = self._clock  # The next iteration reads it again.

    def _order(self, region: Region, pending: set[Access], is_in_loop: bool = False) -> set[Access]:
        """Takes and gives the accesses since the last barrier."""
        for op in region.ops:
            if access := self._accesses.get(op):
                if op in self._needed or any(map(access.races, pending)):
                    self._needed.add(op)
                    pending = set()
                if is_in_loop:
                    self._neighbours.update(frozenset((access.buffer, other.buffer)) for other in pending)
                pending = pending | {access}
            elif op.definition is BARRIER:
                pending = set()
            elif op.definition is IF:
                pending = {each for arm in op.regions for each in self._order(arm, pending, is_in_loop)}
            elif op.regions:
                known = None
                while known != (known := pending):
                    last = pending
                    for inner in op.regions:
                        pending = pending | (last := self._order(inner, last, is_in_loop=True))
        return pending
