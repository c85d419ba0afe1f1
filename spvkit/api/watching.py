"""Finds the outside values that a jitted function names, so that rebinding one has it traced again."""

from __future__ import annotations

import contextlib
import dis
import inspect
from collections.abc import Iterable
from functools import partial
from types import CodeType
from typing import Any

from spvkit.base.guards import Guards


def watch(function: Any, statics: Iterable[Any]) -> Guards:
    """Globals, closure variables, and the named attributes of those, of the static arguments and of `self`."""
    guards = Guards()
    owners = [*statics, getattr(function, "__self__", None)]
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return guards
    codes, namespace, attributes = [function.__code__], function.__globals__, set[str]()
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        attributes.update(code.co_names)
        for name in (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"):
            if name in namespace and not inspect.ismodule(namespace[name]):
                owners.append(guards.read(name, partial(namespace.__getitem__, name)))
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            owners.append(guards.read(id(cell), partial(getattr, cell, "cell_contents")))
    seen: set[int] = set()
    for owner in owners:
        if id(owner) not in seen and not inspect.ismodule(owner):
            seen.add(id(owner))
            fields = getattr(owner, "__dict__", {})
            for name in attributes.intersection(fields):
                owners.append(guards.read((id(owner), name), partial(fields.__getitem__, name)))
    return guards
