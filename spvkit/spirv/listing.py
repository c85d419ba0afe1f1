"""The disassembler. Its text assembles to the same words, even where the grammar cannot explain them.

What has no safe spelling is written as raw words, `!123`, which every assembler takes as they stand.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Container, Iterator

from spvkit.spirv.binary import Binary, Op, read_whole
from spvkit.spirv.declarations import Declarations, builtin, enum_name
from spvkit.spirv.fields import FieldReader
from spvkit.spirv.grammar import find_extended, generator_name
from spvkit.spirv.operands import (
    EXTENDED,
    ID_KINDS,
    NUMBER,
    SURPLUS,
    UNEXPLAINED,
    Words,
    enumerants,
    shape,
    string,
    string_bytes,
)
from spvkit.spirv.scalars import Scalar, scalar_type
from spvkit.spirv.sources import Sources
from spvkit.spirv.text import PLAIN, Palette, printable

_RESULT_WIDTH = 12
_INDENT = " " * (_RESULT_WIDTH + len(" = "))
_CONTEXTUAL = frozenset(("OpConstant", "OpSpecConstant", "OpSwitch", *EXTENDED))
# Assemblers take only numbers for these sets' instructions.
_NUMBERED_SETS = (
    "NonSemantic.DebugPrintf",
    "NonSemantic.DebugBreak",
    "NonSemantic.ClspvReflection",
    "NonSemantic.VkspReflection",
)
_FLOAT32 = Scalar("float32", "float", 32)
# Control characters, but for tabs and line ends, and the marks that reverse the direction of text.
_UNSAFE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")

_LONGEST_NAME = 80
_C_NAMES = {"int8": "char", "int16": "short", "int32": "int", "int64": "long"}
_C_NAMES |= {f"u{name}": f"u{c_name}" for name, c_name in _C_NAMES.items()}
_C_NAMES |= {"float16": "half", "float32": "float", "float64": "double"}


def disassemble(data: bytes, raw_id: bool = False) -> str:
    return "".join(f"{line}\n" for line in Listing(read_whole(data), raw_id).lines())


class _Spellings(dict[int, str]):
    def __init__(self, names: dict[int, str], palette: Palette) -> None:
        self._names = names
        self._paint = palette.id

    def __missing__(self, id: int) -> str:
        text = self[id] = self._paint(f"%{self._names.get(id, id)}")
        return text


class Listing:
    def __init__(self, binary: Binary, raw_id: bool = False, palette: Palette = PLAIN) -> None:
        self._binary = binary
        self._palette = palette
        self.declarations = Declarations(binary)
        self.reader = FieldReader(self.declarations)
        # Instructions made of ids alone, which most are, need no decoding.
        self._tails = {op.offset: self.reader.tail(op) for op in binary.ops if len(op.words) > shape(op.opcode).ids}
        # A raw word may be an id, so any id of that number must keep it.
        raw = {word for tail in self._tails.values() for kind, words in tail if kind in UNEXPLAINED for word in words}
        self._ids = _Spellings({} if raw_id else _friendly_names(self.declarations, raw), palette)
        self._tail_texts: dict[tuple[int, Words], str] = {}
        self._padding = _RESULT_WIDTH + len(palette.id(""))

    def id(self, id: int) -> str:
        return self._ids[id]

    def lines(self, with_source: bool = False) -> Iterator[str]:
        comment, header = self._palette.comment, self._binary.header
        yield comment("; SPIR-V")
        yield comment("; Version: {}.{}".format(*header.version))
        yield comment(f"; Generator: {generator_name(header.generator)}; {header.generator & 0xFFFF}")
        yield comment(f"; Bound: {header.bound}")
        yield comment(f"; Schema: {header.schema}")
        sources = Sources(self._binary, self.declarations, self.reader) if with_source else None
        for op in self._binary.ops:
            if op.name == "OpFunction":
                yield ""
            if sources and (quotation := sources.quote(op)):
                yield self._palette.heading(f"; {quotation}")
            yield self.line(op)
        if self._binary.damage:
            yield comment(f"; {self._binary.damage}")

    def line(self, op: Op) -> str:
        name, _, _, leading, result = shape(op.opcode)
        parts = [self._ids[word] for word in op.words[:leading]]
        if len(op.words) > leading:
            if self._tails[op.offset][-1].kind == SURPLUS:
                # The assembler would start a new instruction at the surplus, so the word count must be spelled out.
                parts.append(self._tail_text(op, spelling=False) + self._palette.comment(f" ; {name}") * bool(name))
                return _INDENT + " ".join((_unknown(op), *parts))
            # Where the first id says how the tail reads, equal tails may differ in meaning.
            key = op.opcode, op.words if name in _CONTEXTUAL else op.words[leading:]
            if key not in self._tail_texts:
                self._tail_texts[key] = self._tail_text(op)
            parts.append(self._tail_texts[key])
        start = _INDENT if result is None else f"{parts.pop(result):>{self._padding}} = "
        return start + " ".join((name or _unknown(op), *parts))

    def _tail_text(self, op: Op, spelling: bool = True) -> str:
        parts: list[str] = []
        remarks: list[str] = []
        for kind, words in self._tails[op.offset]:
            if kind in ID_KINDS:
                parts.append(self._ids[words[0]])
            elif spelling and (text := self._spell(op, kind, words)) is not None:
                parts.append(text)
                if kind == "LiteralExtInstInteger" and text.isdigit() and (name := self.reader.extended_name(op)):
                    remarks.append(name)
            else:
                # After one raw word the assembler no longer follows the grammar, and knows no names.
                spelling = False
                parts.append(self._palette.number(" ".join(f"!{word}" for word in words)))
                if kind == "LiteralString":
                    remarks.append(f'"{printable(string(words))}"')
        return " ".join(parts + [self._palette.comment(f"; {remark}") for remark in remarks])

    def _spell(self, op: Op, kind: str, words: Words) -> str | None:
        if kind in UNEXPLAINED:
            return None
        if kind == "LiteralInteger":
            return self._palette.number(str(words[0]))
        if kind == "LiteralString":
            text = _quoted(words) if op.name != "OpExtInstImport" or _is_importable(string(words)) else None
            return text and self._palette.string(text)
        if kind in (NUMBER, "LiteralFloat"):
            scalar = self.reader.literal_type(op) if kind == NUMBER else _FLOAT32
            text = scalar.text(words) if scalar else None
            return text and self._palette.number(text)
        if kind == "LiteralExtInstInteger":
            numbered = self.declarations.imports.get(op.words[2]) in _NUMBERED_SETS
            return (None if numbered else self.reader.extended_name(op)) or str(words[0])
        if kind == "LiteralSpecConstantOpInteger":
            return shape(words[0]).name.removeprefix("Op")
        found = enumerants(self.reader.grammar(op).kinds[kind], words[0])
        return "|".join(enumerant.name for enumerant in found) if found else None


def _unknown(op: Op) -> str:
    return f"OpUnknown({op.opcode}, {len(op.words) + 1})"


def _is_importable(set_name: str) -> bool:
    return set_name.startswith("NonSemantic.") or find_extended(set_name) is not None


def _quoted(words: Words) -> str | None:
    """None for a string that is not UTF-8, could act on a terminal, or has more than zeros after its end."""
    data = string_bytes(words)
    text = data.decode(errors="replace")
    if _UNSAFE.search(text) or text.encode().ljust(4 * len(words), b"\0") != struct.pack(f"<{len(words)}I", *words):
        return None
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _friendly_names(declarations: Declarations, keep_numeric: Container[int]) -> dict[int, str]:
    """In the manner that spirv-dis has made familiar: %float, %v4float, %uint_0.

    Every name is unique and none is a number, so the text assembles to the same module.
    """
    names: dict[int, str] = {}
    taken: set[str] = set()
    repeats: Counter[str] = Counter()

    def give(id: int, wish: str | None) -> None:
        if not wish or id in names or id in keep_numeric:
            return
        name = stem = re.sub(r"^(?=\d)|\W", "_", wish[:_LONGEST_NAME], flags=re.ASCII)
        while name in taken:
            name = f"{stem}_{repeats[stem]}"
            repeats[stem] += 1
        names[id] = name
        taken.add(name)

    for id, name in declarations.names.items():
        give(id, name)
    for id, op in declarations.definitions.items():
        role = builtin(declarations.decorations(id))
        give(id, f"gl_{role}" if role else _from_definition(op, declarations, names))
    return names


def _from_definition(op: Op, declarations: Declarations, names: dict[int, str]) -> str | None:
    def operand(at: int) -> str:
        return names.get(op.words[at]) or str(op.words[at])

    if scalar := scalar_type(op):
        return _C_NAMES.get(scalar.name, scalar.name)
    match op.name:
        case "OpTypeVoid":
            return "void"
        case "OpTypeVector":
            return f"v{op.words[2]}{operand(1)}"
        case "OpTypeMatrix":
            return f"mat{op.words[2]}{operand(1)}"
        case "OpTypeArray":
            return f"_arr_{operand(1)}_{operand(2)}"
        case "OpTypeRuntimeArray":
            return f"_runtimearr_{operand(1)}"
        case "OpTypePointer":
            return f"_ptr_{enum_name('StorageClass', op.words[1])}_{operand(2)}"
        case "OpTypeStruct":
            return f"_struct_{op.words[0]}"
        case "OpConstantTrue":
            return "true"
        case "OpConstantFalse":
            return "false"
        case "OpConstant" if scalar := scalar_type(declarations.definitions.get(op.words[0])):
            literal = scalar.text(op.words[2:])
            return literal and f"{operand(0)}_{literal.replace('-', 'n')}"
    return None
