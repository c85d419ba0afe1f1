"""How a kernel's interface is laid out. The code sees buffers of words; these give the module its names and places."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from spvkit.ir.core import Function

GRID = "spvkit.grid"
"""The last buffer of a kernel that is dispatched indirectly: int32 workgroups by axis, and then invocations."""


class MemberLayout(NamedTuple):
    name: str
    offset: int
    type: str | StructLayout
    """A scalar, by the name of its type, starts a word and has whole words."""
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    """In bytes, like the offset."""


class StructLayout(NamedTuple):
    name: str
    size: int
    members: tuple[MemberLayout, ...]
    is_uniform: bool = False
    """Whether the buffer is this one struct, as a uniform block. Otherwise it is an array of them."""

    @classmethod
    def from_json(cls, fields: list[Any]) -> StructLayout:
        name, size, members, is_uniform = fields
        read = (
            MemberLayout(name, offset, type if isinstance(type, str) else cls.from_json(type), (*shape,), (*strides,))
            for name, offset, type, shape, strides in members
        )
        return cls(name, size, tuple(read), is_uniform)


def struct_layouts(kernel: Function) -> dict[str, StructLayout]:
    """By the name of each buffer that has one."""
    listed = json.loads(kernel.attributes.get("structs", "{}"))
    return {name: StructLayout.from_json(fields) for name, fields in listed.items()}


class Places(NamedTuple):
    """Where the parameters of an exported kernel stand. They follow from its signature alone."""

    bindings: dict[str, tuple[int, int]]
    """The set and the binding of each resource."""
    offsets: dict[str, int]
    """Of each push constant."""
    has_chosen_offsets: bool
    """Then they may not move to a buffer where they outgrow the push constants."""


def fixed_places(kernel: Function) -> Places | None:
    """None for a kernel that only spvkit launches, which is laid out as tightly as its code allows."""
    if "places" not in kernel.attributes:
        return None
    bindings, *rest = json.loads(kernel.attributes["places"])
    return Places({name: tuple(place) for name, place in bindings.items()}, *rest)
