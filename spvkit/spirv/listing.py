"""The disassembler. Its text assembles to the same words, even where the grammar cannot explain them.

What has no safe spelling is written as raw words, `!123`, which every assembler takes as they stand.
"""

from __future__ import annotations

import re
import struct
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cached_property

from spvkit.spirv import operands
from spvkit.spirv.binary import Binary, Op, read_whole
from spvkit.spirv.declarations import Declarations, builtin, enum_name
from spvkit.spirv.grammar import Grammar, core, find_extended, generator_name
from spvkit.spirv.operands import EXTENDED, ID_KINDS, NUMBER, RAW, Field, Fields, Words, shape, string, string_bytes
from spvkit.spirv.scalars import Scalar, scalar_type
from spvkit.spirv.text import PLAIN, Palette, clipped, printable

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

_LINE_DIRECTIVE = re.compile(r'\s*#\s*line\s+(\d{1,9})\b(?:\s+"([^"]*)")?')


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
        raw = {
            word
            for tail in self._tails.values()
            for kind, words in tail
            if kind in operands.UNEXPLAINED
            for word in words
        }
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
            if self._tails[op.offset][-1].kind == operands.SURPLUS:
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
        if kind in operands.UNEXPLAINED:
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
        found = operands.enumerants(self.reader.grammar(op).kinds[kind], words[0])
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


class FieldReader:
    """Operands whose meaning depends on the rest of the module: extended instructions and typed literals.

    It never fails: words that don't fit what the module says of them come back unexplained.
    """

    def __init__(self, declarations: Declarations) -> None:
        self._declarations = declarations
        self._sets = {id: find_extended(name) for id, name in declarations.imports.items()}

    def tail(self, op: Op) -> Fields:
        """The operands after the leading ids."""
        words = op.words[shape(op.opcode).ids :]
        if op.name in EXTENDED:
            return self._extended(op)
        if op.name != "OpSwitch" or not words:
            return operands.decode_tail(op.opcode, words)
        scalar = self.literal_type(op)
        if scalar and len(words) % (scalar.words + 1) == 0:
            return operands.decode_tail(op.opcode, words, scalar.words)
        return (Field(RAW, words),)

    def grammar(self, op: Op) -> Grammar:
        """The one that has the kinds of this instruction's fields."""
        return (self._sets.get(op.words[2]) if op.name in EXTENDED else None) or core()

    def extended_name(self, op: Op) -> str | None:
        grammar = self._sets.get(op.words[2]) if op.name in EXTENDED else None
        return grammar.by_opcode[op.words[3]].name if grammar and op.words[3] in grammar.by_opcode else None

    def literal_type(self, op: Op) -> Scalar | None:
        """The type of a constant's value, or of a switch's cases."""
        type_id = self._value_types.get(op.words[0], 0) if op.name == "OpSwitch" else op.words[0]
        return scalar_type(self._declarations.definitions.get(type_id))

    @cached_property
    def _value_types(self) -> dict[int, int]:
        bodies = (function.ops for function in self._declarations.functions.values())
        scopes = (self._declarations.definitions.values(), *bodies)
        return {op.words[1]: op.words[0] for ops in scopes for op in ops if shape(op.opcode).result == 1}

    def _extended(self, op: Op) -> Fields:
        number, words = Field("LiteralExtInstInteger", op.words[3:4]), op.words[4:]
        if self.extended_name(op):
            grammar = self.grammar(op)
            with suppress(operands.MissingOperandError):
                return number, *operands.decode(grammar.by_opcode[op.words[3]].operands, words, grammar)
        elif self._declarations.imports.get(op.words[2], "").startswith("NonSemantic."):
            # Whatever such an instruction means, all its operands are ids.
            return number, *(Field("IdRef", (word,)) for word in words)
        return (Field(RAW, op.words[3:]),)


class Sources:
    """The source text that a module carries, line by line. Files that it only names are never opened.

    It reads OpSource with OpLine, and NonSemantic.Shader.DebugInfo's DebugSource with DebugLine.
    """

    def __init__(self, binary: Binary, declarations: Declarations, reader: FieldReader) -> None:
        self._declarations = declarations
        self._reader = reader
        self._lines: defaultdict[str, dict[int, str]] = defaultdict(dict)
        self._last: tuple[str, int] | None = None
        for file, pieces, has_preprocessor in self._texts(binary):
            # A long text is cut into pieces at any byte, so they are joined before they are decoded.
            self._index(file, b"".join(pieces).decode("utf-8-sig", "replace"), has_preprocessor)

    def quote(self, op: Op) -> str | None:
        """`file:line: text` for an instruction that moves on to another line."""
        if op.name == "OpFunctionEnd":
            self._last = None
        place = self._place(op)
        if place is None or place == self._last:
            return None
        file, line = self._last = place
        text = self._lines[file].get(line, "")
        return printable(f"{clipped(file, 200)}:{line}" + (f": {text}" if text else ""))

    def _place(self, op: Op) -> tuple[str, int] | None:
        if op.name == "OpLine":
            return self._file(op.words[0]), op.words[1]
        if self._reader.extended_name(op) == "DebugLine" and len(op.words) > 5:
            source, line = (self._declarations.definitions.get(id) for id in op.words[4:6])
            if source and len(source.words) > 4 and line and line.name == "OpConstant":
                return self._file(source.words[4]), line.words[2]
        return None

    def _file(self, id: int) -> str:
        return self._declarations.strings.get(id, f"%{id}")

    def _texts(self, binary: Binary) -> list[tuple[str, list[bytes], bool]]:
        # Each string is taken once, so that the texts together are no larger than the module.
        unused = {op.words[0]: op.words[1:] for op in self._declarations.all("OpString")}
        texts: list[tuple[str, list[bytes], bool]] = []
        for op in binary.ops:
            name = self._reader.extended_name(op) or op.name
            if name == "OpSource" and len(op.words) > 3:
                is_c_like = enum_name("SourceLanguage", op.words[0]) != "Unknown"
                texts.append((self._file(op.words[2]), [string_bytes(op.words[3:])], is_c_like))
            elif name == "OpSourceContinued" and texts:
                texts[-1][1].append(string_bytes(op.words))
            elif name == "DebugSource" and len(op.words) > 5:
                texts.append((self._file(op.words[4]), [string_bytes(unused.pop(op.words[5], ()))], True))
            elif name == "DebugSourceContinued" and len(op.words) > 4 and texts:
                texts[-1][1].append(string_bytes(unused.pop(op.words[4], ())))
        return texts

    def _index(self, file: str, text: str, has_preprocessor: bool) -> None:
        number = 1
        for line in text.split("\n") if text else ():
            if has_preprocessor and (directive := _LINE_DIRECTIVE.match(line)):
                number, file = int(directive[1]), directive[2] or file
            else:
                self._lines[file][number] = clipped(line.strip().replace("\t", " "), 200)
                number += 1
