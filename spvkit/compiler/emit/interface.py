"""A kernel's module-scope variables, each in its storage class.

Resources are bound in set 0 in parameter order, unless the kernel's `places` say otherwise. Scalars are the members of
one PushConstant block; when that is too large for the target, the same block is a storage buffer after the others.
"""

from __future__ import annotations

import itertools
from collections import Counter

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.images import DIMENSIONS, FORMATS
from spvkit.base.target import Target
from spvkit.compiler.emit.structs import Struct
from spvkit.compiler.emit.types import STORAGE_CLASSES, TypedWriter
from spvkit.ir import memory_ops, types
from spvkit.ir.control_ops import FOR, WHILE
from spvkit.ir.core import Function, Op, Region, Value
from spvkit.ir.image_ops import IMAGE_STORE
from spvkit.ir.layouts import fixed_places, struct_layouts
from spvkit.ir.matrix_ops import MATRIX_OPS
from spvkit.ir.memory_ops import ALL_ACCESSES, accessed_memory, is_at_address, written_memory
from spvkit.ir.parallel_ops import BARRIER, SUBGROUP_IDS
from spvkit.ir.types import SAMPLER, ImageType, MemoryType, PointerType, Type, VectorType
from spvkit.kernels.report_layout import BUFFER as REPORT
from spvkit.kernels.report_layout import LAUNCH

SPILLED = "spilled.scalars"
"""The name of the storage buffer that stands in for the push constants."""
ADDRESS = "@"
"""Starts the names of the last push constants, which say where buffers lie. The binding's number follows."""

_BUILTINS = {
    "global_id": "GlobalInvocationId",
    "local_id": "LocalInvocationId",
    "group_id": "WorkgroupId",
    "num_groups": "NumWorkgroups",
    "subgroup_size": "SubgroupSize",
    "subgroup_lane": "SubgroupLocalInvocationId",
    "subgroup_id": "SubgroupId",
    "num_subgroups": "NumSubgroups",
}


def buffer_parameters(kernel: Function) -> list[Value]:
    """All that are bound: images and samplers too."""
    return [parameter for parameter in kernel.body.arguments if isinstance(parameter.type, MemoryType)]


def descriptor_counts(kernel: Function) -> Counter[str]:
    uniforms = {name for name, layout in struct_layouts(kernel).items() if layout.is_uniform}

    def kind(value: Value) -> str:
        if isinstance(value.type, ImageType):
            return "storage_image" if value.type.format else "sampled_image"
        return "sampler" if value.type is SAMPLER else "uniform_buffer" if value.name in uniforms else "storage_buffer"

    return Counter(map(kind, buffer_parameters(kernel)))


def spec_parameters(kernel: Function) -> list[Value]:
    """In the order of their SpecIds."""
    return [kernel.body.arguments[position] for position in kernel.attributes.get("spec_parameters", ())]


def _used_scalars(kernel: Function) -> list[Value]:
    """The user's own, and those of the compiler's that are in use. The compiler's have a dot in their names."""
    regions = [kernel.body, *(region for op in kernel.body.walk() for region in op.regions)]
    used = {
        value
        for region in regions
        for values in (region.yields, *(op.operands for op in region.ops))
        for value in values
    }
    specialized = spec_parameters(kernel)
    scalars = [p for p in kernel.body.arguments if not isinstance(p.type, MemoryType) and p not in specialized]
    kept = (p for p in scalars if "." not in p.name or p in used)
    # The runtime adds the launch's number and the addresses to what a caller has packed.
    return sorted(kept, key=lambda p: (p.name.startswith(ADDRESS), p.name == LAUNCH, "." in p.name))


def scalar_offsets(kernel: Function) -> dict[Value, int]:
    """The members of the block, in rising order. Those with fixed places are there even if they are not used."""
    offsets: dict[Value, int] = {}
    others = _used_scalars(kernel)
    if places := fixed_places(kernel):
        by_name = {value.name: value for value in kernel.body.arguments}
        offsets = {by_name[name]: offset for name, offset in places.offsets.items()}
        others = [value for value in others if value not in offsets and not _image_behind(kernel, value)]
    end = _end(offsets)
    for scalar in others:
        offsets[scalar], end = end, end + 4 * _words(scalar)
    return offsets


def _image_behind(kernel: Function, scalar: Value) -> Value | None:
    """The image whose size or number of levels this is."""
    owner, _, part = scalar.name.partition(".")
    images = (value for value in kernel.body.arguments if isinstance(value.type, ImageType) and value.name == owner)
    return next(images, None) if part.startswith(("size", "levels")) else None


def _words(scalar: Value) -> int:
    return scalar.type.width if isinstance(scalar.type, VectorType) else 1


def _end(offsets: dict[Value, int]) -> int:
    return max((offset + 4 * _words(scalar) for scalar, offset in offsets.items()), default=0)


def scalar_bytes(kernel: Function) -> int:
    return _end(scalar_offsets(kernel))


def spills(kernel: Function, target: Target) -> bool:
    return scalar_bytes(kernel) > target.max_push_constant_bytes


def texel_report(kernel: Function, target: Target) -> Value | None:
    """The report buffer, if no storage buffer is left for it. Atomics also work on a storage texel buffer."""
    buffers, count = buffer_parameters(kernel), descriptor_counts(kernel)["storage_buffer"] + spills(kernel, target)
    if count <= target.max_storage_buffers or buffers[-1].name != REPORT:
        return None
    is_stored_to = any(op.definition is memory_ops.STORE and op.operands[0] is buffers[-1] for op in kernel.body.walk())
    return None if is_stored_to else buffers[-1]


def storage_class(memory: Value) -> str:
    assert isinstance(memory.type, MemoryType)
    return STORAGE_CLASSES[memory.type.space]


def accessed_pointer(op: Op) -> PointerType:
    """What an access goes through."""
    memory = op.operands[0].type
    assert isinstance(memory, MemoryType)
    if op.definition in (memory_ops.LOAD_WIDE, memory_ops.STORE_WIDE):
        return types.pointer_type(memory.space, types.vector_type(memory.element, memory_ops.WIDE))
    is_atomic = op.definition in (memory_ops.ATOMIC, memory_ops.COMPARE_EXCHANGE)
    return types.pointer_type(memory.space, types.atomic_type(memory.element) if is_atomic else memory.element)


def accessed_type(op: Op) -> Type:
    """Atomic and plain accesses share a variable."""
    pointee = accessed_pointer(op).pointee
    return pointee.element if isinstance(pointee, types.AtomicType) else pointee


def _stored(dtype: DType) -> DType:
    return dtype if dtype.is_basic and not dtype.is_bool else dtypes.uint32


class Interface:
    def __init__(self, writer: TypedWriter, kernel: Function, target: Target) -> None:
        self.writer = writer
        self.kernel = kernel
        self.target = target
        self.variables: list[int] = []
        """Those that the entry point must list."""
        self.arrays: dict[tuple[Value, Type], int] = {}
        """The variable through which memory is accessed as a type. One buffer may have several."""
        self.has_matrices = any(op.definition in MATRIX_OPS for op in kernel.body.walk())
        """Cooperative matrices need Vulkan's memory model, where each access says that others may see it."""
        self.ordered = ordered_buffers(kernel)
        self.texels = texel_report(kernel, target)
        self.opaque: dict[Value, int] = {}
        """The variable of each image and sampler."""
        layouts, resources = struct_layouts(kernel), buffer_parameters(kernel)
        self.structs = {buffer: Struct(layouts[buffer.name]) for buffer in resources if buffer.name in layouts}
        self._places = dict(places.bindings) if (places := fixed_places(kernel)) else {}
        last_set, last = max(self._places.values(), default=(0, -1))
        others = [*(value for value in resources if value.name not in self._places), None]
        self._other_places = {value: (last_set, binding) for binding, value in enumerate(others, last + 1)}
        """Those that follow the fixed ones. The last is for the spilled scalars."""
        self._builtins: dict[str, int] = {}
        self._blocks: dict[tuple[Type, DType, bool, bool], int] = {}

    def declare_arrays(self) -> None:
        """Must stand first in the function, where SPIR-V wants its local variables."""
        ops = list(self.kernel.body.walk())
        accesses = dict.fromkeys(
            (memory_ops.accessed_memory(op), accessed_type(op)) for op in ops if op.definition in memory_ops.ACCESSES
        )
        written = memory_ops.written_memory(self.kernel)
        coherent = set() if self.has_matrices else set[Value]().union(*self.ordered.values())
        for buffer in buffer_parameters(self.kernel):
            if buffer.type is SAMPLER or isinstance(buffer.type, ImageType):
                self._declare_opaque(buffer, ops, buffer in written, buffer in coherent)
                continue
            if buffer is self.texels:
                word = self.writer.type(dtypes.uint32)
                image = self.writer.unique("OpTypeImage", word, "Buffer", 0, 0, 0, 2, "R32ui")
                self.writer.require("ImageBuffer")
                self.arrays[buffer, dtypes.uint32] = self._bound(image, buffer, "UniformConstant")
                continue
            elements = [type for memory, type in accesses if memory is buffer] or [_stored(buffer.dtype)]
            for type in elements:
                if buffer in self.structs:
                    variable = self._declare_structs(buffer, ops, buffer in written)
                else:
                    variable = self._bound(self.block(type, buffer.dtype, buffer in written), buffer)
                self.arrays[buffer, type] = variable
                if buffer in written and len(elements) > 1:
                    self.writer.decorate(variable, "Aliased")
                if buffer in coherent:
                    # Without this, a barrier need not show one invocation's writes to the others.
                    self.writer.decorate(variable, "Coherent")
        for op in ops:
            if op.definition is memory_ops.ALLOCATE:
                (memory,) = op.results
                held = self.writer.type(memory.type)
                vector = types.vector_type(memory.dtype, memory_ops.WIDE)
                if memory_ops.is_in_vectors(memory):
                    length = self.writer.number(op.attributes["length"] // vector.width)
                    held = self.writer.unique("OpTypeArray", self.writer.type(vector), length)
                variable = self._variable(storage_class(memory), held, memory.name)
                self.arrays[memory, memory.dtype] = self.arrays[memory, vector] = variable

    def _declare_opaque(self, resource: Value, ops: list[Op], is_written: bool, is_coherent: bool) -> None:
        writer, type = self.writer, resource.type
        variable = self.opaque[resource] = self._bound(writer.type(type), resource, "UniformConstant")
        if isinstance(type, ImageType) and type.format:
            is_read = any(op.operands[:1] == (resource,) and op.definition is not IMAGE_STORE for op in ops)
            for name, holds in ("NonWritable", not is_written), ("NonReadable", not is_read), ("Coherent", is_coherent):
                if holds:
                    writer.decorate(variable, name)
            for action, happens in ("Read", is_read), ("Write", is_written):
                if happens and FORMATS[type.format].spirv == "Unknown":
                    writer.require(f"StorageImage{action}WithoutFormat")

    def _declare_structs(self, buffer: Value, ops: list[Op], is_written: bool) -> int:
        writer, struct = self.writer, self.structs[buffer]
        for op in ops:
            if op.definition in (memory_ops.ATOMIC, memory_ops.COMPARE_EXCHANGE) and op.operands[0] is buffer:
                # Atomics on a float work on its bits, and a pointer has one type.
                member = struct.member_at(op.operands[1])
                member.type = dtypes.uint32 if member.type is dtypes.float32 else member.type
        block = struct.declare(writer)
        if not struct.is_uniform:
            array = writer.declare("OpTypeRuntimeArray", block)
            writer.decorate(array, "ArrayStride", struct.size)
            writer.name(block := writer.declare("OpTypeStruct", array), f"{struct.name}Buffer")
            writer.member(block, 0, "data", 0, *["NonWritable"] * (not is_written))
        writer.decorate(block, "Block")
        return self._bound(block, buffer, "Uniform" if struct.is_uniform else "StorageBuffer")

    def loaded(self, resource: Value) -> int:
        """An image or a sampler."""
        return self.writer.result("OpLoad", self.writer.type(resource.type), self.opaque[resource])

    def device_scope(self) -> int:
        if self.has_matrices:
            self.writer.require("VulkanMemoryModelDeviceScope")
        return self.writer.flags("Scope", "Device")

    def declare_spec_constants(self) -> dict[Value, int]:
        """A wide one is a constant for each of its words, so that it needs no more of a device than other values do."""
        writer, ids, numbers = self.writer, {}, itertools.count()
        defaults = self.kernel.attributes.get("spec_defaults", ())
        for parameter, bits in zip(spec_parameters(self.kernel), defaults, strict=True):
            type, is_wide, words = writer.type(parameter.dtype), _words(parameter) > 1, []
            for k in range(_words(parameter)):
                if parameter.dtype.is_bool:
                    words.append(writer.declare("OpSpecConstantTrue" if bits else "OpSpecConstantFalse", type))
                else:
                    words.append(writer.declare("OpSpecConstant", type, bits >> 32 * k & 0xFFFFFFFF))
                writer.name(words[k], f"{parameter.name}[{k}]" if is_wide else parameter.name)
                writer.decorate(words[k], "SpecId", next(numbers))
            ids[parameter] = (
                writer.declare("OpSpecConstantComposite", writer.type(parameter.type), *words) if is_wide else words[0]
            )
        return ids

    def load_scalars(self) -> dict[Value, int]:
        writer, scalars, used = self.writer, scalar_offsets(self.kernel), _used_scalars(self.kernel)
        values = self._queried([scalar for scalar in used if scalar not in scalars])
        if not scalars:
            return values
        block = writer.declare("OpTypeStruct", *map(self._member_type, scalars))
        writer.name(block, "Scalars")
        writer.decorate(block, "Block")
        spilled = spills(self.kernel, self.target)
        if spilled:
            space, variable = "StorageBuffer", self._bound(block, None)
        else:
            space, variable = "PushConstant", self._variable("PushConstant", block, "push")
        is_used = set(used).__contains__
        for member, (scalar, offset) in enumerate(scalars.items()):
            writer.member(block, member, scalar.name, offset, *["NonWritable"] * spilled)
            if not is_used(scalar):
                continue
            type, is_wide = writer.type(_stored(scalar.dtype)), _words(scalar) > 1
            paths = [(member, k) for k in range(_words(scalar))] if is_wide else [(member,)]
            pointers = [
                writer.result("OpAccessChain", writer.pointer(space, type), variable, *map(writer.number, path))
                for path in paths
            ]
            value, *others = (writer.result("OpLoad", type, pointer) for pointer in pointers)
            if is_wide:
                value = writer.result("OpCompositeConstruct", writer.type(scalar.type), value, *others)
            elif scalar.dtype.is_bool:
                value = writer.result("OpINotEqual", writer.type(dtypes.bool), value, writer.number(0))
            writer.name(value, scalar.name)
            values[scalar] = value
        return values

    def _queried(self, scalars: list[Value]) -> dict[Value, int]:
        """An exported kernel asks its images for their sizes."""
        writer, int32 = self.writer, dtypes.int32
        values: dict[Value, int] = {}
        sizes: dict[Value, int] = {}
        for scalar in scalars:
            image = _image_behind(self.kernel, scalar)
            assert image and isinstance(image.type, ImageType)
            count, number = DIMENSIONS[image.type.dimension].sizes, writer.type(int32)
            writer.require("ImageQuery")
            if scalar.name.endswith("levels"):
                values[scalar] = writer.result("OpImageQueryLevels", number, self.loaded(image))
                continue
            if image not in sizes:
                type = writer.type(types.vector_type(int32, count) if count > 1 else int32)
                name, *level = ("OpImageQuerySize",) if image.type.format else ("OpImageQuerySizeLod", 0)
                sizes[image] = writer.result(name, type, self.loaded(image), *(writer.number(0, int32) for _ in level))
            axis = int(scalar.name[-1])
            values[scalar] = (
                writer.result("OpCompositeExtract", number, sizes[image], axis) if count > 1 else sizes[image]
            )
        return values

    def _member_type(self, scalar: Value) -> int:
        """A wide scalar is an array of words, which unlike a vector needs no padding."""
        element = self.writer.type(_stored(scalar.dtype))
        if _words(scalar) == 1:
            return element
        array = self.writer.declare("OpTypeArray", element, self.writer.number(_words(scalar)))
        self.writer.decorate(array, "ArrayStride", 4)
        return array

    def load_id(self, kind: str, axis: int) -> int:
        writer = self.writer
        word = writer.type(dtypes.uint32)
        type = word if kind in SUBGROUP_IDS else writer.type(types.vector_type(dtypes.uint32, 3))
        if kind not in self._builtins:
            self._builtins[kind] = self._variable("Input", type, kind)
            writer.decorate(self._builtins[kind], "BuiltIn", _BUILTINS[kind])
        value = writer.result("OpLoad", type, self._builtins[kind])
        if type != word:
            value = writer.result("OpCompositeExtract", word, value, axis)
        return writer.result("OpBitcast", writer.type(dtypes.int32), value)

    def block(self, element: Type, held: DType, writable: bool, coherent: bool = False) -> int:
        """It is named for what the buffer holds, which may be accessed as words or several at a time."""
        writer, key = self.writer, (element, held, writable, coherent)
        if key not in self._blocks:
            array = writer.declare("OpTypeRuntimeArray", writer.type(element))
            if element.element.bits < 32:
                writer.require(f"StorageBuffer{element.element.bits}BitAccess")
            width = element.width if isinstance(element, VectorType) else 1
            writer.decorate(array, "ArrayStride", element.element.itemsize * width)
            block = self._blocks[key] = writer.declare("OpTypeStruct", array)
            writer.name(block, f"{'' if writable else 'ReadOnly'}Buffer_{held}{f'x{width}' * (width > 1)}")
            writer.decorate(block, "Block")
            writer.member(block, 0, "data", 0, *["NonWritable"] * (not writable), *["Coherent"] * coherent)
        return self._blocks[key]

    def _bound(self, block: int, resource: Value | None, space: str = "StorageBuffer") -> int:
        """None stands for the spilled scalars."""
        name = resource.name if resource else SPILLED
        set, binding = self._other_places.get(resource) or self._places[name]
        variable = self._variable(space, block, name)
        self.writer.decorate(variable, "DescriptorSet", set)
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


def ordered_buffers(kernel: Function) -> dict[Op, set[Value]]:
    """For each barrier, the written buffers that may be accessed both before and after it.

    Ordering buffers flushes caches, so most barriers order none. No two invocations of a schedule touch one element of
    its result. Buffers that are one memory are left to `spirv.rewrite.allow_aliasing`.
    """
    written = set() if kernel.attributes.get("is_scheduled") else written_memory(kernel)
    # An address may lead to any buffer.
    addressed = set(filter(is_at_address, written))
    written &= set(kernel.body.arguments)
    steps = _steps(kernel.body)
    first: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for position, op in enumerate(steps):
        if op.definition in ALL_ACCESSES and (buffer := accessed_memory(op)) in written:
            first.setdefault(buffer, position)
            last[buffer] = position
    ordered: dict[Op, set[Value]] = {}
    for position, op in enumerate(steps):
        if op.definition is BARRIER:
            ordered.setdefault(op, addressed.copy()).update(
                each for each in first if first[each] < position < last[each]
            )
    return ordered


def _steps(region: Region) -> list[Op]:
    """Its ops in an order in which they may run. An outermost loop stands twice, which shows every order inside it."""
    steps: list[Op] = []
    for op in region.ops:
        if op.definition in (FOR, WHILE):
            steps += [inner for part in op.regions for inner in part.walk()] * 2
        else:
            steps += [op, *(inner for part in op.regions for inner in _steps(part))]
    return steps
