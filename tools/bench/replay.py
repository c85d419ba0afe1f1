"""The Python time of a warm call of a plan with hundreds of dispatches."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import spvkit as sk

_LAYERS, _CALLS = 150, 60


@sk.jit
def _network(x: sk.Array, weights: list[sk.Array], scale: float) -> sk.Array:
    x = x * scale
    for w in weights:
        x = sk.nn.softmax(x @ w)
    return x


def _microseconds(call: Callable[[int], Any]) -> float:
    """The median of this thread's own time. The device is idle at each start, so no call waits."""
    times = []
    for number in range(_CALLS):
        start = time.thread_time()
        call(number)
        times.append(time.thread_time() - start)
        sk.synchronize()
    return 1e6 * sorted(times)[_CALLS // 2]


def main() -> None:
    weights = [sk.eye(16) for _ in range(_LAYERS)]
    inputs, kept = [sk.ones((4, 16)) for _ in range(_CALLS)], []
    with sk.profile() as profile:
        _network(inputs[0], weights, 1.0)
    print(f"On {sk.default_device().name}, {len(profile.launches)} dispatches.\n\n| Call | µs |\n|---|---:|")
    for name, call in {
        "The same arguments": lambda n: _network(inputs[0], weights, 1.0),
        "A new array and number, and results that are kept": lambda n: kept.append(_network(inputs[n], weights, n / 2)),
    }.items():
        print(f"| {name} | {_microseconds(call):,.0f} |")


if __name__ == "__main__":
    main()
