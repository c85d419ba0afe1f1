"""Cleans a picture in the frequency domain: a notch takes out stripes, and a Gaussian takes out grain.

Stripes that cover every pixel are a single spike in the spectrum. The picture's sides need not be powers of two: its
height here is a prime.

    python examples/fft_filter.py [picture.pgm]
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np

import spvkit as sk

HEIGHT, WIDTH = 251, 360
STRIPES = 20 / HEIGHT, 33 / WIDTH  # In cycles a pixel, down and across.


def clean(xp, picture, blur):
    """`xp` is spvkit or NumPy. `blur` is the Gaussian's width in pixels."""
    down, across = xp.fft.fftfreq(HEIGHT)[:, None], xp.fft.rfftfreq(WIDTH)
    gaussian = xp.exp(-2 * (xp.pi * blur) ** 2 * (down**2 + across**2))
    notch = xp.hypot(down - STRIPES[0], across - STRIPES[1]) > 0.005
    return xp.fft.irfft2(xp.fft.rfft2(picture) * (gaussian * notch), picture.shape)


def pictures():
    """Rings on a ramp, and the same with stripes and grain."""
    y, x = np.indices((HEIGHT, WIDTH))
    original = 0.25 + 0.25 * x / WIDTH + 0.3 * (np.hypot(y - HEIGHT / 2, x - WIDTH / 2) // 30 % 2)
    stripes = 0.2 * np.sin(2 * np.pi * (STRIPES[0] * y + STRIPES[1] * x))
    return original, (original + stripes + np.random.default_rng(0).normal(0, 0.1, x.shape)).astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description="Filters a picture with the FFT.")
    parser.add_argument("picture", nargs="?", type=Path, help="the PGM file to write; by default a temporary one")
    path = parser.parse_args().picture or Path(tempfile.mkdtemp(), "filtered.pgm")
    original, spoiled = pictures()
    on_device, jitted = sk.asarray(spoiled), sk.jit(lambda picture, blur: clean(sk, picture, blur))

    def run():
        return np.asarray(jitted(on_device, 1.2))

    np.testing.assert_allclose(cleaned := run(), clean(np, spoiled, 1.2), atol=1e-5)
    seconds = min(timeit.repeat(run, number=1, repeat=3))
    pixels = (255 * np.hstack([spoiled, cleaned]).clip(0, 1)).astype(np.uint8)
    try:
        path.write_bytes(f"P5 {2 * WIDTH} {HEIGHT} 255\n".encode() + pixels.tobytes())
    except OSError as problem:
        parser.error(f"cannot write {path}: {problem.strerror}")
    print(f"Filtered in {seconds * 1e3:.2f} ms on {sk.default_device().name}; {path} shows before and after")
    before, after = np.std(spoiled - original), np.std(cleaned - original)
    print(f"The result matches NumPy. The error fell from {before:.3f} to {after:.3f}")


if __name__ == "__main__":
    main()
