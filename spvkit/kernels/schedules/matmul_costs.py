"""Chooses a matmul's schedule on a software driver: of the variants that suit the shape, the cheapest in a model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from heapq import nsmallest
from operator import mul

from spvkit.base.target import Target
from spvkit.kernels.schedules import matmul_braids, matmul_panels, matmul_register_tiles
from spvkit.kernels.schedules.choice import Choice, MatmulShape
from spvkit.kernels.schedules.matmul_counts import Candidate, Counts
from spvkit.kernels.schedules.teams import has_uniform_loads, team_for

PRICES = {
    ("swiftshader", "panels"): Counts(0.3, 0.88, 1.1, 1.6, 14, 7.8, 4.5, 0.33, 1.1, 1.5, 1.7),
    ("swiftshader", "registers"): Counts(0.36, 0, 7.6, 6.9, 0, 1.2, 0, 0.63, 7, 6.8, 0),
    ("lavapipe 26", "braids"): Counts(0.048, 0.25, 0.022, 0.8, 0.18, 0.094, 2.7, 0.039, 0.42, 2, 0.077),
    ("lavapipe 26", "registers"): Counts(0.18, 0.38, 1.7, 4, 0.3, 0.29, 0, 0.099, 3, 5, 0),
    ("lavapipe", "registers"): Counts(0.16, 3.9, 4.7, 9.4, 0, 0.21, 0, 0.64, 3.7, 5.1, 0),
}
"""In nanoseconds, by driver and schedule. `tools/bench/run prices` fits them to timings of the variants."""
_COMPILE = {"swiftshader": 2500, "lavapipe 26": 250, "lavapipe": 500}
"""The nanoseconds to compile a multiply-add, divided by the few hundred runs that are taken to repay it."""
_LONG_CODE = 2000
"""Drivers compile in more than linear time: at this length, each op takes twice as long."""
_WORTH_TIMING = 12


@lru_cache(maxsize=256)
def choose(shape: MatmulShape, target: Target) -> Choice:
    driver = driver_of(target)
    best, *others = nsmallest(_WORTH_TIMING, candidates(shape, target), key=lambda each: cost(each, driver))
    return best.choice()._replace(others=lambda: [other.choice() for other in others])


def candidates(shape: MatmulShape, target: Target) -> Iterator[Candidate]:
    if target.loads_by_address:
        yield from matmul_braids.candidates(shape, target)
    if team_for(target)[0] == "quad":
        yield from matmul_panels.candidates(shape)
    if not shape.panel:
        yield from matmul_register_tiles.candidates(shape, target)


def driver_of(target: Target) -> str:
    """The one whose prices are nearest."""
    if target.driver == "swiftshader":
        return "swiftshader"
    return "lavapipe 26" if has_uniform_loads(target) else "lavapipe"


def cost(candidate: Candidate, driver: str) -> float:
    running = sum(map(mul, candidate.counts, PRICES[driver, candidate.schedule]))
    # Cores take whole workgroups, so some wait for the last.
    waiting = running / candidate.groups
    return running + waiting + candidate.code * (1 + candidate.code / _LONG_CODE) * _COMPILE[driver]
