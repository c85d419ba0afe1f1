"""Loads the default device in each way that it should stand, checks every result, and prints a table.

Usage: python tools/soak.py [--scale 0.1]        It reads memory figures from /proc, so it needs Linux.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import spvkit as sk
from spvkit import lang as sl

WORKERS = 8


@sk.kernel(workgroup_size=4)
def add_to(x: sl.Buffer[sk.int32], amount: int):
    x[sl.global_id(0)] += amount


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def require(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"wrong result: {what}")


def launches(scale: float) -> tuple[str, str]:
    tenth, stats = max(int(50_000 * scale), 1), sk.default_device().context.stats
    x, step, resident, before = sk.zeros(4, sk.int32), sk.jit(lambda x: x + 1), [], stats.submissions
    for _ in range(10):
        for _ in range(tenth):
            x = step(x)
            add_to(x, 1, groups=1)
        resident.append(resident_mib())
    require(x.tolist() == [20 * tenth] * 4, "launches")
    return f"{20 * tenth:,} launches with no wait", (
        f"{resident[0]:.1f} MiB resident after the first tenth and {resident[-1]:.1f} at the end; "
        f"{stats.submissions - before:,} submissions"
    )


def threads(scale: float) -> tuple[str, str]:
    iterations, shared = max(int(2000 * scale), 1), sk.zeros(4, sk.int32)

    def work(amount: int) -> bool:
        x = sk.zeros(4, sk.int32)
        for iteration in range(1, iterations + 1):
            x = x + amount
            add_to(shared, 1, groups=1)
            if iteration % 50 == 0 and int(x[0]) != iteration * amount:
                return False
        return True

    with ThreadPoolExecutor(WORKERS) as pool:
        require(all(pool.map(work, range(WORKERS))) and int(shared[0]) == WORKERS * iterations, "threads")
    return f"{WORKERS} threads on one device", f"{2 * WORKERS * iterations:,} launches, half of them on one array"


def live_arrays(scale: float) -> tuple[str, str]:
    count, stats = max(int(20_000 * scale), 1), sk.default_device().context.stats
    before = stats.device_allocations
    arrays = [sk.full(256, number) for number in range(count)]
    require(all((np.asarray(array) == number).all() for number, array in enumerate(arrays)), "live arrays")
    return f"{count:,} live arrays of 1 KiB", f"{stats.device_allocations - before} new allocations from the driver"


def freed_in_flight(scale: float) -> tuple[str, str]:
    sizes = (2 ** np.random.default_rng(0).uniform(2, 23, max(int(1000 * scale), 1))).astype(int).tolist()
    total, most = sk.zeros(4, sk.int32), 0.0
    for number, size in enumerate(sizes):
        total += sk.full(size, number)[:4]
        most = max(most, resident_mib())
    require(int(total[0]) == sum(range(len(sizes))), "arrays freed in flight")
    return (
        f"{len(sizes):,} arrays of up to 32 MiB, freed in flight",
        f"{4 * sum(sizes) / 2**20:,.0f} MiB in all; at most {most:,.0f} MiB resident",
    )


def compile_and_check(count: int) -> bool:
    host = np.arange(100, dtype=np.int32)
    results = [sk.jit(lambda x, factor=factor: x * factor + 1)(host) for factor in range(2, 2 + count)]
    return all((np.asarray(result) == host * factor + 1).all() for factor, result in enumerate(results, 2))


def processes(scale: float) -> tuple[str, str]:
    count = max(int(20 * scale), 1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPVKIT_CACHE_DIR"] = folder
        with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            require(all(pool.map(compile_and_check, [count] * WORKERS)), "processes")
        files = sum(path.is_file() for path in Path(folder).rglob("*"))
    return f"{WORKERS} processes on one empty cache", f"each runs the same {count} kernels; {files} files are left"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every count")
    scale = parser.parse_args().scale
    print(f"{sk.default_device().name}\n\n| Load | Result | Seconds |\n|---|---|---|")
    for load in (launches, threads, live_arrays, freed_in_flight, processes):
        start = time.perf_counter()
        what, figures = load(scale)
        print(f"| {what} | {figures} | {time.perf_counter() - start:.1f} |", flush=True)


if __name__ == "__main__":
    main()
