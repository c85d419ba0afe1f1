"""Turns each value of an emulated type into the 32-bit words of its bits, in registers and in memory.

A buffer keeps NumPy's layout, so narrow elements share words. A shared or local array gives each element whole words.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from spvkit.base.dtypes import DType, int32, uint32
from spvkit.compiler.library_calls import call
from spvkit.compiler.natives import Natives
from spvkit.ir import memory_ops as memory
from spvkit.ir import parallel_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.builder import Builder
from spvkit.ir.conversion_ops import CAST, FROM_WORDS, WORD
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.matrix_ops import MATRIX_OPS
from spvkit.ir.types import MemoryType, Type, VectorType, vector_type
from spvkit.kernels import narrow_buffers

_MOVES = (parallel_ops.SUBGROUP_BROADCAST, parallel_ops.SUBGROUP_SHUFFLE, parallel_ops.QUAD_SWAP)


def split_values(kernel: Function, natives: Natives) -> Function:
    values = [*kernel.body.arguments, *(v for op in kernel.body.walk() for v in (*op.operands, *op.results))]
    if all(value.dtype.is_basic and not _is_bool_buffer(value) for value in values):
        return kernel
    return kernel.with_body(_Split(natives).kernel(kernel.body))


def _is_bool_buffer(value: Value) -> bool:
    return isinstance(value.type, MemoryType) and value.type.space == "buffer" and value.dtype.is_bool


def _is_narrow_vector(op: Op) -> bool:
    """Four narrow elements move faster as whole words than as a vector, even where the device has their type."""
    return op.definition in (memory.LOAD_WIDE, memory.STORE_WIDE) and op.operands[0].dtype.itemsize < 4


class _Split:
    def __init__(self, natives: Natives) -> None:
        self.natives = natives
        self.builder = Builder()
        self.parts: dict[Value, Sequence[Value]] = {}
        """A scalar's words, or itself if it is legal. For a vector, those of each lane in turn."""

    def kernel(self, body: Region) -> Region:
        for parameter in body.arguments:
            passed = parameter
            if isinstance(dtype := parameter.type, DType) and not dtype.is_basic:
                passed = Value(vector_type(uint32, dtype.words) if dtype.words > 1 else uint32, name=parameter.name)
                lanes = [self.builder(ops.EXTRACT, passed, lane=k) for k in range(dtype.words) if dtype.words > 1]
                self.parts[parameter] = self._from_words(lanes or [passed], dtype)
            self.builder.region.arguments.append(passed)
        self._copy(body)
        return self.builder.region

    def _count(self, type: Type) -> int:
        """0 for a type that is left as it is."""
        if not isinstance(type, DType | VectorType) or self.natives.has(type.element):
            return 0
        return type.element.words * (type.width if isinstance(type, VectorType) else 1)

    def _of(self, values: Iterable[Value]) -> list[Value]:
        found: list[Value] = []
        for value in values:
            if isinstance(value, Constant) and self._count(value.type):
                found += (Constant.of(uint32, value.bits[at : at + 4]) for at in range(0, len(value.bits), 4))
            else:
                found += self.parts.get(value, (value,))
        return found

    def _bind(self, values: Sequence[Value], parts: Sequence[Value]) -> None:
        position = 0
        for value in values:
            count = self._count(value.type) or 1
            self.parts[value], position = parts[position : position + count], position + count
            if count == 1 and self.parts[value][0].op and not self.parts[value][0].name:
                self.parts[value][0].name = value.name

    def _copy(self, region: Region) -> list[Value]:
        for op in region.ops:
            self.builder.location = op.location
            self._bind(op.results, self._rewrite(op))
        return self._of(region.yields)

    def _region(self, region: Region) -> Region:
        types: list[Type] = []
        for argument in region.arguments:
            types += [uint32] * self._count(argument.type) if self._count(argument.type) else [argument.type]
        with self.builder.inside(Region(list(map(Value, types)))) as copy:
            self._bind(region.arguments, copy.arguments)
            copy.yields = self._copy(region)
        return copy

    def _words(self, parts: Sequence[Value], dtype: DType) -> Sequence[Value]:
        if dtype.is_bool:
            return [self.builder(CAST, part, to=uint32) for part in parts]
        if self._count(dtype):
            return parts
        return [self.builder(WORD, part, index=k) for part in parts for k in range(dtype.words)]

    def _from_words(self, words: Sequence[Value], dtype: DType) -> Sequence[Value]:
        if dtype.is_bool:
            return [self.builder(CAST, word, to=dtype) for word in words]
        if not self._count(dtype):
            return [self.builder(FROM_WORDS, *words, to=dtype)]
        return [self.builder(ops.AND, word, constant((1 << min(dtype.bits, 32)) - 1, uint32)) for word in words]

    def _rewrite(self, op: Op) -> Sequence[Value]:
        builder, definition, operands = self.builder, op.definition, self._of(op.operands)
        dtype = (op.operands or op.results or [Value(uint32)])[0].dtype
        if definition in MATRIX_OPS:
            return builder.create(definition, operands, op.attributes)
        if definition in memory.ACCESSES and (
            self._count(dtype) or _is_bool_buffer(op.operands[0]) or _is_narrow_vector(op)
        ):
            return self._access(op, *operands)
        if definition is FROM_WORDS:
            return self._from_words(operands, op.attributes["to"])
        if definition in _MOVES and not dtype.is_basic:
            words, others = self._words(self._of(op.operands[:1]), dtype), self._of(op.operands[1:])
            return self._from_words([builder(definition, word, *others, **op.attributes) for word in words], dtype)
        if definition is ops.SELECT:
            pairs = zip(self._of(op.operands[1:2]), self._of(op.operands[2:]), strict=True)
            return [builder(ops.SELECT, operands[0], a, b) for a, b in pairs]
        is_emulated = any(self._count(value.dtype) for value in (*op.operands, *op.results))
        if op.regions or definition in (memory.WORDS, memory.MEMORY_AT) or not is_emulated:
            return builder.create(definition, operands, op.attributes, list(map(self._region, op.regions)))
        if definition is WORD:
            return [operands[op.attributes["index"]]]
        if definition is ops.EXTRACT:
            return operands[op.attributes["lane"] * dtype.words :][: dtype.words]
        if definition is ops.VECTOR:
            return operands
        if definition is memory.ALLOCATE:
            length = op.attributes["length"] * dtype.words
            return builder.create(definition, (), {**op.attributes, "dtype": uint32, "length": length})
        raise builder.error(f"{definition.name} on {dtype} needs a device that has that type, and cannot be emulated")

    def _access(self, op: Op, array: Value, address: Value, *stored: Value) -> Sequence[Value]:
        builder, definition, dtype = self.builder, op.definition, op.operands[0].dtype
        if definition in (memory.ATOMIC, memory.COMPARE_EXCHANGE):
            raise builder.error(f"atomics on {dtype} need a device that has them, and cannot be emulated")
        lanes = memory.WIDE if definition in (memory.LOAD_WIDE, memory.STORE_WIDE) else 1
        is_vector = lanes > 1 and not self._count(dtype)
        if stored and is_vector:
            stored = tuple(builder(ops.EXTRACT, *stored, lane=lane) for lane in range(lanes))
        words = self._words(stored, dtype)
        if array.type is not op.operands[0].type:
            return self._whole_words(op, array, address, words)
        if dtype.itemsize >= 4:
            return self._whole_words(op, builder(memory.WORDS, array), address, words, lanes)
        if lanes == 1 and (unit := self.natives.unit(dtype)):
            units = builder(memory.UNITS, array, dtype=unit)
            if words:
                element = builder(FROM_WORDS, *words, to=unit)
                return builder.create(memory.STORE, [units, address, element], op.attributes)
            found = builder(memory.LOAD, units, address, **op.attributes)
            return self._from_words([builder(WORD, found, index=0)], dtype)
        place, bits = [builder(memory.WORDS, array), address], 8 * dtype.itemsize
        if words:
            store = narrow_buffers.store if lanes == 1 else narrow_buffers.store_four
            return call(builder, store, *place, *words, known=(bits,))
        loaded = call(builder, narrow_buffers.load if lanes == 1 else narrow_buffers.load_four, *place, known=(bits,))
        parts = [part for word in loaded for part in self._from_words([word], dtype)]
        return [builder(ops.VECTOR, *parts)] if is_vector else parts

    def _whole_words(self, op: Op, array: Value, address: Value, words: Sequence[Value], lanes: int = 1) -> list[Value]:
        builder, each = self.builder, op.operands[0].dtype.words
        first = builder(ops.MULTIPLY, address, constant(each, int32))
        addresses = [builder(ops.ADD, first, constant(k, int32)) for k in range(each * lanes)]
        if not words:
            return [builder(memory.LOAD, array, at, **op.attributes) for at in addresses]
        for at, word in zip(addresses, words, strict=True):
            builder.do(memory.STORE, array, at, word, **op.attributes)
        return []
