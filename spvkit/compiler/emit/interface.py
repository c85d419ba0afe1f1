"""A kernel's module-scope variables, each in its storage class.

Buffers are StorageBuffer variables in set 0, bound in parameter order. Scalars are the members of one PushConstant
block; when that is too large for the target, the same block is a storage buffer after the others.
"""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.compiler.emit.types import TypedWriter
from spvkit.ir import memory_ops
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.parallel_ops import BARRIER
from spvkit.ir.types import MemoryType, Type, VectorType, vector_type

SPILLED = "spilled.scalars"
"""The name of the storage buffer that stands in for the push constants."""

_STORAGE_CLASSES = {"buffer": "StorageBuffer", "shared": "Workgroup", "local": "Function"}
_BUILTINS = {
    "global_id": "GlobalInvocationId",
    "local_id": "LocalInvocationId",
    "group_id": "WorkgroupId",
    "num_groups": "NumWorkgroups",
    "subgroup_size": "SubgroupSize",
    "subgroup_lane": "SubgroupLocalInvocationId",
}


def buffer_parameters(kernel: Function) -> list[Value]:
    return [parameter for parameter in kernel.body.arguments if isinstance(parameter.type, MemoryType)]


def scalar_parameters(kernel: Function) -> list[Value]:
    """The user's own, and those of the compiler's that are in use. The compiler's have a dot in their names."""
    regions = [kernel.body, *(region for op in kernel.body.walk() for region in op.regions)]
    used = {
        value
        for region in regions
        for values in (region.yields, *(op.operands for op in region.ops))
        for value in values
    }
    scalars = [parameter for parameter in kernel.body.arguments if isinstance(parameter.type, DType)]
    return [p for p in scalars if "." not in p.name] + [p for p in scalars if "." in p.name and p in used]


def spills(kernel: Function, target: Target) -> bool:
    return 4 * len(scalar_parameters(kernel)) > target.max_push_constant_bytes


def storage_class(memory: Value) -> str:
    assert isinstance(memory.type, MemoryType)
    return _STORAGE_CLASSES[memory.type.space]


def accessed_type(op: Op) -> Type:
    element = op.operands[0].dtype
    return (
        vector_type(element, memory_ops.WIDE)
        if op.definition in (memory_ops.LOAD_WIDE, memory_ops.STORE_WIDE)
        else element
    )


def _stored(dtype: DType) -> DType:
    return dtypes.uint32 if dtype.is_bool else dtype


class Interface:
    def __init__(self, writer: TypedWriter, kernel: Function, target: Target) -> None:
        self.writer = writer
        self.kernel = kernel
        self.target = target
        self.variables: list[int] = []
        """Those that the entry point must list."""
        self.arrays: dict[tuple[Value, Type], int] = {}
        """The variable through which memory is accessed as a type. One buffer may have several."""
        self._builtins: dict[str, int] = {}
        self._blocks: dict[tuple[Type, bool], int] = {}

    def declare_arrays(self) -> None:
        """Must stand first in the function, where SPIR-V wants its local variables."""
        ops = list(self.kernel.body.walk())
        accesses = dict.fromkeys(
            (memory_ops.accessed_memory(op), accessed_type(op)) for op in ops if op.definition in memory_ops.ACCESSES
        )
        written = memory_ops.written_memory(self.kernel)
        has_barrier = any(op.definition is BARRIER for op in ops)
        for binding, buffer in enumerate(buffer_parameters(self.kernel)):
            types = [type for memory, type in accesses if memory is buffer] or [_stored(buffer.dtype)]
            for type in types:
                variable = self._bound(self._block(type, buffer in written), buffer.name, binding)
                self.arrays[buffer, type] = variable
                if buffer in written and len(types) > 1:
                    self.writer.decorate(variable, "Aliased")
                if buffer in written and has_barrier:
                    # Without this, a barrier need not show one invocation's writes to the others.
                    self.writer.decorate(variable, "Coherent")
        for op in ops:
            if op.definition is memory_ops.ALLOCATE:
                (memory,) = op.results
                length = self.writer.number(op.attributes["length"])
                array = self.writer.unique("OpTypeArray", self.writer.type(memory.dtype), length)
                self.arrays[memory, memory.dtype] = self._variable(storage_class(memory), array, memory.name)

    def load_scalars(self) -> dict[Value, int]:
        writer, scalars = self.writer, scalar_parameters(self.kernel)
        if not scalars:
            return {}
        block = writer.declare("OpTypeStruct", *(writer.type(_stored(scalar.dtype)) for scalar in scalars))
        writer.name(block, "Scalars")
        writer.decorate(block, "Block")
        spilled = spills(self.kernel, self.target)
        if spilled:
            space, variable = "StorageBuffer", self._bound(block, SPILLED, len(buffer_parameters(self.kernel)))
        else:
            space, variable = "PushConstant", self._variable("PushConstant", block, "push")
        values = {}
        for member, scalar in enumerate(scalars):
            self._member(block, member, scalar.name, writable=not spilled)
            type = writer.type(_stored(scalar.dtype))
            pointer = writer.result("OpAccessChain", writer.pointer(space, type), variable, writer.number(member))
            values[scalar] = writer.result("OpLoad", type, pointer)
            if scalar.dtype.is_bool:
                values[scalar] = writer.result(
                    "OpINotEqual", writer.type(dtypes.bool), values[scalar], writer.number(0)
                )
            writer.name(values[scalar], scalar.name)
        return values

    def load_id(self, kind: str, axis: int) -> int:
        writer = self.writer
        word = writer.type(dtypes.uint32)
        type = word if kind.startswith("subgroup") else writer.type(vector_type(dtypes.uint32, 3))
        if kind not in self._builtins:
            self._builtins[kind] = self._variable("Input", type, kind)
            writer.decorate(self._builtins[kind], "BuiltIn", _BUILTINS[kind])
        value = writer.result("OpLoad", type, self._builtins[kind])
        if type != word:
            value = writer.result("OpCompositeExtract", word, value, axis)
        return writer.result("OpBitcast", writer.type(dtypes.int32), value)

    def _block(self, element: Type, writable: bool) -> int:
        writer = self.writer
        if (element, writable) not in self._blocks:
            array = writer.declare("OpTypeRuntimeArray", writer.type(element))
            width = element.width if isinstance(element, VectorType) else 1
            writer.decorate(array, "ArrayStride", element.element.itemsize * width)
            block = self._blocks[element, writable] = writer.declare("OpTypeStruct", array)
            writer.name(block, f"{'' if writable else 'ReadOnly'}Buffer_{element.element}{f'x{width}' * (width > 1)}")
            writer.decorate(block, "Block")
            self._member(block, 0, "data", writable)
        return self._blocks[element, writable]

    def _member(self, block: int, member: int, name: str, writable: bool) -> None:
        self.writer.write("names", "OpMemberName", block, member, name)
        self.writer.write("annotations", "OpMemberDecorate", block, member, "Offset", 4 * member)
        if not writable:
            self.writer.write("annotations", "OpMemberDecorate", block, member, "NonWritable")

    def _bound(self, block: int, name: str, binding: int) -> int:
        variable = self._variable("StorageBuffer", block, name)
        self.writer.decorate(variable, "DescriptorSet", 0)
        self.writer.decorate(variable, "Binding", binding)
        return variable

    def _variable(self, space: str, type: int, name: str) -> int:
        writer, is_local = self.writer, space == "Function"
        variable = writer.declare(
            "OpVariable", writer.pointer(space, type), space, section="code" if is_local else "globals"
        )
        writer.name(variable, name)
        if space == "Input" or (writer.version >= (1, 4) and not is_local):
            self.variables.append(variable)
        return variable
