"""Moves wide accesses of 32-bit elements, and stores of two neighbours, as 64-bit integers, where that is faster.

lavapipe tests and moves each element of each lane by itself, whatever its size, so this halves the work.
"""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import int32, uint32, uint64
from spvkit.base.target import Target
from spvkit.compiler.natives import Natives
from spvkit.compiler.widen import Merger, full_spans
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import BITCAST, FROM_WORDS, WORD
from spvkit.ir.core import Function, Op, Value, constant
from spvkit.ir.memory_ops import LOAD, LOAD_WIDE, STORE, STORE_WIDE, UNITS, WIDE, accessed_memory


def pair_words(function: Function, target: Target, natives: Natives) -> Function:
    """A user's kernel keeps the types that it declares."""
    if target.driver != "lavapipe" or not natives.has(uint64) or not function.attributes.get("is_scheduled"):
        return function
    # Lone pairs are not worth making a saved program need 64-bit integers.
    pairs = full_spans(function, 2, _stores_a_word) if target.loads_by_address else {}
    return _Pairs(pairs).function(function) if pairs or any(map(_is_four_words, function.body.walk())) else function


def _stores_a_word(op: Op) -> bool:
    return op.definition is STORE and op.operands[0].dtype.itemsize == 4


def _is_four_words(op: Op) -> bool:
    return op.definition in (LOAD_WIDE, STORE_WIDE) and op.operands[0].dtype.itemsize == 4


class _Pairs(Merger):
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
