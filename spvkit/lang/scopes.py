"""Name lookup: a call's own variables, then enclosing functions, then the function's closure and module."""

from __future__ import annotations

import builtins
from types import FunctionType
from typing import Any

from spvkit.lang.objects import Context
from spvkit.lang.scalars import from_python
from spvkit.lang.state import Unusable, Variables


class Scope:
    def __init__(self, context: Context, function: FunctionType, names: set[str], outer: Scope | None = None) -> None:
        """`names` are those that the code assigns, which are local from its first line, as in Python."""
        self.context = context
        self.function = function
        self.names = names
        self.outer = outer
        self.variables = Variables(context.journal.now)

    def assign(self, name: str, value: Any) -> None:
        self.context.journal.write(self.variables, name, value)

    def look_up(self, name: str) -> Any:
        if name in self.names:
            value = self.variables[name]
            if isinstance(value, Unusable):
                raise self.context.error(f"{name} {value.reason}")
            return value
        if self.outer:
            return self.outer.look_up(name)
        function = self.function
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return from_python(self.context.outside.attribute(cell, "cell_contents"))
        if name in function.__globals__:
            return from_python(self.context.outside.global_name(function.__globals__, name))
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise self.context.error(f"{name} is not defined")
