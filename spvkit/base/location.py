"""Places in source code."""

from __future__ import annotations

import contextlib
import os
import sys
from types import FrameType
from typing import NamedTuple

_PACKAGE = __file__.rsplit(os.sep, 2)[0] + os.sep
_COMMAND_LINE = _PACKAGE + "cli" + os.sep
_NOT_THE_USERS: tuple[str, ...] = _PACKAGE, "<frozen importlib", contextlib.__file__


class Location(NamedTuple):
    file: str
    line: int
    column: int = 0
    """Counted in UTF-8 bytes from 1, as the AST has it; 0 when only the line is known."""
    caller: Location | None = None
    """The call that inlined this code."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.column else f"{self.file}:{self.line}"

    @property
    def is_internal(self) -> bool:
        return is_own_file(self.file)

    def in_user_code(self) -> Location:
        """The innermost place in the chain of calls that is not spvkit's own, if there is one."""
        place: Location | None = self
        while place is not None and place.is_internal:
            place = place.caller
        return place or self

    def exported(self) -> Location:
        """With base names, so that it does not tell where the project lies."""
        return self._replace(file=os.path.basename(self.file), caller=self.caller and self.caller.exported())  # noqa: PTH119


UNKNOWN = Location("", 0)


def is_own_file(file: str) -> bool:
    return file.startswith(_PACKAGE)


def look_past(folder: str) -> None:
    """For a library that calls spvkit for the user, whose own line is the one to report."""
    global _NOT_THE_USERS
    _NOT_THE_USERS += (folder + os.sep,)


def is_asked_by_spvkit() -> bool:
    """Whether the caller was itself called by spvkit's code."""
    return is_own_file(sys._getframe(2).f_code.co_filename)


def user_frame() -> FrameType | None:
    """The frame of user code that called into spvkit; None when the command line did."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        if frame.f_code.co_filename.startswith(_COMMAND_LINE):
            return None
        frame = frame.f_back
    return frame


def call_site() -> Location | None:
    frame = user_frame()
    return frame and Location(frame.f_code.co_filename, frame.f_lineno)


def user_stack_level() -> int:
    """The `stacklevel` at which the caller's warning names the user's line."""
    frame, user, level = sys._getframe(1), user_frame(), 1
    while user and frame is not user and frame.f_back:
        frame, level = frame.f_back, level + 1
    return level


def outside_call_site() -> Location | None:
    """`call_site`, past the frames of libraries that the user's code called."""
    frame = user_frame()
    while frame and frame.f_back and _is_of_library(frame) and not is_own_file(frame.f_back.f_code.co_filename):
        frame = frame.f_back
    return frame and Location(frame.f_code.co_filename, frame.f_lineno)


def _is_of_library(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in sys.stdlib_module_names or "-packages" + os.sep in frame.f_code.co_filename
