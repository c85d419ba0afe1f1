"""What dividing a long launch costs, and how long its submissions take. One piece alternates with many."""

from __future__ import annotations

import time
from itertools import pairwise
from typing import Any

import numpy as np
from harness import Contender, figure, race, table

import spvkit as sk
from spvkit import lang as sl
from spvkit.vulkan import batch


@sk.kernel
def iterate(x: sl.Buffer[sk.float32], out: sl.Buffer[sk.float32], steps: int) -> None:
    value = x[sl.global_id(0)]
    for _ in range(steps):
        value = 3.2 * value * (1 - value)
    out[sl.global_id(0)] = value


def main() -> None:
    random, ends, learn = np.random.default_rng(0), [], batch.Batch.learn

    def noted(self: batch.Batch, now: float, previous_end: float) -> None:
        ends.append(now)
        learn(self, now, previous_end)

    batch.Batch.learn = noted  # type: ignore[method-assign]
    a, x = sk.asarray(random.random((2560, 2560), np.float32)), sk.asarray(random.random(1 << 20, np.float32))
    wide, out = sk.asarray(random.random(1 << 23)), sk.empty_like(x)
    matmul, sine = sk.jit(sk.matmul), sk.jit(sk.sin)
    cases = {
        "matmul 2560³": lambda: matmul(a, a),
        "sin of 8M float64": lambda: sine(wide),
        "a kernel with a loop of 3,000": lambda: (iterate(x, out, 3000, threads=len(x)), out)[1],
    }
    queue, rows = sk.default_device().context._queue, []
    least = queue._least_piece

    def contender(call: Any, least_piece: int) -> Contender:
        def run() -> None:
            queue._least_piece = least_piece
            call()
            sk.synchronize()

        return Contender(run, lambda: (run(), np.asarray(call()))[1])

    for name, call in cases.items():
        divided, whole = contender(call, least), contender(call, 1 << 40)
        ends.clear()
        divided.run()
        first = max((later - earlier for earlier, later in pairwise(ends)), default=0)
        if not np.array_equal(divided.fetch(), whole.fetch()):
            raise SystemExit(f"{name} gives another result in pieces")
        times = race({"divided": divided, "whole": whole}, 15, min)
        ends[:] = [time.perf_counter()]
        divided.run()
        pieces = [later - earlier for earlier, later in pairwise(ends)]
        cost = f"{times['divided'] / times['whole'] - 1:.1%}"
        rows.append([name, figure(times["whole"]), str(len(pieces)), figure(max(pieces)), figure(first), cost])
    print(table([sk.default_device().name, "Seconds", "Pieces", "Longest", "In the first call", "Cost"], rows))


if __name__ == "__main__":
    main()
