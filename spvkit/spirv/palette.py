"""Terminal colours for a dump."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Palette(NamedTuple):
    heading: Callable[[str], str] = str
    id: Callable[[str], str] = str
    number: Callable[[str], str] = str
    string: Callable[[str], str] = str
    comment: Callable[[str], str] = str


def _ansi(code: int) -> Callable[[str], str]:
    return f"\x1b[{code}m{{}}\x1b[0m".format


PLAIN = Palette()
COLOURED = Palette(heading=_ansi(1), id=_ansi(36), number=_ansi(35), string=_ansi(32), comment=_ansi(90))
