"""Finds the syntax tree of a Python function, as it was when the function was defined."""

from __future__ import annotations

import ast
import inspect
import linecache
import time
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType, FunctionType

from spvkit.base.errors import ArgumentError, CompileError
from spvkit.base.location import Location

_STARTED = time.time()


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
        self.lines = linecache.getlines(self.file, function.__globals__)
        self._maybe_edited = Path(self.file).is_file() and Path(self.file).stat().st_mtime >= _STARTED

    @cached_property
    def tree(self) -> ast.FunctionDef:
        name, first = self.code.co_name, self.code.co_firstlineno
        if name == "<lambda>":
            raise CompileError("a kernel or helper must be written with def, not lambda", self.location)
        if len(self.lines) < first and not self._maybe_edited:
            raise CompileError(
                f"the source of {name} cannot be found; spvkit compiles from source, so put the function "
                "in a .py file or a notebook cell rather than in python -c, exec or the plain prompt",
                self.location,
            )
        if self._maybe_edited and self.code not in _code_objects("".join(self.lines), self.file):
            raise CompileError(
                f"the file changed after {name} was imported; reload its module or restart Python", self.location
            )
        block = "".join(inspect.getblock(self.lines[first - 1 :]))
        # Padding keeps the line numbers, and the `if` keeps the columns of an indented function.
        indented = block[0] in " \t"
        statement = ast.parse("\n" * (first - 1 - indented) + "if 1:\n" * indented + block).body[0]
        if isinstance(statement, ast.If):
            statement = statement.body[0]
        if not isinstance(statement, ast.FunctionDef) or statement.name != name:
            raise CompileError(f"{name} must be a plain function, written with def", self.location)
        return statement


@lru_cache(maxsize=8)
def _code_objects(text: str, file: str) -> list[CodeType]:
    try:
        found = [compile(text, file, "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return []
    for code in found:
        found += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return found
