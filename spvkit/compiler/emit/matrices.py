"""Emits the ops on cooperative matrices."""

from __future__ import annotations

from typing import Any

from spvkit.compiler.emit.parallel import ParallelEmitter
from spvkit.ir.core import Op, Value
from spvkit.ir.types import PointerType, pointer_type

_SIGNED = [f"Matrix{operand}SignedComponentsKHR" for operand in ("A", "B", "C", "Result")]


class MatrixEmitter(ParallelEmitter):
    def _held(self, sums: Value) -> int:
        """The type of the matrix that it points to."""
        assert isinstance(sums.type, PointerType)
        return self.writer.type(sums.type.pointee)

    def _lines_at(self, memory: Value, address: Value, stride: int, by_columns: bool) -> tuple[int, list[int | str]]:
        """A pointer into shared memory, and the operands that say how a matrix lies there."""
        writer = self.writer
        type = writer.type(pointer_type("shared", memory.dtype))
        pointer = writer.result("OpAccessChain", type, self.interface.arrays[memory, memory.dtype], self.id(address))
        layout = writer.flags("CooperativeMatrixLayout", "ColumnMajorKHR" if by_columns else "RowMajorKHR")
        return pointer, [layout, writer.number(stride), *self._access(memory, moved=memory)]

    def on_matrix_zeros(self, op: Op, **shape: Any) -> int:
        writer, (sums,) = self.writer, op.results
        variable = self.interface.arrays[sums, sums.dtype]
        zeros = writer.unique("OpConstantComposite", self._held(sums), writer.number(0, sums.dtype))
        writer.write("code", "OpStore", variable, zeros)
        return variable

    def on_matrix_load(self, op: Op, memory: Value, address: Value, stride: int, by_columns: bool, **shape: Any) -> int:
        pointer, layout = self._lines_at(memory, address, stride, by_columns)
        return self._result(op, "OpCooperativeMatrixLoadKHR", pointer, *layout)

    def on_matrix_multiply_add(self, op: Op, sums: Value, a: Value, b: Value) -> None:
        writer, type = self.writer, self._held(sums)
        signs = [writer.enumerant("CooperativeMatrixOperands", *_SIGNED)] if a.dtype.category == "int" else []
        before = writer.result("OpLoad", type, self.id(sums))
        after = writer.result("OpCooperativeMatrixMulAddKHR", type, self.id(a), self.id(b), before, *signs)
        writer.write("code", "OpStore", self.id(sums), after)

    def on_matrix_store(self, op: Op, memory: Value, address: Value, sums: Value, stride: int) -> None:
        matrix = self.writer.result("OpLoad", self._held(sums), self.id(sums))
        pointer, layout = self._lines_at(memory, address, stride, by_columns=False)
        self.writer.write("code", "OpCooperativeMatrixStoreKHR", pointer, matrix, *layout)
