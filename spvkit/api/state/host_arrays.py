"""The NumPy arrays that a traced function handles.

One that goes to a spvkit function is read at each call. What NumPy computes from one is compiled in, so the guard then
compares its elements.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from spvkit.api.calls.objects import UNKNOWN, is_a, is_index, memory_of
from spvkit.api.state.outside import Outside

Host: TypeAlias = np.ndarray[Any, Any]

_WITHOUT_ELEMENTS = frozenset(("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "T", "mT"))
VIEWING = frozenset(("reshape", "transpose", "swapaxes", "ravel", "squeeze", "view"))


class HostArrays:
    def __init__(self, outside: Outside) -> None:
        self._outside, self._trace = outside, outside.trace
        self.handed: list[tuple[list[Host], int]] = []
        """The operands of instructions that are running, each with how many arrays the trace had taken by then."""
        self.read: dict[Any, Host] = {}
        """The views from outside whose elements Python has used, by their places in memory."""
        self._first: dict[Any, tuple[Host, Host]] = {}
        """Each view from outside that Python could have written, with a copy from before that."""
        self._iterated: dict[np.dtype[Any], list[Host]] = {}

    def attribute(self, host: Host, name: str) -> Any:
        if type(host) in (np.ndarray, np.memmap) and name in _WITHOUT_ELEMENTS | VIEWING:
            with contextlib.suppress(ValueError):
                return getattr(host, name)
        self.escaped([host])
        return UNKNOWN

    def item(self, host: Host, key: Any) -> Any:
        """The view that a basic index selects. One element is not a view, so it counts as read."""
        if type(host) is np.ndarray and type(key) is str and key in (host.dtype.names or ()) and host.ndim:
            return host[key]
        if type(host) in (np.ndarray, np.memmap) and is_index(key) and not host.dtype.hasobject:
            parts = key if type(key) is tuple else (key,)
            with contextlib.suppress(IndexError, ValueError):
                view = host[parts if ... in parts else (*parts, ...)]
                if view.ndim or ... in parts:
                    return view
                self.escaped([view])
                return UNKNOWN
        return None

    def foreign(self, value: Any) -> list[Host]:
        """The elements of another library's array."""
        if not (hasattr(type(value), "__array__") or is_a(value, memoryview)) or is_a(value, np.generic):
            return []
        try:
            host = _converted(value)
        except Exception:
            return []
        # It may be a copy, or be given other memory later.
        self._outside.observe(value, _converted_elements)
        return [self._outside.root(host).value] if np.may_share_memory(host, _converted(value)) else []

    def escaped(self, arrays: list[Host]) -> None:
        for host in arrays:
            if self.is_outside(host) and (place := _place(host)) not in self._first:
                self._first[place] = host, np.array(host, subok=False)
        if arrays:
            self.handed.append((arrays, len(self._trace.taken_hosts)))

    def iterated(self, arrays: list[Host], containers: Sequence[Any]) -> None:
        """The rows of a matrix are views, which come back into sight. The elements of a vector do not."""
        self.escaped([each for each in containers if is_a(each, np.ndarray) and each.ndim < 2])
        for host in arrays:
            self._iterated.setdefault(host.dtype, []).append(host)

    def loaded(self, scalar: np.generic) -> None:
        """For a NumPy scalar in a variable. It may have come out of an array within something that was iterated."""
        self.escaped(self._iterated.pop(scalar.dtype, []))

    def settle(self, handed: list[tuple[list[Host], int]], is_used: bool) -> None:
        """For an instruction that has ended. Python may read each operand that the trace did not take.

        One that was only put somewhere is not `is_used`.
        """
        for arrays, count in handed:
            taken = {id(memory_of(host)) for host in self._trace.taken_hosts[count:]}
            if taken.isdisjoint(id(memory_of(host)) for host in arrays):
                for host in arrays:
                    if is_used:
                        self._trace.require_unwritten(host)
                    if self.is_outside(host):
                        self.read[_place(host)] = host

    def is_outside(self, host: Host) -> bool:
        return id(memory_of(host)) in self._outside.by_memory

    def pin(self, host: Host) -> None:
        """For a view that the compiled function keeps."""
        for reached in self._outside.by_memory.get(id(memory_of(host)), ()):
            self._outside.root(reached.value)

    def changed(self) -> list[Host]:
        return [host for host, first in self._first.values() if _elements(host) != first.tobytes()]

    def restore(self) -> None:
        for host, first in reversed(self._first.values()):
            if _elements(host) != first.tobytes() and host.shape == first.shape:
                np.copyto(np.asarray(host), first)

    def guard_elements(self) -> None:
        """Once they are as they were before the trace."""
        outside = self._outside
        for host in self.read.values():
            if not (reached := outside.reached.get(id(host))):
                self.pin(host)
            name = reached.name if reached else outside.source.constant(host)
            outside.require(
                f"{outside.source.constant(_elements)}({name}) == {outside.source.constant(_elements(host))}"
            )


_elements = np.ndarray.tobytes


def _converted(value: Any) -> Host:
    """PyTorch refuses to convert a tensor that has a gradient."""
    return np.asarray(value.detach() if hasattr(type(value), "detach") else value)


def _converted_elements(value: Any) -> bytes:
    return _converted(value).tobytes()


def _place(host: Host) -> tuple[Any, ...]:
    return host.__array_interface__["data"][0], host.shape, host.strides, host.dtype
