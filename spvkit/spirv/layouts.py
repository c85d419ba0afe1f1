"""A module's types: how each is spelled, and how it lies in memory.

Offsets and strides come from decorations. A type without them, as in Workgroup memory, is sized by std430 (the
bound that Vulkan gives for shared memory), or by OpenCL C's rules in a module with physical addressing.
"""

from __future__ import annotations

from typing import NamedTuple

from spvkit.base.errors import InvalidModuleError
from spvkit.spirv.binary import Op
from spvkit.spirv.constants import Constants
from spvkit.spirv.declarations import Declarations, Decorations, builtin, enum_name, parameter
from spvkit.spirv.operands import string
from spvkit.spirv.records import Member
from spvkit.spirv.scalars import scalar_type
from spvkit.spirv.text import clipped

ARRAYS = ("OpTypeArray", "OpTypeRuntimeArray", "OpTypeNodePayloadArrayAMDX")
_LONGEST_TEXT = 200
MAX_TYPE_DEPTH = 255
"""Types within types; SPIR-V's universal limit for structures."""


class Type(NamedTuple):
    op: Op
    base: str
    dimensions: str = ""
    size: int | None = None
    alignment: int = 1
    scalar: str | None = None
    shape: tuple[int | None, ...] = ()
    strides: tuple[int | None, ...] = ()
    element: int | None = None
    """The id of what an array or a sampled image holds, or of what a pointer points to."""
    runtime_array: bool = False
    members: tuple[Member, ...] | None = None
    depth: int = 0
    items: int = 0
    """The cost of writing out every member at every depth."""

    @property
    def text(self) -> str:
        return clipped(self.base + self.dimensions, _LONGEST_TEXT)


_UNDEFINED = Type(Op("", 0, (0,), 0), "?")


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class Types:
    def __init__(self, declarations: Declarations, constants: Constants) -> None:
        self._declarations = declarations
        self._constants = constants
        models = [enum_name("AddressingModel", op.words[0]) for op in declarations.all("OpMemoryModel")]
        self._physical_pointer_size = 4 if "Physical32" in models else 8 if "Physical64" in models else None
        self._types: dict[int, Type] = {}
        # Only a pointer may be used before it is defined, and it needs no more of its pointee than a name.
        # So one pass in the order of the file ends every cycle, with no recursion.
        for op in declarations.all("OpTypeForwardPointer"):
            if (pointer := declarations.definitions.get(op.words[0])) and pointer.name == "OpTypePointer":
                self._types[op.words[0]] = self._pointer(pointer)
        for id, op in declarations.definitions.items():
            if op.name.startswith("OpType"):
                built = self._types[id] = self._build(op)
                if built.depth > MAX_TYPE_DEPTH:
                    raise InvalidModuleError(f"at word {op.offset}, types nest beyond the limit of {MAX_TYPE_DEPTH}")

    def __getitem__(self, id: int | None) -> Type:
        return _UNDEFINED if id is None else self._types.get(id) or _UNDEFINED._replace(base=f"%{id}")

    def innermost(self, type: Type) -> Type:
        """What is left when the array dimensions are taken off."""
        for _ in range(type.depth):
            if type.op.name not in ARRAYS:
                break
            type = self[type.element]
        return type

    def _build(self, op: Op) -> Type:
        if scalar := scalar_type(op):
            size = (scalar.bits + 7) // 8
            return Type(op, scalar.name, size=size, alignment=size, scalar=scalar.name)
        match op.name:
            case "OpTypeVector":
                return self._vector(op)
            case "OpTypeMatrix":
                column = self[op.words[1]]
                base = f"mat{op.words[2]}x{column.shape[0] if column.shape else '?'}<{column.scalar}>"
                return self._repeated(op, column, op.words[2], None)._replace(base=base)
            case "OpTypeStruct":
                return self._structure(op)
            case "OpTypePointer" | "OpTypeUntypedPointerKHR":
                return self._pointer(op)
            case "OpTypeImage":
                return Type(op, self._image_text(op))
            case "OpTypeSampledImage":
                return Type(op, f"sampled<{self[op.words[1]].text}>", element=op.words[1])
            case "OpTypeOpaque":
                return Type(op, clipped(string(op.words[1:]), _LONGEST_TEXT))
        return self._array(op) if op.name in ARRAYS else Type(op, op.name.removeprefix("OpType"))

    def _repeated(self, op: Op, element: Type, count: int | None, stride: int | None) -> Type:
        if stride is None and element.size is not None:
            stride = round_up(element.size, element.alignment)
        return element._replace(
            op=op,
            size=_product(count, stride),
            shape=(count, *element.shape),
            strides=(stride, *element.strides),
            element=op.words[1],
            depth=element.depth + 1,
        )

    def _vector(self, op: Op) -> Type:
        component, count = self[op.words[1]], op.words[2]
        padded = component.alignment * max(1, 4 if count == 3 else count)
        vector = self._repeated(op, component, count, None)
        size = padded if self._physical_pointer_size else vector.size
        return vector._replace(base=f"vec{count}<{component.text}>", alignment=padded, size=size)

    def _array(self, op: Op) -> Type:
        element, runtime = self[op.words[1]], op.name != "OpTypeArray"
        length = None if runtime else self._constants.integer(op.words[2])
        length = length if length is not None and 0 <= length < 1 << 64 else None
        array = self._repeated(op, element, length, parameter(self._decorations(op), "ArrayStride"))
        dimensions = f"[{'' if runtime else '?' if length is None else length}]{element.dimensions}"
        array = array._replace(dimensions=dimensions[:_LONGEST_TEXT], runtime_array=runtime)
        return array._replace(size=0) if runtime else array

    def _pointer(self, op: Op) -> Type:
        storage_class = enum_name("StorageClass", op.words[1])
        size = 8 if storage_class == "PhysicalStorageBuffer" else self._physical_pointer_size
        if op.name == "OpTypeUntypedPointerKHR":
            return Type(op, f"ptr<{storage_class}>", size=size, alignment=size or 1)
        pointee = op.words[2]
        text = self._types[pointee].text if pointee in self._types else self._structure_name(pointee)
        return Type(op, f"ptr<{storage_class}, {text}>", size=size, alignment=size or 1, element=pointee)

    def _image_text(self, op: Op) -> str:
        _, sampled_type, dim, depth, arrayed, multisampled, _, image_format, *_ = op.words
        traits = "MS" * bool(multisampled) + "Array" * bool(arrayed) + "Depth" * (depth == 1)
        texel = enum_name("ImageFormat", image_format) if image_format else self[sampled_type].text
        return f"image{enum_name('Dim', dim)}{traits}<{texel}>"

    def _structure_name(self, id: int) -> str:
        return clipped(self._declarations.names.get(id) or f"struct %{id}", _LONGEST_TEXT)

    def _decorations(self, op: Op) -> Decorations:
        return self._declarations.decorations(op.words[0])

    def _structure(self, op: Op) -> Type:
        id, types = op.words[0], [self[member] for member in op.words[1:]]
        members = tuple(self._member(id, index, type) for index, type in enumerate(types))
        alignments = [1 if "CPacked" in self._decorations(op) else type.alignment for type in types]
        last = end = 0
        for member, alignment in zip(members, alignments, strict=True):
            start = round_up(end, alignment) if member.offset is None else member.offset
            # Members may stand in any order, and HLSL packs one into the padding at the end of an array.
            if start >= last:
                last, end = start, start + (member.size or 0)
        alignment = max(alignments, default=1)
        scalars = {type.scalar for type in types}
        return Type(
            op,
            self._structure_name(id),
            size=None if any(member.size is None for member in members) else end,
            alignment=alignment,
            scalar=scalars.pop() if len(scalars) == 1 else None,
            runtime_array=bool(types) and types[-1].runtime_array,
            members=members,
            depth=1 + max((type.depth for type in types), default=0),
            items=sum(1 + type.depth // 8 + type.items for type in types)
            + sum(len(member.name or "") // 64 for member in members),
        )

    def _member(self, structure: int, index: int, type: Type) -> Member:
        decorations = self._declarations.decorations(structure, index)
        matrix_stride = parameter(decorations, "MatrixStride")
        is_matrix = len(type.shape) >= 2 and self.innermost(type).op.name == "OpTypeMatrix"
        row_major = "RowMajor" in decorations if is_matrix else None
        size, strides = type.size, type.strides
        # A matrix's layout belongs to the member that holds it, not to its type.
        if is_matrix and matrix_stride is not None:
            strides = (*strides[:-2], *((strides[-1], matrix_stride) if row_major else (matrix_stride, strides[-1])))
            if type.op.name == "OpTypeMatrix":
                size = _product(type.shape[1 if row_major else 0], matrix_stride)
        return Member(
            name=self._declarations.member_names.get((structure, index)) or None,
            type=type.text,
            offset=parameter(decorations, "Offset"),
            size=size,
            scalar=type.scalar,
            shape=type.shape,
            strides=strides,
            array_stride=parameter(self._decorations(type.op), "ArrayStride") if type.op.name in ARRAYS else None,
            matrix_stride=matrix_stride,
            row_major=row_major,
            runtime_array=type.runtime_array,
            builtin=builtin(decorations),
            readable="NonReadable" not in decorations,
            writable="NonWritable" not in decorations,
            members=type.members,
        )


def _product(count: int | None, stride: int | None) -> int | None:
    """None also past any address space, so that nested arrays cannot build numbers without end."""
    return None if count is None or stride is None or count * stride >> 64 else count * stride
