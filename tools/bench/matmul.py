"""Times float32 matmul beside IREE's Vulkan back end on the same driver, and beside NumPy on the host."""

from __future__ import annotations

import argparse
import math
from typing import Any

import numpy as np
from harness import Contender, race, show_drivers_to_peers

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", type=shape, default=list(map(shape, SHAPES)), metavar="[Bx]MxKxN")
    parser.add_argument("--seconds", type=float, default=5, help="of timing for each shape")
    parser.add_argument("--no-peer", action="store_true", help="leave IREE out")
    options = parser.parse_args()
    device, iree = sk.default_device(), None
    if not options.no_peer:
        from peer_iree import Iree

        show_drivers_to_peers()
        iree = Iree(device.name)
    print(f"{device.name}; median GFLOP/s\n")
    print(
        "| M x K x N | spvkit | IREE | Ratio | Share of the first shape's rate | NumPy on the host |\n"
        + "|---" * 6
        + "|"
    )
    first = None
    for *batch, m, k, n in options.shapes:
        random = np.random.default_rng(0)
        a, b = (random.standard_normal((*batch, *size), np.float32) for size in ((m, k), (k, n)))
        expected = a.astype(np.float64) @ b
        times = race(
            {"spvkit": spvkit_matmul(a, b)} | ({"IREE": iree.matmul(a, b)} if iree else {}), expected, options.seconds
        )
        # Apart from the others: BLAS threads go on spinning for a while, on the cores that a software driver needs.
        times |= race({"NumPy": Contender(lambda a=a, b=b: a @ b, lambda a=a, b=b: a @ b)}, expected, 0.5)
        rates = {name: 2 * math.prod((*batch, m, k, n)) / seconds / 1e9 for name, seconds in times.items()}
        own, first = rates["spvkit"], first or rates["spvkit"]
        peer = f"{rates['IREE']:.1f} | {own / rates['IREE']:.1f}" if iree else "- | -"
        name = " x ".join(map(str, (*batch, m, k, n)))
        print(f"| {name} | {own:.1f} | {peer} | {own / first:.0%} | {rates['NumPy']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
