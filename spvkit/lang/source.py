"""Finds the syntax tree of a Python function, as it was when the function was defined."""

from __future__ import annotations

import ast
import linecache
import time
from contextlib import suppress
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any

from spvkit.base.errors import ArgumentError, CompileError
from spvkit.base.location import Location

_STARTED = time.time()

_first_seen: dict[str, list[str]] = {}
"""The lines of each file as they first were. A factory that is called after an edit still defines the old code."""


class Source:
    """Holds the file's lines from the moment of decoration, and parses them on first use."""

    def __init__(self, function: object) -> None:
        if not isinstance(function, FunctionType):
            raise ArgumentError(f"expected a Python function, not {type(function).__name__}")
        self.function = function
        self.code = function.__code__
        self.file = self.code.co_filename
        self.location = Location(self.file, self.code.co_firstlineno)
        linecache.checkcache(self.file)
        self._lines = linecache.getlines(self.file, function.__globals__)
        self._earlier = _first_seen.setdefault(self.file, self._lines)
        # A notebook puts each cell in the cache itself, with no time of change.
        entry = linecache.cache.get(self.file, ())
        changed = entry[1] if len(entry) > 1 else None
        is_recent = changed is not None and _STARTED <= changed <= time.time()
        self._maybe_edited = is_recent or (changed is not None and self._earlier != self._lines)

    @cached_property
    def tree(self) -> ast.FunctionDef | ast.Lambda:
        name, first = self.code.co_name, self.code.co_firstlineno
        if not self._lines and not self._earlier:
            raise CompileError(
                f"the source of {name} cannot be found; spvkit compiles from source, so put the function "
                "in a .py file or a notebook cell rather than in python -c, exec or the plain prompt",
                self.location,
            )
        for lines in (self._lines, self._earlier):
            if self._maybe_edited and not self._came_from(lines):
                continue
            if name == "<lambda>":
                return self._lambda_in(lines)
            statement = _statement_at(lines, first)
            if getattr(statement, "name", None) != name:
                continue
            if not isinstance(statement, ast.FunctionDef):
                raise CompileError(f"{name} must be a plain function, written with def", self.location)
            return statement
        raise CompileError(f"the file changed after {name} was imported; reload it or restart Python", self.location)

    def _lambda_in(self, lines: list[str]) -> ast.Lambda:
        """Of those on its line, the innermost whose body spans all of its instructions."""
        spans = [(p[0], p[2], p[1], p[3]) for p in self.code.co_positions() if p[2] is not None and p[2:] != (0, 0)]
        found: list[ast.Lambda] = []
        with suppress(SyntaxError, ValueError):
            found = [n for n in ast.walk(ast.parse("".join(lines))) if isinstance(n, ast.Lambda)]
        found = [n for n in found if n.lineno == self.code.co_firstlineno and all(_holds(n.body, s) for s in spans)]
        if not found or (len(found) > 1 and not spans):
            raise CompileError("the source of this lambda cannot be told apart; write it with def", self.location)
        return found[-1]

    def _came_from(self, lines: list[str]) -> bool:
        return self.code in _code_objects("".join(lines), self.file)


def _holds(node: ast.expr, span: tuple[Any, ...]) -> bool:
    return (node.lineno, node.col_offset) <= span[:2] and span[2:] <= (node.end_lineno, node.end_col_offset)


def _statement_at(lines: list[str], first: int) -> ast.stmt | None:
    """It ends before a line that is indented no deeper, unless that line is inside a string or brackets."""
    if first > len(lines):
        return None
    depth = _indentation(lines[first - 1])
    # Padding keeps the line numbers, and the `if` keeps the columns of an indented function.
    head = "\n" * (first - 2) + "if 1:\n" if depth else "\n" * (first - 1)
    for end in range(first + 1, len(lines) + 2):
        following = lines[end - 1] if end <= len(lines) else "end"
        if _indentation(following) <= depth and following.strip()[:1] not in ("", "#"):
            with suppress(SyntaxError, ValueError, IndexError):
                statement = ast.parse(head + "".join(lines[first - 1 : end - 1])).body[0]
                return statement.body[0] if depth and isinstance(statement, ast.If) else statement
    return None


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


@lru_cache(maxsize=8)
def _code_objects(text: str, file: str) -> list[CodeType]:
    try:
        found = [compile(text, file, "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return []
    for code in found:
        found += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return found
