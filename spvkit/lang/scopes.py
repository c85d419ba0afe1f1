"""Name lookup: a call's own variables, then enclosing functions, then the function's closure and module."""

from __future__ import annotations

import builtins
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from spvkit.lang.objects import Context
from spvkit.lang.scalars import from_python
from spvkit.lang.state import Unusable, Variables

_STABLE_PACKAGES = ("spvkit", "numpy", "math")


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
            return outside_attribute(self.context, cell, "cell_contents")
        namespace = function.__globals__
        if name in namespace:
            return _watch(self.context, (id(namespace), name), lambda: namespace[name])
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise self.context.error(f"{name} is not defined")


def outside_attribute(context: Context, owner: Any, name: str) -> Any:
    """An attribute of a Python object, watched for changes."""
    value = getattr(owner, name)
    is_method = getattr(value, "__self__", None) is owner
    if is_method or (isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] in _STABLE_PACKAGES):
        return from_python(value)
    return _watch(context, (id(owner), name), lambda: getattr(owner, name))


def _watch(context: Context, key: Any, getter: Any) -> Any:
    value = context.guards.read(key, getter)
    if isinstance(value, list | dict | np.ndarray):
        context.guards.read(id(value), lambda: _contents(value))
    return from_python(value)


def _contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return _contents(tuple(value.items()))
    return tuple(map(_contents, value)) if isinstance(value, list | tuple) else value
