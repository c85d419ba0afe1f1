"""Declares structs with their names and members, and finds the member that an address of the IR stands for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import gcd

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.compiler.emit.types import TypedWriter
from spvkit.ir.core import Constant, Op, Region, Value
from spvkit.ir.layouts import MemberLayout, StructLayout
from spvkit.ir.memory_ops import LOAD, STORE
from spvkit.ir.opdef import Effect
from spvkit.ir.types import vector_type

_WORD = 4
_ROW = 16


@dataclass
class Member:
    name: str
    offset: int
    type: DType | Struct
    """A scalar that is not one word of a basic type is its words."""
    axes: list[tuple[int, int]]
    """The length and the stride of each."""
    alignment: int = _WORD
    is_vector: bool = False
    """Whether its last axis is one, and not an array."""
    is_numbers: bool = True
    """Whether its last axis is not the words of one number."""

    @property
    def is_matrix(self) -> bool:
        rows, stride = self.axes[-2] if len(self.axes) > 1 else (0, 0)
        is_floats = self.is_vector and self.is_numbers and self.type is dtypes.float32
        return is_floats and 2 <= rows <= 4 and stride <= _ROW

    @property
    def end(self) -> int:
        size = self.type.size if isinstance(self.type, Struct) else _WORD
        return self.offset + (self.axes[0][0] * self.axes[0][1] if self.axes else size)


class Struct:
    def __init__(self, layout: StructLayout, alignment: int = _ROW, is_nested: bool = False) -> None:
        """`alignment` divides the offset of every instance. A vector is used only where that aligns it."""
        self.name, self.size, self.is_uniform = layout.name, layout.size, layout.is_uniform
        members = sorted((_member(m, gcd(alignment, self.size)) for m in layout.members), key=lambda m: m.offset)
        self.alignment = max(member.alignment for member in members)
        self.members = members
        if is_nested or not self.is_uniform:
            self.members = list(_padded_for_hlsl(members) if self.is_uniform else self._padded(members))

    def _padded(self, members: list[Member]) -> Iterator[Member]:
        """GLSL cannot give the members of a struct offsets, so a gap that std430 would close is a member too."""
        end = 0
        for member in (*members, None):
            start, alignment = (member.offset, member.alignment) if member else (self.size, self.alignment)
            if start - end >= alignment:
                yield Member(f"padding{end}", end, dtypes.uint32, [((start - end) // _WORD, _WORD)])
            if member:
                yield member
                end = member.end

    def declare(self, writer: TypedWriter) -> int:
        struct = writer.declare("OpTypeStruct", *(_declared(writer, member) for member in self.members))
        writer.name(struct, self.name)
        for position, member in enumerate(self.members):
            writer.member(struct, position, member.name, member.offset)
            if member.is_matrix:
                writer.write("annotations", "OpMemberDecorate", struct, position, "RowMajor")
                writer.write("annotations", "OpMemberDecorate", struct, position, "MatrixStride", member.axes[-2][1])
        return struct

    def member_at(self, address: Value) -> Member:
        """The innermost one."""
        return self._walk(_static_byte(address) % self.size)[-1][1]

    def component_at(self, address: Value) -> tuple[int, int] | None:
        """The vector's length and the position in it, if the address is a known component of one."""
        _, member, indices = self._walk(_static_byte(address) % self.size)[-1]
        is_computed = address.op is not None and 1 in address.op.attributes["strides"]
        return (member.axes[-1][0], indices[-1]) if member.is_vector and not (member.is_matrix or is_computed) else None

    def path(self, writer: TypedWriter, address: Value, id_of: Callable[[Value], int]) -> list[int]:
        """The indices of an access chain: from the block, or from an array of these structs."""
        strides = address.op.attributes["strides"] if address.op else ()
        pending = list(zip(address.op.operands if address.op else (), strides, strict=True))
        int32 = writer.type(dtypes.int32)

        def index(static: int, stride: int) -> int:
            terms = [writer.number(static, dtypes.int32)] if static else []
            while pending and pending[0][1] * _WORD % stride == 0:
                value, words = pending.pop(0)
                factor = words * _WORD // stride
                scaled = factor > 1 and writer.result(
                    "OpIMul", int32, id_of(value), writer.number(factor, dtypes.int32)
                )
                terms.append(scaled or id_of(value))
            while len(terms) > 1:
                terms.append(writer.result("OpIAdd", int32, terms.pop(), terms.pop()))
            return terms[0] if terms else writer.number(0, dtypes.int32)

        element, byte = divmod(_static_byte(address), self.size)
        path = [] if self.is_uniform else [index(element, self.size)]
        for position, member, statics in self._walk(byte):
            path += [writer.number(position), *map(index, statics, (stride for _, stride in member.axes))]
            if member.is_matrix:
                path[-2:] = path[:-3:-1]
        return path

    def _walk(self, byte: int) -> list[tuple[int, Member, list[int]]]:
        """For each struct on the way to a byte: the position of the member, the member, and its indices."""
        position = max((at for at, member in enumerate(self.members) if member.offset <= byte), default=0)
        member, indices = self.members[position], []
        byte -= member.offset
        for _, stride in member.axes:
            index, byte = divmod(byte, stride)
            indices.append(index)
        return [(position, member, indices), *(member.type._walk(byte) if isinstance(member.type, Struct) else ())]


def _padded_for_hlsl(members: list[Member]) -> Iterator[Member]:
    """Within a struct, HLSL starts a scalar or a vector at the first word from which it fits in a row."""
    end = 0
    for member in members:
        is_packed = not isinstance(member.type, Struct) and len(member.axes) == member.is_vector
        fits_row = end % _ROW + member.end - member.offset <= _ROW
        if is_packed and (fits_row or member.offset - end >= _ROW):
            yield from (Member(f"padding{at}", at, dtypes.uint32, []) for at in range(end, member.offset, _WORD))
        yield member
        end = member.end


def whole_vectors(region: Region, structs: Mapping[Value, Struct]) -> dict[Op, list[Op]]:
    """For each load or store that moves with the rest of its vector: the accesses, in the order of the components.

    Only then do some drivers learn that the vector is aligned, and move it in one instruction.
    """
    found: dict[Op, list[Op]] = {}
    vectors: dict[object, dict[int, Op]] = {}
    previous: object = None
    for op in region.ops if structs else ():
        if op.definition.effect in (Effect.NONE, Effect.PARTIAL):
            continue
        struct = structs.get(op.operands[0]) if op.definition in (LOAD, STORE) else None
        component = struct and struct.component_at(op.operands[1])
        if component:
            (length, position), address = component, op.operands[1]
            indices = address.op and (address.op.operands, address.op.attributes["strides"])
            vector = op.operands[0], indices, _static_byte(address) - position * _WORD
        # Loads can pass each other. A store passes nothing but those of its own vector.
        run = op.definition is LOAD or (vector if component else op)
        if run != previous:
            vectors, previous = {}, run
        if component:
            (accesses := vectors.setdefault(vector, {})).setdefault(position, op)
            if accesses[position] is not op or len(accesses) == length:
                del vectors[vector]
            if len(accesses) == length:
                found |= dict.fromkeys(accesses.values(), [accesses[at] for at in range(length)])  # noqa: RUF024
    return found


def _static_byte(address: Value) -> int:
    """With every index that is computed on the device at 0."""
    if isinstance(address, Constant):
        return int(address.number) * _WORD
    assert address.op
    return int(address.op.attributes["word"]) * _WORD


def _member(layout: MemberLayout, alignment: int) -> Member:
    axes = list(zip(layout.shape, layout.strides, strict=True))
    if isinstance(layout.type, StructLayout):
        struct = Struct(layout.type, gcd(alignment, layout.offset), is_nested=True)
        return Member(layout.name, layout.offset, struct, axes, struct.alignment)
    dtype = dtypes.BY_NAME[layout.type]
    axes += [(dtype.words, _WORD)] * (dtype.words > 1)
    stored = dtype if dtype.is_basic and not dtype.is_bool else dtypes.uint32
    member = Member(layout.name, layout.offset, stored, axes, is_numbers=dtype.words == 1)
    if axes and 2 <= axes[-1][0] <= 4 and axes[-1][1] == _WORD:
        needed = 2 * _WORD if axes[-1][0] == 2 else _ROW
        if gcd(alignment, layout.offset, *(stride for _, stride in axes[:-1])) % needed == 0:
            member.alignment, member.is_vector = needed, True
    return member


def _declared(writer: TypedWriter, member: Member) -> int:
    axes = member.axes.copy()
    if isinstance(member.type, Struct):
        type = member.type.declare(writer)
    elif member.is_matrix:
        (columns, _), (rows, _) = axes.pop(), axes.pop()
        type = writer.unique("OpTypeMatrix", writer.type(vector_type(member.type, rows)), columns)
    else:
        type = writer.type(vector_type(member.type, axes.pop()[0]) if member.is_vector else member.type)
    for length, stride in reversed(axes):
        type = writer.declare("OpTypeArray", type, writer.number(length))
        writer.decorate(type, "ArrayStride", stride)
    return type
