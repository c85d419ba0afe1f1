"""Finds the fastest of several ways to do one piece of work, and remembers it for this device and driver."""

from __future__ import annotations

import logging
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.base.dtypes import as_dtype
from spvkit.base.errors import CompileError, DeviceError
from spvkit.base.progress import progress_bar
from spvkit.runtime.device import Device
from spvkit.runtime.disk_cache import cached

_ROUNDS = 5
_SAMPLE_SECONDS = 0.005
"""Work that takes less is repeated, so that the wait does not drown it."""
_HOPELESS = 2.0
_NOISE = 1.03
"""The first candidate stays unless another beats it by this much."""

_log = logging.getLogger("spvkit.tuning")


class Runner(NamedTuple):
    launch: Callable[[], object]
    """Does the work without waiting."""
    results: Sequence[np.ndarray[Any, Any]]
    """Of one launch on fresh data."""


def winner(device: Device, work: str, search: Callable[[], str]) -> str:
    """`work` names everything else that the answer depends on."""
    return cached(repr(("tuned", device.name, device.driver_version, work)), lambda: search().encode()).decode()


def fastest(
    name: str, device: Device, reference: Callable[[], Runner], candidates: Mapping[str, Callable[[], Runner]]
) -> str:
    """Leaves out those that the device cannot run, and with a warning, those whose results are not the reference's."""
    launches: dict[str, Callable[[], object]] = {}
    with progress_bar(f"tuning {name}", "steps") as progress:
        progress(0, total := len(candidates) + _ROUNDS)
        expected = reference().results
        for done, (label, prepare) in enumerate(candidates.items(), 1):
            try:
                launch, results = prepare()
            except (CompileError, DeviceError) as refusal:
                _log.info("%s with %s is left out: %s", name, label, refusal.message)
            else:
                if all(map(_agree, results, expected)):
                    launches[label] = launch
                else:
                    warnings.warn(f"{name} gives other results with {label}, which is left out", stacklevel=2)
            progress(done, total)
        first = next(iter(candidates))
        times = dict.fromkeys(launches, np.inf)
        for done in range(_ROUNDS):
            # Round robin, so that a slow spell of the machine falls on all of them.
            for label in [label for label in times if times[label] <= _HOPELESS * min(times.values())]:
                times[label] = min(times[label], _seconds(launches[label], device))
            progress(len(candidates) + done + 1, total)
    best = min(times, key=lambda label: times[label] / (_NOISE if label == first else 1), default=first)
    for label, seconds in times.items():
        _log.info("%s with %s: %.3f ms%s", name, label, seconds * 1e3, ", kept" * (label == best))
    return best


def _seconds(launch: Callable[[], object], device: Device) -> float:
    repeats = 1
    while True:
        start = time.perf_counter()
        for _ in range(repeats):
            launch()
        device.synchronize()
        if (elapsed := time.perf_counter() - start) >= _SAMPLE_SECONDS:
            return elapsed / repeats
        repeats *= 4


def _agree(actual: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> bool:
    """Floats may have been summed in another order."""
    part = None if expected.dtype.names else as_dtype(expected.dtype).part
    if part is None or part.format is None:
        return actual.tobytes() == expected.tobytes()
    actual, expected = actual.astype(complex), expected.astype(complex)
    share = 2.0 ** -(part.format.mantissa_bits // 2)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(actual, expected, rtol=share, atol=share * scale, equal_nan=True))
