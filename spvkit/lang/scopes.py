"""Name lookup: a call's own variables, then enclosing functions, then the function's closure and module."""

from __future__ import annotations

import builtins
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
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
            is_stable = _is_stable(namespace.get("__name__", ""))
            return from_python(namespace[name]) if is_stable else _watch_global(self.context, namespace, name)
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise self.context.error(f"{name} is not defined")


def outside_attribute(context: Context, owner: Any, name: str) -> Any:
    """An attribute of a Python object, watched for changes."""
    value = getattr(owner, name)
    is_method = getattr(value, "__self__", None) is owner
    if is_method or (isinstance(owner, ModuleType) and _is_stable(owner.__name__)):
        return from_python(value)
    return _watch(context, (id(owner), name), partial(getattr, owner, name))


def watch_function(context: Context, function: Any) -> None:
    """For a plain function that runs at compile time: watches the globals and cells that it and its callees name."""
    pending, seen = [function], set()
    while pending:
        function = pending.pop()
        if not isinstance(function, FunctionType) or function in seen or _is_stable(function.__module__ or ""):
            continue
        seen.add(function)
        namespace, codes = function.__globals__, [function.__code__]
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            pending += [_watch_global(context, namespace, name) for name in code.co_names if name in namespace]
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                pending.append(outside_attribute(context, cell, "cell_contents"))


def _is_stable(module: str) -> bool:
    return module.partition(".")[0] in _STABLE_PACKAGES


def _watch_global(context: Context, namespace: dict[str, Any], name: str) -> Any:
    return _watch(context, (id(namespace), name), partial(namespace.__getitem__, name))


def _watch(context: Context, key: Any, getter: Any) -> Any:
    value = context.guards.read(key, getter)
    if _is_mutable(value):
        context.guards.read(id(value), lambda: _contents(value))
    return from_python(value)


def _is_mutable(value: Any) -> bool:
    return (
        any(map(_is_mutable, value)) if isinstance(value, tuple) else isinstance(value, list | dict | set | np.ndarray)
    )


def _contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return _contents(tuple(value.items()))
    return tuple(map(_contents, value)) if isinstance(value, list | tuple | set) else value
