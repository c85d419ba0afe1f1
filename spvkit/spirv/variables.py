"""Describes one module-scope variable."""

from __future__ import annotations

import math

from spvkit.spirv.binary import Op
from spvkit.spirv.declarations import Declarations, builtin, enum_name, parameter
from spvkit.spirv.layouts import Type, Types
from spvkit.spirv.records import Variable

_READ_ONLY = frozenset(("Input", "Uniform", "UniformConstant", "PushConstant", "ShaderRecordBufferKHR"))
_COUNTED_IN_LOCATIONS = ("Input", "Output")
_WRITABLE_DESCRIPTORS = ("storage_buffer", "storage_image", "storage_texel_buffer", "tensor")
_OPAQUE_DESCRIPTORS = {
    "OpTypeSampler": "sampler",
    "OpTypeAccelerationStructureKHR": "acceleration_structure",
    "OpTypeTensorARM": "tensor",
}


def contents(op: Op, types: Types) -> Type:
    """The type of what a variable holds."""
    if op.name == "OpUntypedVariableKHR":
        return types[op.words[3] if len(op.words) > 3 else None]
    return types[types[op.words[0]].element]


def is_block(type: Type, declarations: Declarations) -> bool:
    return not {"Block", "BufferBlock"}.isdisjoint(declarations.decorations(type.op.words[0]))


def describe(op: Op, declarations: Declarations, types: Types, used: bool) -> Variable:
    id, storage_class = op.words[1], enum_name("StorageClass", op.words[2])
    decorations = declarations.decorations(id)
    whole = contents(op, types)
    inner = types.innermost(whole)
    descriptor = _descriptor(storage_class, inner, declarations, types)
    one = inner if descriptor else whole
    lengths = whole.shape[: len(whole.shape) - len(inner.shape)]
    members = whole.members or ()
    may_write = descriptor in _WRITABLE_DESCRIPTORS or storage_class not in _READ_ONLY
    return Variable(
        id=id,
        name=declarations.names.get(id) or _block_name(inner, declarations),
        storage_class=storage_class,
        type=whole.text if whole.base != "?" else None,
        set=parameter(decorations, "DescriptorSet"),
        binding=parameter(decorations, "Binding"),
        descriptor=descriptor,
        descriptor_count=min(math.prod(length or 0 for length in lengths), 1 << 64) if descriptor else None,
        location=parameter(decorations, "Location"),
        component=parameter(decorations, "Component"),
        builtin=builtin(decorations),
        size=None if storage_class in _COUNTED_IN_LOCATIONS else one.size,
        scalar=one.scalar,
        runtime_array=one.runtime_array,
        readable="NonReadable" not in decorations and (not members or any(m.readable for m in members)),
        writable=may_write and "NonWritable" not in decorations and (not members or any(m.writable for m in members)),
        used=used,
        members=whole.members,
    )


def _block_name(type: Type, declarations: Declarations) -> str | None:
    return type.text if declarations.names.get(type.op.words[0]) and is_block(type, declarations) else None


def _descriptor(storage_class: str, type: Type, declarations: Declarations, types: Types) -> str | None:
    if storage_class == "StorageBuffer":
        return "storage_buffer"
    if storage_class == "Uniform":
        return "storage_buffer" if "BufferBlock" in declarations.decorations(type.op.words[0]) else "uniform_buffer"
    if storage_class not in ("UniformConstant", "TileAttachmentQCOM"):
        return None
    image = types[type.element] if type.op.name == "OpTypeSampledImage" else type
    if image.op.name != "OpTypeImage":
        return _OPAQUE_DESCRIPTORS.get(type.op.name)
    dim, is_storage = enum_name("Dim", image.op.words[2]), image.op.words[6] == 2
    if dim == "SubpassData":
        return "input_attachment"
    if dim == "Buffer":
        return "storage_texel_buffer" if is_storage else "uniform_texel_buffer"
    if image is not type:
        return "combined_image_sampler"
    return "storage_image" if is_storage else "sampled_image"
