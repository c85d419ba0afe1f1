"""The most that the driver can compute, and the most that it can copy, each as the best of a few kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from harness import Contender, check, jitted, race

import spvkit as sk
from spvkit import lang as sl

_ITERATIONS = 256
_REPEATS = 8
"""Of the multiply-adds in one iteration, so that the loop itself costs little."""


class Peaks(NamedTuple):
    operations: float
    """In a second, counting a multiply-add as two."""
    traffic: float
    """Bytes read and written in a second."""

    def seconds(self, operations: int, traffic: int) -> float:
        """The least time for this work."""
        return max(operations / self.operations, traffic / self.traffic)

    def __str__(self) -> str:
        return f"{self.operations / 1e9:,.0f} GFLOP/s, and {self.traffic / 1e9:,.1f} GB/s for a copy"


@sk.kernel(check_bounds=False)
def _multiply_adds(scale: float, shift: float, out: sl.Buffer[sk.float32], chains: sl.Const[int]) -> None:
    values = [float(sl.local_id(0) + chain) for chain in range(chains)]
    for _ in range(_ITERATIONS):
        for _repeat in sl.static_range(_REPEATS):
            values = [sl.fma(value, scale, shift) for value in values]
    out[sl.global_id(0)] = sum(values)


class PeakProbes:
    """Contenders to race beside others, so that the peaks are of the same spell of the machine."""

    def __init__(self) -> None:
        threads, length = (1 << 13, 1 << 22) if sk.default_device().kind == "software" else (1 << 20, 1 << 25)
        self.contenders: dict[Any, Contender] = {}
        for chains in (8, 12):
            # Each chain comes to rest at shift / (1 - scale).
            contender = check("the arithmetic peak", _arithmetic(threads, chains), np.full(threads, 2.0 * chains))
            self.contenders["operations", 2 * threads * _ITERATIONS * _REPEATS * chains] = contender
        host = np.arange(length, dtype=np.float32)
        self.contenders["traffic", 2 * host.nbytes] = check("the copy peak", jitted(sk.copy, host), host)

    def peaks(self, times: Mapping[Any, float]) -> Peaks:
        rates = [(kind, amount / times[kind, amount]) for kind, amount in self.contenders]
        return Peaks(*(max(rate for kind, rate in rates if kind == wanted) for wanted in Peaks._fields))


def _arithmetic(threads: int, chains: int) -> Contender:
    out = sk.empty(threads)

    def run() -> None:
        _multiply_adds(0.5, 1.0, out, chains, threads=threads)
        sk.synchronize()

    return Contender(run, lambda: (run(), np.asarray(out))[1])


if __name__ == "__main__":
    probes = PeakProbes()
    print(f"{sk.default_device().name}: {probes.peaks(race(probes.contenders, 15))}")
