"""What a change costs: this tree's times over another commit's, in alternation, with every result checked."""

from __future__ import annotations

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import first_call
import workloads
from harness import check, figure, race, table
from peer_process import PeerProcess

_ROOT = Path(__file__).resolve().parents[2]


def workload_times(trees: list[Path], rounds: int) -> Iterator[tuple[str, list[float]]]:
    for workload in workloads.HEADLINE:
        with ExitStack() as stack:
            contenders = {}
            for tree in trees:
                # A spawned process takes this one's path.
                with patch.object(sys, "path", [str(tree), *sys.path]):
                    stack.callback((process := PeerProcess("peer_spvkit", workload)).close)
                contenders[tree] = check(f"{workload.name} in {tree}", process.contender, workload.expected)
            yield f"{workload.name}, ms", [1e3 * time for time in race(contenders, rounds).values()]


def latencies(trees: list[Path], rounds: int, is_jitted: bool) -> Iterator[tuple[str, list[float]]]:
    runs: dict[Path, list[dict[str, float]]] = {tree: [] for tree in trees}
    for tree in trees * rounds:
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, PYTHONPATH=str(tree)):
            runs[tree].append(first_call.in_new_process(cache, is_jitted))
    what = "jitted function" if is_jitted else "kernel"
    for name, key, scale in (f"a small {what}'s first call, ms", "first", 1e3), ("its later calls, µs", "launch", 1e6):
        yield name, [scale * statistics.median(run[key] for run in own) for own in runs.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=15, help="timed runs of each tree")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "-C", _ROOT, "archive", options.commit, "spvkit"])
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        trees = [Path(other), _ROOT]
        for tree in trees:
            # As in an install, no import compiles its source.
            compileall.compile_dir(tree / "spvkit", quiet=1)
        work = list(workload_times(trees, options.rounds))
        rows = [*work, *latencies(trees, options.rounds, False), *latencies(trees, options.rounds, True)]
    cells = ([name, figure(old), figure(new), f"{new / old:.2f}"] for name, (old, new) in rows)
    mean = statistics.geometric_mean(new / old for _, (old, new) in work)
    print(table(["", options.commit, "This tree", "Ratio"], cells))
    print(f"\nThe geometric mean of the {len(work)} workloads' ratios is {mean:.3f}.")


if __name__ == "__main__":
    main()
