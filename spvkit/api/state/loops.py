"""Loops that compute only with plain data, such as one that fills a table. They need not be followed.

A value is plain if nothing that Python makes from plain values can reach state or the trace. So once every value that a
loop names is plain, and guarded if it comes from outside, no iteration of it can do anything else.
"""

from __future__ import annotations

import builtins
import dis
import gc
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from spvkit.api.calls.objects import ABSENT, SCALARS, Unknown, is_a, is_constant, is_followed, is_transparent, peek
from spvkit.api.state import impurity
from spvkit.api.state.accesses import Accesses

_BUILTINS = (
    "abs all any bin bool chr complex dict divmod enumerate float int len list max min ord pow range reversed round "
    "set sorted str sum tuple zip"
)
_PURE_BUILTINS = frozenset(id(getattr(builtins, name)) for name in _BUILTINS.split())
_PURE_MODULES = ("math", "cmath", "numpy", "numpy.fft", "numpy.linalg")
_NEVER_PLAIN = (
    *("STORE_ATTR", "STORE_GLOBAL", "DELETE_", "IMPORT_", "MATCH_", "BEFORE_WITH", "PUSH_EXC_INFO", "RERAISE"),
    *("LOAD_NAME", "LOAD_SUPER", "LOAD_SPECIAL", "LOAD_BUILD_CLASS", "LOAD_CLASSDEREF"),
)
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "STORE_FAST_LOAD_FAST")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


@lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


@lru_cache(maxsize=1024)
def _loops(code: CodeType) -> list[range]:
    """The offsets of each, the outer ones first."""
    ends = {each.argval: each.offset for each in _instructions(code) if "JUMP_BACKWARD" in each.opname}
    return sorted((range(start, end + 1) for start, end in ends.items()), key=len, reverse=True)


class PlainLoops:
    def __init__(self, accesses: Accesses) -> None:
        self._accesses = accesses
        self._seen: dict[int, Any] = {}
        self._arrays: list[Any] = []
        self._lists: list[Any] = []
        """Those from outside. These two are guarded whole, once the loop has turned out to be plain."""
        self.cost = 0
        """Of the last search, in about the time that following one instruction takes."""

    def around(self, frame: FrameType, iterables: Mapping[int, Any]) -> range:
        """The outermost plain loop that the frame is in. `iterables` has those of its loops, by their offsets."""
        self.cost = 0
        for loop in (loop for loop in _loops(frame.f_code) if frame.f_lasti in loop):
            body = [each for each in _instructions(frame.f_code) if each.offset in loop]
            running = [x for x in body if x.opname == "FOR_ITER" and x.offset <= frame.f_lasti < x.argval]
            self._seen, self._arrays, self._lists = {}, [], []
            if (
                not any(each.opname == "YIELD_VALUE" for each in body)
                and all(self._is_plain(iterables.get(each.offset)) for each in running)
                and self._has_plain_names(body, frame.f_locals, frame.f_globals)
                # Guarding a list may put traced numbers in it.
                and all(self._are_plain(self._accesses.outside.read_all(items)) for items in self._lists)
            ):
                self._accesses.hosts.escaped(self._arrays)
                return loop
        return range(0)

    def _has_plain_names(
        self, body: Sequence[dis.Instruction], variables: Mapping[str, Any], namespace: dict[str, Any]
    ) -> bool:
        """A variable that has no value yet can only get a plain one."""
        self.cost += len(body)
        if any(each.opname.startswith(_NEVER_PLAIN) for each in body):
            return False
        for at, each in enumerate(body):
            if type(code := each.argval) is CodeType:
                free = {name: variables.get(name) for name in code.co_freevars}
                if not self._has_plain_names(_instructions(code), free, namespace):
                    return False
            elif each.opname.startswith(_LOADS):
                *others, name = each.argval if type(each.argval) is tuple else (each.argval,)
                if each.opname != "LOAD_GLOBAL":
                    value = variables.get(name)
                elif (value := self._accesses.global_name(namespace, name)) is ABSENT:
                    value = getattr(builtins, name, None)
                if not all(map(self._is_plain, (*map(variables.get, others), self._selected(value, body, at + 1)))):
                    return False
        return True

    def _selected(self, value: Any, body: Sequence[dis.Instruction], at: int) -> Any:
        """What the instructions from here on take from it, as in `np.sin` or `self.sizes["model"]`."""
        while at + 1 < len(body) and not body[at].is_jump_target:
            first, second, kind = body[at], body[at + 1], type(value)
            if first.opname in _ATTRIBUTES and (
                kind is ModuleType or (is_transparent(kind) and kind.__module__ != "builtins")
            ):
                value, at = self._accesses.attribute(value, first.argval), at + 1
            elif (
                kind is dict
                and first.opname == "LOAD_CONST"
                and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]")
            ):
                value, at = self._accesses.item(value, first.argval), at + 2
            elif kind is list and first.argval in ("append", "extend") and id(value) in self._accesses.outside.reached:
                # Guarded whole, a list that grows would need a new trace at each call.
                return ABSENT
            else:
                break
        return value

    def _is_plain(self, value: Any) -> bool:
        if (kind := type(value)) in SCALARS or id(value) in _PURE_BUILTINS or id(value) in self._seen:
            return True
        self._seen[id(value)], self.cost = value, self.cost + 1
        outside = self._accesses.outside
        reached = outside.reached.get(id(value))
        if kind is np.ndarray:
            self._arrays.append(value)
            return not (value.dtype.hasobject or outside.trace.has_written(value))
        if kind is list and reached:
            self._lists.append(value)
            return not reached.written_at and self._are_plain(value)
        if kind in (list, tuple, set, dict):
            return not reached and self._are_plain((*value, *value.values()) if kind is dict else value)
        if kind is Unknown:
            return bool(value.holds) and self._are_plain(value.holds)
        if is_followed(function := value.__func__ if kind is MethodType else value):
            return self._is_plain_function(function, [value.__self__] if kind is MethodType else [])
        if kind.__module__ == "builtins" and is_a(value, Iterator) and not hasattr(value, "send"):
            return not reached and self._are_plain(gc.get_referents(value))
        if kind in (BuiltinFunctionType, FunctionType, type, np.ufunc, type(np.sum)):
            return getattr(value, "__module__", "numpy") in _PURE_MODULES and not impurity.of_function(value)
        return is_a(value, (np.number, np.bool_, np.dtype)) or (kind is frozenset and is_constant(value))

    def _are_plain(self, values: Any) -> bool:
        self.cost += len(values) // 64
        return SCALARS.issuperset(map(type, values)) or all(map(self._is_plain, values))

    def _is_plain_function(self, function: FunctionType, bound: list[Any]) -> bool:
        code = function.__code__
        self._accesses.enter(code, None)
        cells = (peek(cell, type(cell).cell_contents) for cell in function.__closure__ or ())
        variables = dict(zip((*code.co_freevars, *code.co_varnames), (*cells, *bound), strict=False))
        return (
            len(bound) <= code.co_argcount
            and self._are_plain([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()])
            and self._has_plain_names(_instructions(code), variables, function.__globals__)
        )
