"""Times float32 matmul beside IREE's Vulkan back end on the same driver, and beside NumPy on the host."""

from __future__ import annotations

import argparse
import math
from functools import partial
from typing import Any

import numpy as np
from harness import Contender, check, race, show_drivers_to_peers
from peer_process import PeerProcess

import spvkit as sk

SHAPES = ["512x512x512", "1024x1024x1024", "500x700x300", "333x517x771", "16x128x128x128"]


def shape(text: str) -> tuple[int, ...]:
    sizes = tuple(map(int, text.split("x")))
    if len(sizes) not in (3, 4) or min(sizes) < 1:
        raise ValueError(text)
    return sizes


def spvkit_matmul(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> Contender:
    product = sk.jit(lambda x, y: x @ y)
    x, y = sk.asarray(a), sk.asarray(b)
    return Contender(lambda: (product(x, y), sk.synchronize()), lambda: np.asarray(product(x, y)))


def compare(shapes: list[tuple[int, ...]], rounds: int, iree: PeerProcess | None) -> None:
    on_device, on_host = {}, {}
    for sizes in shapes:
        *batch, m, k, n = sizes
        random = np.random.default_rng(0)
        a, b = (random.standard_normal((*batch, *size), np.float32) for size in ((m, k), (k, n)))
        expected = a.astype(np.float64) @ b
        on_device[sizes, "spvkit"] = check("spvkit", spvkit_matmul(a, b), expected)
        if iree:
            on_device[sizes, "IREE"] = check("IREE", iree.contender("matmul", a, b), expected)
        on_host[sizes, "NumPy"] = Contender(partial(np.matmul, a, b), partial(np.matmul, a, b))
    # NumPy runs apart: its threads go on spinning for a while, on the cores that a software driver needs.
    times = race(on_device, rounds) | race(on_host, rounds)
    rates = {key: 2 * math.prod(key[0]) / seconds / 1e9 for key, seconds in times.items()}
    print(f"{sk.default_device().name}; median GFLOP/s\n")
    print("| M x K x N | spvkit | IREE | Ratio | Share of the first row | NumPy on the host |\n" + "|---" * 6 + "|")
    for sizes in shapes:
        own = rates[sizes, "spvkit"]
        peer = f"{rates[sizes, 'IREE']:.1f} | {own / rates[sizes, 'IREE']:.1f}" if iree else "- | -"
        share = own / rates[shapes[0], "spvkit"]
        print(f"| {' x '.join(map(str, sizes))} | {own:.1f} | {peer} | {share:.0%} | {rates[sizes, 'NumPy']:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", type=shape, default=list(map(shape, SHAPES)), metavar="[Bx]MxKxN")
    parser.add_argument("--rounds", type=int, default=15, help="timed runs of each product")
    parser.add_argument("--no-peer", action="store_true", help="leave IREE out")
    options = parser.parse_args()
    device, iree = sk.default_device(), None
    if not options.no_peer:
        from peer_iree import Iree

        show_drivers_to_peers()
        iree = PeerProcess(Iree, device.name)
    try:
        compare(options.shapes, options.rounds, iree)
    finally:
        if iree:
            iree.close()


if __name__ == "__main__":
    main()
