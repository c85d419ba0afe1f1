"""The buffer through which launches report to the host, and the table of sites that gives its records their meaning.

It is made of words: a header, which starts as zeros, then a ring of faults, then printed lines one after another.
Launches that only report faults share one buffer, which the first to fail claims. They touch it only by atomics, and
only when they fail, so they need no barrier for it. A launch that prints has a buffer of its own.

A module carries its sites as strings, so it reports in the same way wherever it was loaded from. Saved programs hold
both the layout and the strings, so neither may change.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.location import Location
from spvkit.ir.report_ops import ERRORS, MAX_VALUES

BUFFER = "spvkit.report"
SITE_PREFIX = "spvkit.site "

LAUNCH = "report.launch"
"""The scalar with which a launch claims the buffer: a number from 1 to 2**31 - 1."""
THREADS = tuple(f"report.threads{axis}" for axis in range(3))
"""The scalars that say how many invocations were asked for. The others only pad workgroups, and report no fault."""

LOWEST, FAULT_COUNT, PRINTED_WORDS, LOST_LINES, CUT_SITE, _, OWNER = range(7)
"""LOWEST holds the complement of the lowest faulty invocation's number, and CUT_SITE a site's number plus 1."""
HEADER_WORDS = 8

FAULT_SLOTS = 256
FAULT_WORDS = 4 + MAX_VALUES
"""The site, the global id and the values. Only a fault that is the lowest so far takes a slot."""

PRINTS = HEADER_WORDS + FAULT_SLOTS * FAULT_WORDS
PRINT_WORDS = 1 << 20
"""A line is its site, its invocation's number and its values. One that starts within this many words is kept."""

WORDS_BY_KIND = {"cut": HEADER_WORDS, "fault": PRINTS, "check": PRINTS, "print": PRINTS + PRINT_WORDS + 2 + MAX_VALUES}
"""A check is a fault of an array function, whose invocations mean nothing to the user."""


class Site(NamedTuple):
    kind: str
    text: str
    types: tuple[DType, ...]
    location: Location | None = None
    error: str = ""
    quoting: str = ""
    """The text with the source of an assertion's condition, which stays in this process."""

    def exported(self) -> Site:
        return self._replace(location=self.location and self.location.exported(), quoting="")

    def fields(self) -> list[Any]:
        """For JSON."""
        return [self.kind, self.text, list(map(str, self.types)), self.exported().location, self.error]

    def encoded(self) -> str:
        return SITE_PREFIX + json.dumps(self.fields())

    @classmethod
    def from_fields(cls, kind: str, text: object, types: list[str], place: Any, error: str = "") -> Site:
        if kind not in WORDS_BY_KIND or error not in ERRORS:
            raise ValueError
        return cls(kind, str(text), tuple(BY_NAME[name] for name in types), _location(place), error)


def _location(fields: list[object] | None) -> Location | None:
    match fields:
        case [str(file), int(line), int(column), None | list() as caller]:
            return Location(file, line, column, _location(caller))
    return None
