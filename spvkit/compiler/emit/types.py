"""SPIR-V types and constants for those of the IR."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.core import Constant, constant
from spvkit.ir.types import Type, VectorType
from spvkit.spirv.writer import Writer

_CAPABILITIES = {
    (False, 8): "Int8",
    (False, 16): "Int16",
    (False, 64): "Int64",
    (True, 16): "Float16",
    (True, 64): "Float64",
}


class TypedWriter(Writer):
    def type(self, type: Type) -> int:
        if isinstance(type, VectorType):
            return self.unique("OpTypeVector", self.type(type.element), type.width)
        assert isinstance(type, DType), f"{type} has no value in SPIR-V"
        if type.is_bool:
            return self.unique("OpTypeBool")
        if capability := _CAPABILITIES.get((type.is_float, type.bits)):
            self.require(capability)
        if type.is_float:
            return self.unique("OpTypeFloat", type.bits)
        return self.unique("OpTypeInt", type.bits, int(type.kind == "int"))

    def matrix_type(self, use: str, rows: int, columns: int) -> int:
        """A subgroup's cooperative matrix: the factor A or B in float16, or the Accumulator in float32."""
        if use == "Accumulator":
            element = self.type(dtypes.float32)
        else:
            self.require("Float16")
            element = self.unique("OpTypeFloat", 16)
        scope, role = self.flags("Scope", "Subgroup"), self.flags("CooperativeMatrixUse", f"Matrix{use}KHR")
        return self.unique("OpTypeCooperativeMatrixKHR", element, scope, self.number(rows), self.number(columns), role)

    def pointer(self, storage_class: str, pointee: int) -> int:
        return self.unique("OpTypePointer", storage_class, pointee)

    def constant(self, value: Constant) -> int:
        if value.dtype.is_bool:
            return self.unique("OpConstantTrue" if value.number else "OpConstantFalse", self.type(value.type))
        # A narrow signed literal has its sign all through the word.
        is_extended = value.dtype.kind == "int" and value.dtype.bits < 32
        return self.unique(
            "OpConstant", self.type(value.type), dtypes.int32.encode(value.number) if is_extended else value.bits
        )

    def number(self, number: int, dtype: DType = dtypes.uint32) -> int:
        return self.constant(constant(number, dtype))

    def flags(self, kind: str, *names: str) -> int:
        """A constant for a scope or for memory semantics."""
        return self.number(self.enumerant(kind, *names))

    def name(self, target: int, name: str) -> None:
        if name:
            self.write("names", "OpName", target, name)

    def decorate(self, target: int, *decoration: int | str) -> None:
        self.write("annotations", "OpDecorate", target, *decoration)
