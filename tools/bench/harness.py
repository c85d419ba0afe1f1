"""What the benchmarks share: one driver for every contender, interleaved timing, and checked results."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spvkit.vulkan import discovery

_Key = TypeVar("_Key")


class Contender(NamedTuple):
    run: Callable[[], object]
    """Does the work once, and waits for it."""
    fetch: Callable[[], np.ndarray[Any, Any]]


def show_drivers_to_peers() -> None:
    """spvkit finds drivers that the system's loader does not know; a peer needs to be told of them."""
    if added := discovery.added_drivers():
        os.environ["VK_ADD_DRIVER_FILES"] = os.pathsep.join(str(driver.manifest) for driver in added)


def check(name: str, contender: Contender, expected: np.ndarray[Any, Any]) -> Contender:
    error = np.abs(contender.fetch() - expected).max() / np.abs(expected).max()
    if not error < 1e-4:
        raise SystemExit(f"{name} gave a wrong result: its largest error is {error:.1e} of the largest value")
    return contender


def race(contenders: Mapping[_Key, Contender], rounds: int) -> dict[_Key, float]:
    """Each one's median time. They take turns, so that a slow spell of the machine falls on all of them."""
    times: dict[_Key, list[float]] = {key: [] for key in contenders}
    for _ in range(rounds):
        for key, contender in contenders.items():
            start = time.perf_counter()
            contender.run()
            times[key].append(time.perf_counter() - start)
    return {key: statistics.median(samples) for key, samples in times.items()}
