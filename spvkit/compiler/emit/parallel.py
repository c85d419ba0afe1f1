"""Emits the ops in which invocations work together."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.compiler.emit.instructions import instruction_for
from spvkit.compiler.emit.interface import storage_class
from spvkit.compiler.emit.operations import OperationEmitter
from spvkit.ir.core import Op, Value


class ParallelEmitter(OperationEmitter):
    def on_id(self, op: Op, kind: str, axis: int) -> int:
        return self.interface.load_id(kind, axis)

    def on_barrier(self, op: Op) -> None:
        workgroup = self.writer.flags("Scope", "Workgroup")
        explicit = ("MakeAvailable", "MakeVisible") if self.interface.has_matrices else ()
        buffers = ["UniformMemory"] * bool(self.interface.ordered[op])
        semantics = self.writer.flags("MemorySemantics", "AcquireRelease", "WorkgroupMemory", *buffers, *explicit)
        self.writer.write("code", "OpControlBarrier", workgroup, workgroup, semantics)

    def _atomic(self, op: Op, instruction: str, *operands: int) -> int:
        is_shared = storage_class(op.operands[0]) == "Workgroup"
        if self.interface.has_matrices and not is_shared:
            self.writer.require("VulkanMemoryModelDeviceScope")
        scope = self.writer.flags("Scope", "Workgroup" if is_shared else "Device")
        return self._result(op, instruction, self._pointer(op), scope, self.writer.flags("MemorySemantics"), *operands)

    def on_atomic(self, op: Op, memory: Value, address: Value, value: Value, kind: str) -> int:
        return self._atomic(op, instruction_for(f"atomic.{kind}", value.dtype), self.id(value))

    def on_compare_exchange(self, op: Op, memory: Value, address: Value, expected: Value, value: Value) -> int:
        relaxed = self.writer.flags("MemorySemantics")
        return self._atomic(op, "OpAtomicCompareExchange", relaxed, self.id(value), self.id(expected))

    def _subgroup(self, op: Op, instruction: str, *operands: int | str) -> int:
        return self._result(op, instruction, self.writer.flags("Scope", "Subgroup"), *operands)

    def on_subgroup_broadcast(self, op: Op, value: Value, lane: int) -> int:
        return self._subgroup(op, "OpGroupNonUniformBroadcast", self.id(value), self.writer.number(lane))

    def on_subgroup_shuffle(self, op: Op, value: Value, lane: Value) -> int:
        unsigned = self.writer.result("OpBitcast", self.writer.type(dtypes.uint32), self.id(lane))
        return self._subgroup(op, "OpGroupNonUniformShuffle", self.id(value), unsigned)

    def on_quad_swap(self, op: Op, value: Value, mask: int) -> int:
        return self._subgroup(op, "OpGroupNonUniformQuadSwap", self.id(value), self.writer.number(mask - 1))

    def on_subgroup_ballot(self, op: Op, condition: Value) -> int:
        return self._subgroup(op, "OpGroupNonUniformBallot", self.id(condition))

    def on_subgroup_reduce(self, op: Op, value: Value, combine: str) -> int:
        return self._subgroup(op, instruction_for(f"subgroup.{combine}", value.dtype), "Reduce", self.id(value))

    def on_subgroup_scan(self, op: Op, value: Value, combine: str, exclusive: bool) -> int:
        scan = "ExclusiveScan" if exclusive else "InclusiveScan"
        return self._subgroup(op, instruction_for(f"subgroup.{combine}", value.dtype), scan, self.id(value))
