"""A picture of the Mandelbrot set: a grid in two dimensions, and a loop whose length differs for each pixel.

Array code has to step every pixel until the slowest is done. In a kernel each invocation leaves its own loop.

    python examples/mandelbrot.py [picture.png]
"""

import argparse
import struct
import tempfile
import timeit
import zlib
from pathlib import Path

import numpy as np

import spvkit as sk
from spvkit import lang as sl

WIDTH, HEIGHT, ITERATIONS = 768, 576, 100
LEFT, TOP, STEP = -2.25, -1.125, 1 / 256


@sl.func
def escape_time(real, imaginary, limit):
    x, y = 0.0, 0.0
    for iteration in range(limit):
        x, y = x * x - y * y + real, 2 * x * y + imaginary
        if x * x + y * y > 4:
            return iteration
    return limit


@sk.kernel(workgroup_size=(8, 8))
def draw(times: sl.Buffer[sk.int32, 2], limit: int):
    column, row = sl.global_id(0), sl.global_id(1)
    if row < times.shape[0] and column < times.shape[1]:
        times[row, column] = escape_time(LEFT + column * STEP, TOP + row * STEP, limit)


def draw_in_numpy():
    rows, columns = np.indices((HEIGHT, WIDTH))
    c = (LEFT + columns * STEP + 1j * (TOP + rows * STEP)).astype(np.complex64)
    z, times = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(ITERATIONS):
        z = np.where(abs(z) > 2, z, z * z + c)
        times += abs(z) <= 2
    return times


def png(times):
    glow = np.where(times < ITERATIONS, np.sqrt(times / ITERATIONS), 0)
    pixels = (255 * glow[..., None] ** np.array([1.0, 1.6, 0.5])).astype(np.uint8)
    lines = b"".join(b"\0" + row.tobytes() for row in pixels)
    chunks = b"IHDR" + struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(lines), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def main():
    parser = argparse.ArgumentParser(description="Draws the Mandelbrot set.")
    parser.add_argument("picture", nargs="?", type=Path, help="the PNG file to write; by default a temporary one")
    picture = parser.parse_args().picture or Path(tempfile.mkdtemp(), "mandelbrot.png")
    times = sk.empty((HEIGHT, WIDTH), sk.int32)

    def run():
        draw(times, ITERATIONS, threads=(WIDTH, HEIGHT))
        return np.asarray(times)

    # Near the set's edge the last bit of a rounding decides when a point escapes, so a few pixels may differ.
    np.testing.assert_array_less(0.999, agreeing := np.mean(run() == draw_in_numpy()))
    seconds = min(timeit.repeat(run, number=1, repeat=3))
    try:
        picture.write_bytes(png(run()))
    except OSError as problem:
        parser.error(f"cannot write {picture}: {problem.strerror}")
    print(f"Drew {picture} in {seconds * 1e3:.2f} ms on {sk.default_device().name}")
    print(f"The picture matches NumPy in {agreeing:.2%} of its pixels")


if __name__ == "__main__":
    main()
