"""Emits the ops that have no regions."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.compiler.emit.instructions import CONVERSIONS, instruction_for
from spvkit.compiler.emit.interface import Interface, accessed_type, storage_class
from spvkit.compiler.emit.types import TypedWriter
from spvkit.ir import memory_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, Op, Value
from spvkit.ir.types import VectorType


class OperationEmitter:
    """The method for an op is named after the op, and gives the id of its result."""

    def __init__(self, writer: TypedWriter, interface: Interface) -> None:
        self.writer = writer
        self.interface = interface
        self.ids: dict[Value, int] = {}

    def id(self, value: Value) -> int:
        if value not in self.ids:
            assert isinstance(value, Constant)
            self.ids[value] = self.writer.constant(value)
        return self.ids[value]

    def define(self, value: Value, id: int) -> None:
        self.ids[value] = id
        self.writer.name(id, value.name)

    def operation(self, op: Op) -> None:
        definition = op.definition
        if definition in (memory_ops.ALLOCATE, memory_ops.WORDS):
            return
        if definition in ops.KINDS:
            id = self._arithmetic(op)
            if definition in ops.EXACT_OPS:
                self.writer.decorate(id, "NoContraction")
        else:
            id = getattr(self, "on_" + definition.name)(op, *op.operands, **op.attributes)
        if op.results:
            self.define(op.results[0], id)

    def _result(self, op: Op, instruction: str, *operands: int | str) -> int:
        return self.writer.result(instruction, self.writer.type(op.results[0].type), *operands)

    def _arithmetic(self, op: Op) -> int:
        writer, dtype, operands = self.writer, op.operands[0].dtype, list(map(self.id, op.operands))
        if op.definition in (ops.NATIVE_DIVIDE, ops.NATIVE_MODULO) and dtype is dtypes.int32:
            word = writer.type(dtypes.uint32)
            unsigned = [writer.result("OpBitcast", word, operand) for operand in operands]
            return self._result(
                op, "OpBitcast", writer.result(instruction_for(op.definition.name, dtypes.uint32), word, *unsigned)
            )
        instruction = instruction_for(op.definition.name, dtype) or "OpCopyObject"
        if instruction.startswith("Op"):
            return self._result(op, instruction, *operands)
        return writer.extended("GLSL.std.450", instruction, writer.type(op.results[0].type), *operands)

    def on_select(self, op: Op, *operands: Value) -> int:
        return self._result(op, "OpSelect", *map(self.id, operands))

    def on_cast(self, op: Op, value: Value, to: DType) -> int:
        source, number = value.dtype, self.writer.number
        if source.is_bool:
            return self._result(op, "OpSelect", self.id(value), number(1, to), number(0, to))
        if to.is_bool:
            return self._result(op, instruction_for("not_equal", source), self.id(value), number(0, source))
        return self._result(op, CONVERSIONS[source.kind, to.kind], self.id(value))

    def on_bitcast(self, op: Op, value: Value, to: DType) -> int:
        return self._result(op, "OpBitcast", self.id(value))

    def on_vector(self, op: Op, *parts: Value) -> int:
        return self._result(op, "OpCompositeConstruct", *map(self.id, parts))

    def on_extract(self, op: Op, vector: Value, lane: int) -> int:
        return self._result(op, "OpCompositeExtract", self.id(vector), lane)

    def _pointer(self, op: Op) -> int:
        writer, memory, type = self.writer, memory_ops.accessed_memory(op), accessed_type(op)
        space, index = storage_class(memory), self.id(op.operands[1])
        if isinstance(type, VectorType):
            shift = writer.number(type.width.bit_length() - 1)
            index = writer.result("OpShiftRightLogical", writer.type(dtypes.int32), index, shift)
        member = [writer.number(0)] if space == "StorageBuffer" else []
        pointer = writer.pointer(space, writer.type(type))
        return writer.result("OpAccessChain", pointer, self.interface.arrays[memory, type], *member, index)

    def on_load(self, op: Op, memory: Value, address: Value) -> int:
        return self._result(op, "OpLoad", self._pointer(op))

    def on_store(self, op: Op, memory: Value, address: Value, value: Value) -> None:
        self.writer.write("code", "OpStore", self._pointer(op), self.id(value))

    on_load_wide = on_load
    on_store_wide = on_store

    def on_atomic(self, op: Op, memory: Value, address: Value, value: Value, kind: str) -> int:
        scope = self.writer.flags("Scope", "Workgroup" if storage_class(memory) == "Workgroup" else "Device")
        relaxed = self.writer.flags("MemorySemantics")
        instruction = instruction_for(f"atomic.{kind}", value.dtype)
        return self._result(op, instruction, self._pointer(op), scope, relaxed, self.id(value))

    def on_id(self, op: Op, kind: str, axis: int) -> int:
        return self.interface.load_id(kind, axis)

    def on_barrier(self, op: Op) -> None:
        workgroup = self.writer.flags("Scope", "Workgroup")
        semantics = self.writer.flags("MemorySemantics", "AcquireRelease", "WorkgroupMemory", "UniformMemory")
        self.writer.write("code", "OpControlBarrier", workgroup, workgroup, semantics)

    def _subgroup(self, op: Op, instruction: str, *operands: int | str) -> int:
        return self._result(op, instruction, self.writer.flags("Scope", "Subgroup"), *operands)

    def on_subgroup_broadcast(self, op: Op, value: Value, lane: int) -> int:
        return self._subgroup(op, "OpGroupNonUniformBroadcast", self.id(value), self.writer.number(lane))

    def on_quad_swap(self, op: Op, value: Value, mask: int) -> int:
        return self._subgroup(op, "OpGroupNonUniformQuadSwap", self.id(value), self.writer.number(mask - 1))

    def on_subgroup_reduce(self, op: Op, value: Value, combine: str) -> int:
        return self._subgroup(op, instruction_for(f"subgroup.{combine}", value.dtype), "Reduce", self.id(value))
