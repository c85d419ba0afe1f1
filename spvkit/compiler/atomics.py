"""Turns the atomics that the target lacks into atomics on words, and refuses those that no word can hold."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import float32, uint32
from spvkit.base.errors import CompileError
from spvkit.base.target import Target
from spvkit.compiler.library_calls import call
from spvkit.compiler.natives import Natives
from spvkit.ir.conversion_ops import FROM_WORDS, WORD
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.memory_ops import ACCESSES, ALLOCATE, ATOMIC, ATOMIC_KINDS, COMPARE_EXCHANGE, WORDS
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import MemoryType
from spvkit.kernels import atomic_loops
from spvkit.lang.python_builtins import scalar_function

_ATOMICS = (ATOMIC, COMPARE_EXCHANGE)
_COMBINERS = {kind: scalar_function(REGISTRY[kind]) for kind in ATOMIC_KINDS if kind != "exchange"}


def lower_atomics(kernel: Function, target: Target, natives: Natives) -> Function:
    lacking = [op for op in kernel.body.walk() if op.definition in _ATOMICS and not _is_native(op, target, natives)]
    for op in lacking:
        if (dtype := op.results[0].dtype).words > 1:
            raise CompileError(
                f"{target.name} has no atomics on {dtype}, and 64-bit atomics cannot be emulated", op.location
            )
    return _OnWords({op.operands[0] for op in lacking}).function(kernel) if lacking else kernel


def _is_native(op: Op, target: Target, natives: Natives) -> bool:
    memory = op.operands[0].type
    assert isinstance(memory, MemoryType)
    dtype, space = memory.element, memory.space.capitalize()
    if dtype.is_integer and dtype.bits == 64 and natives.has(dtype):
        return f"shader{space}Int64Atomics" in target.features
    if dtype is float32:
        # Only a sum can be: the instructions for the minimum and the maximum pass over NaN, which NumPy keeps.
        return op.attributes.get("kind") == "add" and f"shader{space}Float32AtomicAdd" in target.features
    return dtype.is_basic


class _OnWords(Rewriter):
    """A shared array can have only one type, so it becomes one of words for all its accesses."""

    def __init__(self, memories: set[Value]) -> None:
        super().__init__()
        self.memories = memories

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder = self.builder
        if op.definition is ALLOCATE and op.results[0] in self.memories:
            return builder.create(ALLOCATE, (), {**op.attributes, "dtype": uint32})
        if op.definition not in ACCESSES or op.operands[0] not in self.memories:
            return super().rewrite(op, operands)
        (memory, address, *values), dtype = operands, op.operands[0].dtype
        per_word = 4 // memory.dtype.itemsize
        if per_word > 1 and op.definition not in _ATOMICS:
            return super().rewrite(op, operands)
        words = memory if memory.dtype is uint32 else builder(WORDS, memory)
        combine = _COMBINERS.get(op.attributes.get("kind", ""))
        if op.definition is ATOMIC and (combine or per_word > 1):
            return call(builder, atomic_loops.atomic, words, address, *values, known=(combine, per_word))
        if per_word > 1:
            return call(builder, atomic_loops.compare_exchange, words, address, *values, known=(per_word,))
        bits = [builder(WORD, value, index=0) for value in values]
        results = builder.create(op.definition, [words, address, *bits], op.attributes)
        return [builder(FROM_WORDS, result, to=dtype) for result in results]
