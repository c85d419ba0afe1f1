"""The buffer through which a launch reports to the host, and the table of sites that gives its records their meaning.

It is made of words: a header, which starts as zeros, then a ring of faults, then printed lines one after another.
A module carries its sites as strings, so it reports in the same way wherever it was loaded from.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.location import Location
from spvkit.ir.report_ops import MAX_VALUES

BUFFER = "spvkit.report"
SITE_PREFIX = "spvkit.site "

LOWEST, FAULT_COUNT, PRINTED_WORDS, LOST_LINES, CUT_SITE, ZERO = range(6)
"""LOWEST holds the complement of the lowest faulty invocation's number, and CUT_SITE a site's number plus 1."""
HEADER_WORDS = 8

FAULT_SLOTS = 256
FAULT_WORDS = 4 + MAX_VALUES
"""The site, the global id and the values. Only a fault that is the lowest so far takes a slot."""

PRINTS = HEADER_WORDS + FAULT_SLOTS * FAULT_WORDS
PRINT_WORDS = 1 << 20
"""A line is its site, its invocation's number and its values. One that starts within this many words is kept."""

WORDS_BY_KIND = {"cut": HEADER_WORDS, "fault": PRINTS, "print": PRINTS + PRINT_WORDS + 2 + MAX_VALUES}


class Site(NamedTuple):
    kind: str
    text: str
    types: tuple[DType, ...]
    location: Location | None

    def encoded(self) -> str:
        place = self.location and self.location.in_user_code()
        return SITE_PREFIX + json.dumps([self.kind, self.text, list(map(str, self.types)), place])

    @classmethod
    def decoded(cls, text: str) -> Site:
        kind, template, types, place = json.loads(text.removeprefix(SITE_PREFIX))
        return cls(kind, str(template), tuple(BY_NAME[name] for name in types), _location(place))


def _location(fields: list[object] | None) -> Location | None:
    match fields:
        case [str(file), int(line), int(column), None | list() as caller]:
            return Location(file, line, column, _location(caller))
    return None
