"""Times spvkit beside its Vulkan peers on one driver, with every result checked, and beside the driver's peaks."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import workloads
from harness import Contender, error_of, figure, race, seconds, table
from peaks import PeakProbes, Peaks
from peer_process import PeerError, PeerProcess, use_only_the_default_driver
from workloads import Workload

import spvkit as sk

PEERS = {"iree": "IREE", "ncnn": "ncnn", "onnxruntime": "onnxruntime", "numba": "numba-vulkan", "taichi": "Taichi"}
_FAR_BEHIND = 3
"""A peer that takes this many times as long as the fastest peer is timed only once."""


class Outcome(NamedTuple):
    workload: Workload
    times: dict[str, float]
    peaks: Peaks

    @property
    def fastest_peer(self) -> str | None:
        return min(self.times.keys() & PEERS.keys(), key=self.times.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return self.times[self.fastest_peer] / self.times["spvkit"] if self.fastest_peer else None


def compare(workload: Workload, peers: list[str], probes: PeakProbes, rounds: int) -> Outcome:
    contenders: dict[Any, Contender] = {}
    times: dict[str, float] = {}
    expected = workload.expected
    with ExitStack() as stack:
        for name in ("spvkit", *peers, "numpy"):
            try:
                stack.callback((process := PeerProcess(f"peer_{name}", workload)).close)
                if not (error := error_of(process.contender, expected)) < (1e-4 if name == "spvkit" else 1e-3):
                    raise PeerError(f"its largest error is {error:.1e} of the largest value")
                contenders[name], times[name] = process.contender, seconds(process.contender)
            except PeerError as problem:
                print(f"{workload.name}: {name} is left out: {problem}", file=sys.stderr)
                if name == "spvkit":
                    raise SystemExit(1) from None
        best = min((times[name] for name in times if name in PEERS), default=0)
        close = {name: c for name, c in contenders.items() if name not in PEERS or times[name] < _FAR_BEHIND * best}
        raced = race(close | probes.contenders, rounds)
    return Outcome(workload, times | {name: raced[name] for name in close}, probes.peaks(raced))


def report(outcomes: list[Outcome], peers: list[str]) -> str:
    rows = []
    for outcome in outcomes:
        workload, times, peaks = outcome
        cells = [figure(times[name] * 1e3) if name in times else "-" for name in ("spvkit", *peers, "numpy")]
        share = peaks.seconds(workload.operations, workload.traffic) / times["spvkit"]
        ratio = f"{outcome.ratio:.1f}" if outcome.ratio else "-"
        rows.append([workload.name, *cells[:-1], ratio, f"{share:.0%}" * _is_headline(workload), cells[-1]])
    peaks = Peaks(*map(statistics.median, zip(*(outcome.peaks for outcome in outcomes), strict=True)))
    heading = ["Milliseconds", "spvkit", *map(PEERS.__getitem__, peers), "Ratio", "Of peak", "NumPy"]
    lines = [f"{sk.default_device().name}. Its peaks are {peaks}.", table(heading, rows)]
    if ratios := [o.ratio for o in outcomes if o.ratio and _is_headline(o.workload)]:
        lines.append(f"The geometric mean of the {len(ratios)} ratios is {statistics.geometric_mean(ratios):.1f}.")
    return "\n\n".join(lines)


def _is_headline(workload: Workload) -> bool:
    return workload not in workloads.TINY


def _workloads(text: str) -> list[Workload]:
    sizes = text.split("x")
    if len(sizes) == 3 and all(size.isdigit() and int(size) for size in sizes):
        return [workloads.matmul(*map(int, sizes))]
    if found := [each for each in (*workloads.HEADLINE, *workloads.TINY) if each.kind == text]:
        return found
    raise argparse.ArgumentTypeError(f"there is no workload {text!r}")


def main() -> None:
    kinds = ", ".join(dict.fromkeys(each.kind for each in (*workloads.HEADLINE, *workloads.TINY)))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=_workloads, help=f"of {kinds}, or a product's MxKxN")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=7, help="timed runs of each contender")
    parser.add_argument("--json", type=Path, help="also write the times there, for chart.py")
    options = parser.parse_args()
    use_only_the_default_driver()
    chosen = [each for group in options.workloads for each in group] or [*workloads.HEADLINE, *workloads.TINY]
    probes = PeakProbes()
    outcomes = []
    for workload in chosen:
        outcomes.append(compare(workload, options.peers, probes, options.rounds))
        print(f"{workload.name}: {outcomes[-1].times}", file=sys.stderr)
    print(report(outcomes, options.peers))
    if options.json:
        rows = [
            [o.workload.name, o.ratio, PEERS[o.fastest_peer]]
            for o in outcomes
            if o.fastest_peer and _is_headline(o.workload)
        ]
        target = sk.default_device().target
        driver = " ".join([target.driver, ".".join(map(str, target.driver_version[:2]))]).strip()
        options.json.write_text(json.dumps({"driver": driver, "rows": rows}))


if __name__ == "__main__":
    main()
