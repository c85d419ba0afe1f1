"""The thread's one trace function, shared by the followers of a trace and by a debugger or a coverage tool."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeAlias

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import TracedNumber
from spvkit.api.calls.objects import LIBRARIES, is_a, is_constant, package_of
from spvkit.ir.lengths import Length

Listener: TypeAlias = Callable[[FrameType, str, Any], None]
"""Takes each event of one frame."""

_libraries: set[Any] = set()
"""The modules of the LIBRARIES that have been met. Most calls are theirs, so this test comes first."""


class Tracer:
    def __init__(self) -> None:
        self.own = self._start
        self.tool: Any = None
        """The trace function that would be set without this one."""
        self._followers: list[Callable[[FrameType], Listener | None]] = []
        self._frames: dict[FrameType, list[Listener]] = {}

    @contextlib.contextmanager
    def reporting_to(self, follower: Callable[[FrameType], Listener | None]) -> Iterator[None]:
        """The follower is given each frame that starts. That of a branch, a loop or a kernel joins the function's."""
        # Python 3.12 reports instructions only if some frame has asked for them before.
        sys._getframe().f_trace_opcodes = True
        self.resume()
        self._followers.append(follower)
        try:
            yield
        finally:
            self._followers.pop()
            if not self._followers:
                self._frames.clear()
                if sys.gettrace() in (self.own, None):
                    sys.settrace(self.tool)

    def resume(self) -> None:
        """After a tool may have set or removed its trace functions."""
        if (tool := sys.gettrace()) is not self.own:
            self.tool = tool
            sys.settrace(self.own)
            for frame, listeners in self._frames.items():
                if getattr(frame.f_trace, "__module__", None) != __name__ and frame.f_trace is not listeners[0]:
                    self._listen(frame, frame.f_trace)

    def leave(self, frame: FrameType) -> None:
        self._frames.pop(frame, None)

    def _start(self, frame: FrameType, event: str, argument: Any) -> Any:
        tool = self.tool and self._forward(self.tool, frame, event, argument)
        if (module := frame.f_globals.get("__name__")) in _libraries:
            return tool
        if package_of(module) in LIBRARIES:
            _libraries.add(module)
            return tool
        if not (listeners := [listener for follower in self._followers if (listener := follower(frame))]):
            return tool
        self._frames[frame] = listeners
        return self._listen(frame, tool)

    def _listen(self, frame: FrameType, tool: Any) -> Any:
        listeners = self._frames[frame]

        def report(frame: FrameType, event: str, argument: Any) -> None:
            if tool and event != "opcode":
                self._forward(tool, frame, event, argument)
                for each in self._frames:
                    # From 3.13, pdb turns these off.
                    each.f_trace_opcodes = True
            for listener in listeners if event != "line" else ():
                listener(frame, event, argument)

        frame.f_trace = listeners[0] if len(listeners) == 1 and not tool else report
        frame.f_trace_lines, frame.f_trace_opcodes = bool(tool), True
        return frame.f_trace

    def _forward(self, tool: Any, frame: FrameType, event: str, argument: Any) -> Any:
        result = tool(frame, event, argument)
        self.resume()
        return result


def active_tracer() -> Tracer | None:
    return owner if type(owner := getattr(sys.gettrace(), "__self__", None)) is Tracer else None


def call_untraced(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """For spvkit's own functions, which any trace function makes twice as slow.

    It stays set if an argument could lead back to the user's code.
    """
    tracer, given = active_tracer(), (*arguments, *keywords.values())
    are_inert = (is_a(x, (Array, np.ndarray, TracedNumber, Length)) or is_constant(x) for x in given)
    if not tracer or tracer.tool or not all(are_inert):
        return function(*arguments, **keywords)
    sys.settrace(None)
    try:
        return function(*arguments, **keywords)
    finally:
        sys.settrace(tracer.own)
