"""Structs as a module declares them: uniform blocks by std140, and the elements of buffers by NumPy's layout."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from spvkit.base.dtypes import DType
from spvkit.base.errors import DTypeError
from spvkit.ir.layouts import MemberLayout, StructLayout
from spvkit.lang.element_types import WORD, Field, Record, Shaped, split

_ROW = 16
"""std140 starts every struct, and every element of an array, at a multiple of this."""


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def std140(record: Record) -> Record:
    """The same fields, each scalar in whole words. Offsets that the author chose are kept, or refused."""
    fields, end, ends = list[Field](), 0, [0, *(field.offset + field.size for field in record.fields)]
    is_chosen = any(not 0 <= f.offset - before < _alignment(f) for f, before in zip(record.fields, ends, strict=False))
    for field in sorted(record.fields, key=lambda field: field.offset):
        element, shape = split(field.type)
        element = std140(element) if isinstance(element, Record) else element
        size = element.itemsize if isinstance(element, Record) else element.words * WORD
        strides, alignment = list[int](), _ROW if isinstance(element, Record) else size
        for length in reversed(shape):
            is_vector = size == WORD and not strides and 2 <= length <= 4
            strides.insert(0, size if is_vector else _round_up(size, _ROW))
            size, alignment = length * strides[0], 2 * WORD if is_vector and length == 2 else _ROW
        start = _round_up(max(end, field.offset * is_chosen), alignment)
        if is_chosen and start != field.offset:
            raise DTypeError(f"the field {field.name} is at byte {field.offset}, but std140 first allows it at {start}")
        fields.append(Field(field.name, Shaped(element, shape) if shape else element, start, size, tuple(strides)))
        end = start + size
    return Record(tuple(sorted(fields, key=lambda field: record.names.index(field.name))), _round_up(end, _ROW))


def _alignment(field: Field) -> int:
    """The one that NumPy gives it with `align=True`."""
    element = split(field.type)[0]
    return element.itemsize if isinstance(element, DType) else max(map(_alignment, element.fields))


def struct_name(record: Record, owner: str, names: Mapping[tuple[str, ...], str]) -> str:
    """A dtype has no name, so it is that of a variable that holds one with these fields, or else of its owner."""
    return names.get(record.names) or owner.title().replace("_", "")


def uniform_layout(record: Record, name: str, names: Mapping[tuple[str, ...], str]) -> StructLayout:
    """For a record from `std140`."""
    members = []
    for field in record.fields:
        element, shape = split(field.type)
        type = (
            uniform_layout(element, struct_name(element, field.name, names), names)
            if isinstance(element, Record)
            else element.name
        )
        members.append(MemberLayout(field.name, field.offset, type, shape, field.strides))
    return StructLayout(name, record.itemsize, tuple(members), is_uniform=True)


def buffer_layout(record: Record, name: str, names: Mapping[tuple[str, ...], str]) -> StructLayout | None:
    """Fields that share a word are one member of words. None if the struct itself is not whole words, or is a union."""
    members: list[MemberLayout] = []
    end = 0
    for field in sorted(record.fields, key=lambda field: field.offset):
        if field.offset < end or record.itemsize % WORD:
            return None
        element, shape = split(field.type)
        type = (
            buffer_layout(element, struct_name(element, field.name, names), names)
            if isinstance(element, Record)
            else element.name
        )
        if type and not (field.offset % WORD or element.itemsize % WORD):
            strides = tuple(element.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))
            members.append(MemberLayout(field.name, field.offset, type, shape, strides))
        else:
            label, start = field.name, field.offset - field.offset % WORD
            if start < end:
                label, start = f"{members[-1].name}_{label}", members.pop().offset
            words = _round_up(field.offset + field.size - start, WORD) // WORD
            members.append(MemberLayout(label, start, "uint32", *[(words,), (WORD,)] * (words > 1)))
        end = field.offset + field.size
    return StructLayout(name, record.itemsize, tuple(members))
