"""What a traced function did to the objects from outside, as code that does the same after each call."""

from __future__ import annotations

import copy
import gc
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import TracedNumber
from spvkit.api.array.trees import MAX_DEPTH, Node
from spvkit.api.calls import objects
from spvkit.api.calls.objects import ABSENT, container_type, is_a, is_constant, poke
from spvkit.api.calls.source import Source
from spvkit.api.state.host_arrays import HostArrays
from spvkit.api.state.outside import Outside, Reached
from spvkit.base.errors import CompileError
from spvkit.base.location import Location
from spvkit.ir.lengths import Length
from spvkit.runtime.device import Device


class Changes:
    def __init__(self, outside: Outside, hosts: HostArrays, given: dict[int, str]) -> None:
        """`given` has the expression for each stand-in of an argument, by its id."""
        self._outside, self._hosts, self._names = outside, hosts, given
        self._source = Source()
        self._kept: list[Any] = []
        self._unfilled: list[tuple[str, Any]] = []
        self.traced: list[Any] = []
        """What the compiled function must give for them."""
        self.written: list[Reached] = []
        """The objects that are written, if only with what they held."""
        self.changed: list[Reached] = []
        self.fills_a_cache = False
        """Whether it found a place empty and filled it, so that the next call will go another way."""
        self.is_repeatable = True
        self._location: Location | None = None
        for reached in list(outside.reached.values()):
            self._location = reached.written_at
            self._add(reached)
            self._fill()

    def _add(self, reached: Reached) -> None:
        owner, source = reached.value, self._source
        changed, is_refilled = set(reached.changed_places()), reached.has_other_keys()
        is_appended = reached.has_grown()
        if not (changed or is_refilled or is_appended or reached.unread):
            return
        self.written.append(reached)
        self.changed += [reached] * bool(changed or is_refilled or is_appended)
        self.fills_a_cache |= any(_is_empty(reached.before[key]) for key in changed if key not in reached.unread)
        self.fills_a_cache |= is_refilled and is_a(owner, dict) and len(owner) > len(reached.keys or ())
        name = self._expression(owner)
        if is_refilled:
            self._refill(name, owner)
        for key in (key for key in reached.before if key in reached.unread or key in changed):
            if not is_refilled or type(key) in objects.SLOTS:
                self._poke(name, owner, key)
        if is_appended:
            added = islice(container_type(type(owner)).__iter__(owner), reached.length, None)
            source.assign(source.call(container_type(type(owner)).extend, name, self._list(added)))

    def _poke(self, name: str, owner: Any, key: Any) -> None:
        value = objects.peek(owner, key)
        where, what = self._expression(key), self._expression(value)
        is_plain = type(owner) is dict and value is not ABSENT
        self._source.add(f"{name}[{where}] = {what}" if is_plain else self._source.call(poke, name, where, what))

    def _refill(self, name: str, container: Any) -> None:
        items = objects.contents(container)
        self._source.add(self._source.call(objects.refill, name, self._list(items), self._list(items.values())))

    def _list(self, values: Iterable[Any], depth: int = 0) -> str:
        values = list(values)
        if all(map(is_constant, values)):
            return self._source.constant(values)
        return f"[{', '.join(self._expression(value, depth) for value in values)}]"

    def _expression(self, value: Any, depth: int = 0) -> str:
        if value is ABSENT or type(value) in objects.SLOTS or is_constant(value):
            return self._source.constant(value)
        if id(value) not in self._names:
            self._kept.append(value)
            self._names[id(value)] = self._made(value, depth)
        return self._names[id(value)]

    def _made(self, value: Any, depth: int) -> str:
        kind, source, outside = type(value), self._source, self._outside
        if reached := outside.reached.get(id(value)):
            return source.constant(value) if reached.is_pinned else f"values[{outside.position_of(reached)}]"
        host = outside.trace.host_behind(value.storage, value.layout) if is_a(value, Array) else None
        if host is not None and self._hosts.is_outside(host):
            # This is what `host += x` gave.
            return self._expression(host)
        if is_a(value, np.ndarray):
            if self._hosts.is_outside(value):
                self._hosts.pin(value)
                return source.constant(value)
            if not (outside.trace.has_written(value) or value.dtype.hasobject):
                return source.assign(source.call(copy.copy, source.constant(copy.copy(value))))
        if is_a(value, (Array, TracedNumber, Length, Node)) or (is_a(value, np.ndarray) and not value.dtype.hasobject):
            self.traced.append(value)
            return f"results[{len(self.traced) - 1}]"
        if is_a(value, tuple) and depth < MAX_DEPTH:
            return source.assign(source.call(tuple.__new__, source.constant(kind), self._list(value, depth + 1)))
        if kind is MethodType:
            return source.assign(source.call(MethodType, *map(self._expression, (value.__func__, value.__self__))))
        if container_type(kind) in (array, bytearray):
            return source.assign(source.call(copy.copy, source.constant(copy.copy(value))))
        is_data = container_type(kind) or kind is SimpleNamespace or not objects.is_fixed(kind.__module__)
        if (objects.is_transparent(kind) and is_data) or (_has_plain_layout(kind) and self._holds_traced(value)):
            base = container_type(kind) or (SimpleNamespace if is_a(value, SimpleNamespace) else object)
            self._unfilled.append((name := source.assign(source.call(base.__new__, source.constant(kind))), value))
            return name
        if self._holds_traced(value):
            raise CompileError(
                f"a {kind.__name__} that holds a traced value cannot outlive a jitted function; keep the arrays in "
                "tuples, lists, dicts or the attributes of an object",
                self._location,
            )
        is_shared = (
            is_a(value, (type, ModuleType))
            or objects.package_of(kind.__module__) == "spvkit"
            or objects.is_hashed_by_value(value)
        )
        self.is_repeatable &= not value.__closure__ if kind is FunctionType else is_shared
        return source.constant(value)

    def _fill(self) -> None:
        """The objects that the function made. They are filled once they exist, since they may hold each other."""
        source = self._source
        while self._unfilled:
            name, value = self._unfilled.pop()
            if is_a(value, deque):
                source.add(source.call(deque.__init__, name, "()", source.constant(value.maxlen)))
            if container_type(type(value)):
                self._refill(name, value)
            if namespace := objects.namespace_of(value):
                self._refill(source.call(objects.namespace_of, name), namespace)
            for slot in objects.slots_of(type(value)):
                self._poke(name, value, slot)

    def _holds_traced(self, value: Any) -> bool:
        seen, pending = {id(value)}, [value]
        while pending:
            if is_a(each := pending.pop(), (TracedNumber, Length)) or (is_a(each, Array) and each.device is None):
                return True
            is_function = type(each) is FunctionType
            parts = (
                (each.__closure__, each.__defaults__, each.__kwdefaults__) if is_function else gc.get_referents(each)
            )
            for part in each.flat if is_a(each, np.ndarray) and each.dtype.hasobject else parts:
                is_outside = id(part) in self._outside.reached or is_a(part, (type, ModuleType, Device))
                if id(part) not in seen and not is_outside:
                    seen.add(id(part))
                    pending.append(part)
        return False

    def function(self, result: Any, raised: Exception | None = None) -> Callable[..., Any]:
        """It takes a call's values and what the compiled function gave, makes the changes, and gives the result."""
        self._location = None
        returned = self._expression(result)
        self._fill()
        last = f"raise {self._source.constant(raised)}" if raised else f"return {returned}"
        return self._source.function("values, results", [*self._source.lines, last])


def _is_empty(value: Any) -> bool:
    return value is ABSENT or value is None or value is False


def _has_plain_layout(kind: type) -> bool:
    return objects.inherited(kind, "__new__") is object.__new__ and not kind.__flags__ & objects.IMMUTABLE_TYPE
