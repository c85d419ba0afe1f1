"""Merges four neighbouring, aligned buffer accesses into one wide access.

Schedules, and whatever is fused into them, are written one element at a time and get their wide accesses here.
It follows simplification, which leaves every address as a base plus a constant.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from spvkit.base.dtypes import int32
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.memory_ops import LOAD, LOAD_WIDE, STORE, STORE_WIDE, WIDE
from spvkit.ir.opdef import Effect
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import MemoryType


class _Span(NamedTuple):
    """The WIDE elements of `memory` from `base + start`."""

    memory: Value
    base: Value
    start: int
    is_store: bool
    run: int
    """Numbers a stretch of code in which these accesses can change places."""


def widen_accesses(function: Function) -> Function:
    spans: dict[_Span, list[tuple[int, Op]]] = defaultdict(list)
    _find_spans(function.body, spans, 0)
    full = {span: members for span, members in spans.items() if len({lane for lane, _ in members}) == WIDE}
    return _Widen(full).function(function) if full else function


def _find_spans(region: Region, spans: dict[_Span, list[tuple[int, Op]]], run: int) -> int:
    previous: object = None
    for op in region.ops:
        if op.definition.effect in (Effect.NONE, Effect.PARTIAL):
            continue
        memory = op.operands[0].type if op.definition in (LOAD, STORE) else None
        base, offset = _split(op.operands[1]) if memory else (None, 0)
        # Reads can pass each other. Stores can pass only stores whose addresses differ from theirs by a constant.
        kind = (op.operands[0], base) if op.definition is STORE else op.definition.effect is Effect.READ or op
        run, previous = run + (kind != previous), kind
        if (
            isinstance(memory, MemoryType)
            and memory.space == "buffer"
            and memory.element.itemsize <= 4
            and base
            and _is_aligned(base)
        ):
            span = _Span(op.operands[0], base, offset - offset % WIDE, op.definition is STORE, run)
            spans[span].append((offset % WIDE, op))
        for inner in op.regions:
            run = _find_spans(inner, spans, run + 1)
    return run + 1


def _split(address: Value) -> tuple[Value, int]:
    if isinstance(address, Constant):
        return constant(0, int32), address.number
    if address.op and address.op.definition is ops.ADD and isinstance(offset := address.op.operands[1], Constant):
        return address.op.operands[0], offset.number
    return address, 0


def _is_aligned(value: Value, depth: int = 12) -> bool:
    if isinstance(value, Constant):
        return bool(value.number % WIDE == 0)
    if not depth or not value.op or value.op.definition not in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY):
        return False
    quantifier = any if value.op.definition is ops.MULTIPLY else all
    return quantifier(_is_aligned(operand, depth - 1) for operand in reversed(value.op.operands))


class _Widen(Rewriter):
    def __init__(self, spans: dict[_Span, list[tuple[int, Op]]]) -> None:
        super().__init__()
        self.spans = spans
        self.places = {op: (span, lane) for span, members in spans.items() for lane, op in members}
        self.loaded: dict[_Span, Value] = {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op not in self.places:
            return super().rewrite(op, operands)
        builder, (span, lane) = self.builder, self.places[op]
        members = self.spans[span]
        if not span.is_store:
            if op is members[0][1]:
                self.loaded[span] = builder(LOAD_WIDE, operands[0], self._address(span), **op.attributes)
            return [builder(ops.EXTRACT, self.loaded[span], lane=lane)]
        if op is members[-1][1]:
            last = {lane: self.current(store.operands[2]) for lane, store in members}
            address, vector = self._address(span), builder(ops.VECTOR, *map(last.__getitem__, range(WIDE)))
            builder.do(STORE_WIDE, operands[0], address, vector, **op.attributes)
        return []

    def _address(self, span: _Span) -> Value:
        return self.builder(ops.ADD, self.current(span.base), constant(span.start, int32))
