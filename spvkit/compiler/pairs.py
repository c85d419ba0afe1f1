"""Moves a wide access of 32-bit elements as two 64-bit integers, on a driver where that is faster.

lavapipe tests and moves each element of each lane by itself, whatever its size, so this halves the work.
"""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import int32, uint32, uint64
from spvkit.base.target import Target
from spvkit.compiler.natives import Natives
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import BITCAST, FROM_WORDS, WORD
from spvkit.ir.core import Function, Op, Value, constant
from spvkit.ir.memory_ops import LOAD, LOAD_WIDE, STORE, STORE_WIDE, UNITS, WIDE, accessed_memory
from spvkit.ir.rewriter import Rewriter


def pair_words(function: Function, target: Target, natives: Natives) -> Function:
    """A user's kernel keeps the types that it declares."""
    if target.driver != "lavapipe" or not natives.has(uint64) or not function.attributes.get("is_scheduled"):
        return function
    return _Pairs().function(function) if any(map(_is_four_words, function.body.walk())) else function


def _is_four_words(op: Op) -> bool:
    return op.definition in (LOAD_WIDE, STORE_WIDE) and op.operands[0].dtype.itemsize == 4


class _Pairs(Rewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not _is_four_words(op):
            return super().rewrite(op, operands)
        builder, dtype = self.builder, operands[0].dtype
        memory = builder(UNITS, self.current(accessed_memory(op)), dtype=uint64)
        first = builder(ops.NATIVE_SHIFT_RIGHT, operands[1], constant(1, int32))
        addresses = first, builder(ops.ADD, first, constant(1, int32))
        if op.definition is LOAD_WIDE:
            pairs = [builder(LOAD, memory, address) for address in addresses]
            words = [builder(WORD, pair, index=index) for pair in pairs for index in (0, 1)]
            return [builder(ops.VECTOR, *(builder(BITCAST, word, to=dtype) for word in words))]
        words = [builder(BITCAST, builder(ops.EXTRACT, operands[2], lane=lane), to=uint32) for lane in range(WIDE)]
        for address, pair in zip(addresses, (words[:2], words[2:]), strict=True):
            builder.do(STORE, memory, address, builder(FROM_WORDS, *pair, to=uint64))
        return []
