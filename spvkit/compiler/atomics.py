"""Turns the float atomics that the target lacks into atomics on words."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import float32, uint32
from spvkit.base.target import Target
from spvkit.compiler.library_calls import call
from spvkit.ir.conversion_ops import BITCAST
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.memory_ops import ACCESSES, ALLOCATE, ATOMIC, COMPARE_EXCHANGE, WORDS
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import MemoryType
from spvkit.kernels.float_atomics import LOOPS

_ADD_FEATURES = {"buffer": "shaderBufferFloat32AtomicAdd", "shared": "shaderSharedFloat32AtomicAdd"}


def lower_float_atomics(kernel: Function, target: Target) -> Function:
    atomics = [op for op in kernel.body.walk() if op.definition in (ATOMIC, COMPARE_EXCHANGE)]
    memories = {op.operands[0] for op in atomics if op.results[0].type is float32 and not _is_native(op, target)}
    return _OnWords(memories).function(kernel) if memories else kernel


def _is_native(op: Op, target: Target) -> bool:
    """Only a sum can be: the instructions for the minimum and the maximum pass over NaN, which NumPy keeps."""
    memory = op.operands[0].type
    assert isinstance(memory, MemoryType)
    return op.attributes.get("kind") == "add" and _ADD_FEATURES[memory.space] in target.features


class _OnWords(Rewriter):
    """Makes every access to these memories one to words, as a shared array can have only one type."""

    def __init__(self, memories: set[Value]) -> None:
        super().__init__()
        self.memories = memories

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder = self.builder
        if op.definition is ALLOCATE and op.results[0] in self.memories:
            return builder.create(ALLOCATE, (), {**op.attributes, "dtype": uint32})
        if op.definition not in ACCESSES or op.operands[0] not in self.memories:
            return super().rewrite(op, operands)
        memory, address, *values = operands
        words = memory if memory.dtype is uint32 else builder(WORDS, memory)
        if loop := LOOPS.get(op.attributes.get("kind", "")):
            return call(builder, loop, words, address, *values)
        bits = [builder(BITCAST, value, to=uint32) for value in values]
        results = builder.create(op.definition, [words, address, *bits], op.attributes)
        return [builder(BITCAST, result, to=float32) for result in results]
