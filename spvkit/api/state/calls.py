"""What a call, or an operation on a container, reads and writes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
import types
import weakref
from collections import deque
from contextvars import Context, ContextVar
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import is_traced, pinned, value_of
from spvkit.api.calls import objects
from spvkit.api.calls.objects import ABSENT, UNKNOWN, Unknown, container_type, is_a, is_constant
from spvkit.api.state import impurity
from spvkit.api.state.accesses import Accesses, Awaited
from spvkit.api.state.history import NeedsIdentity, NeedsRealNumbers
from spvkit.api.state.host_arrays import VIEWING
from spvkit.api.state.outside import HOLDS_ARRAYS
from spvkit.base.errors import CompileError
from spvkit.base.location import Location, outside_call_site
from spvkit.ir.lengths import Length

MUTED: Any = object()
"""The result of a call in which nothing is to be followed."""

_NUMBERS = Unknown(0)
_ITERATING = (zip, enumerate, reversed, iter, list, tuple, itertools.chain, itertools.islice, itertools.pairwise)
_ITERATING_METHODS = ("keys", "values", "items", "copy", "__iter__", "__reversed__")
_ONLY_TYPES = (isinstance, issubclass, callable)


class Calls:
    def __init__(self, accesses: Accesses) -> None:
        self._accesses, self._outside = accesses, accesses.outside
        self.compares_containers = False
        self.originals: dict[int, tuple[str, Any]] = {}
        """By the id of each stand-in: the guard's expression for its argument, and that argument."""
        self.identified: dict[int, Location | None] = {}
        """The arrays whose `id` the user's code has taken, and where."""
        self.memoized: set[types.CodeType] = set()
        """That of the functions which keep their results in a cache from outside."""

    def call(self, function: Any, arguments: list[Any], keywords: tuple[str, ...]) -> Any:
        """Its result, as far as that is known. The keywords name the last arguments."""
        accesses = self._accesses
        function, arguments = self._unwrapped(function, arguments)
        if objects.is_followed(function):
            return Awaited(function)
        if function is print:
            for value in arguments[len(arguments) - len(keywords) :]:
                accesses.refuse(impurity.of_object(value))
            return MUTED
        if _is_among(function, (repr, str, format, str.format)):
            for value in arguments:
                self.show(value, function is str.format)
        if (
            function is map
            and arguments[0] is type
            and any(is_traced(x) or type(x) is Length for x in _items(arguments))
        ):
            raise NeedsRealNumbers
        if type(function) is objects.MEMOIZED:
            return self._memoized(function, arguments, keywords)
        if type(function) is weakref.ref:
            return self._outside.observe(function, operator.call)
        if _is_among(function, impurity.REPEATABLE):
            return self._outside.observe(self._outside.root(function).value, operator.call)
        if _is_among(function, (dir, inspect.getmembers)) and arguments:
            accesses.all_attributes(arguments[0])
        if type(function) is type and function.__name__ == "RandomState" and arguments and type(arguments[0]) is int:
            # It takes entropy first, and then overwrites that with the seed.
            return MUTED
        result = ABSENT
        if _is_among(function, _ITERATING):
            result = Unknown(*arguments)
            self.iterate(result)
        elif arguments and not keywords:
            result = self._builtin(function, *arguments)
        if result is not ABSENT:
            return result
        if function is id or function is hash or _is_kernel(function):
            self._pin(arguments)
        if function is id and arguments and is_a(arguments[0], (Array, np.ndarray)):
            self.identified[id(arguments[0])] = outside_call_site()
        if _may_draw(function) and any(
            id(x) in self._outside.reached and impurity.is_random_source(x) for x in arguments
        ):
            accesses.refuse(impurity.RANDOM)
        accesses.refuse(impurity.of_call(function, arguments))
        for value in function, *arguments:
            accesses.escape(value)
        return _NUMBERS if function is range or function is np.arange else UNKNOWN

    def call_with_packed(self, function: Any, packed: list[Any]) -> Any:
        """For `function(*arguments, **keywords)`."""
        function, first = self._unwrapped(function, [])
        if function is print:
            return MUTED
        if type(function) is objects.MEMOIZED:
            return self._memoized(function, [*first, Unknown(*packed)], ())
        if objects.is_followed(function):
            self.iterate(Unknown(*packed))
            return Awaited(function)
        if any(id(owner) in self._outside.reached and impurity.is_random_source(owner) for owner in first):
            self._accesses.refuse(impurity.RANDOM)
        for value in function, *first, *packed:
            self._accesses.escape(value)
        if first and type(function) is types.WrapperDescriptorType and not container_type(type(first[0])):
            self._accesses.all_attributes(first[0])
        return UNKNOWN

    def _unwrapped(self, function: Any, arguments: list[Any]) -> tuple[Any, list[Any]]:
        """A method or a callable object, as a function that takes the object first."""
        accesses, kind = self._accesses, type(function)
        if kind in (MethodType, BuiltinFunctionType) and impurity.is_standard_stream(function.__self__):
            return print, []
        if kind is MethodType and type(function.__func__) in (FunctionType, objects.MEMOIZED):
            if id(function) in self._outside.reached:
                return accesses.attribute(function, "__func__"), [accesses.attribute(function, "__self__"), *arguments]
            return function.__func__, [function.__self__, *arguments]
        if kind in (BuiltinFunctionType, types.MethodWrapperType):
            method = objects.inherited(type(function.__self__), function.__name__)
            if kind is types.MethodWrapperType:
                method = vars(function.__objclass__)[function.__name__]
            if type(method) in (types.MethodDescriptorType, types.WrapperDescriptorType):
                if id(function) in self._outside.reached and not is_constant(function.__self__):
                    self._outside.root(function.__self__)
                return method, [function.__self__, *arguments]
        elif objects.can_change(kind) and type(objects.inherited(kind, "__call__")) is FunctionType:
            return accesses.class_attribute(kind, "__call__"), [function, *arguments]
        return function, arguments

    def _builtin(self, function: Any, first: Any, *others: Any) -> Any:
        """ABSENT if nothing particular is known of it."""
        accesses = self._accesses
        if function is super and len(others) == 1:
            return self.parent(first, others[0])
        if function is type and not others:
            return UNKNOWN if type(first) is Unknown else type(value_of(first))
        if _is_among(function, _ONLY_TYPES):
            return UNKNOWN
        if function is len and is_a(first, (np.ndarray, Array)):
            return first.shape[0] if first.shape else UNKNOWN
        if function is len and (type(first) is tuple or self._is_plain(first, "__len__")):
            self._outside.read_length(first)
            return len(first)
        if function is vars:
            return accesses.attribute(first, "__dict__")
        if _is_among(function, (getattr, hasattr, setattr, delattr)):
            value = self._attribute(function in (setattr, delattr), False, first, *others)
            return value if function is getattr else UNKNOWN
        if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType):
            return self._method(function, function.__name__, first, *map(value_of, others))
        return ABSENT

    def _attribute(self, writes: bool, is_raw: bool, owner: Any, name: Any = "", *others: Any) -> Any:
        """With `is_raw`, as the methods of `object` do it."""
        accesses = self._accesses
        accesses.escape(others)
        if type(name) is not str:
            accesses.all_attributes(owner)
        elif writes:
            if not others:
                # To delete it, it must be there.
                accesses.attribute(owner, name)
            accesses.set_attribute(owner, name, is_raw)
        else:
            return (accesses.own_attribute if is_raw and type(owner) is not Unknown else accesses.attribute)(
                owner, name
            )
        return UNKNOWN

    def _method(self, method: Any, name: str, owner: Any, *others: Any) -> Any:
        accesses, outside = self._accesses, self._outside
        if name in ("__getattribute__", "__setattr__", "__delattr__"):
            return self._attribute(name != "__getattribute__", True, owner, *others)
        if is_a(owner, np.ndarray):
            if name in VIEWING and all(objects.is_index(other) or is_a(other, (np.dtype, type)) for other in others):
                with contextlib.suppress(ValueError, TypeError):
                    if objects.memory_of(view := method(owner, *others)) is objects.memory_of(owner):
                        return view
        elif is_a(owner, dict) and name in ("get", "__getitem__", "setdefault") and others and is_constant(others[0]):
            value = outside.read(owner, others[0])
            accesses.escape(others[1:] if value is ABSENT else ())
            return UNKNOWN if value is ABSENT else value
        elif container_type(type(owner)) and name in _ITERATING_METHODS:
            self.iterate(owner)
            return Unknown(owner)
        elif name in ("append", "extend") and (is_a(owner, list) or (is_a(owner, deque) and owner.maxlen is None)):
            outside.will_append(owner)
            accesses.escape(others)
            return None
        elif type(owner) is ContextVar and name == "get":
            with contextlib.suppress(LookupError):
                accesses.escape(others)
                return outside.observe(owner, ContextVar.get, *[ABSENT] * len(others))
        elif impurity.is_random_source(owner) and id(owner) in outside.reached:
            accesses.refuse(impurity.RANDOM)
        elif method.__objclass__ is object or objects.can_change(type(owner)):
            accesses.all_attributes(owner)
        return ABSENT

    def _memoized(self, function: Any, arguments: list[Any], keywords: tuple[str, ...]) -> Any:
        """It is called here first, with no trace, so that its cache never holds a traced array."""
        self._pin(arguments)
        if all(is_constant(value) or id(value) in self._outside.reached for value in arguments):
            count = len(arguments) - len(keywords)
            call = functools.partial(
                function, *arguments[:count], **dict(zip(keywords, arguments[count:], strict=True))
            )
            with contextlib.suppress(Exception):
                Context().run(call)
                return self._outside.observe(self._outside.root(call).value, operator.call)
        self._accesses.escape(Unknown(*arguments))
        if id(function) in self._outside.reached and type(function.__wrapped__) is FunctionType:
            self.memoized.add(function.__wrapped__.__code__)
        return MUTED

    def require_same_identities(self) -> None:
        """Once the function has run. An `id` matters beyond this call if a container from outside may have it."""
        keyed = (each.value for each in self._outside.reached.values() if is_a(each.value, (dict, set)))
        if not self.identified or not any(int in map(type, objects.contents(each)) for each in keyed):
            return
        for identity, location in self.identified.items():
            if reached := self._outside.reached.get(identity):
                self._outside.root(reached.value)
            elif identity in self.originals or any(id(x.array) == identity for x in self._outside.stand_ins.values()):
                raise CompileError("an argument has another `id` under jit; pass what is kept for it as well", location)

    def _pin(self, arguments: list[Any]) -> None:
        """For a function that knows objects by their identity."""
        for value in arguments:
            if id(value) in self._outside.reached and not is_a(value, (Array, np.ndarray, *HOLDS_ARRAYS)):
                self._outside.root(value)

    def parent(self, kind: Any, instance: Any) -> Any:
        with contextlib.suppress(TypeError):
            return super(kind, instance)
        return Unknown(kind, instance)

    def _is_plain(self, container: Any, method: str) -> bool:
        kind = type(container)
        return bool(container_type(kind)) and type(objects.inherited(kind, method)) is not FunctionType

    def show(self, value: Any, names_attributes: bool = False) -> None:
        """For what is compared or turned into text. A namespace does that with all its attributes."""
        if is_a(value, types.SimpleNamespace) or (names_attributes and id(value) in self._outside.reached):
            self._accesses.all_attributes(value)
        self._accesses.escape(value)

    def identical(self, a: Any, b: Any) -> None:
        """For `a is b`."""
        for value in a, b:
            if type(value_of(value)) is bool:
                pinned(value)
        self.compares_containers |= all(container_type(type(x)) or type(x) is Unknown for x in (a, b))
        if a is b or not (is_a(a, (Array, np.ndarray)) and is_a(b, (Array, np.ndarray))):
            return
        if (first := self._original(a)) and (second := self._original(b)):
            if first[1] is second[1]:
                raise NeedsIdentity
            self._outside.require(f"{first[0]} is not {second[0]}")

    def _original(self, array: Any) -> tuple[str, Any] | None:
        reached = self._outside.reached.get(id(array))
        passed = ((each.name, each.original) for each in self._outside.stand_ins.values() if each.array is array)
        return (reached.name, array) if reached else self.originals.get(id(array)) or next(passed, None)

    def truth(self, value: Any) -> None:
        if self._is_plain(value, "__len__"):
            self._outside.read_length(value, is_truth_enough=True)
        elif not is_a(value, tuple):
            self._accesses.escape(value)

    def iterate(self, value: Any) -> None:
        for each in value.holds if type(value) is Unknown else (value,):
            if id(each) in self._outside.reached:
                self._accesses.refuse(impurity.of_object(each))
        self._accesses.escape(value, is_iterated=True)

    def contains(self, container: Any, key: Any) -> None:
        if is_a(container, dict) and self._accesses.is_place(container, key, "__contains__"):
            self._outside.read(container, key)
        elif type(container) is set and is_constant(key):
            self._outside.observe(container, operator.contains, key)
        else:
            self._accesses.escape((container, key))

    def set_item(self, container: Any, key: Any) -> None:
        if self._accesses.is_place(container, key, "__setitem__"):
            self._outside.will_write(container, key)
        elif is_a(container, np.ndarray) and (view := self._accesses.hosts.item(container, key)) is not None:
            self._accesses.escape(view)
        else:
            self._accesses.escape((container, key))


def _is_among(function: Any, choices: tuple[Any, ...]) -> bool:
    return id(function) in map(id, choices)


def _may_draw(function: Any) -> bool:
    """From a generator that it is given. Python's and spvkit's functions only pass one on."""
    module = "" if type(function) is Unknown else getattr(getattr(function, "__objclass__", function), "__module__", "")
    return objects.package_of(module) == "numpy" or not objects.is_fixed(module)


def is_output(function: Any) -> bool:
    """Whether it prints or logs."""
    if type(function) in (MethodType, BuiltinFunctionType) and impurity.is_standard_stream(function.__self__):
        return True
    is_function = type(function) in (FunctionType, MethodType, BuiltinFunctionType)
    return function is print or (is_function and function.__module__ in objects.OUTPUT)


def _is_kernel(function: Any) -> bool:
    return objects.is_library_class(type(function)) and hasattr(function, "workgroup_size")


def _items(arguments: list[Any]) -> list[Any]:
    return [
        item for each in arguments for item in (each if type(each) in (tuple, list) else getattr(each, "holds", ()))
    ]
