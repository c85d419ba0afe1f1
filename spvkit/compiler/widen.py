"""Merges four neighbouring, aligned buffer accesses into one wide access.

Schedules, and whatever is fused into them, are written one element at a time and get their wide accesses here.
It follows simplification, which leaves every address as a base plus a constant.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from spvkit.base.dtypes import DType, int32, uint32, uint64
from spvkit.base.target import Target
from spvkit.compiler.natives import Natives
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import BITCAST, FROM_WORDS, WORD
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.layouts import struct_layouts
from spvkit.ir.memory_ops import (
    LOAD,
    LOAD_WIDE,
    STORE,
    STORE_WIDE,
    UNITS,
    WIDE,
    WORDS,
    accessed_memory,
    is_at_address,
    is_in_vectors,
)
from spvkit.ir.opdef import Effect
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import MemoryType


class Span(NamedTuple):
    """Neighbouring elements of `memory` from `base + start`."""

    memory: Value
    base: Value
    start: int
    is_store: bool
    run: int
    """Numbers a stretch of code in which these accesses can change places."""


def widen_accesses(function: Function) -> Function:
    spans = _wide_spans(function, WIDE, lambda dtype: dtype.itemsize <= 4)
    return _Merger(spans).function(function) if spans else function


def widen_narrow_accesses(function: Function) -> Function:
    """Moves 16 bytes of narrow elements as one vector of words, where a tile has as many in a row."""
    if "has_tiles" not in function.attributes:
        return function
    spans = _wide_spans(function, 2 * WIDE, lambda dtype: dtype.bits == 16)
    spans |= _wide_spans(function, 4 * WIDE, lambda dtype: dtype.bits == 8 and not dtype.is_bool)
    return _InWords(spans).function(function) if spans else function


def _wide_spans(function: Function, width: int, suits: Callable[[DType], bool]) -> dict[Span, list[tuple[int, Op]]]:
    structs = struct_layouts(function)

    def takes(op: Op) -> bool:
        """Nothing says that an address is aligned for a vector."""
        memory = accessed_memory(op)
        return suits(op.operands[0].dtype) and memory.name not in structs and not is_at_address(memory)

    return _full_spans(function, width, takes)


def _full_spans(function: Function, width: int, takes: Callable[[Op], bool]) -> dict[Span, list[tuple[int, Op]]]:
    """The aligned spans of this width whose every element is accessed, each with its accesses by element."""
    spans: dict[Span, list[tuple[int, Op]]] = defaultdict(list)

    def search(region: Region, run: int) -> int:
        previous: object = None
        for op in region.ops:
            if op.definition.effect in (Effect.NONE, Effect.PARTIAL):
                continue
            memory = op.operands[0].type if op.definition in (LOAD, STORE) else None
            base, offset = split_address(op.operands[1]) if memory else (None, 0)
            # Reads can pass each other. Stores can pass only stores whose addresses differ from theirs by a constant.
            kind = (op.operands[0], base) if op.definition is STORE else op.definition.effect is Effect.READ or op
            run, previous = run + (kind != previous), kind
            takes_vectors = isinstance(memory, MemoryType) and (
                memory.space == "buffer" or is_in_vectors(op.operands[0])
            )
            if takes_vectors and base and takes(op) and op.operands[1].type is int32 and is_aligned(base, width):
                span = Span(op.operands[0], base, offset - offset % width, op.definition is STORE, run)
                spans[span].append((offset % width, op))
            for inner in op.regions:
                run = search(inner, run + 1)
        return run + 1

    search(function.body, 0)
    return {span: members for span, members in spans.items() if len({lane for lane, _ in members}) == width}


def split_address(address: Value) -> tuple[Value, int]:
    """A base and a constant."""
    if isinstance(address, Constant):
        return constant(0, int32), address.number
    if address.op and address.op.definition is ops.ADD and isinstance(offset := address.op.operands[1], Constant):
        return address.op.operands[0], offset.number
    return address, 0


def is_aligned(value: Value, width: int, depth: int = 12) -> bool:
    if isinstance(value, Constant):
        return bool(value.number % width == 0)
    if not depth or not value.op or value.op.definition not in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY):
        return False
    quantifier = any if value.op.definition is ops.MULTIPLY else all
    return quantifier(is_aligned(operand, width, depth - 1) for operand in reversed(value.op.operands))


class _Merger(Rewriter):
    """A span is loaded where its first load stood, and stored where its last store did."""

    def __init__(self, spans: dict[Span, list[tuple[int, Op]]]) -> None:
        super().__init__()
        self.spans = spans
        self.places = {op: (span, lane) for span, members in spans.items() for lane, op in members}
        self.loaded: dict[Span, Value] = {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op not in self.places:
            return super().rewrite(op, operands)
        span, lane = self.places[op]
        members = self.spans[span]
        if not span.is_store:
            if op is members[0][1]:
                self.loaded[span] = self.builder(LOAD_WIDE, *self.place(op, self._address(span)), **op.attributes)
            return [self.element(op, self.loaded[span], lane)]
        if op is members[-1][1]:
            last = {lane: self.current(store.operands[2]) for lane, store in members}
            self.store(op, self._address(span), [last[lane] for lane in range(len(last))])
        return []

    def place(self, op: Op, address: Value) -> tuple[Value, Value]:
        return self.current(op.operands[0]), address

    def element(self, op: Op, vector: Value, lane: int) -> Value:
        return self.builder(ops.EXTRACT, vector, lane=lane)

    def store(self, op: Op, address: Value, values: list[Value]) -> None:
        self.builder.do(STORE_WIDE, *self.place(op, address), self.builder(ops.VECTOR, *values), **op.attributes)

    def _address(self, span: Span) -> Value:
        return self.builder(ops.ADD, self.current(span.base), constant(span.start, int32))


class _InWords(_Merger):
    def place(self, op: Op, address: Value) -> tuple[Value, Value]:
        shift = constant(2 // op.operands[0].dtype.itemsize, int32)
        return self.builder(WORDS, self.current(op.operands[0])), self.builder(ops.NATIVE_SHIFT_RIGHT, address, shift)

    def element(self, op: Op, vector: Value, lane: int) -> Value:
        at, shift = divmod(lane * op.operands[0].dtype.bits, 32)
        bits = self.builder(ops.NATIVE_SHIFT_RIGHT, super().element(op, vector, at), constant(shift, uint32))
        return self.builder(FROM_WORDS, bits, to=op.operands[0].dtype)

    def store(self, op: Op, address: Value, values: list[Value]) -> None:
        builder, count = self.builder, len(values) // WIDE
        parts = [
            builder(ops.NATIVE_SHIFT_LEFT, builder(WORD, value, index=0), constant(at * value.dtype.bits % 32, uint32))
            for at, value in enumerate(values)
        ]
        words = [reduce(partial(builder, ops.OR), parts[at : at + count]) for at in range(0, len(parts), count)]
        super().store(op, address, words)


def pair_words(function: Function, target: Target, natives: Natives) -> Function:
    """Moves wide accesses of 32-bit elements, and stores of two neighbours, as 64-bit integers.

    lavapipe tests and moves each element of each lane by itself, whatever its size, so this halves the work. A user's
    kernel keeps the types that it declares.
    """
    if target.driver != "lavapipe" or not natives.has(uint64) or not function.attributes.get("is_scheduled"):
        return function
    # Lone pairs are not worth making a saved program need 64-bit integers.
    pairs = _full_spans(function, 2, _stores_a_word) if target.loads_by_address else {}
    return _Pairs(pairs).function(function) if pairs or any(map(_is_four_words, function.body.walk())) else function


def _stores_a_word(op: Op) -> bool:
    return op.definition is STORE and op.operands[0].dtype.itemsize == 4


def _is_four_words(op: Op) -> bool:
    return op.definition in (LOAD_WIDE, STORE_WIDE) and op.operands[0].dtype.itemsize == 4


class _Pairs(_Merger):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not _is_four_words(op):
            return super().rewrite(op, operands)
        builder, dtype = self.builder, operands[0].dtype
        if op.definition is STORE_WIDE:
            self.store(op, operands[1], [builder(ops.EXTRACT, operands[2], lane=lane) for lane in range(WIDE)])
            return []
        pairs = [builder(LOAD, *place) for place in self._places(op, operands[1], WIDE)]
        words = [builder(WORD, pair, index=index) for pair in pairs for index in (0, 1)]
        return [builder(ops.VECTOR, *(builder(BITCAST, word, to=dtype) for word in words))]

    def store(self, op: Op, address: Value, values: list[Value]) -> None:
        words = [self.builder(BITCAST, value, to=uint32) for value in values]
        for at, place in enumerate(self._places(op, address, len(words))):
            self.builder.do(STORE, *place, self.builder(FROM_WORDS, *words[2 * at : 2 * at + 2], to=uint64))

    def _places(self, op: Op, address: Value, words: int) -> list[tuple[Value, Value]]:
        builder = self.builder
        memory = builder(UNITS, self.current(accessed_memory(op)), dtype=uint64)
        first = builder(ops.NATIVE_SHIFT_RIGHT, address, constant(1, int32))
        return [(memory, builder(ops.ADD, first, constant(at, int32))) for at in range(words // 2)]
