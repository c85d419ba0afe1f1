"""Reads what launches reported: prints their lines, and raises their first fault at the next wait."""

from __future__ import annotations

import atexit
import os
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import call
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spvkit.base.dtypes import DType
from spvkit.base.errors import DeviceError, InvalidModuleError, KernelError
from spvkit.base.location import Location
from spvkit.ir.report_ops import MAX_VALUES, render
from spvkit.kernels import report_layout as layout
from spvkit.kernels.report_layout import Site
from spvkit.spirv.binary import read_whole
from spvkit.spirv.operands import string
from spvkit.spirv.text import printable, printable_lines

if TYPE_CHECKING:
    from spvkit.vulkan.context import Allocation, Context

MAX_UNREAD = 16
"""With more reports than this in flight, a launch waits for the oldest."""

_WORD = 4
_DAMAGED = "the module's table of print and assert sites is damaged"


def read_sites(code: bytes, trusted: bool) -> list[Site]:
    texts = (string(op.words[1:]) for op in read_whole(code).ops if op.name == "OpString")
    try:
        sites = [Site.decoded(text) for text in texts if text.startswith(layout.SITE_PREFIX)]
        if not sites or not all(site.kind in layout.WORDS_BY_KIND for site in sites):
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InvalidModuleError(_DAMAGED) from None
    return (
        sites if trusted else [s._replace(text=printable_lines(s.text), location=_quotable(s.location)) for s in sites]
    )


def _quotable(place: Location | None) -> Location | None:
    """An error shows the line at its location, and a module from elsewhere may name any file: a pipe, or a secret."""
    if place is None:
        return None
    is_source = place.file.endswith(".py") and place.file.isprintable() and os.path.isfile(place.file)  # noqa: PTH113
    return place._replace(
        file=place.file if is_source else f"<{printable(place.file)}>", caller=_quotable(place.caller)
    )


class Report(NamedTuple):
    range: tuple[Allocation, int, int]
    sites: Sequence[Site]


class Reports:
    """One device's reports, in the order of their launches."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.RLock()
        self._unread: list[Report] = []
        self._fault: KernelError | None = None
        # Registered after the context's own, so that it runs while the device is still open.
        atexit.register(self._at_exit)

    def open(self, sites: Sequence[Site]) -> Report:
        """A blank report, to be given to `expect` once its launch has been recorded."""
        nbytes = max(layout.WORDS_BY_KIND[site.kind] for site in sites) * _WORD
        allocation = self._context.allocate(nbytes)
        self._context.fill(allocation, 0, layout.HEADER_WORDS * _WORD, 0)
        return Report((allocation, 0, nbytes), sites)

    def expect(self, report: Report) -> None:
        self._unread.append(report)
        if len(self._unread) > MAX_UNREAD:
            self._read_until(MAX_UNREAD // 2)

    def collect(self) -> None:
        """Waits for every launch that may report."""
        self._read_until(0)
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    def _read_until(self, left: int) -> None:
        with self._lock:
            while len(self._unread) > left:
                report = self._unread.pop(0)
                try:
                    self._read(report)
                except (LookupError, AttributeError, ValueError, TypeError, struct.error):
                    raise InvalidModuleError(_DAMAGED) from None
                finally:
                    self._context.free(report.range[0])

    def _words(self, report: Report, start: int, count: int) -> np.ndarray[Any, Any]:
        words = np.empty(count, np.uint32)
        self._context.download(report.range[0], start * _WORD, words)
        return words

    def _read(self, report: Report) -> None:
        header = self._words(report, 0, layout.HEADER_WORDS).tolist()
        if used := min(header[layout.PRINTED_WORDS], layout.PRINT_WORDS):
            words = self._words(report, layout.PRINTS, used + 2 + MAX_VALUES)
            _show(_lines(words, used, report.sites), header[layout.LOST_LINES])
        if self._fault:
            return
        if cut := header[layout.CUT_SITE]:
            site = report.sites[cut - 1]
            self._fault = KernelError(render(site.text, []), site.location)
        elif count := min(header[layout.FAULT_COUNT], layout.FAULT_SLOTS):
            faults = self._words(report, layout.HEADER_WORDS, count * layout.FAULT_WORDS).reshape(count, -1)
            lowest = min(faults, key=lambda fault: fault[3:0:-1].tolist())
            site, (x, y, z) = report.sites[lowest[0]], lowest[1:4].tolist()
            message = f"{_text(site, lowest[4:])}, in invocation {(x, y, z) if y or z else x}"
            self._fault = KernelError(message, site.location)

    def _at_exit(self) -> None:
        try:
            if not self._context.is_given_up:
                self.collect()
        except KernelError as fault:
            print(f"spvkit.KernelError, which no wait has raised: {fault}", file=sys.stderr)
        except (DeviceError, KeyboardInterrupt):
            pass


def _text(site: Site, words: np.ndarray[Any, Any]) -> str:
    return render(site.text, _decoder(site.types)(words.data))


@lru_cache(maxsize=256)
def _decoder(types: tuple[DType, ...]) -> Callable[[Any], list[Any]]:
    unpack = struct.Struct("<" + "".join(t.code if t.is_basic else f"{_WORD * t.words}s" for t in types)).unpack_from
    makers = list(map(_maker, types))
    return lambda data: list(map(call, makers, unpack(data)))


def _maker(type: DType) -> Callable[[Any], Any]:
    if not type.is_basic:
        return lambda bits: np.frombuffer(bits, type.dtype)[0]
    return type.dtype.type if type.is_float else type.python_type


def _lines(words: np.ndarray[Any, Any], used: int, sites: Sequence[Site]) -> str:
    """Sorted by invocation, so that a launch prints the same whichever order the device ran in."""
    position, lines = 0, []
    while position < used:
        site = sites[words[position]]
        end = position + 2 + sum(type.words for type in site.types)
        lines.append((int(words[position + 1]), _text(site, words[position + 2 : end])))
        position = end
    return "".join(text for _, text in sorted(lines, key=lambda line: line[0]))


def _show(text: str, lost: int) -> None:
    print(text, end="")
    if lost:
        print(f"spvkit: {lost:,} more lines were printed than one launch has room for", file=sys.stderr)
