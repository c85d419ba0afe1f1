"""A fountain of sparks, with indirect dispatch: the device counts the living, and that count sizes the next launches.

Each frame moves the particles from one buffer to the other, leaves out the dead, and appends new ones. The host never
learns how many there are. tools/bench/glsl has the same shaders in GLSL.

    python examples/particles.py [picture.png]
"""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import spvkit as sk
from spvkit import lang as sl

WIDTH, HEIGHT = 384, 216
FRAMES, BIRTHS, DT = 40, 2048, 1 / 16
GRAVITY, DRAG, BOUNCE = sl.vec2(0, -1.6), 0.3, sl.vec2(0.8, -0.45)
EMBER = sl.vec3(1.0, 0.35, 0.1)

Particle = np.dtype([("position", "f4", 2), ("velocity", "f4", 2), ("life", "f4"), ("brightness", "f4")])
Particles, Count = sl.Buffer[Particle], sl.Buffer[sk.int32]
Heat, Picture = sl.Image["r32_uint", 2], sl.Image["rgba8_unorm", 2]
# As in GLSL, no index is checked. Leave the checks on while you write a kernel.
shader = partial(sk.kernel, fast_math=True, check_bounds=False)


@sl.func
def append(particles, count, particle):
    """The buffer has room for all that are ever born."""
    particles[sl.atomic_add(count, 0, 1)] = particle


@shader
def emit(particles: Particles, count: Count, frame: int):
    rng = sl.rng(frame, sl.global_id(0))
    angle, speed = rng.normal(0, 0.16), rng.uniform(1.2, 1.8)
    velocity = speed * sl.vec2(sl.sin(angle), sl.cos(angle))
    position, life, brightness = velocity * rng.uniform(0, DT), rng.uniform(0.5, 3), rng.uniform(64, 448)
    append(particles, count, Particle(position, velocity, life, brightness))


@sl.func
def advance(p, dt):
    p.life -= dt
    p.velocity += dt * (GRAVITY - DRAG * p.velocity)
    p.position += dt * p.velocity
    if p.position.y < 0:
        p.position.y = -p.position.y
        p.velocity *= BOUNCE


@shader
def simulate(before: Particles, living: Count, after: Particles, survivors: Count, dt: float):
    i = sl.global_id(0)
    if i < living[0]:
        p = before[i]
        advance(p, dt)
        if p.life > 0:
            append(after, survivors, p)


@shader
def splat(particles: Particles, living: Count, heat: Heat):
    i, size = sl.global_id(0), heat.size
    if i < living[0]:
        p = particles[i]
        pixel = sl.ivec2(sl.floor(sl.vec2(0.5, 0.95) * size + sl.vec2(1, -1) * p.position * size.y))
        if all(pixel >= 0) and all(pixel < size):
            sl.atomic_add(heat, pixel, sk.uint32(p.brightness * sl.smoothstep(0.0, 1.0, p.life)))


@shader(workgroup_size=(8, 8))
def develop(heat: Heat, out: Picture):
    """It also lets the heat fade, which leaves trails."""
    pixel = sl.ivec2(sl.global_id(0), sl.global_id(1))
    if all(pixel < out.size):
        amount = heat[pixel].x
        out[pixel] = sl.vec4(1 - sl.exp2(-EMBER * amount / 1536), 1)
        heat[pixel] = sl.uvec4(amount - amount // 4)


def prepare():
    """A function that runs all the frames, and gives the last one's picture."""
    buffers = [sk.asarray(np.zeros(FRAMES * BIRTHS, Particle)) for _ in range(2)]
    out = sk.image(np.zeros((HEIGHT, WIDTH, 4), np.uint8), "rgba8_unorm")

    def draw(frames=FRAMES):
        heat = sk.image(np.zeros((HEIGHT, WIDTH), np.uint32), "r32_uint")
        (before, after), living = buffers, sk.zeros(1, sk.int32)
        for frame in range(frames):
            simulate(before, living, after, survivors := sk.zeros(1, sk.int32), dt=DT, threads=living)
            before, after, living = after, before, survivors
            emit(before, living, frame=frame, threads=BIRTHS)
            splat(before, living, heat, threads=living)
            develop(heat, out, threads=out.size)
        return out

    return draw


def check_against_numpy():
    """Follows one burst. Atomics shuffle the particles, so they are compared in the order of their lives."""
    before, after = (sk.asarray(np.zeros(BIRTHS, Particle)) for _ in range(2))
    emit(before, living := sk.zeros(1, sk.int32), frame=0, threads=BIRTHS)
    expected = np.array(before)
    position, velocity, life, _ = (expected[name] for name in Particle.names)
    for _ in range(FRAMES):
        simulate(before, living, after, survivors := sk.zeros(1, sk.int32), dt=DT, threads=living)
        before, after, living = after, before, survivors
        life -= DT
        velocity += DT * (GRAVITY - DRAG * velocity)
        position += DT * velocity
        velocity[position[:, 1] < 0] *= BOUNCE
        position[:, 1] = abs(position[:, 1])
    found, expected = (np.sort(each, order="life") for each in (np.array(before)[: int(living[0])], expected[life > 0]))
    np.testing.assert_allclose(found["position"], expected["position"], atol=1e-4)
    return len(found)


def main():
    parser = argparse.ArgumentParser(description="Simulates and draws a fountain of sparks.")
    parser.add_argument("picture", nargs="?", type=Path, help="the PNG file to write; by default a temporary one")
    picture, draw = parser.parse_args().picture or Path(tempfile.mkdtemp(), "particles.png"), prepare()

    survivors, out = check_against_numpy(), draw(frames=1)
    seconds = timeit.timeit(lambda: np.asarray(draw()), number=1)
    try:
        out.to_pillow().save(picture, "PNG")
    except OSError as problem:
        parser.error(f"cannot write {picture}: {problem.strerror}")
    print(f"Drew {picture}, at {seconds / FRAMES * 1e3:.2f} ms a frame on {sk.default_device().name}")
    print(f"A burst of {BIRTHS} particles matches NumPy, with {survivors} left after {FRAMES} frames")


if __name__ == "__main__":
    main()
