"""Stores a pixel whole where a kernel writes its channels one by one, each of which would take two atomics."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import groupby
from operator import and_

from spvkit.base.dtypes import bool as bool_
from spvkit.base.dtypes import int32, uint32
from spvkit.compiler.natives import Natives
from spvkit.compiler.widen import split_address
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.memory_ops import ATOMIC, STORE, STORE_WIDE, WIDE
from spvkit.ir.opdef import REGISTRY, Effect
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import MemoryType
from spvkit.lang import atomics

_PASSABLE = Effect.NONE, Effect.PARTIAL, Effect.CHECK
"""A store can be put off past these."""


def merge_narrow_stores(function: Function, natives: Natives) -> Function:
    regions = [function.body, *(region for op in function.body.walk() for region in op.regions)]
    sequences = [[op for op in region.ops if op.definition.effect not in _PASSABLE] for region in regions]
    runs = [run for sequence in sequences for run in (*_elements(sequence, natives), *_fields(sequence))]
    return _Merger(runs).function(function) if runs else function


def _access(op: Op) -> Op:
    """The op itself, or the one that it guards."""
    is_guard = op.definition is IF and not op.results and [len(region.ops) for region in op.regions] == [1, 0]
    return op.regions[0].ops[0] if is_guard else op


def _guards(run: Sequence[Op]) -> list[Value]:
    return list(dict.fromkeys(op.operands[0] for op in run if op.definition is IF))


def _elements(sequence: Sequence[Op], natives: Natives) -> Iterator[list[Op]]:
    """Stores in a row to four neighbouring elements, of a type that the target cannot store by itself."""

    def place(op: Op) -> object:
        memory = store.operands[0].type if (store := _access(op)).definition is STORE else None
        if not isinstance(memory, MemoryType) or memory.space != "buffer":
            return op
        is_emulated = memory.element.itemsize < 4 and not natives.unit(memory.element)
        return (store.operands[0], split_address(store.operands[1])[0]) if is_emulated else op

    for _, stores in groupby(sequence, place):
        run = list(stores)
        for four in (run[at : at + WIDE] for at in range(0, len(run) - WIDE + 1, WIDE)):
            if (offsets := sorted(map(_offset, four))) == list(range(offsets[0], offsets[0] + WIDE)):
                yield four


def _offset(op: Op) -> int:
    return split_address(_access(op).operands[1])[1]


def _fields(sequence: Sequence[Op]) -> Iterator[list[Op]]:
    """The atomics in a row with which a struct's narrow fields replace all the bits of one word."""

    def place(op: Op) -> object:
        return (*_guards([op]), *atomic.operands[:2]) if _is_part_of_a_store(atomic := _access(op)) else op

    for word, group in groupby(sequence, place):
        run = list(group) if isinstance(word, tuple) else []
        masks = [op.operands[2] for op in map(_access, run) if op.attributes["kind"] == "bitwise_and"]
        if not reduce(and_, (mask.number for mask in masks if isinstance(mask, Constant)), -1):
            yield run


def _is_part_of_a_store(op: Op) -> bool:
    """A user's own atomics must stay atomic."""
    return op.definition is ATOMIC and op.location.file == atomics.__file__


class _Merger(Rewriter):
    """A run is stored where its last op stood."""

    def __init__(self, runs: Sequence[list[Op]]) -> None:
        super().__init__()
        self.runs = {op: run for run in runs for op in run}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not (run := self.runs.get(op)):
            return super().rewrite(op, operands)
        if op is run[-1]:
            (self._store_word if _access(op).definition is ATOMIC else self._store_elements)(run)
        # Nothing uses the old value of such an atomic.
        return [constant(0, result.dtype) for result in op.results]

    def _store_word(self, run: list[Op]) -> None:
        builder = self.builder
        word: Value = constant(0, uint32)
        for op in map(_access, run):
            word = builder(REGISTRY[op.attributes["kind"]], word, self.current(op.operands[2]))
        with builder.inside(Region()) as then:
            builder.do(STORE, *map(self.current, _access(run[0]).operands[:2]), word)
        builder.create(IF, [self._all(run, constant(True, bool_))], {}, [then, Region()])

    def _all(self, run: list[Op], condition: Value) -> Value:
        return reduce(partial(self.builder, ops.AND), map(self.current, _guards(run)), condition)

    def _store_elements(self, run: list[Op]) -> None:
        """Only the device knows whether the four start a word, and are all within their bounds."""
        builder, stores = self.builder, [_access(op) for op in sorted(run, key=_offset)]
        memory, first = map(self.current, stores[0].operands[:2])
        is_aligned = builder(ops.EQUAL, builder(ops.AND, first, constant(WIDE - 1, int32)), constant(0, int32))
        with builder.inside(Region()) as whole:
            values = (self.current(store.operands[2]) for store in stores)
            builder.do(STORE_WIDE, memory, first, builder(ops.VECTOR, *values))
        with builder.inside(Region()) as apart:
            for op in run:
                super().rewrite(op, list(map(self.current, op.operands)))
        builder.create(IF, [self._all(run, is_aligned)], {}, [whole, apart])
