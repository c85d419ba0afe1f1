"""The Python code that a kernel runs while it is compiled, followed as a jitted function's is."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from spvkit.api.state.changes import Changes
from spvkit.api.state.watch import Run
from spvkit.base.errors import CompileError, Error
from spvkit.base.guards import Guards
from spvkit.tensor.trace import Trace, active_trace

_ONCE = "this runs only when the kernel is compiled, but "
_call = eval("lambda function, arguments, keywords: function(*arguments, **keywords)", {"__name__": "<kernel>"})
"""It stands for the kernel's own line, since code in spvkit's namespace is not followed."""


class KernelCalls:
    def __init__(self) -> None:
        self._trace = Trace()
        self._run = Run(self._trace)

    def call(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any], given: Sequence[Any]) -> Any:
        run = self._run
        for value in given:
            run.outside.root(value)
        if not hasattr(function, "__self__"):
            run.outside.root(function)
        # A trace refuses to show Python the elements of a device array, which no guard could check.
        with nullcontext() if active_trace() else self._trace.active():
            result = run(_call, (function, arguments, keywords), {}, ())
        problem, run.accesses.impurity = run.accesses.impurity, None
        if problem and not self._changes().fills_a_cache:
            raise Error(_ONCE + problem.message.partition("because ")[2])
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
