"""The objects from outside that a trace has reached, and the guard that finds the like of them for a later call.

The guard is generated code. It walks the same paths from the same roots, and holds none of the user's arrays or plain
objects: it takes whichever are there, if their types and whatever was read of them are the same.
"""

from __future__ import annotations

import operator
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import filterfalse, islice
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.binder import is_dense
from spvkit.api.array.traced_lengths import TracedScope
from spvkit.api.array.traced_numbers import TracedNumber
from spvkit.api.array.trees import MAX_DEPTH, Node, PlainDict
from spvkit.api.calls import objects
from spvkit.api.calls.compiled import Argument
from spvkit.api.calls.objects import ABSENT, SLOTS, contents, is_a, is_constant, namespace_of, peek, poke
from spvkit.api.calls.source import Source
from spvkit.api.state.history import History, NeedsRealNumbers
from spvkit.base.errors import CompileError
from spvkit.base.guards import is_same
from spvkit.base.location import Location, outside_call_site
from spvkit.ir.types import tensor_type
from spvkit.runtime.device import Device
from spvkit.runtime.storage import Storage
from spvkit.tensor.layout import contiguous
from spvkit.tensor.trace import Trace

_MAX_LISTED = 64
"""A longer container of constants is compared in one step, and its numbers are always compiled in."""

HOLDS_ARRAYS = (Node,)
"""spvkit's own objects that are no more than their attributes."""
_INTERCHANGEABLE = (Array, np.ndarray, MethodType, partial, CellType, PlainDict, *HOLDS_ARRAYS)
"""Like a transparent object, each can stand for another with the same parts."""


class Form:
    """What the guard expects of a device array. An array never changes, so the last to pass is not examined again."""

    __slots__ = ("dtype", "layout", "memory", "passed")

    def __init__(self, array: Array) -> None:
        self.dtype, self.layout = array.dtype, array.layout
        self.memory: tuple[int, Device] | None = None
        """The size and the device of its storage, if that is an input."""
        self.passed: object = ABSENT
        """That one's binding, which is its own and does not keep it alive."""

    def fits(self, array: Array) -> bool:
        if not (array.layout == self.layout and array.dtype is self.dtype):
            return False
        if self.memory and (array.storage.nbytes, array.storage.device) != self.memory:
            return False
        self.passed = array._binding or ABSENT
        return True


class Reached:
    """An object from outside."""

    def __init__(self, value: Any, name: str, path: int) -> None:
        self.value = value
        self.original = value
        """The caller's own, if the function is given a copy."""
        self.name = name
        """The guard's expression for it."""
        self.path = path
        """A hash of the way to it, which is the same in each trace."""
        self.is_pinned = False
        """Whether the guard takes only this very object."""
        self.is_namespace = False
        self.form: Form | None = None
        self.position: int | None = None
        """Among a call's values, if it is one."""
        self.before: dict[Any, Any] = {}
        """What the trace found in each place that it has read or written."""
        self.unread: set[Any] = set()
        """The places that it wrote without reading."""
        self.keys: list[Any] | None = None
        """All that a container had at first, if the trace depends on all."""
        self.length: int | None = None
        """What a list had at first, if the trace has appended to it."""
        self.lacks_a_key = False
        """Whether a key was looked for in vain, which may have added it."""
        self.ends: set[bool] = set()
        """Whether a list was indexed from its start, from its end, or both."""
        self.written_at: Location | None = None

    @property
    def is_changed(self) -> bool:
        return self.has_other_keys() or self.has_grown() or bool(self.changed_places())

    def has_grown(self) -> bool:
        return self.keys is None and self.length is not None and len(self.value) > self.length

    def has_other_keys(self) -> bool:
        return self.keys is not None and not is_same(tuple(contents(self.value)), tuple(self.keys))

    def changed_places(self) -> list[Any]:
        if is_a(self.value, set):
            return []
        pairs = ((key, peek(self.value, key), before) for key, before in self.before.items())
        return [key for key, now, before in pairs if now is not before and not _is_same_constant(now, before)]


class StandIn(NamedTuple):
    array: Array
    name: str
    """The guard's expression for the original."""
    position: int
    """Among a call's values."""
    original: Array


class Outside:
    def __init__(self, trace: Trace, leaves: int = 0, history: History | None = None) -> None:
        self.trace = trace
        self.reached: dict[int, Reached] = {}
        self.by_memory: defaultdict[int, list[Reached]] = defaultdict(list)
        """The NumPy arrays among them, by the id of the array that owns their memory."""
        self.exports: list[tuple[str, Any]] = []
        """What the guard adds to a call's leaves: each one's expression, and what it is in this call."""
        self.replaced: list[tuple[Any, Any, Any, Any]] = []
        """The places that hold traced numbers for now: each owner and key, what it held, and what it holds."""
        self.stand_ins: dict[int, StandIn] = {}
        """By the id of each array whose lengths vary."""
        self.owners: Hashable = None
        """Tells the objects among the arguments from others of their classes, whose arrays have other histories."""
        self._leaves, self._history = leaves, history
        self.source = Source()
        self.packages: set[str] = set()
        """The user's, whose code is followed whoever calls it."""
        self.functions: defaultdict[CodeType, list[FunctionType]] = defaultdict(list)
        """Those that have been reached and have not run yet."""

    @property
    def may_have_numbers(self) -> bool:
        """Traced ones."""
        return bool(self.trace.numbers or (self._history and self._history.has_numbers))

    def require(self, condition: str) -> None:
        self.source.add(f"if not ({condition}): return")

    def export(self, expression: str, value: Any) -> int:
        """Its position among a call's values."""
        self.exports.append((expression, value))
        return self._leaves + len(self.exports) - 1

    def position_of(self, reached: Reached) -> int:
        if reached.position is None:
            reached.position = self.export(reached.name, reached.original)
        return reached.position

    def root(self, value: Any) -> Reached:
        """For an object that the guard itself holds, such as a module or a class."""
        if not (reached := self.reached.get(id(value))):
            reached = self.add(value, self.source.constant(value), id(value))
        elif not reached.is_pinned:
            self.require(f"{reached.name} is {self.source.constant(value)}")
        reached.is_pinned = True
        return reached

    def add(self, value: Any, name: str, path: int) -> Reached:
        reached = self.reached[id(value)] = Reached(value, name, path)
        if is_a(value, np.ndarray):
            self.by_memory[id(objects.memory_of(value))].append(reached)
        if type(value) is FunctionType:
            self.functions[value.__code__].append(value)
        if not objects.is_fixed(module := _module_of(value)):
            self.packages.add(objects.package_of(module))
        return reached

    def check(self, expression: str, value: Any, path: int, may_trace: bool = False, depth: int = 0) -> Any:
        """Has the guard expect the like of the value. Gives it, or with `may_trace` perhaps a stand-in for it."""
        kind, constant = type(value), self.source.constant
        if value is ABSENT or value is None or kind is bool:
            self.require(f"{expression} is {constant(value)}")
            return value
        if known := self.reached.get(id(value)):
            self.require(f"{expression} is {known.name}")
            return value
        if kind is Array and (stand_in := self._stand_in(expression, value, path, may_trace)) is not None:
            return stand_in
        is_number, is_tuple = kind in (int, float, complex) or is_a(value, np.number), is_a(value, tuple)
        if is_constant(value):
            may_vary = may_trace and (is_number or (is_tuple and len(value) <= _MAX_LISTED))
            if not (may_vary and self._history and self._history.varies(path, value)):
                self.require(f"(v := {expression}) is {constant(value)} or {constant(is_same)}(v, {constant(value)})")
                return value
        elif not (is_tuple or objects.is_transparent(kind) or is_a(value, _INTERCHANGEABLE)):
            is_equal = f" or type(v) is {constant(kind)} and v == {constant(value)}" * objects.is_hashed_by_value(value)
            self.require(f"(v := {expression}) is {constant(value)}{is_equal}")
            self.add(value, constant(value), path).is_pinned = True
            return value
        name = expression if expression.isidentifier() else self.source.assign(expression)
        if is_number:
            self.require(f"type({name}) is {constant(kind)}")
            return TracedNumber(self.trace, value, "state", self.export(name, value), (), is_argument=False)
        if is_tuple:
            return self._check_tuple(name, value, path, may_trace, depth)
        self.require(f"type({name}) is {constant(kind)}")
        reached = self.add(value, name, path)
        if is_a(value, Array):
            self.form_of(reached)
        elif is_a(value, np.ndarray):
            self.require(f"{name}.shape == {constant(value.shape)} and {name}.dtype == {constant(value.dtype)}")
        return value

    def form_of(self, array: Reached) -> Form:
        if not array.form:
            array.form = Form(array.value)
            form = self.source.constant(array.form)
            self.require(f"{array.name}._binding is {form}.passed or {form}.fits({array.name})")
        return array.form

    def _stand_in(self, expression: str, array: Array, path: int, may_trace: bool) -> Array | None:
        """An array whose lengths keep changing, as a growing cache's do, is passed as an argument is."""
        scope, history, constant = self.trace.lengths, self._history, self.source.constant
        if known := self.stand_ins.get(id(array)):
            if not may_trace:
                raise NeedsRealNumbers
            self.require(f"{expression} is {known.name}")
            return known.array
        if not (may_trace and history and isinstance(scope, TracedScope) and scope.may_stand_in and _is_dense(array)):
            return None
        varies = [history.keeps_changing((self.owners, path, axis), n) and n > 1 for axis, n in enumerate(array.shape)]
        if not any(varies):
            return None
        name = self.source.assign(expression)
        self.require(f"type({name}) is {constant(Array)} and {name}.dtype is {constant(array.dtype)}")
        self.require(f"{name}.storage.device is {constant(array.device)} and {constant(_is_dense)}({name})")
        self.require(f"{name}.ndim == {array.ndim}")
        position, shape = self.export(name, array), list(array.shape)
        for axis, length in enumerate(array.shape):
            if varies[axis]:
                shape[axis] = scope.axis(f"state{position}.shape[{axis}]", position, axis, length, 1, ("state", length))
            else:
                self.require(f"{name}.shape[{axis}] == {length}")
        self.trace.require_device(array.device)
        type_ = tensor_type(array.dtype, tuple(shape))
        cell = self.trace.tensor_parameter(f"captured{len(self.trace.cells)}", type_, Argument(position))
        own = self.stand_ins[id(array)] = StandIn(
            Array(cell, array.dtype, contiguous(type_.shape)), name, position, array
        )
        return own.array

    def check_argument(self, expression: str, value: Any, path: int) -> Any:
        """`check`, but a function may be made anew for each call, as a lambda in the call is."""
        if type(value) is not FunctionType or id(value) in self.reached:
            return self.check(expression, value, path)
        self.require(f"{expression}.__globals__ is {self.source.constant(value.__globals__)}")
        self.require(f"{expression}.__code__ is {self.source.constant(value.__code__)}")
        return self.add(value, expression, path).value

    def cells(self, function: FunctionType) -> list[CellType]:
        reached = self.reached[id(function)]
        return [
            self.root(cell).value
            if reached.is_pinned
            else self.check(f"{reached.name}.__closure__[{at}]", cell, hash((reached.path, at)))
            for at, cell in enumerate(function.__closure__ or ())
        ]

    def _check_tuple(self, name: str, value: Any, path: int, may_trace: bool, depth: int) -> Any:
        if depth == MAX_DEPTH:
            raise CompileError(f"a jitted function can read tuples that are nested at most {MAX_DEPTH} deep")
        kind = type(value)
        self.require(f"type({name}) is {self.source.constant(kind)}")
        if kind is tuple:
            # This checks the length too, and is the faster way. A subclass could have its own `__iter__`.
            parts = [f"{name}_{at}" for at in range(len(value))]
            self.source.add(f"[{', '.join(parts)}] = {name}")
        else:
            parts = [f"{name}[{at}]" for at in range(len(value))]
            self.require(f"len({name}) == {len(value)}")
        may_trace &= kind is tuple or hasattr(kind, "_fields")
        items = [self.check(parts[at], x, hash((path, at)), may_trace, depth + 1) for at, x in enumerate(value)]
        return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)

    def observe(self, owner: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        """What a function without side effects gives for the object, and must give again."""
        value = function(owner, *arguments)
        if (reached := self.reached.get(id(owner))) and reached.keys is None:
            call = (
                f"{self.source.constant(function)}({', '.join([reached.name, *map(self.source.constant, arguments)])})"
            )
            self.check(call, value, hash((reached.path, id(function))))
        return value

    def namespace(self, owner: Any) -> dict[str, Any] | None:
        """The `__dict__` of an object, which is from outside if the object is."""
        namespace, reached = namespace_of(owner), self.reached.get(id(owner))
        if reached and namespace is not None and id(namespace) not in self.reached:
            is_plain = type(objects.inherited(type(owner), "__getattribute__")) is not FunctionType
            name = f"{reached.name}.__dict__" if is_plain else f"{self.source.constant(namespace_of)}({reached.name})"
            self.add(namespace, name, reached.path).is_namespace = True
        return namespace

    def read(self, owner: Any, key: Any, may_trace: bool = True) -> Any:
        """The value in a place, or ABSENT. This comes before Python reads it, so a stand-in can be put there."""
        value, reached = peek(owner, key), self.reached.get(id(owner))
        if not reached or (reached.keys is not None and type(key) not in SLOTS):
            return value
        given = key
        if type(key) is int and not is_a(owner, dict):
            at_first = len(owner) if reached.length is None else reached.length
            key = key + len(owner) if key < 0 else key
            if given < 0 and key >= at_first:
                return value
            reached.ends.add(given < 0)
            if len(reached.ends) > 1 or not 0 <= key < at_first:
                self.read_length(owner)
            if not 0 <= key < at_first:
                return value
            given = key - at_first if given < 0 else key
        return value if key in reached.before else self._read(reached, key, given, value, may_trace)

    def _read(self, reached: Reached, key: Any, given: Any, value: Any, may_trace: bool) -> Any:
        owner, constant = reached.value, self.source.constant
        if type(key) in SLOTS and value is not ABSENT and objects.is_library_class(type(owner)):
            expression = f"{reached.name}.{key.__name__}"
        elif type(key) in SLOTS and value is not ABSENT:
            expression = self.source.call(key.__get__, reached.name)
        elif is_a(owner, type) and type(key) is str:
            expression = f"{constant(vars(owner))}.get({constant(key)}, {constant(ABSENT)})"
        elif type(owner) in (dict, list, deque) and value is not ABSENT:
            expression = f"{reached.name}[{constant(given)}]"
        elif type(owner) is dict:
            expression = f"{reached.name}.get({constant(key)}, {constant(ABSENT)})"
        elif is_a(owner, dict) and type(key) not in SLOTS:
            expression = self.source.call(dict.get, reached.name, constant(given), constant(ABSENT))
        else:
            expression = self.source.call(peek, reached.name, constant(given))
        reached.lacks_a_key |= value is ABSENT
        path = hash((reached.path, given if is_constant(given) else id(given)))
        reached.before[key] = found = self.check(expression, value, path, may_trace)
        if found is not value:
            poke(owner, key, found)
            self.replaced.append((owner, key, value, found))
        return found

    def read_length(self, container: Any, is_truth_enough: bool = False) -> None:
        if not (reached := self.reached.get(id(container))) or reached.keys is not None:
            return
        if is_a(container, dict) and (reached.written_at or reached.lacks_a_key):
            self.read_all(container)
            return
        base = objects.container_type(type(container))
        length = base.__len__(container) if reached.length is None else reached.length
        found = f"{self.source.constant(len if type(container) is base else base.__len__)}({reached.name})"
        self.require(f"{found} > 0" if is_truth_enough and length else f"{found} == {length}")

    def read_all(self, container: Any) -> Iterable[Any]:
        """The keys and the values of a container. Whatever happens to it from now on shows when it is compared."""
        if (reached := self.reached.get(id(container))) and reached.keys is None:
            self._read_all(reached)
        items = contents(container)
        return (*items, *items.values()) if is_a(container, (dict, set)) else items.values()

    def _read_all(self, reached: Reached) -> None:
        owner, constant = reached.value, self.source.constant
        first = contents(owner) | {key: x for key, x in reached.before.items() if type(key) not in SLOTS}
        first = {key: x for key, x in islice(first.items(), reached.length) if x is not ABSENT}
        is_keyed, reached.keys = is_a(owner, (dict, set)), list(first)
        for key in filterfalse(is_constant, first if is_keyed else ()):
            self.root(key)
        if is_a(owner, set) or (len(first) > _MAX_LISTED and all(map(is_constant, first.values()))):
            self.require(f"{constant(_has_contents)}({reached.name}, {constant(first)})")
            reached.before |= first
            return
        whole = reached.name if type(owner) in (dict, list) else f"{constant(contents)}({reached.name})"
        self.require(f"[*{whole}] == {constant(reached.keys)}" if is_keyed else f"len({whole}) == {len(first)}")
        for key, value in first.items():
            if key not in reached.before:
                self._read(reached, key, key, value, may_trace=not is_a(owner, (bytearray, array)))

    def will_write(self, owner: Any, key: Any) -> None:
        if not (reached := self.reached.get(id(owner))):
            return
        reached.written_at = outside_call_site()
        if type(key) is int and not is_a(owner, dict):
            self.read_length(owner)
            key = key + len(owner) if key < 0 else key
            if not 0 <= key < (len(owner) if reached.length is None else reached.length):
                return
        if key not in reached.before and (reached.keys is None or type(key) in SLOTS):
            reached.before[key] = peek(owner, key)
            reached.unread.add(key)

    def will_append(self, items: Any) -> None:
        if reached := self.reached.get(id(items)):
            reached.written_at = outside_call_site()
            if reached.keys is None and reached.length is None:
                reached.length = len(items)

    def restore(self) -> None:
        """Puts back what each place held before the trace."""
        for reached in self.reached.values():
            owner = reached.value
            if reached.has_other_keys():
                objects.refill(owner, reached.keys, map(reached.before.get, reached.keys or ()))
            while reached.has_grown():
                objects.container_type(type(owner)).pop(owner)
            for key in reached.changed_places():
                poke(owner, key, reached.before[key])
        for owner, key, value, stand_in in self.replaced:
            if peek(owner, key) is stand_in:
                poke(owner, key, value)

    def guard(self, finish: Callable[[list[Any]], list[Any]] | None) -> Callable[..., list[Any] | None]:
        """It takes a call's leaves, arguments and keywords, and gives the call's values, or None if they do not fit."""
        values = f"[*leaves, {', '.join(name for name, _ in self.exports)}]" if self.exports else "leaves"
        lines = [*self.source.lines, f"return {self.source.call(finish, values) if finish else values}"]
        body = ["try:", *(f" {line}" for line in lines), "except Exception: return"]
        return self.source.function("leaves, arguments, keywords", body)


def _is_dense(array: Array) -> bool:
    return type(array.storage) is Storage and is_dense(array)


def _module_of(value: Any) -> Any:
    if type(value) is FunctionType or is_a(value, ModuleType):
        return (value.__globals__ if type(value) is FunctionType else vars(value)).get("__name__")
    return (value if type(value) is BuiltinFunctionType else type(value)).__module__ or "builtins"


def _is_same_constant(a: Any, b: Any) -> bool:
    return type(a) in objects.SCALARS and is_same(a, b)


def _has_contents(container: Any, expected: dict[Any, Any]) -> bool:
    if is_a(container, set):
        return bool(container == expected.keys())
    is_list = type(container) is list
    found = container if is_list else contents(container)
    if len(found) != len(expected) or not (is_list or list(found) == list(expected)):
        return False
    values = found if is_list else found.values()
    return all(map(operator.is_, values, expected.values())) or all(map(is_same, values, expected.values()))
