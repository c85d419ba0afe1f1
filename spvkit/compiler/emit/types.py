"""SPIR-V types and constants for those of the IR."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.images import DIMENSIONS, FORMATS
from spvkit.ir.core import Constant, constant
from spvkit.ir.types import SAMPLER, AtomicType, ImageType, MatrixType, MemoryType, PointerType, Type, VectorType
from spvkit.spirv.writer import Writer

_CAPABILITIES = {
    (False, 8): "Int8",
    (False, 16): "Int16",
    (False, 64): "Int64",
    (True, 16): "Float16",
    (True, 64): "Float64",
}


_ATOMIC_CAPABILITIES = {
    dtypes.int64: "Int64Atomics",
    dtypes.uint64: "Int64Atomics",
    dtypes.float32: "AtomicFloat32AddEXT",
}
_MATRIX_USES = {"a": "MatrixAKHR", "b": "MatrixBKHR", "accumulator": "MatrixAccumulatorKHR"}
STORAGE_CLASSES = {"buffer": "StorageBuffer", "shared": "Workgroup", "local": "Function"}


class TypedWriter(Writer):
    def __init__(self, version: tuple[int, int]) -> None:
        super().__init__(version)
        self._types: dict[Type, int] = {}

    def type(self, type: Type) -> int:
        """Declares it on first use, with the capabilities that it needs."""
        return self._types.get(type) or self._types.setdefault(type, self._declare_type(type))

    def _declare_type(self, type: Type) -> int:
        if isinstance(type, VectorType):
            return self.unique("OpTypeVector", self.type(type.element), type.width)
        if isinstance(type, MatrixType):
            return self._matrix(type)
        if isinstance(type, PointerType):
            return self.pointer(STORAGE_CLASSES[type.space], self.type(type.pointee))
        if isinstance(type, ImageType):
            return self._image(type)
        if type is SAMPLER:
            return self.unique("OpTypeSampler")
        if isinstance(type, MemoryType) and type.length:
            return self.unique("OpTypeArray", self.type(type.element), self.number(type.length))
        if isinstance(type, AtomicType):
            if capability := _ATOMIC_CAPABILITIES.get(type.element):
                self.require(capability)
            return self.type(type.element)
        assert isinstance(type, DType), f"{type} has no value in SPIR-V"
        if type.is_bool:
            return self.unique("OpTypeBool")
        if type is dtypes.bfloat16:
            return self.unique("OpTypeFloat", 16, "BFloat16KHR")
        if capability := _CAPABILITIES.get((type.is_float, type.bits)):
            self.require(capability)
        if type.is_float:
            return self.unique("OpTypeFloat", type.bits)
        return self.unique("OpTypeInt", type.bits, int(type.category == "int"))

    def _image(self, type: ImageType) -> int:
        dimension, use = DIMENSIONS[type.dimension], "Image" if type.format else "Sampled"
        if dimension.rank == 1 or (dimension.is_cube and dimension.is_array):
            self.require(use + ("1D" if dimension.rank == 1 else "CubeArray"))
        shape = "Cube" if dimension.is_cube else f"{dimension.rank}D", 0, int(dimension.is_array), 0
        texels = (2, FORMATS[type.format].spirv) if type.format else (1, "Unknown")
        return self.unique("OpTypeImage", self.type(type.element), *shape, *texels)

    def _matrix(self, type: MatrixType) -> int:
        if type.element is dtypes.bfloat16:
            self.require("BFloat16CooperativeMatrixKHR")
        scope, use = self.flags("Scope", "Subgroup"), self.flags("CooperativeMatrixUse", _MATRIX_USES[type.use])
        shape = self.number(type.rows), self.number(type.columns)
        return self.unique("OpTypeCooperativeMatrixKHR", self.type(type.element), scope, *shape, use)

    def pointer(self, storage_class: str, pointee: int) -> int:
        return self.unique("OpTypePointer", storage_class, pointee)

    def constant(self, value: Constant) -> int:
        if value.dtype.is_bool:
            return self.unique("OpConstantTrue" if value.number else "OpConstantFalse", self.type(value.type))
        # A narrow signed literal has its sign all through the word.
        is_extended = value.dtype.category == "int" and value.dtype.bits < 32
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

    def member(self, struct: int, position: int, name: str, offset: int, *decorations: str) -> None:
        self.write("names", "OpMemberName", struct, position, name)
        for decoration in (("Offset", offset), *zip(decorations)):
            self.write("annotations", "OpMemberDecorate", struct, position, *decoration)

    def decorate(self, target: int, *decoration: int | str) -> None:
        self.write("annotations", "OpDecorate", target, *decoration)
