"""Shows how time and temporary memory grow at ten times the size, beside how the work does."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import Contender, check, figure, jitted, race, table

import spvkit as sk


class Case(NamedTuple):
    function: Callable[[Any, Any], Any]
    """Of the namespace and a vector of numbers from 0 to 1."""
    work: Callable[[int], float] = float
    size: int = 400_000


def _positions(xp: Any, x: Any) -> Any:
    return xp.astype(x * (len(x) - 1), xp.int32)


def _scatter_add(xp: Any, x: Any) -> Any:
    return (
        sk.scatter_add(sk.zeros_like(x), _positions(sk, x), x)
        if xp is sk
        else np.bincount(_positions(np, x), x, len(x))
    )


def _attention(xp: Any, x: Any) -> Any:
    rows = xp.reshape(x, (1, -1, 32))
    if xp is sk:
        return sk.nn.attention(rows, rows, rows)
    weights = np.exp(rows @ rows.mT / math.sqrt(32))
    return weights @ rows / weights.sum(-1, keepdims=True)


def _n_log_n(size: int) -> float:
    return size * math.log(size)


CASES = {
    "elementwise": Case(lambda xp, x: xp.exp(x) * x + 1),
    "sum": Case(lambda xp, x: xp.sum(x)),
    "cumulative sum": Case(lambda xp, x: xp.cumsum(x, dtype=xp.float32 if xp is sk else xp.float64)),
    "gather": Case(lambda xp, x: x[_positions(xp, x)]),
    "scatter-add": Case(_scatter_add),
    "sort": Case(lambda xp, x: xp.sort(x), _n_log_n, 100_000),
    "FFT": Case(lambda xp, x: xp.abs(xp.fft.fft(x - 0.5)), _n_log_n, 100_000),
    "matmul, more rows": Case(
        lambda xp, x: xp.reshape(x, (-1, 200)) @ xp.reshape(x[:40_000], (200, 200)), size=200_000
    ),
    "attention, longer": Case(_attention, lambda size: size**2, 32 * 400),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, rows = parser.parse_args().rounds, []
    for name, (function, work, size) in CASES.items():
        contenders, on_host, memory = {}, {}, []

        def on_device(x: Any, function: Any = function) -> Any:
            return function(sk, x)

        for length in (size, 10 * size):
            host = np.random.default_rng(0).random(length, np.float32)
            contenders[length] = check(name, jitted(on_device, host), function(np, host))
            on_host[length] = Contender(partial(function, np, host), partial(function, np, host))
            memory.append(host.nbytes + sum(sk.jit(on_device).compile(host)._compiled.plan.buffers))
        usual, large = race(contenders, rounds).values()
        host_usual, host_large = race(on_host, rounds).values()
        growth = work(10 * size) / work(size), large / usual, memory[1] / memory[0], host_large / host_usual
        rows.append([name, f"{size:,}", figure(usual * 1e3), figure(large * 1e3), *map(figure, growth)])
    print(f"{sk.default_device().name}\n")
    print(
        table(
            [
                "Work",
                "Elements",
                "Milliseconds",
                "At ten times",
                "Work grew",
                "Time grew",
                "Memory grew",
                "NumPy's time grew",
            ],
            rows,
        )
    )


if __name__ == "__main__":
    main()
