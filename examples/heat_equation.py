"""Heat spreading through an insulated plate. The same functions run under NumPy and under spvkit.

python examples/heat_equation.py [picture.bmp]
"""

import argparse
import struct
import tempfile
import timeit
from pathlib import Path

import numpy as np

import spvkit as sk

SIDE, STEPS = 256, 300
RATE = 0.2  # The explicit scheme is stable up to 0.25.


def first_heat(xp):
    """A hot ring, and a hot bar across it."""
    x, y = xp.meshgrid(xp.arange(SIDE) - SIDE // 2, xp.arange(SIDE) - SIDE // 2)
    is_hot = (abs(x**2 + y**2 - 80**2) < 1200) | ((abs(x - y) < 12) & (abs(x + y) < 220))
    return is_hot.astype(xp.float32)


def step(xp, heat):
    around = xp.pad(heat, 1, mode="edge")
    return heat + RATE * (around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:] - 4 * heat)


def simulate(xp, advance):
    heat = first_heat(xp)
    for _ in range(STEPS):
        heat = advance(xp, heat)
    return np.asarray(heat)


def bitmap(heat):
    """From black through red and yellow to white. The format wants blue first, and the bottom row first."""
    pixels = (255 * np.clip(3 * heat[::-1, :, None] / heat.max() - [2, 1, 0], 0, 1)).astype(np.uint8)
    return struct.pack("<2sI4xI IiiHH24x", b"BM", 54 + pixels.size, 54, 40, SIDE, SIDE, 1, 24) + pixels.tobytes()


def main():
    parser = argparse.ArgumentParser(description="Solves the heat equation on a plate, and draws the result.")
    parser.add_argument("picture", nargs="?", type=Path, help="the BMP file to write; by default a temporary one")
    picture = parser.parse_args().picture or Path(tempfile.mkdtemp(), "heat.bmp")
    fused_step = sk.jit(step, static_argnames="xp")
    heat = simulate(sk, fused_step)
    np.testing.assert_allclose(heat, simulate(np, step), atol=1e-5)
    seconds = timeit.timeit(lambda: simulate(sk, fused_step), number=1)
    try:
        picture.write_bytes(bitmap(heat))
    except OSError as problem:
        parser.error(f"cannot write {picture}: {problem.strerror}")
    print(f"Took {STEPS} steps in {seconds * 1e3:.2f} ms on {sk.default_device().name}")
    print(f"Drew {picture}; the heat matches NumPy")


if __name__ == "__main__":
    main()
