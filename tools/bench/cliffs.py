"""Times awkward shapes beside what the driver's peaks and the headline shapes predict for them.

The prediction is the longer of two times: the arithmetic at the rate of a 512³ matmul, and the bytes at the rate of
a copy. `--cpu` counts the process's CPU time, which a busy machine disturbs less.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from harness import Contender, check, figure, jitted, race, table
from peaks import PeakProbes

import spvkit as sk


class Case(NamedTuple):
    function: Callable[..., Any]
    """Of the namespace and the operands."""
    shapes: list[tuple[int, ...]]
    operations: int


def product(*sizes: int, flips: str = "") -> Case:
    *batch, m, k, n = sizes
    shapes = [(*batch, *(k, m)) if "a" in flips else (*batch, m, k), (*batch, *((n, k) if "b" in flips else (k, n)))]
    return Case(lambda xp, a, b: (a.mT if "a" in flips else a) @ (b.mT if "b" in flips else b), shapes, 2 * prod(sizes))


def convolution(channels: int, features: int, side: int, size: int, stride: int = 1, groups: int = 1) -> Case:
    def function(xp: Any, x: Any, w: Any) -> Any:
        if xp is sk:
            return sk.nn.conv2d(x, w, stride=stride, padding=size // 2, groups=groups)
        padded = np.pad(x[0], [(0, 0), *[(size // 2,) * 2] * 2])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
        grouped = windows.reshape(groups, -1, *windows.shape[1:]), w.reshape(groups, -1, *w.shape[1:])
        return np.einsum("gchwij,gfcij->gfhw", *grouped, optimize=True)

    weights = features, channels // groups, size, size
    return Case(function, [(1, channels, side, side), weights], 2 * prod(weights) * (side // stride) ** 2)


def reduction(shape: tuple[int, ...], axis: Any) -> Case:
    return Case(lambda xp, x: xp.sum(x, axis=axis), [shape], prod(shape))


HEADLINE = "matmul 512³"
CASES = {
    HEADLINE: product(512, 512, 512),
    "odd, 500x700x300": product(500, 700, 300),
    "odd, 333x517x771": product(333, 517, 771),
    "skinny, 8x2048x2048": product(8, 2048, 2048),
    "skinny, 2048x2048x8": product(2048, 2048, 8),
    "shallow, 2048x16x2048": product(2048, 16, 2048),
    "deep, 64x32768x64": product(64, 32768, 64),
    "batched, 16 of 128³": product(16, 128, 128, 128),
    "batched, 512 of 32³": product(512, 32, 32, 32),
    "AᵀB, 512³": product(512, 512, 512, flips="a"),
    "ABᵀ, 512³": product(512, 512, 512, flips="b"),
    "matrix times vector, 2048²": product(2048, 2048, 1),
    "vector times matrix, 2048²": product(1, 2048, 2048),
    "depthwise 3x3, 128 x 112²": convolution(128, 128, 112, 3, groups=128),
    "conv 1x1, 256 to 128, 56²": convolution(256, 128, 56, 1),
    "conv 3x3, stride 2, 64 to 128, 56²": convolution(64, 128, 56, 3, stride=2),
    "sum of rows, 2048²": reduction((2048, 2048), 1),
    "sum of columns, 2048²": reduction((2048, 2048), 0),
    "sum of short rows, 1M x 4": reduction((1 << 20, 4), 1),
    "sum of few columns, 1M x 4": reduction((1 << 20, 4), 0),
    "sum of the middle axis, 160³": reduction((160, 160, 160), 1),
    "sum of the outer axes, 160³": reduction((160, 160, 160), (0, 2)),
    "transposing copy, 2048²": Case(lambda xp, x: x.T.copy(), [(2048, 2048)], 0),
}


def in_cpu_time(contender: Contender) -> Contender:
    def run() -> float:
        start = time.process_time()
        contender.run()
        return time.process_time() - start

    return contender._replace(run=run, times_itself=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose names have one of these")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    probes, contenders, traffic = PeakProbes(), {}, {}
    for name, (function, shapes, _) in CASES.items():
        if name == HEADLINE or any(word in name for word in options.words or [""]):
            arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
            expected = function(np, *(array.astype(np.float64) for array in arrays))
            on_device = jitted(lambda *operands, function=function: function(sk, *operands), *arrays)
            contenders[name] = check(name, on_device, expected)
            traffic[name] = 4 * (expected.size + sum(array.size for array in arrays))
    every = contenders | probes.contenders
    times = race({key: in_cpu_time(each) if options.cpu else each for key, each in every.items()}, options.rounds)
    peaks = probes.peaks(times)
    reached = peaks._replace(operations=CASES[HEADLINE].operations / times[HEADLINE])
    rows = []
    for name in contenders:
        operations, time_taken = CASES[name].operations, times[name]
        rates = (figure(amount / time_taken / 1e9) for amount in (operations, traffic[name]))
        rows.append(
            [name, figure(time_taken * 1e3), *rates, f"{reached.seconds(operations, traffic[name]) / time_taken:.0%}"]
        )
    print(f"{sk.default_device().name}. Its peaks are {peaks}.\n")
    print(table(["Work", "Milliseconds", "GFLOP/s", "GB/s", "Of the prediction"], rows))


if __name__ == "__main__":
    main()
