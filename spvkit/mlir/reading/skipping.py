"""Steps over a member of a module, such as a function, by its brackets alone."""

from __future__ import annotations

import re
from typing import NamedTuple

from spvkit.base.errors import Error

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_NEXT = r"""func\.func\b|memref\.global\b|\{-\#|^[ \t]*(?:\w+\.\w|module\b|"\w+\.|[%#!][\w$.:-]+[ \t]*=)"""
_PIECES = re.compile(rf"(?P<next>{_NEXT})|{_STRING}|//.*|(?P<opens>[({{\[])|(?P<closes>[)}}\]])", re.MULTILINE)
_INNER_PIECES = re.compile(rf"{_STRING}|//.*|(?P<opens>[({{\[])|(?P<closes>[)}}\]])")
_SYMBOL = rf"([\w$.-]+|{_STRING})"


def end_of_member(text: str, position: int) -> int | None:
    """From just after its name. None if its brackets never close."""
    depth = 0
    while piece := (_INNER_PIECES if depth else _PIECES).search(text, position):
        depth += (piece.lastgroup == "opens") - (piece.lastgroup == "closes")
        if depth < 0 or piece.lastgroup == "next":
            return piece.start()
        position = piece.end()
    return None if depth else len(text)


class Unread(NamedTuple):
    error: Error
    symbol: str | None
    is_function: bool
    """Of any dialect, so that a mistake in its first line does not make another function the default."""
    is_public: bool
    callees: list[str]

    @staticmethod
    def of(text: str, error: Error) -> Unread:
        code = re.sub(rf"({_STRING})|//.*", r"\1", text)
        named = re.search(rf"sym_name\s*=\s*{_SYMBOL}" if code[0] == '"' else rf"\A[^@({{]*@{_SYMBOL}", code)
        return Unread(
            error,
            named and named[1].strip('"'),
            bool(re.match(r'"?(?:func\.|\w+\.func\b)', code)) and "{" in code,
            not re.search(r'(?:^func\.func\s+|sym_visibility\s*=\s*")(?:private|nested)', code),
            [name.strip('"') for name in re.findall(rf"\bcall(?:ee\s*=)?\s*@{_SYMBOL}", code)],
        )
