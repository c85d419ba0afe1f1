"""Generated Python, for what runs at every call. No text of the user's ever becomes code: values go by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from spvkit.base.errors import CompileError

MAX_LINES = 200_000


class Source:
    def __init__(self) -> None:
        self.lines: dict[str, None] = {}
        self._constants: dict[int, tuple[str, Any]] = {}

    def constant(self, value: Any) -> str:
        return self._constants.setdefault(id(value), (f"c{len(self._constants)}", value))[0]

    def call(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def add(self, line: str) -> None:
        """A line that is there already is not repeated."""
        self.lines[line] = None
        if len(self.lines) > MAX_LINES:
            raise CompileError(
                f"a jitted function can read or write about {MAX_LINES // 2:,} Python objects from outside, since each "
                "call goes through them; put the data in an array"
            )

    def assign(self, expression: str) -> str:
        self.add(f"{(name := f'v{len(self.lines)}')} = {expression}")
        return name

    def function(self, parameters: str, body: Sequence[str]) -> Callable[..., Any]:
        namespace = dict(self._constants.values())
        exec("\n ".join([f"def function({parameters}):", *body]), namespace)
        return cast(Callable[..., Any], namespace.pop("function"))
