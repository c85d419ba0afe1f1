"""What reading an attribute or an item depends on, and what code that is not followed may do with an object.

The invariant: an object from outside is either in sight, so that each access to it is noted before it happens, or has
escaped. A container that escapes is guarded whole, and a NumPy array by its elements. Any other object that escapes
has each attribute guarded that is asked of an unknown object afterwards.
"""

from __future__ import annotations

import builtins
import contextlib
import gc
import operator
import types
from collections import defaultdict
from collections.abc import Iterator, MappingView
from functools import cached_property, partial, partialmethod, singledispatchmethod
from itertools import filterfalse
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any
from weakref import ProxyTypes

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import TracedNumber
from spvkit.api.array.trees import Dataclass
from spvkit.api.calls import objects
from spvkit.api.calls.objects import ABSENT, SCALARS, UNKNOWN, Unknown, can_change, inherited, is_a, is_constant, peek
from spvkit.api.state import impurity
from spvkit.api.state.host_arrays import HostArrays
from spvkit.api.state.outside import HOLDS_ARRAYS, Outside
from spvkit.base.errors import CompileError
from spvkit.base.location import outside_call_site
from spvkit.ir.lengths import Length

_CELL = vars(types.CellType)["cell_contents"]
_OF_FUNCTIONS = [vars(FunctionType)[name] for name in ("__code__", "__defaults__", "__kwdefaults__")]
_REFLECTIVE = (getattr, hasattr, setattr, delattr, vars, operator.attrgetter, operator.methodcaller)
_REFERENT = operator.attrgetter("__repr__.__self__")
_IMPURE_MODULES = ("numpy.random", "os", "time")
_BOUND_IN_C = (types.BuiltinFunctionType, types.MethodWrapperType)
_PARTS = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    cached_property: ("func",),
    singledispatchmethod: ("dispatcher",),
    defaultdict: ("default_factory",),
}
"""The attributes that these use without any code that is followed. spvkit's classes have `_used_attributes`."""


class Awaited:
    """The value that this function is about to return."""

    def __init__(self, function: Any) -> None:
        self.function = function


class Accesses:
    def __init__(self, outside: Outside, hosts: HostArrays) -> None:
        self.outside = outside
        self.hosts = hosts
        self.impurity: CompileError | None = None
        """The first thing that the function did which a later call could not repeat."""
        self._entered: set[tuple[types.CodeType, type]] = set()
        self._escaped: dict[int, Any] = {}
        self._iterated: dict[int, Any] = {}
        self._loose: list[Any] = []
        self._loose_ids: set[int] = set()
        self._asked: dict[tuple[str, bool], int] = {}
        """For each attribute of an unknown object, on how many of the loose ones it has been looked up."""
        self._reflects = False

    def refuse(self, problem: str | None) -> None:
        if problem and not self.impurity:
            self.impurity = CompileError(f"this function cannot be jitted, because {problem}", outside_call_site())

    def global_name(self, namespace: dict[str, Any], name: str) -> Any:
        if objects.is_fixed(namespace.get("__name__")):
            return self._fixed(namespace.get(name, ABSENT))
        self.outside.root(namespace)
        return ABSENT if name not in namespace and hasattr(builtins, name) else self.outside.read(namespace, name)

    def _fixed(self, value: Any) -> Any:
        if value is not ABSENT and not is_constant(value):
            self.outside.root(value)
        return value

    def enter(self, code: types.CodeType, first_argument: Any) -> None:
        """For a frame that starts. Python itself may have found its function, as a method such as `__add__`."""
        outside, kind = self.outside, type(first_argument)
        if (code.co_name.startswith("__") or code.co_freevars) and (code, kind) not in self._entered:
            self._entered.add((code, kind))
            for base in filter(can_change, kind.__mro__):
                for name, method in list(vars(base).items()):
                    if type(method) is FunctionType and method.__code__ is code and name.startswith("__"):
                        self.class_attribute(kind, name)
        for function in outside.functions.pop(code, ()):
            for slot in () if objects.is_fixed(function.__globals__.get("__name__")) else _OF_FUNCTIONS:
                # The frame has taken its defaults already, so no stand-in could reach it.
                if peek(function, slot) and type(value := outside.read(function, slot, may_trace=False)) is dict:
                    for name in list(value):
                        outside.read(value, name, may_trace=False)
            for cell in outside.cells(function):
                outside.read(cell, _CELL)

    def class_attribute(self, kind: type, name: str, bases: tuple[type, ...] | None = None) -> Any:
        for base in bases or kind.__mro__:
            if can_change(base):
                found = self.outside.read(self.outside.root(base).value, name)
            else:
                found = vars(base).get(name, ABSENT)
            if found is not ABSENT:
                return found
        return ABSENT

    def attribute(self, owner: Any, name: str) -> Any:
        """Its value, or UNKNOWN or Awaited if code must run to find that."""
        kind = type(owner := self._behind_proxy(owner))
        if kind is Unknown:
            self.escape(owner)
            self._ask_loose(name, is_write=False)
            return UNKNOWN
        if kind is Length:
            return UNKNOWN
        if kind is TracedNumber or is_a(owner, Array):
            self.escape(owner)
            return getattr(owner, name) if name in ("shape", "ndim", "size") and kind is not TracedNumber else UNKNOWN
        if is_a(owner, np.ndarray):
            self.escape(owner if owner.dtype.hasobject else None)
            return self.hosts.attribute(owner, name)
        if is_a(owner, ModuleType) and not name.startswith("__"):
            value = self.global_name(vars(owner), name)
            if value is ABSENT and objects.is_fixed(owner.__name__):
                value = self._fixed(getattr(owner, name, ABSENT))
            return UNKNOWN if value is ABSENT else value
        if name == "__dict__" and is_a(owner, type):
            self.all_attributes(self.outside.root(owner).value)
            return UNKNOWN
        if name in ("__class__", "__dict__") and not is_a(owner, type) and kind is not super:
            found = kind if name == "__class__" else self.outside.namespace(owner)
            return UNKNOWN if found is None else found
        if id(owner) in self.outside.reached and impurity.is_random_source(owner):
            self.refuse(impurity.RANDOM)
            return UNKNOWN
        if kind is super:
            instance, mro = owner.__self__, owner.__self_class__.__mro__
            found = self.class_attribute(kind, name, mro[mro.index(owner.__thisclass__) + 1 :])
            is_class = instance is owner.__self_class__
            return self._bound(found, ABSENT if is_class else instance, owner.__self_class__)
        if is_a(owner, type) and (found := self.class_attribute(owner, name)) is not ABSENT:
            return self._bound(found, ABSENT, owner)
        if type(inherited(kind, "__getattribute__")) is FunctionType:
            self.escape(owner)
            return UNKNOWN
        return self.own_attribute(owner, name)

    def _behind_proxy(self, value: Any) -> Any:
        with contextlib.suppress(ReferenceError):
            return self.outside.observe(value, _REFERENT) if type(value) in ProxyTypes else value
        return UNKNOWN

    def own_attribute(self, owner: Any, name: str) -> Any:
        """As `object.__getattribute__` finds it."""
        kind = type(owner)
        if not _is_data_descriptor(inherited(kind, name)):
            namespace = self.outside.namespace(owner)
            if namespace is not None and (value := self.outside.read(namespace, name)) is not ABSENT:
                return value
        return self._bound(self.class_attribute(kind, name), owner, kind)

    def _bound(self, found: Any, instance: Any, kind: type) -> Any:
        """What a class's attribute gives for an instance, or with ABSENT for the class."""
        made = type(found)
        if found is not ABSENT and inherited(made, "__get__") is ABSENT:
            return found
        if made in (FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, objects.MEMOIZED):
            return found if instance is ABSENT else found.__get__(instance, kind)
        if made in (staticmethod, classmethod) and type(function := self.attribute(found, "__func__")) is FunctionType:
            return function if made is staticmethod else MethodType(function, kind)
        if made is type(vars(dict)["fromkeys"]):
            return found.__get__(None, kind)
        if instance is not ABSENT and made is property and objects.is_followed(found.fget):
            return Awaited(self.outside.root(found.fget).value)
        if instance is not ABSENT and made in objects.SLOTS:
            if made is MemberDescriptorType or type(instance) is types.CellType or _is_stored(instance, found):
                value = self.outside.read(instance, found, may_trace=made is MemberDescriptorType and can_change(kind))
                if value is not ABSENT:
                    return value
        elif made.__name__ == "_tuplegetter" and instance is not ABSENT:
            return found.__get__(instance, kind)
        elif (
            found is not ABSENT
            and instance is not ABSENT
            and not (objects.is_fixed(made.__module__) or objects.is_followed(inherited(made, "__get__")))
        ):
            # An extension's descriptor, such as a cached property of pandas.
            self.all_attributes(instance)
        self.escape((found, kind if instance is ABSENT else instance))
        return UNKNOWN

    def set_attribute(self, owner: Any, name: str, is_raw: bool = False) -> None:
        """Or delete it. With `is_raw`, as `object.__setattr__` does."""
        kind = type(owner := self._behind_proxy(owner))
        if kind is Unknown:
            self.escape(owner)
            self._ask_loose(name, is_write=True)
        elif is_a(owner, type):
            self.outside.will_write(self.outside.root(owner).value, name)
        elif not is_raw and FunctionType in (type(inherited(kind, f"__{verb}attr__")) for verb in ("set", "del")):
            self.escape(owner)
        elif type(found := inherited(kind, name)) is MemberDescriptorType or kind is types.CellType:
            self.outside.will_write(owner, found)
        elif _is_data_descriptor(found):
            self.escape((self.class_attribute(kind, name), owner))
        elif is_a(owner, ModuleType):
            self.outside.will_write(self.outside.root(vars(owner)).value, name)
        else:
            self.outside.will_write(self.outside.namespace(owner), name)

    def all_attributes(self, owner: Any) -> None:
        self._reflects |= type(owner) is Unknown
        self.escape(owner)
        if type(owner) is not Unknown and id(owner) in self.outside.reached:
            self.escape(self._attributes_of(owner))

    def _attributes_of(self, owner: Any) -> list[Any]:
        kind = owner if is_a(owner, type) else type(owner)
        names = {name for base in filter(can_change, kind.__mro__) for name in vars(base) if not name.startswith("__")}
        found = [self.class_attribute(kind, name) for name in sorted(names)]
        if is_a(owner, ModuleType):
            found = [self.global_name(vars(owner), name) for name in list(vars(owner)) if not name.startswith("__")]
            # `getattr(np, name)` is not taken for a call of `np.load`.
            return found if owner.__name__ in _IMPURE_MODULES else list(filterfalse(impurity.of_function, found))
        slots = [] if is_a(owner, type) else objects.slots_of(kind)
        return [
            *found,
            self.outside.namespace(owner),
            *(self.outside.read(owner, slot, can_change(kind)) for slot in slots),
        ]

    def _ask_loose(self, name: str, is_write: bool) -> None:
        while (done := self._asked.get((name, is_write), 0)) < len(self._loose):
            self._asked[name, is_write] = done + 1
            owner = self._loose[done]
            namespace = vars(owner) if is_a(owner, ModuleType) else self.outside.namespace(owner)
            kind = owner if is_a(owner, type) else type(owner)
            if is_write and namespace is not None:
                self.escape(self.outside.read(namespace, name))
            if name in (namespace or ()) or inherited(kind, name) is not ABSENT:
                self.escape(self.attribute(owner, name))

    def item(self, container: Any, key: Any) -> Any:
        """For `container[key]`."""
        if is_a(container, np.ndarray) and (view := self.hosts.item(container, key)) is not None:
            return view
        if is_a(container, tuple) and type(key) in (int, slice) and objects.is_index(key):
            with contextlib.suppress(IndexError, ValueError):
                return tuple.__getitem__(container, key)
        if self.is_place(container, key, "__getitem__"):
            value = self.outside.read(container, key)
            if value is ABSENT and is_a(container, defaultdict):
                self.escape(self.attribute(container, "default_factory"))
            return UNKNOWN if value is ABSENT else value
        self.escape(key)
        if is_a(container, (list, tuple, dict)) or type(container) is Unknown:
            self.escape(container, is_iterated=True)
            return Unknown(container)
        self.escape(container)
        return UNKNOWN

    def is_place(self, container: Any, key: Any, method: str) -> bool:
        base = objects.container_type(type(container))
        if base in (None, set) or type(inherited(type(container), method)) is FunctionType:
            return False
        return is_constant(key) if issubclass(base, dict) else type(key) is int

    def escape(self, value: Any, is_iterated: bool = False) -> None:
        """With `is_iterated`, the items come back into sight one by one, so none of them is looked into."""
        if type(value) in SCALARS or value is UNKNOWN or type(value) is Array:
            return
        done, walked, arrays = self._iterated if is_iterated else self._escaped, {}, []
        pending = [value]
        while pending:
            if id(each := pending.pop()) in done or id(each) in walked or type(each) in SCALARS or each is ABSENT:
                continue
            walked[id(each)] = each
            if is_a(each, np.ndarray):
                arrays.append(each)
                if each.dtype == object and self.hosts.is_outside(each):
                    pending += (self.outside.root(item).value for item in each.flat if not is_constant(item))
            else:
                pending += self._parts(each, is_iterated)
        if is_iterated:
            self.hosts.iterated(arrays, value.holds if type(value) is Unknown else (value,))
        else:
            self.hosts.escaped(arrays)
        # Whether a NumPy array is read depends on who takes it, so what holds one is walked each time.
        if is_iterated or not arrays:
            done.update((key, each) for key, each in walked.items() if not is_a(each, (Unknown, Array)))

    def _parts(self, value: Any, is_iterated: bool) -> list[Any]:
        """Notes that the value escapes, and gives what escapes with it."""
        kind, is_outside = type(value), id(value) in self.outside.reached
        if kind is Unknown:
            return list(value.holds)
        if kind is Awaited or kind is TracedNumber or kind is Length:
            return []
        if is_a(value, (tuple, frozenset)):
            return list(value)
        if kind in ProxyTypes:
            return [self._behind_proxy(value)]
        if kind is np.void and is_outside and value.base is not None:
            return [self.outside.root(value.base).value]
        if kind is slice:
            return [value.start, value.stop, value.step]
        names = (name for base in kind.__mro__ for name in _PARTS.get(base) or vars(base).get("_used_attributes", ()))
        parts = [self.own_attribute(value, name) for name in names]
        if objects.container_type(kind):
            parts += self.outside.read_all(value)
            if kind is objects.container_type(kind):
                return parts
        is_view = is_a(value, (MappingView, types.MappingProxyType)) or (is_a(value, Iterator) and not is_outside)
        if is_view and not can_change(kind):
            return [] if kind is types.GeneratorType else self._referents(value, is_outside)
        if is_outside and not is_iterated:
            self.refuse(impurity.of_object(value))
        if callable(value) and not is_iterated:
            parts += self._callable_parts(value, is_outside)
        if not (is_outside or is_a(value, (type, ModuleType))) or is_a(value, Array):
            return parts
        if id(value) not in self._loose_ids:
            self._loose_ids.add(id(value))
            self._loose.append(value)
        is_numpys = objects.package_of(kind.__module__) == "numpy" and not kind.__flags__ & objects.IMMUTABLE_TYPE
        is_tree = is_a(value, (*HOLDS_ARRAYS, Dataclass))
        if is_numpys or is_tree or (self._reflects and not is_a(value, (ModuleType, FunctionType))):
            parts += self._attributes_of(value)
        elif not objects.is_transparent(kind) and not objects.is_library_class(kind) and not is_iterated:
            parts += self.hosts.foreign(value)
        return parts

    def _referents(self, value: Any, is_outside: bool) -> list[Any]:
        """The containers behind a view or an iterator."""
        behind = [each for each in gc.get_referents(value) if not is_a(each, type)]
        return [self.outside.root(each).value for each in behind] if is_outside else behind

    def _callable_parts(self, value: Any, is_outside: bool) -> list[Any]:
        kind = type(value)
        if not self._reflects and any(value is each or kind is each for each in _REFLECTIVE):
            self._reflects = True
            return [self._attributes_of(each) for each in self._loose if not is_a(each, (ModuleType, FunctionType))]
        if can_change(kind) or is_a(value, type):
            return [self.class_attribute(kind, "__call__")]
        self.refuse(impurity.of_function(value))
        if is_outside and kind is FunctionType:
            # A kernel that is made from it would keep this very one.
            self.outside.root(value)
        if kind in _BOUND_IN_C or kind is MethodType:
            if is_outside and not is_constant(value.__self__) and kind is not MethodType:
                self.outside.root(value.__self__)
            if (is_outside or id(value.__self__) in self.outside.reached) and impurity.is_random_source(value.__self__):
                self.refuse(impurity.RANDOM)
            return [] if is_a(value.__self__, ModuleType) else [value.__self__]
        is_wrapper = kind is not FunctionType and "__wrapped__" in (self.outside.namespace(value) or ())
        return [self.attribute(value, "__wrapped__")] if is_wrapper else []


def _is_stored(instance: Any, getter: Any) -> bool:
    """Whether a getter that is written in C gives what a guard can find again."""
    return is_constant(value := peek(instance, getter)) or (
        not objects.is_fixed(type(instance).__module__) and value is peek(instance, getter)
    )


def _is_data_descriptor(found: Any) -> bool:
    return found is not ABSENT and inherited(type(found), "__set__") is not ABSENT
