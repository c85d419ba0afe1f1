"""The registry of schedules, by the kind of work that they do.

A kind is a string, such as "matmul" or the name of a composite op. Whoever asks for the schedules of a kind decides
what describes the work, and what applying a schedule gives.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from spvkit.base.errors import BadValueError
from spvkit.base.target import Target
from spvkit.ir.lengths import typical

FAMILIES = "software", "gpu", "plain"

Work = TypeVar("Work")
Setting = TypeVar("Setting")


@dataclass(frozen=True)
class Schedule(Generic[Work, Setting]):
    """One way to run a kind of work."""

    name: str
    kind: str
    families: tuple[str, ...]
    settings: Callable[[Work], Iterable[Setting]]
    """At least one, with the default first. Only the tuner reads past it, so a generator costs a plan nothing."""
    apply: Callable[[Work, Setting], Any]
    matches: Callable[[Work], object] = lambda work: True
    """Whether it gives right results for the work, and is worth timing."""
    priority: float | Callable[[Work], float] = 0
    """Of the schedules that match, the one with the highest is the default."""
    fits_any_size: bool = False
    """Whether `matches` and `settings` look at sizes only for speed, so that where lengths vary, typical ones do."""


_BY_KIND: dict[str, dict[str, Schedule[Any, Any]]] = {}


def register(schedule: Schedule[Work, Setting]) -> None:
    named = _BY_KIND.setdefault(schedule.kind, {})
    assert schedule.name not in named, f"two schedules of {schedule.kind} are called {schedule.name}"
    named[schedule.name] = schedule


def has_schedules(kind: str, family: str) -> bool:
    return any(family in schedule.families for schedule in _BY_KIND.get(kind, {}).values())


def variants(kind: str, family: str, work: Work) -> Iterator[tuple[Schedule[Work, Any], Any]]:
    """Every setting of every schedule that matches, with the default first."""
    usual = typical(work)
    found = [each for each in _BY_KIND.get(kind, {}).values() if family in each.families and each.matches(usual)]
    found.sort(key=lambda each: each.priority(usual) if callable(each.priority) else each.priority, reverse=True)
    for schedule in found:
        if usual is work or schedule.fits_any_size or schedule.matches(work):
            yield from ((schedule, setting) for setting in schedule.settings(usual if schedule.fits_any_size else work))


def family_for(target: Target, wanted: str | None) -> str:
    if wanted is not None and wanted not in FAMILIES:
        raise BadValueError(f"unknown schedule {wanted!r}; choose from {', '.join(FAMILIES)}")
    return wanted or ("software" if target.kind == "software" else "gpu")
