"""Times `kernel.check` on a million invocations of some small kernels, and measures the memory that it takes.

python tools/bench/checker.py
"""

from __future__ import annotations

import sys
import timeit
import tracemalloc
from functools import partial

import numpy as np

import spvkit as sk
from spvkit import lang as sl

INVOCATIONS = 1 << 20
BUDGET = 2.0


@sk.kernel
def scale_in_place(x, out):
    i = sl.global_id(0)
    if i < len(x):
        out[i] += 2 * x[i]


@sk.kernel
def tree_sums(x, out):
    tile = sl.shared(64, sk.float32)
    lane, half = sl.local_id(0), 32
    tile[lane] = x[sl.global_id(0)]
    while half > 0:
        sl.barrier()
        if lane < half:
            tile[lane] += tile[lane + half]
        half //= 2
    if lane == 0:
        out[sl.group_id(0)] = tile[0]


@sk.kernel
def histogram(x, out):
    sl.atomic_add(out, int(x[sl.global_id(0)] * 256), 1)


@sk.kernel
def uneven_loops(x, out):
    value, iterations = x[sl.global_id(0)], 0
    while value < 1 and iterations < 100:
        value, iterations = value * 1.1, iterations + 1
    out[sl.global_id(0)] = iterations


def main() -> int:
    x = np.random.default_rng(0).random(INVOCATIONS, np.float32)
    slowest = 0.0
    for kernel in (scale_in_place, tree_sums, histogram, uneven_loops):
        check = partial(kernel.check, x, np.zeros_like(x), threads=INVOCATIONS)
        seconds = min(timeit.repeat(check, number=1, repeat=3))
        tracemalloc.start()
        check()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{kernel.name:<16}{seconds:>6.2f} s{peak / 2**20:>6.0f} MiB", flush=True)
        slowest = max(slowest, seconds)
    print(f"{'ok  ' if slowest <= BUDGET else 'MISS'} the slowest, in seconds: {slowest:.2f} (budget {BUDGET})")
    return int(slowest > BUDGET)


if __name__ == "__main__":
    sys.exit(main())
