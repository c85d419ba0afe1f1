"""What a kernel takes from Python while it is compiled. Each launch checks that all of it is still the same."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, CellType, ModuleType
from typing import Any, Protocol

import numpy as np

from spvkit.base.dtypes import DType
from spvkit.base.guards import Guards
from spvkit.base.location import Location
from spvkit.ir.builder import Builder
from spvkit.ir.core import Region, Value
from spvkit.lang.state import KernelList

_STABLE_PACKAGES = ("spvkit", "numpy", "math")
_PURE_MODULES = ("builtins", "math", "cmath", "_operator", "spvkit.base", "spvkit.lang", "spvkit.kernels")
"""Their functions read only their arguments, and their objects never change."""
_IMMUTABLE = (int, float, complex, str, bytes, range, slice, type(None), type(...), np.generic, np.dtype, DType, Value)
_CONTAINERS = (list, dict, set, frozenset)


class Follower(Protocol):
    """Runs Python code, notes what that reads of objects from outside, and refuses it if it is impure."""

    def call(
        self, at: Location, function: Any, arguments: Sequence[Any], keywords: dict[str, Any], given: Sequence[Any]
    ) -> Any: ...

    def is_outside(self, value: Any) -> bool: ...

    def add_guard(self, guards: Guards) -> None: ...


class Outside:
    def __init__(self, builder: Builder, make_follower: Callable[[], Follower] | None = None) -> None:
        """spvkit's own kernels read only constants, and need no follower."""
        self._guards = Guards()
        self._builder, self._make_follower = builder, make_follower
        self._follower: Follower | None = None
        self._objects: dict[int, tuple[Any, list[Any]]] = {}
        """For each container that has been seen, by its id: itself, and the objects in it that may change."""
        self._made: dict[int, tuple[Any, Region]] = {}
        """What the kernel's own calls have made, which nothing else can change, and where."""

    def global_name(self, namespace: dict[str, Any], name: str) -> Any:
        if _is_stable(namespace.get("__name__", "")):
            return namespace[name]
        return self._read((id(namespace), name), partial(namespace.__getitem__, name))

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, ModuleType) and _is_stable(owner.__name__):
            return getattr(owner, name)
        if isinstance(owner, CellType) or _is_stored(owner, name):
            return self._read((id(owner), name), partial(getattr, owner, name))
        return self.call(getattr, owner, name)

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Runs at compile time."""
        owner = getattr(function, "__self__", None)
        is_method = owner is not None and not isinstance(owner, ModuleType)
        objects = self.watch((*arguments, *keywords.values(), owner if is_method else None))
        module = type(owner).__module__ if is_method else getattr(function, "__module__", None)
        if not self._make_follower or (not objects and _is_pure(module)):
            result = function(*arguments, **keywords)
        else:
            self._follower = self._follower or self._make_follower()
            given = [each for each in objects if id(each) not in self._made]
            result = self._follower.call(self._builder.location, function, arguments, keywords, given)
        self._note_result(result, is_followed=bool(objects) or not _is_pure(module))
        return result

    def is_from_another_block(self, value: Any) -> bool:
        """Whether the kernel made it outside the innermost device branch or loop."""
        return id(value) in self._made and self._made[id(value)][1] is not self._builder.region

    def _note_result(self, result: Any, is_followed: bool) -> None:
        if isinstance(result, _IMMUTABLE) or id(result) in self._objects:
            return
        is_view = isinstance(result, np.ndarray) and result.base is not None
        if self._follower and is_followed and (is_view or self._follower.is_outside(result)):
            self.watch(result)
            return
        self._made[id(result)] = result, self._builder.region
        for part in _parts(result):
            self._note_result(part, is_followed)

    def watch(self, value: Any, is_inner: bool = False) -> list[Any]:
        """Guards the contents of containers. Gives the other objects in it that may change."""
        if isinstance(value, _IMMUTABLE):
            return []
        if isinstance(value, tuple | KernelList):
            return [found for part in value for found in self.watch(part, is_inner)]
        if type(value) not in _CONTAINERS and not isinstance(value, np.ndarray):
            is_function = isinstance(value, BuiltinFunctionType | type)
            module = value.__module__ if is_function else type(value).__module__
            return [] if _is_pure(module) and (is_function or module != "builtins") else [value]
        if id(value) not in self._objects:
            is_guarded = id(value) not in self._made
            if is_guarded and not is_inner:
                self._guards.read(id(value), partial(_contents, value))
            self._objects[id(value)] = value, (found := [])
            found += self.watch(tuple(_parts(value)), is_inner or is_guarded)
        return self._objects[id(value)][1]

    def finished(self) -> Guards:
        if self._follower:
            self._follower.add_guard(self._guards)
        return self._guards

    def _read(self, key: Hashable, getter: Callable[[], Any]) -> Any:
        self.watch(value := self._guards.read(key, getter))
        return value


def _is_stable(module: str) -> bool:
    return module.partition(".")[0] in _STABLE_PACKAGES


def _is_pure(module: str | None) -> bool:
    return ".".join((module or "").split(".")[:2]) in _PURE_MODULES


def _is_stored(owner: Any, name: str) -> bool:
    """Whether reading the attribute runs no code."""
    with suppress(TypeError, KeyError):
        return not hasattr(vars(owner)[name], "__get__") or isinstance(owner, ModuleType)
    return False


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype.hasobject else ()
    return list(value) if isinstance(value, tuple | list | set | frozenset) else ()


def state_of(value: Any) -> Any:
    """Equal for as long as a container, or a generator of random numbers, is unchanged. An iterator's never is."""
    if isinstance(value, Iterator):
        return object()
    if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
        return pickle.dumps(value)
    return _contents(value)


def _contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes(), value.shape
    return tuple(map(_contents, _parts(value))) if isinstance(value, tuple | list | dict | set) else value
