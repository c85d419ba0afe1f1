"""Python's objects as places that hold values. Nothing here runs the user's code.

A place is an owner and a key: a container and an index, a class and a name, or any object and the descriptor of one of
its slots. The attributes of most objects are the items of their `__dict__`.
"""

from __future__ import annotations

import sys
from array import array
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from spvkit.api.array.trees import MAX_DEPTH
from spvkit.base.dtypes import DType

ABSENT: Any = object()
SLOTS = (MemberDescriptorType, GetSetDescriptorType)
SCALARS = frozenset((type(None), bool, int, float, complex, str, bytes, range, type(...)))
LIBRARIES = frozenset(("spvkit", "numpy", "ml_dtypes"))
"""Their code is not followed: it reads only what it is given."""
OUTPUT = frozenset(("logging", "warnings", "_py_warnings", "_warnings"))
IGNORED = OUTPUT | {"abc", "bdb", "importlib", "inspect", "linecache", "pdb", "traceback", "typing"}
"""Nothing is followed in these or in what they call, which is no part of a function's answer or state."""

UNFOLLOWED = LIBRARIES | IGNORED | {"re"}
_CONSTANTS = (np.number, np.bool_, np.dtype, Enum, DType)
_CONTAINERS = (OrderedDict, dict, list, deque, set, bytearray, array)
IMMUTABLE_TYPE = 1 << 8
MEMOIZED = type(lru_cache(len))
_for_each_class: Callable[[Callable[..., Any]], Callable[[type], Any]] = lru_cache(maxsize=1024)


class Unknown:
    """A value on Python's stack that is out of sight. It may be made of parts of the objects that it `holds`."""

    def __init__(self, *holds: Any) -> None:
        self.holds = holds


UNKNOWN = Unknown()


def is_a(value: Any, kinds: Any) -> bool:
    """`isinstance`, which would ask the object for its `__class__`."""
    return issubclass(type(value), kinds)


def is_constant(value: Any) -> bool:
    """Whether nothing in it can change."""
    if not is_a(value, (tuple, frozenset)):
        return type(value) in SCALARS or is_a(value, _CONSTANTS)
    level = {id(value): value}
    for _ in range(MAX_DEPTH):
        others = [each for each in level.values() if type(each) not in SCALARS and not is_a(each, _CONSTANTS)]
        if not others or not all(is_a(each, (tuple, frozenset)) for each in others):
            return not others
        level = {id(item): item for each in others for item in each}
    return False


def is_index(key: Any) -> bool:
    """Whether it is made of known integers and slices alone."""
    if type(key) is slice:
        return all(part is None or type(part) is int for part in (key.start, key.stop, key.step))
    return all(map(is_index, key)) if type(key) is tuple else key is None or key is ... or type(key) is int


def container_type(kind: type) -> Any:
    """The built-in container that it is or extends, or None."""
    return next(base for base in _CONTAINERS if issubclass(kind, base)) if issubclass(kind, _CONTAINERS) else None


@_for_each_class
def is_transparent(kind: Any) -> bool:
    """Whether an instance is no more than its attributes and items, so that another with the same can stand for it."""
    made_in_c = filter(_is_made_in_c, kind.__mro__)
    known = (object, SimpleNamespace, defaultdict, *_CONTAINERS)
    return kind is not object and all(base in known for base in made_in_c) and not is_library_class(kind)


def _is_made_in_c(kind: type) -> bool:
    return bool(kind.__flags__ & IMMUTABLE_TYPE) or type(vars(kind).get("__new__")) is BuiltinFunctionType


def package_of(module: Any) -> str:
    return module.partition(".")[0] if type(module) is str else ""


@lru_cache(maxsize=4096)
def is_fixed(module: Any) -> bool:
    """Whether the names in the module of this name can be taken never to be rebound."""
    return (package := package_of(module)) in LIBRARIES or package in sys.stdlib_module_names


def is_library_class(kind: type) -> bool:
    return package_of(kind.__module__) in LIBRARIES


def is_followed(function: Any) -> bool:
    """Whether it is a Python function whose instructions are followed."""
    return type(function) is FunctionType and package_of(function.__globals__.get("__name__")) not in UNFOLLOWED


def is_hashed_by_value(value: Any) -> bool:
    """Such an object is taken never to change."""
    return (
        is_index(value) if type(value) is slice else inherited(type(value), "__hash__") not in (None, object.__hash__)
    )


def can_change(kind: type) -> bool:
    return not kind.__flags__ & IMMUTABLE_TYPE and not is_library_class(kind)


def inherited(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def namespace_of(owner: Any) -> dict[str, Any] | None:
    if is_a(owner, type) or not (type(owner).__dictoffset__ or type(owner).__module__ == "_thread"):
        return None
    try:
        namespace: dict[str, Any] = _getattribute(type(owner))(owner, "__dict__")
    except AttributeError:
        return None
    return namespace


@_for_each_class
def _getattribute(kind: Any) -> Any:
    found = (vars(base).get("__getattribute__") for base in kind.__mro__)
    return next(method for method in found if type(method) is type(object.__getattribute__))


def slots_of(kind: type) -> list[Any]:
    bases = (base for base in kind.__mro__ if "__slots__" in vars(base) or base is defaultdict)
    return [slot for base in bases for slot in vars(base).values() if type(slot) is MemberDescriptorType]


def peek(owner: Any, key: Any) -> Any:
    if type(owner) is dict:
        return owner.get(key, ABSENT)
    try:
        if type(key) in SLOTS:
            return key.__get__(owner, type(owner))
        if is_a(owner, dict):
            return dict.get(owner, key, ABSENT)
        return vars(owner)[key] if is_a(owner, type) else container_type(type(owner)).__getitem__(owner, key)
    except Exception:
        return ABSENT


def poke(owner: Any, key: Any, value: Any) -> None:
    if type(owner) is dict and value is not ABSENT:
        owner[key] = value
    elif value is ABSENT and peek(owner, key) is ABSENT:
        pass
    elif type(key) in SLOTS:
        key.__delete__(owner) if value is ABSENT else key.__set__(owner, value)
    elif is_a(owner, type):
        type.__delattr__(owner, key) if value is ABSENT else type.__setattr__(owner, key, value)
    else:
        base = container_type(type(owner))
        base.__delitem__(owner, key) if value is ABSENT else base.__setitem__(owner, key, value)


def contents(container: Any) -> dict[Any, Any]:
    """Its places, with their values. A set has only keys."""
    base = container_type(type(container))
    if issubclass(base, dict):
        return dict(base.items(container))
    return dict.fromkeys(base.__iter__(container)) if base is set else dict(enumerate(base.__iter__(container)))


def refill(container: Any, keys: Any, values: Any) -> None:
    """The reverse of `contents`."""
    base = container_type(type(container))
    base.__delitem__(container, slice(None)) if base is array else base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(keys, values, strict=True):
            base.__setitem__(container, key, value)
    else:
        set.update(container, keys) if base is set else base.extend(container, values)


def memory_of(host: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The array that this is a view of, or itself."""
    base: Any = host
    while (base := getattr(base, "base", None)) is not None:
        host = base if is_a(base, np.ndarray) else host
    return host
