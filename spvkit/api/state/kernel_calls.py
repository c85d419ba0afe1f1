"""The Python code that a kernel runs while it is compiled, followed as a jitted function's is."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any

from spvkit.api.state.changes import Changes
from spvkit.api.state.watch import Run
from spvkit.base.errors import CompileError, Error
from spvkit.base.guards import Guards
from spvkit.base.location import Location
from spvkit.tensor.trace import Trace, active_trace

_ONCE = "this runs only when the kernel is compiled, but "


@lru_cache(maxsize=256)
def _caller(file: str, line: int, arguments: int, has_keywords: bool) -> Any:
    """It stands for the kernel's own line, since code in spvkit's namespace is not followed."""
    listed = ", ".join([*(f"a{at}" for at in range(arguments)), *["**keywords"] * has_keywords])
    caller = eval(f"lambda function, /, {listed}: function({listed})", {"__name__": "<kernel>"})
    caller.__code__ = caller.__code__.replace(co_filename=file, co_firstlineno=line)
    return caller


class KernelCalls:
    def __init__(self) -> None:
        self._trace = Trace()
        self._run = Run(self._trace)

    def call(
        self, at: Location, function: Any, arguments: Sequence[Any], keywords: dict[str, Any], given: Sequence[Any]
    ) -> Any:
        run = self._run
        for value in given:
            run.outside.root(value)
        if not hasattr(function, "__self__"):
            run.outside.root(function)
        # A trace refuses to show Python the elements of a device array, which no guard could check.
        with nullcontext() if active_trace() else self._trace.active():
            result = run(
                _caller(at.file, at.line, len(arguments), bool(keywords)), (function, *arguments), keywords, ()
            )
        problem, run.accesses.impurity = run.accesses.impurity, None
        if problem and not self._changes().fills_a_cache:
            reason = problem.message.partition("because ")[2].partition(",")[0]
            raise Error(f"{_ONCE}{reason}; pass the value as an argument")
        return result

    def _changes(self) -> Changes:
        return Changes(self._run.outside, self._run.hosts, {})

    def is_outside(self, value: Any) -> bool:
        return id(value) in self._run.outside.reached

    def add_guard(self, guards: Guards) -> None:
        run = self._run
        if not run.outside.reached:
            return
        if (changes := self._changes()).changed and not changes.fills_a_cache:
            raise CompileError(_ONCE + "it changes an object from outside", changes.changed[0].written_at)
        run.hosts.guard_elements()
        guards.require(partial(run.outside.guard(None), True, (), {}) if run.follower.is_complete else bool)
