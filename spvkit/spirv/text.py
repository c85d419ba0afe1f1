"""Text out of a module, made safe to show: a name must never act on a terminal or forge a line."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


def printable(text: str) -> str:
    """One line of visible characters; any other is written as its Python escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.rstrip("\r").expandtabs(4)) for line in text.split("\n"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


class Palette(NamedTuple):
    """Terminal colours for a dump."""

    heading: Callable[[str], str] = str
    id: Callable[[str], str] = str
    number: Callable[[str], str] = str
    string: Callable[[str], str] = str
    comment: Callable[[str], str] = str


def _ansi(code: int) -> Callable[[str], str]:
    return f"\x1b[{code}m{{}}\x1b[0m".format


PLAIN = Palette()
COLOURED = Palette(heading=_ansi(1), id=_ansi(36), number=_ansi(35), string=_ansi(32), comment=_ansi(90))
