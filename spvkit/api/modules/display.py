"""Modules and programs as HTML, for notebooks."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from spvkit.base.errors import InvalidModuleError
from spvkit.spirv.binary import read
from spvkit.spirv.listing import Listing
from spvkit.spirv.summary import summary
from spvkit.spirv.text import COLOURED, Palette, clipped, counted, printable, printable_lines

if TYPE_CHECKING:
    from spvkit.api.modules.module import Module

MAX_LINES = 2000
"""For one display. A notebook keeps it all, and a model has hundreds of thousands."""
MAX_MODULES = 20
_LONGEST_LINE = 2000

# Middle tones, which read on light and dark themes. They are inline, since a notebook may strip style sheets.
_STYLES = {
    "heading": "font-weight:bold",
    "id": "color:#1a8fa3",
    "number": "color:#b659c9",
    "string": "color:#3a9a45",
    "comment": "color:#888",
}
_STYLE_OF_MARK = {getattr(COLOURED, part)("").removesuffix("\x1b[0m"): _STYLES[part] for part in Palette._fields}
_PAINTED = re.compile(r"(\x1b\[\d+m)([^\x1b]*)(?:\x1b\[0m)?")


def module_html(module: Module, most_lines: int = MAX_LINES) -> str:
    """What `spvkit dump` prints."""
    return _block(_dump(module), most_lines, "module.disassemble()")


def program_html(plan: str, modules: Sequence[Module]) -> str:
    """The plan, then each module, folded."""
    parts, shown = [_block(printable_lines(plan).split("\n"), MAX_LINES, "print(program)")], modules[:MAX_MODULES]
    for position, module in enumerate(shown):
        title = html.escape(printable(f"modules[{position}]: {module.reflect().entry_points[0].name}"))
        parts.append(f"<details><summary>{title}</summary>{module_html(module, MAX_LINES // len(shown))}</details>")
    if left := len(modules) - len(shown):
        parts.append(f"<p>and {counted(left, 'more module')}, in program.modules</p>")
    return "".join(parts)


def _dump(module: Module) -> Iterator[str]:
    try:
        binary = read(bytes(module))
        yield from summary(binary, module.file or "Module", COLOURED)
        yield ""
        yield from Listing(binary, palette=COLOURED).lines()
    except InvalidModuleError as error:
        yield printable_lines(error.message)


def _block(lines: Iterable[str], most: int, whole: str) -> str:
    """All the text is escaped first. Tags come only from the terminal's colour marks, which no name can hold."""
    shown = [clipped(line, _LONGEST_LINE) for line in islice(lines, most + 1)]
    shown[most:] = [f"... {whole} gives the rest"] * (len(shown) > most)
    text = "\n".join(_PAINTED.sub(_span, html.escape(line)) for line in shown)
    return f'<pre style="max-height:30em;overflow:auto;white-space:pre">{text}</pre>'


def _span(match: re.Match[str]) -> str:
    style = _STYLE_OF_MARK.get(match[1])
    return f'<span style="{style}">{match[2]}</span>' if style else match[2]
