"""Fits the costs from which matmul's default schedule is chosen on a software driver.

For each of many shapes it times the variants that the tuner would try first, and some drawn at random. The costs are
the non-negative ones with the least relative error over all of them. Paste them into `heuristics.DEVICES`.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
from collections.abc import Iterator
from math import exp, log, prod
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.optimize
from cliffs import Case, convolution, product
from harness import Contender, check, race

import spvkit as sk
from spvkit.kernels.schedules.heuristics import Counts, Heuristics, heuristics_for
from spvkit.kernels.schedules.software import matmul_costs
from spvkit.kernels.schedules.software.matmul_costs import Candidate
from spvkit.kernels.schedules.work import Matmul

_BEST = 3
"""Of each schedule."""
_WITHIN = 2.5
"""No variant is drawn that the present costs take for this many times as slow as its schedule's best."""
_PULL = 0.5
"""The weight of each present cost beside one sample. It settles those of which the samples say little."""


class Sample(NamedTuple):
    case: str
    schedule: str
    counts: list[float]
    groups: int
    nanoseconds: float
    parameters: str


def cases(seed: int, count: int) -> Iterator[tuple[str, Case]]:
    """Drawn at random, so that the costs owe nothing to the shapes on which they are judged."""
    draw = random.Random(seed)

    def size(least: int, most: int) -> int:
        grain = draw.choice((1, 4, 8, 32))
        return max(round(exp(draw.uniform(log(least), log(most))) / grain) * grain, least)

    while count:
        if count % 3:
            sizes = draw.choice((1, 1, 1, size(2, 400))), size(6, 2500), size(12, 2500), size(6, 2500)
            name, case = f"{sizes} {(flips := draw.choice(('', '', 'a', 'b')))}", product(*sizes, flips=flips)
        else:
            layer = size(3, 400), size(16, 400), size(6, 100), draw.choice((1, 3, 3, 3, 5)), draw.choice((1, 1, 2))
            name, case = f"convolution {layer}", convolution(*layer)
        if 3e7 < case.operations < 5e8:
            count -= 1
            yield name, case


def variants(work: Matmul, drawn: int) -> list[tuple[str, Candidate]]:
    def cost(candidate: Candidate) -> float:
        return candidate.cost(heuristics_for(work.target))

    ranked = {name: own for name, find in matmul_costs.CANDIDATES.items() if (own := sorted(find(work), key=cost))}
    least, chosen = min(cost(own[0]) for own in ranked.values()), []
    for name, own in ranked.items():
        rest = [candidate for candidate in own[_BEST:] if cost(candidate) < _WITHIN * cost(own[0])]
        is_near = cost(own[0]) < 1.5 * least
        tried = own[:_BEST] + random.sample(rest, min(drawn, len(rest))) if is_near else own[:1]
        chosen += [(name, candidate) for candidate in tried]
    return chosen


def measure(name: str, case: Case, drawn: int) -> list[Sample]:
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in case.shapes]
    expected, operands = case.function(np, *arrays), list(map(sk.asarray, arrays))
    found: list[tuple[str, Candidate]] = []

    def contender(number: int) -> Contender:
        def cheapest(schedule: str, work: Matmul) -> list[Candidate]:
            found[:] = found or variants(work, drawn)
            return [found[number][1]] if schedule == found[number][0] else []

        def run() -> float:
            with sk.profile() as profile:
                function(*operands)
            return sum(launch.seconds for launch in profile.launches if "matmul" in launch.name)

        function = sk.jit(lambda *operands: case.function(sk, *operands))
        with mock.patch.object(matmul_costs, "cheapest", cheapest):
            return check(name, Contender(run, lambda: np.asarray(function(*operands)), times_itself=True), expected)

    contenders = {0: contender(0)}
    contenders |= {number: contender(number) for number in range(1, len(found))}
    times = race(contenders, 7, min)
    return [
        Sample(
            name,
            schedule,
            [count * subgroups for count in counts],
            prod(dispatch.groups),
            times[at] * 1e9,
            str(dispatch.parameters),
        )
        for at, (schedule, (dispatch, counts, subgroups, _)) in enumerate(found)
    ]


def fit(samples: list[Sample], device: Heuristics) -> dict[str, Counts]:
    """The machine's speed drifts from case to case, so each has a factor of its own, found by alternating fits."""
    schedules, names = (np.array(column) for column in zip(*((s.schedule, s.case) for s in samples), strict=True))
    work = np.array([np.array(s.counts) * (1 + 1 / s.groups) / s.nanoseconds for s in samples])
    factors, costs = np.ones(len(samples)), {}
    for _ in range(20):
        ratios = np.ones(len(samples))
        for schedule in map(str, np.unique(schedules)):
            own = schedules == schedule
            present = np.array(device.matmul_costs[schedule])
            pull = np.diag(_PULL / np.maximum(present, 1e-3))
            system = np.vstack([work[own] * factors[own, None], pull]), np.r_[ratios[own], pull @ present]
            costs[schedule] = scipy.optimize.nnls(*system)[0]
            ratios[own] = work[own] @ costs[schedule]
        for name in np.unique(names):
            factors[names == name] = np.clip(1 / np.median(ratios[names == name]), 0.8, 1.25)
        factors /= np.median(factors)
    return {schedule: Counts(*(float(f"{cost:.2g}") for cost in each)) for schedule, each in costs.items()}


def losses(samples: list[Sample], costs: dict[str, Counts]) -> list[float]:
    """For each case, the time of the variant with the least cost over that of the fastest."""
    found = []
    for name in dict.fromkeys(sample.case for sample in samples):
        own = [sample for sample in samples if sample.case == name]
        cheapest = min(own, key=lambda s: float(np.dot(s.counts, costs[s.schedule])) * (1 + 1 / s.groups))
        found.append(cheapest.nanoseconds / min(sample.nanoseconds for sample in own))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--drawn", type=int, default=4, help="variants drawn at random, for each case and schedule")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="a file of earlier samples from this driver, which gains the new")
    options = parser.parse_args()
    random.seed(options.seed)
    has_earlier = options.json and options.json.exists()
    samples = [Sample(*fields) for fields in json.loads(options.json.read_text())] if has_earlier else []
    for name, case in cases(options.seed, options.cases):
        samples += measure(name, case, options.drawn)
        if options.json:
            options.json.write_text(json.dumps(samples))
    costs = fit(samples, heuristics_for(sk.default_device().target))
    for schedule, each in costs.items():
        print(f'"{schedule}": Counts{tuple(each)},')
    lost = losses(samples, costs)
    print(
        f"Over {len(lost)} cases and {len(samples)} variants, the cheapest takes "
        f"{statistics.geometric_mean(lost):.2f} times as long as the fastest, and at worst {max(lost):.2f}."
    )


if __name__ == "__main__":
    main()
