"""What reflection reports. A field that doesn't apply is None."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from spvkit.spirv.scalars import Number


class Member(NamedTuple):
    name: str | None
    type: str
    offset: int | None
    """From the start of the enclosing structure."""
    size: int | None
    """In bytes; 0 for a runtime array."""
    scalar: str | None
    """The element type, such as "float32", when every leaf has the same one."""
    shape: tuple[int | None, ...]
    """Array lengths from the outside in, then columns and rows or a vector's length. None is a runtime length."""
    strides: tuple[int | None, ...]
    """Bytes between neighbours along each axis of `shape`."""
    array_stride: int | None
    matrix_stride: int | None
    row_major: bool | None
    runtime_array: bool
    builtin: str | None
    readable: bool
    writable: bool
    members: tuple[Member, ...] | None
    """Those of a structure, or of the structure that an array holds."""


class Variable(NamedTuple):
    id: int
    name: str | None
    """A block without an instance name goes by the name of its type."""
    storage_class: str
    type: str | None
    set: int | None
    binding: int | None
    descriptor: str | None
    """The VkDescriptorType in lower case, such as "storage_buffer", whichever storage class spells it."""
    descriptor_count: int | None
    """1, the length of an array of descriptors, or 0 for a runtime array of them."""
    location: int | None
    component: int | None
    builtin: str | None
    size: int | None
    """Without a runtime array or padding after the last member. For an array of descriptors: of one."""
    scalar: str | None
    runtime_array: bool
    """Whether the contents end in one."""
    readable: bool
    writable: bool
    """As declared, like `readable`; the code may do less."""
    used: bool
    """Whether an entry point or an exported function can reach an instruction that names it."""
    members: tuple[Member, ...] | None


class ImageFields(NamedTuple):
    """Those of an OpTypeImage, in the specification's words."""

    dim: str
    format: str
    scalar: str
    arrayed: bool
    multisampled: bool
    depth: bool


class EntryPoint(NamedTuple):
    name: str
    model: str
    workgroup_size: tuple[int | None, ...] | None
    workgroup_size_spec_ids: tuple[int | None, ...] | None
    """For each axis, the specialization constant that is its size."""
    modes: tuple[str, ...]
    variables: tuple[int, ...]
    """The ids of the module-scope variables that it uses, through any call."""
    push_constant_bytes: int
    shared_bytes: int
    local_bytes: int
    """Of one invocation: its Private variables, and the Function variables of all that it calls."""


class SpecConstant(NamedTuple):
    id: int
    """The SpecId, not the result id."""
    name: str | None
    type: str
    default: Number | None


class Pointee(NamedTuple):
    """A structure that is reached through a PhysicalStorageBuffer pointer, so no variable shows its layout."""

    type: str
    size: int | None
    members: tuple[Member, ...]


def plain(value: Any) -> Any:
    """Records as dicts and lists that strict JSON can hold."""
    if isinstance(value, tuple):
        items = list(map(plain, value))
        return dict(zip(value._fields, items, strict=True)) if hasattr(value, "_fields") else items
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
