"""NumPy on the host, which shows how far a software driver is from a CPU library."""

from __future__ import annotations

from functools import partial

from harness import Contender
from workloads import MODELS, Workload, on_host, repeats


def prepare(workload: Workload) -> Contender:
    if workload.kind in MODELS:
        raise NotImplementedError("it does not load models")
    once = partial(on_host, workload.kind, *workload.arrays)
    return Contender(lambda: [once() for _ in repeats(workload)], once)
