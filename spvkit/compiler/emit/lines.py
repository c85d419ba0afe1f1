"""The user's line numbers, and on request their text, for `spvkit dump --source` and for debuggers."""

from __future__ import annotations

import linecache
from pathlib import PurePath

from spvkit.base.location import Location
from spvkit.compiler.options import Options
from spvkit.ir.core import Function
from spvkit.spirv.writer import Writer

_MAX_TEXT = 60_000
"""In characters, so that the UTF-8 fits one instruction."""


def _user_line(location: Location) -> tuple[str, int] | None:
    place = location.in_user_code()
    return (place.file, place.line) if place.line and not place.is_internal else None


def _line_numbers(kernel: Function) -> dict[str, set[int]]:
    numbers: dict[str, set[int]] = {}
    for location in dict.fromkeys([kernel.location, *(op.location for op in kernel.body.walk())]):
        if line := _user_line(location):
            numbers.setdefault(line[0], set()).add(line[1])
    return numbers


def source_texts(kernel: Function) -> dict[str, str]:
    """By file: the lines that the kernel's ops came from, each at its number, with all others blank."""
    return {
        file: "\n".join(linecache.getline(file, n).rstrip() if n in used else "" for n in range(1, max(used) + 1))
        for file, used in _line_numbers(kernel).items()
    }


class LineMarker:
    def __init__(self, writer: Writer, kernel: Function, options: Options) -> None:
        self.writer = writer
        self.files = {}
        self.last: tuple[str, int] | None = None
        texts = source_texts(kernel) if options.source else {}
        for file in () if options.strip else _line_numbers(kernel):
            # Only the base name, so that the module does not depend on where the project lies.
            self.files[file] = writer.declare("OpString", PurePath(file).name, section="sources")
            text = [texts[file][:_MAX_TEXT]] if texts else []
            writer.write("sources", "OpSource", "Unknown", 0, self.files[file], *text)

    def mark(self, location: Location) -> None:
        if self.files and (line := _user_line(location)) and line != self.last:
            self.writer.write("code", "OpLine", self.files[line[0]], line[1], 0)
            self.last = line

    def start_block(self) -> None:
        """An OpLine holds only to the end of its block."""
        self.last = None
