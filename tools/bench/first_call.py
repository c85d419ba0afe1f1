"""Times the first call of a small kernel or jitted function, and its later ones, each in fresh processes.

    python tools/bench/first_call.py [--runs 9] [--jit]

The first call counts from the decorator to the result on the host, after the imports and with the device open.
A later launch counts only the time that the call takes in Python; the device runs it afterwards.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

LAUNCHES = 50
"""Few enough for one command buffer, so that no launch waits for the device."""


def measure(is_jitted: bool) -> dict[str, object]:
    import numpy as np

    begun = time.perf_counter()
    import spvkit as sk
    from spvkit import lang as sl

    kernel, jit, host = sk.kernel, sk.jit, np.arange(64, dtype=np.float32)
    x, y = sk.asarray(host), sk.asarray(host)
    sk.synchronize()

    started = time.perf_counter()
    setup = started - begun

    def saxpy(a: float, x: sl.Buffer[sk.float32], y: sl.Buffer[sk.float32]) -> None:
        i = sl.global_id(0)
        if i < len(x):
            y[i] = a * x[i] + y[i]

    launch: Callable[..., Any] = jit(lambda a, x, y: a * x + y) if is_jitted else partial(kernel(saxpy), threads=64)
    returned = launch(2.0, x, y)
    result = np.asarray(returned if is_jitted else y)
    first = time.perf_counter() - started
    np.testing.assert_array_equal(result, 3 * host)

    launches = []
    for _ in range(30):
        started = time.perf_counter()
        for _ in range(LAUNCHES):
            launch(2.0, x, y)
        launches.append((time.perf_counter() - started) / LAUNCHES)
        sk.synchronize()
    return {"device": sk.default_device().name, "setup": setup, "first": first, "launch": statistics.median(launches)}


def in_new_process(cache: str, is_jitted: bool) -> dict[str, float]:
    command, environment = (
        [sys.executable, __file__, "--once", *["--jit"] * is_jitted],
        os.environ | {"SPVKIT_CACHE_DIR": cache},
    )
    return dict(json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=9, help="processes for each figure")
    parser.add_argument("--once", action="store_true", help="measure in this process, and print JSON")
    parser.add_argument("--jit", action="store_true", help="time a jitted function")
    options = parser.parse_args()
    if options.once:
        print(json.dumps(measure(options.jit)))
        return
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    cold, warm = [], []
    for _ in range(options.runs):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(in_new_process(cache, options.jit))
            warm.append(in_new_process(cache, options.jit))
    print(f"{cold[0]['device']}, median (least to greatest) of {options.runs} processes")
    for label, runs, key, scale, unit in (
        ("import, open the device", cold, "setup", 1e3, "ms"),
        ("first call, empty cache", cold, "first", 1e3, "ms"),
        ("first call, module on disk", warm, "first", 1e3, "ms"),
        ("later launch", cold, "launch", 1e6, "µs"),
    ):
        times = [run[key] * scale for run in runs]
        print(f"  {label:28}{statistics.median(times):6.1f} {unit}  ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main()
