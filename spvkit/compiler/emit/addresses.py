"""Emits loads through device addresses."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.compiler.emit.operations import OperationEmitter
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.memory_ops import LOAD_LANES

_SPACE = "PhysicalStorageBuffer"


class AddressEmitter(OperationEmitter):
    def tell_lanes_apart(self, kernel: Function) -> None:
        """Before any loop, since the driver no longer takes a value for a constant once it has left one."""
        if any(op.definition is LOAD_LANES for op in kernel.body.walk()):
            writer, own = self.writer, self.interface.load_id("subgroup_lane", 0)
            self._is_lane = [
                writer.result("OpIEqual", writer.type(dtypes.bool), own, writer.number(lane, dtypes.int32))
                for lane in range(kernel.attributes["subgroup_size"])
            ]

    def on_advance(self, op: Op, pointer: Value, count: Value, stride: int) -> int:
        distance = self._result(op, "OpSConvert" if count.type is dtypes.int32 else "OpUConvert", self.id(count))
        distance = self._result(op, "OpIMul", distance, self.writer.number(stride, dtypes.uint64))
        return self._result(op, "OpIAdd", self.id(pointer), distance)

    def on_load_lanes(self, op: Op, *pointers: Value, dtype: DType, offsets: tuple[int, ...]) -> int:
        places = [(pointers[lane % len(pointers)], offset) for lane, offset in enumerate(offsets)]
        loaded = {place: self._load_at(*place, dtype) for place in dict.fromkeys(places)}
        result = loaded[places[0]]
        for lane, place in enumerate(places):
            if place != places[0]:
                result = self._result(op, "OpSelect", self._is_lane[lane], loaded[place], result)
        return result

    def _load_at(self, pointer: Value, offset: int, dtype: DType) -> int:
        writer = self.writer
        if (pointer, dtype) not in self.in_block:
            block = writer.pointer(_SPACE, self.interface.block(dtype, dtype, writable=False))
            self.in_block[pointer, dtype] = writer.result("OpConvertUToPtr", block, self.id(pointer))
        type, path = writer.type(dtype), (writer.number(0), writer.number(offset))
        element = writer.result("OpAccessChain", writer.pointer(_SPACE, type), self.in_block[pointer, dtype], *path)
        return writer.result("OpLoad", type, element, writer.enumerant("MemoryAccess", "Aligned"), dtype.itemsize)
