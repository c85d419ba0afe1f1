"""The sites of a module's reports, and the texts and errors that its records stand for."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import call
from typing import Any

import numpy as np

from spvkit.base.dtypes import DType
from spvkit.base.errors import Error, InvalidModuleError
from spvkit.base.location import Location
from spvkit.ir.core import Function
from spvkit.ir.report_ops import ERRORS, assertion_text, render
from spvkit.kernels import report_layout as layout
from spvkit.kernels.report_layout import Site
from spvkit.spirv.binary import read_whole
from spvkit.spirv.operands import string
from spvkit.spirv.text import printable, printable_lines

DAMAGED = "the module's table of print and assert sites is damaged"


def read_sites(code: bytes, trusted: bool) -> tuple[Site, ...]:
    texts = (string(op.words[1:]) for op in read_whole(code).ops if op.name == "OpString")
    own = (text.removeprefix(layout.SITE_PREFIX) for text in texts if text.startswith(layout.SITE_PREFIX))
    return decode_sites(map(json.loads, own), trusted)


def decode_sites(table: Iterable[Any], trusted: bool) -> tuple[Site, ...]:
    try:
        sites = [Site.from_fields(*fields) for fields in table]
        if not sites:
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InvalidModuleError(DAMAGED) from None
    return tuple(sites if trusted else map(made_safe, sites))


def made_safe(site: Site) -> Site:
    """For one from elsewhere."""
    return site._replace(text=printable_lines(site.text), location=_quotable(site.location))


def _quotable(place: Location | None) -> Location | None:
    """An error shows the line at its location, and a module from elsewhere may name any file: a pipe, or a secret."""
    if place is None:
        return None
    is_source = place.file.endswith(".py") and place.file.isprintable() and os.path.isfile(place.file)  # noqa: PTH113
    return place._replace(
        file=place.file if is_source else f"<{printable(place.file.strip('<>'))}>", caller=_quotable(place.caller)
    )


def with_source(sites: Sequence[Site], kernel: Function) -> tuple[Site, ...]:
    """A module has neither paths nor source text, but the kernel that it was compiled from does."""
    ops = list(kernel.body.walk()) if sites else []
    places = {location.in_user_code() for location in {op.location for op in ops}}
    whole: dict[Location | None, Location] = {place.exported(): place for place in places}
    texts = {op.location.in_user_code(): assertion_text(op) for op in ops if "source" in op.attributes}
    return tuple(
        site._replace(location=place, quoting=texts.get(place, "")) if (place := whole.get(site.location)) else site
        for site in sites
    )


def fault_in(words: np.ndarray[Any, Any], sites: Sequence[Site], caller: Location | None) -> Error | None:
    """That of the lowest invocation. `caller` is the place for a site that has none."""
    if cut := words[layout.CUT_SITE]:
        site = sites[cut - 1]
        return ERRORS[site.error](render(site.text, []), site.location or caller)
    if not (count := min(int(words[layout.FAULT_COUNT]), layout.FAULT_SLOTS)):
        return None
    faults = words[layout.HEADER_WORDS :][: count * layout.FAULT_WORDS].reshape(count, -1)
    lowest = min(faults, key=lambda fault: fault[3:0:-1].tolist())
    site, (x, y, z) = sites[lowest[0]], lowest[1:4].tolist()
    where = f", in invocation {(x, y, z) if y or z else x}" if site.kind == "fault" else ""
    return ERRORS[site.error](_text(site, lowest[4:]) + where, site.location or caller)


def lines_in(words: np.ndarray[Any, Any], used: int, sites: Sequence[Site]) -> str:
    """Sorted by invocation, so that a launch prints the same whichever order the device ran in."""
    position, lines = 0, []
    while position < used:
        site = sites[words[position]]
        end = position + 2 + sum(type.words for type in site.types)
        lines.append((int(words[position + 1]), _text(site, words[position + 2 : end])))
        position = end
    return "".join(text for _, text in sorted(lines, key=lambda line: line[0]))


def _text(site: Site, words: np.ndarray[Any, Any]) -> str:
    return render(site.quoting or site.text, _decoder(site.types)(words.data))


@lru_cache(maxsize=256)
def _decoder(types: tuple[DType, ...]) -> Callable[[Any], list[Any]]:
    unpack = struct.Struct("<" + "".join(t.code if t.is_basic else f"{4 * t.words}s" for t in types)).unpack_from
    makers = list(map(_maker, types))
    return lambda data: list(map(call, makers, unpack(data)))


def _maker(type: DType) -> Callable[[Any], Any]:
    if not type.is_basic:
        return lambda bits: np.frombuffer(bits, type.dtype)[0]
    return type.dtype.type if type.is_float else type.python_type
