"""Bloom and tone mapping: a post-process chain of textures, a sampler, storage images and a uniform block.

The bright parts of an HDR picture are halved in size five times, and the levels are summed on the way back up. That is
the method of Jimenez, "Next generation post processing in Call of Duty: Advanced Warfare", with the filters of Bjørge,
"Bandwidth-efficient rendering". tools/bench/glsl has the same shaders in GLSL.

    python examples/bloom.py [picture.png]
"""

import argparse
import tempfile
import timeit
from itertools import pairwise
from pathlib import Path

import numpy as np

import spvkit as sk
from spvkit import lang as sl

WIDTH, HEIGHT, LEVELS = 512, 288, 5
THRESHOLD = 1.0
LOOK = {"tint": (1.0, 0.95, 0.9), "strength": 0.2, "exposure": 0.8}

# Each tap is an offset in the source's texels, and a weight.
CORNERS = (-1, -1), (1, -1), (-1, 1), (1, 1)
DOWN = ((0, 0, 1 / 2), *((x, y, 1 / 8) for x, y in CORNERS))
UP = (*((x / 2, y / 2, 1 / 6) for x, y in CORNERS), *((x, y, 1 / 12) for x, y in ((-1, 0), (1, 0), (0, -1), (0, 1))))

Look = np.dtype([("tint", "f4", 3), ("strength", "f4"), ("exposure", "f4")])
Hdr, Picture = sl.Image["rgba16_float", 2], sl.Image["rgba8_unorm", 2]
shader = sk.kernel(workgroup_size=(8, 8), fast_math=True)


@sl.func
def this_pixel(out):
    """And its centre, in texture coordinates."""
    pixel = sl.ivec2(sl.global_id(0), sl.global_id(1))
    return pixel, (sl.vec2(pixel) + 0.5) / sl.vec2(out.size)


@sl.func
def filtered(source, linear, uv, taps):
    texel = 1 / sl.vec2(source.size)
    return sum(weight * source.sample(linear, uv + sl.vec2(x, y) * texel).rgb for x, y, weight in taps)


@shader
def downsample(source: sl.Texture[2], linear: sl.Sampler, out: Hdr, threshold: float):
    pixel, uv = this_pixel(out)
    if all(pixel < out.size):
        out[pixel] = sl.vec4(max(filtered(source, linear, uv, DOWN) - threshold, 0), 1)


@shader
def upsample(source: sl.Texture[2], linear: sl.Sampler, out: Hdr):
    pixel, uv = this_pixel(out)
    if all(pixel < out.size):
        out[pixel] += sl.vec4(filtered(source, linear, uv, UP), 0)


@sl.func
def filmic(x):
    """Narkowicz's fit to the ACES curve."""
    return x * (2.51 * x + 0.03) / (x * (2.43 * x + 0.59) + 0.14)


@shader
def tone_map(scene: sl.Texture[2], glow: sl.Texture[2], linear: sl.Sampler, look: sl.Uniform[Look], out: Picture):
    pixel, uv = this_pixel(out)
    if all(pixel < out.size):
        color = scene.sample(linear, uv).rgb + look.strength * look.tint * glow.sample(linear, uv).rgb
        out[pixel] = sl.vec4(filmic(look.exposure * color) ** (1 / 2.2), 1)


def neon_rings():
    y, x = np.indices((HEIGHT, WIDTH))[..., None] / HEIGHT
    scene = (0.01 + 0.02 * ((x * 12 // 1 + y * 12 // 1) % 2)) * y * (0.6, 0.7, 1, 0) + (0, 0, 0, 1)
    for left, color in ((0.45, (16, 0.6, 1.5, 0)), (0.89, (0.5, 9, 3, 0)), (1.33, (0.8, 2.5, 24, 0))):
        scene += np.clip(2 - abs(np.hypot(x - left, y - 0.5) - 0.27) * HEIGHT, 0, 1) * color
    return scene.astype(np.float16)


def prepare():
    """A function that draws the picture."""
    scene, linear = sk.image(neon_rings(), "rgba16_float"), sk.Sampler(filter="linear", address="clamp")
    pyramid = sk.image(np.zeros((HEIGHT // 2, WIDTH // 2, 4), np.float16), "rgba16_float", levels=LEVELS)
    levels = [pyramid.level(level) for level in range(LEVELS)]
    out = sk.image(np.zeros((HEIGHT, WIDTH, 4), np.uint8), "rgba8_unorm")

    def draw():
        for large, small in pairwise([scene, *levels]):
            downsample(large, linear, small, threshold=THRESHOLD * (large is scene), threads=small.size)
        for small, large in pairwise(reversed(levels)):
            upsample(small, linear, large, threads=large.size)
        tone_map(scene, levels[0], linear, LOOK, out, threads=out.size)
        return out

    return draw


def bloom_in_numpy():
    def resampled(source, scale, taps):
        total = 0
        for *offsets, weight in taps:
            tap = source
            for axis, offset in zip((1, 0), offsets, strict=True):
                at = (np.arange(int(source.shape[axis] * scale)) + 0.5) / scale - 0.5 + offset
                low, high = (tap.take(np.floor(at).astype(int) + n, axis, mode="clip") for n in (0, 1))
                tap = low + (high - low) * np.expand_dims(at % 1, (1 - axis, 2))
            total += weight * tap
        return total

    scene = neon_rings()[..., :3].astype(np.float32)
    levels = [np.maximum(resampled(scene, 1 / 2, DOWN) - THRESHOLD, 0)]
    while len(levels) < LEVELS:
        levels.append(resampled(levels[-1], 1 / 2, DOWN))
    for small, large in pairwise(reversed(levels)):
        large += resampled(small, 2, UP)
    color = scene + LOOK["strength"] * np.array(LOOK["tint"]) * resampled(levels[0], 2, [(0, 0, 1)])
    return 255 * np.minimum(filmic(LOOK["exposure"] * color), 1) ** (1 / 2.2)


def main():
    parser = argparse.ArgumentParser(description="Adds bloom to an HDR picture, and maps its tones.")
    parser.add_argument("picture", nargs="?", type=Path, help="the PNG file to write; by default a temporary one")
    picture, draw = parser.parse_args().picture or Path(tempfile.mkdtemp(), "bloom.png"), prepare()

    np.testing.assert_allclose(np.asarray(out := draw())[..., :3], bloom_in_numpy(), atol=2)
    seconds = min(timeit.repeat(lambda: np.asarray(draw()), number=1, repeat=3))
    try:
        out.to_pillow().save(picture, "PNG")
    except OSError as problem:
        parser.error(f"cannot write {picture}: {problem.strerror}")
    print(f"Drew {picture} in {seconds * 1e3:.2f} ms on {sk.default_device().name}")
    print("The picture matches NumPy")


if __name__ == "__main__":
    main()
