"""Reads what launches reported: prints their lines, and raises their first fault at the next wait.

Each thread has one buffer for the faults of all its launches, in memory that the host can read. A wait looks at one
word of it. A fault is raised by the first thread to wait, which may hold the launch's results, and also by the thread
that launched it.
"""

from __future__ import annotations

import atexit
import copy
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spvkit.base.errors import DeviceError, Error, InvalidModuleError
from spvkit.base.location import Location, call_site
from spvkit.ir.report_ops import MAX_VALUES
from spvkit.kernels import report_layout as layout
from spvkit.kernels.report_layout import Site
from spvkit.runtime.sites import DAMAGED, fault_in, lines_in

if TYPE_CHECKING:
    from spvkit.runtime.storage import Range
    from spvkit.vulkan.context import Allocation, Context

MAX_UNREAD = 16
"""With more reports of their own than this in flight, a launch waits for the oldest."""
MAX_LAUNCHES = 1 << 14
"""A thread's launches are listed until it finds the device idle. With this many, it waits for that."""

_WORD = 4


class _Log:
    """What one thread has launched that may fail."""

    def __init__(self, context: Context) -> None:
        self.thread = threading.current_thread()
        self.range = context.allocate_mapped(layout.PRINTS * _WORD), 0, layout.PRINTS * _WORD
        self.launches: list[Sequence[Site]] = []
        """Numbered from 1."""
        self.callers: dict[int, Location | None] = {}
        """By number, for the launches whose sites have no place."""
        self.fault: Error | None = None
        self.fault_number = 0
        self.was_raised = False
        """Whether another thread has raised the fault."""

    def note(self, number: int, words: np.ndarray[Any, Any]) -> None:
        if self.fault is None or number < self.fault_number:
            with _decoding():
                if fault := fault_in(words, self.launches[number - 1], self.callers.get(number)):
                    self.fault, self.fault_number, self.was_raised = fault, number, False


class Report(NamedTuple):
    """A buffer of one launch's own."""

    range: Range
    log: _Log
    number: int


class Reports:
    """One device's."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.RLock()
        self._local = threading.local()
        self._logs: list[_Log] = []
        self._unread: list[Report] = []
        # Registered after the context's own, so that it runs while the device is still open.
        atexit.register(self._at_exit)

    def enter(self, sites: Sequence[Site], following: int = 0) -> tuple[Range, int]:
        """The shared buffer, and the number of the launch that is about to be recorded, with so many others."""
        try:
            log = self._local.log
        except AttributeError:
            log = self._local.log = self._new_log()
        launches = log.launches
        if len(launches) + following >= MAX_LAUNCHES:
            self._context.synchronize()
            self._read(None)
        launches.append(sites)
        if not sites[0].location:
            log.callers[len(launches)] = call_site()
        return log.range, len(launches)

    def enter_all(self, launches: Sequence[Sequence[Site]]) -> tuple[Range, int]:
        """The same for the first of launches that get consecutive numbers."""
        first = self.enter(launches[0], len(launches) - 1)
        log, caller = self._local.log, None
        for sites in launches[1:]:
            log.launches.append(sites)
            if not sites[0].location:
                log.callers[len(log.launches)] = caller = caller or call_site()
        return first

    def _new_log(self) -> _Log:
        with self._lock:
            for log in self._logs:
                if not (log.launches or log.fault or log.thread.is_alive()):
                    log.thread = threading.current_thread()
                    return log
            self._logs.append(_Log(self._context))
            return self._logs[-1]

    def open(self, sites: Sequence[Site], number: int) -> Report:
        """A blank report, to be given to `expect` once its launch has been recorded."""
        nbytes = max(layout.WORDS_BY_KIND[site.kind] for site in sites) * _WORD
        allocation = self._context.allocate(nbytes)
        self._context.fill(allocation, 0, layout.HEADER_WORDS * _WORD, 0)
        return Report((allocation, 0, nbytes), self._local.log, number)

    def expect(self, report: Report) -> None:
        self._unread.append(report)
        if len(self._unread) > MAX_UNREAD:
            with self._lock:
                self._read_own_reports(MAX_UNREAD // 2)

    def collect(self, read: Allocation | None = None) -> None:
        """Waits for the launches that print, and for those that use what has just been `read`."""
        with self._lock:
            self._read(read)
            own = getattr(self._local, "log", None)
            for log in sorted((each for each in self._logs if each.fault), key=lambda each: each is not own):
                fault, is_new = copy.copy(log.fault), not log.was_raised
                log.was_raised = True
                if log is own or not log.thread.is_alive():
                    log.fault = None
                if fault and (log is own or is_new):
                    raise fault

    def _read(self, read: Allocation | None) -> None:
        with self._lock:
            own, context = getattr(self._local, "log", None), self._context
            for log in self._logs:
                if log.launches:
                    self._read_own_reports(0)
                    # A thread that is still running may be about to record a launch that it has listed.
                    is_over = (log is own or not log.thread.is_alive()) and context.is_idle
                    if context.peek(log.range[0], layout.OWNER * _WORD, read):
                        words = np.frombuffer(context.take(log.range[0]), np.uint32)
                        log.note(int(words[layout.OWNER]), words)
                    if is_over:
                        log.launches.clear()
                        log.callers.clear()
                        log.fault_number = 0

    def _read_own_reports(self, left: int) -> None:
        while len(self._unread) > left:
            (allocation, _, nbytes), log, number = self._unread.pop(0)
            try:
                words = self._words(allocation, 0, min(nbytes // _WORD, layout.PRINTS))
                if used := min(int(words[layout.PRINTED_WORDS]), layout.PRINT_WORDS):
                    printed = self._words(allocation, layout.PRINTS, used + 2 + MAX_VALUES)
                    with _decoding():
                        text = lines_in(printed, used, log.launches[number - 1])
                    _show(text, int(words[layout.LOST_LINES]))
                log.note(number, words)
            finally:
                allocation.free()

    def _words(self, allocation: Allocation, start: int, count: int) -> np.ndarray[Any, Any]:
        words = np.empty(count, np.uint32)
        self._context.download(allocation, start * _WORD, words)
        return words

    def _at_exit(self) -> None:
        try:
            if not self._context.is_given_up and any(each.launches or each.fault for each in self._logs):
                self._context.synchronize()
                self.collect()
        except (DeviceError, KeyboardInterrupt):
            pass
        except Error as fault:
            print(f"spvkit.{type(fault).__name__}, which no wait has raised: {fault}", file=sys.stderr)


@contextmanager
def _decoding() -> Iterator[None]:
    """A module from elsewhere may write anything."""
    try:
        yield
    except (LookupError, AttributeError, ValueError, TypeError, struct.error):
        raise InvalidModuleError(DAMAGED) from None


def _show(text: str, lost: int) -> None:
    print(text, end="")
    if lost:
        print(f"spvkit: {lost:,} more lines were printed than one launch has room for", file=sys.stderr)
