"""The cost model that ranks the software matmuls: each candidate counts the events that it would cause."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from heapq import nsmallest
from itertools import islice
from math import prod
from operator import mul
from typing import NamedTuple

from spvkit.ir.lengths import typical, varies
from spvkit.kernels.schedules.heuristics import Counts, Heuristics, heuristics_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Matmul

LOAD_CODE = 6
"""A load compiles as slowly as this many multiply-adds."""
_LONG_CODE = 2000
"""Drivers compile in more than linear time: at this length, each op takes twice as long."""
_WORTH_TIMING = 8


class Candidate(NamedTuple):
    dispatch: Dispatch
    counts: Counts
    """For one subgroup."""
    subgroups: int
    code: float
    """Its length, in multiply-adds."""

    def cost(self, device: Heuristics) -> float:
        running = self.subgroups * sum(map(mul, self.counts, device.matmul_costs[self.dispatch.function.description]))
        # Cores take whole workgroups, so some wait for the last.
        waiting = running / prod(self.dispatch.groups)
        return running + waiting + self.code * (1 + self.code / _LONG_CODE) * device.compile_cost


CANDIDATES: dict[str, Callable[[Matmul], Iterable[Candidate]]] = {}


@lru_cache(maxsize=768)
def cheapest(name: str, work: Matmul) -> list[Candidate]:
    device = heuristics_for(work.target)
    return nsmallest(_WORTH_TIMING, CANDIDATES[name](work), key=lambda candidate: candidate.cost(device))


def register_by_cost(
    name: str, candidates: Callable[[Matmul], Iterable[Candidate]], refit: Callable[[Matmul, Dispatch], Dispatch | None]
) -> None:
    """The schedule matches where it has candidates, and its settings are the cheapest of them.

    Where lengths vary, they are those for typical lengths, which `refit` makes right for all, if it can.
    """

    def settings(work: Matmul) -> list[Candidate]:
        if not varies(work):
            return cheapest(name, work)
        found = ((each, refit(work, each.dispatch)) for each in cheapest(name, typical(work)))
        return list(islice((each._replace(dispatch=dispatch) for each, dispatch in found if dispatch), 1))

    def priority(work: Matmul) -> float:
        return -settings(work)[0].cost(heuristics_for(work.target))

    CANDIDATES[name] = candidates
    register(Schedule(name, "matmul", ("software",), settings, lambda _, each: each.dispatch, settings, priority))
