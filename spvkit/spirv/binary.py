"""The binary reader: bytes to a header and a list of instructions, as far as they can be read."""

from __future__ import annotations

import struct
from array import array
from typing import NamedTuple

from spvkit.base.errors import InvalidModuleError
from spvkit.spirv.files import MAX_BYTES
from spvkit.spirv.grammar import Version
from spvkit.spirv.operands import MissingOperandError, Words, decode_tail, shape
from spvkit.spirv.text import counted

MAGIC = 0x07230203
HEADER_WORDS = 5
_LITTLE, _BIG = MAGIC.to_bytes(4, "little"), MAGIC.to_bytes(4, "big")


class Header(NamedTuple):
    version: Version
    generator: int
    bound: int
    """Only ever shown: nothing is sized by it."""
    schema: int
    big_endian: bool


class Op(NamedTuple):
    """One instruction. It has every operand that the grammar requires, and its strings end."""

    name: str
    """Empty when the grammar lacks the opcode."""
    opcode: int
    words: Words
    """The operands, without the word that holds the opcode."""
    offset: int
    """In words from the start of the file."""


class Damage(NamedTuple):
    offset: int
    cause: str

    def __str__(self) -> str:
        return f"damaged at word {self.offset} (byte 0x{4 * self.offset:x}): {self.cause}"


class Binary(NamedTuple):
    header: Header
    ops: list[Op]
    size: int
    damage: Damage | None
    """Why `ops` stops short of a whole module."""


def read_header(data: bytes) -> Header:
    if not is_spirv(data):
        from spvkit.spirv.formats import identify

        raise InvalidModuleError(f"not a SPIR-V module: {identify(data)}")
    if len(data) > MAX_BYTES:
        raise InvalidModuleError(f"the module is larger than the limit of {MAX_BYTES >> 20} MiB")
    if len(data) < 4 * HEADER_WORDS:
        raise InvalidModuleError(str(Damage(len(data) // 4, "the file ends inside the header")))
    big_endian = data.startswith(_BIG)
    _, version, generator, bound, schema = struct.unpack_from(">5I" if big_endian else "<5I", data)
    return Header((version >> 16 & 0xFF, version >> 8 & 0xFF), generator, bound, schema, big_endian)


def is_spirv(data: bytes) -> bool:
    return data.startswith((_LITTLE, _BIG))


def little_endian(data: bytes) -> bytes:
    """The whole words of a module, in the order that drivers and tools take."""
    whole = data[: len(data) // 4 * 4]
    if not whole.startswith(_BIG):
        return whole
    words = array("I", whole)
    words.byteswap()
    return words.tobytes()


def read(data: bytes) -> Binary:
    """Reads up to the first damage. Only a file without a SPIR-V header is an error."""
    header = read_header(data)
    words = struct.unpack(f"<{len(data) // 4}I", little_endian(data))
    ops: list[Op] = []
    damage = _split(words, ops)
    if damage is None and len(data) % 4:
        damage = Damage(len(words), f"the file ends with {counted(len(data) % 4, 'byte')} of a word")
    if damage is None and (cause := _unfinished(ops)):
        damage = Damage(len(words), cause)
    return Binary(header, ops, len(data), damage)


def read_whole(data: bytes) -> Binary:
    binary = read(data)
    if binary.damage:
        raise InvalidModuleError(str(binary.damage))
    return binary


def _split(words: Words, ops: list[Op]) -> Damage | None:
    at, end = HEADER_WORDS, len(words)
    while at < end:
        count, opcode = words[at] >> 16, words[at] & 0xFFFF
        name, required, plain, ids, _ = shape(opcode)
        if count == 0:
            return Damage(at, "an instruction has a word count of 0")
        if at + count > end:
            return Damage(at, f"{name or f'opcode {opcode}'} takes {count} words, but the file has {end - at} left")
        if count <= required:
            return Damage(at, f"in {name}, an operand is missing")
        operands = words[at + 1 : at + count]
        # The width of a switch's cases depends on a type, so only its count is checked here.
        if count - 1 > plain and name != "OpSwitch":
            try:
                decode_tail(opcode, operands[ids:])
            except MissingOperandError as missing:
                return Damage(at, f"in {name}, {missing}")
        ops.append(Op(name, opcode, operands, at))
        at += count
    return None


def _unfinished(ops: list[Op]) -> str | None:
    """Notices a file that was cut between two instructions."""
    for op in reversed(ops):
        if op.name == "OpFunctionEnd":
            return None
        if op.name == "OpFunction":
            return "the file ends inside a function"
    names = {op.name for op in ops}
    if "OpEntryPoint" in names:
        return "the file ends before the function of its entry point"
    return None if "OpMemoryModel" in names else "the file ends before OpMemoryModel"


def write(header: Header, ops: list[Op]) -> bytes:
    major, minor = header.version
    words = [MAGIC, major << 16 | minor << 8, header.generator, header.bound, header.schema]
    for op in ops:
        words.append((len(op.words) + 1) << 16 | op.opcode)
        words += op.words
    return struct.pack(f"<{len(words)}I", *words)
