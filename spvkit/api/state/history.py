"""What a function's earlier traces have shown, which decides how the next one treats its numbers and arrays."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from spvkit.api.calls.objects import ABSENT
from spvkit.api.calls.source import MAX_LINES
from spvkit.base.errors import CompileError
from spvkit.base.guards import is_same


class NeedsRealNumbers(CompileError):
    def __init__(self) -> None:
        super().__init__("type() cannot see the type of a traced number here; use isinstance")


class NeedsIdentity(CompileError):
    def __init__(self) -> None:
        super().__init__("`is` cannot tell that an argument is this array from outside; pass a flag that says so")


@dataclass(frozen=True)
class History:
    traces_state: bool = True
    """Whether a number from outside that has changed is passed at run time from then on."""
    traces_arguments: bool = True
    shares_arrays: bool = False
    """Whether an array that is passed twice has one stand-in."""
    _last: dict[int, Any] = field(default_factory=dict)
    _lengths: dict[Hashable, tuple[int, int]] = field(default_factory=dict)
    """For an axis of an array from outside: its last length, and how often that has changed."""

    @property
    def has_numbers(self) -> bool:
        return bool(self._last)

    def varies(self, path: int, value: Any) -> bool:
        if len(self._last) > MAX_LINES:
            self._last.clear()
        if not is_same(self._last.setdefault(path, value), value):
            self._last[path] = ABSENT
        return self.traces_state and self._last[path] is ABSENT

    def keeps_changing(self, axis: Hashable, length: int) -> bool:
        """One change may be for good, as when other weights are loaded."""
        if len(self._lengths) > MAX_LINES:
            self._lengths.clear()
        last, changes = self._lengths.get(axis, (length, 0))
        self._lengths[axis] = length, (changes := changes + (length != last))
        return changes > 1

    def after(self, problem: Exception, passed_numbers: bool) -> History | None:
        """How to trace again, closer to the plain call, if that may get past the problem."""
        if isinstance(problem, NeedsIdentity) and not self.shares_arrays:
            return replace(self, shares_arrays=True)
        if passed_numbers:
            return replace(self, traces_state=False)
        is_worth_trying = isinstance(problem, NeedsRealNumbers) and self.traces_arguments
        return replace(self, traces_arguments=False) if is_worth_trying else None
