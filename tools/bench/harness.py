"""What the benchmarks share: one driver for every contender, interleaved timing, and checked results."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from spvkit.vulkan import discovery


class Contender(NamedTuple):
    run: Callable[[], object]
    """Does the work once, and waits for it."""
    fetch: Callable[[], np.ndarray[Any, Any]]


def show_drivers_to_peers() -> None:
    """spvkit finds drivers that the system's loader does not know; a peer needs to be told of them."""
    if added := discovery.added_drivers():
        os.environ["VK_ADD_DRIVER_FILES"] = os.pathsep.join(str(driver.manifest) for driver in added)


def race(contenders: Mapping[str, Contender], expected: np.ndarray[Any, Any], seconds: float) -> dict[str, float]:
    """Each one's median time. They take turns, so that a busy moment on the machine falls on all of them."""
    for name, contender in contenders.items():
        contender.run()
        error = np.abs(contender.fetch() - expected).max() / np.abs(expected).max()
        if not error < 1e-4:
            raise SystemExit(f"{name} gave a wrong result: its largest error is {error:.1e} of the largest value")
    times: dict[str, list[float]] = {name: [] for name in contenders}
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 5 or time.perf_counter() < deadline:
        rounds += 1
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender.run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}
