"""The source text that a module carries, line by line. Files that it only names are never opened."""

from __future__ import annotations

import re
from collections import defaultdict

from spvkit.spirv.binary import Binary, Op
from spvkit.spirv.declarations import Declarations, enum_name
from spvkit.spirv.fields import FieldReader
from spvkit.spirv.operands import string_bytes
from spvkit.spirv.text import clipped, printable

_LINE_DIRECTIVE = re.compile(r'\s*#\s*line\s+(\d{1,9})\b(?:\s+"([^"]*)")?')


class Sources:
    """Reads OpSource with OpLine, and NonSemantic.Shader.DebugInfo's DebugSource with DebugLine."""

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
