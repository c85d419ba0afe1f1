"""Gravity between every pair of bodies: much arithmetic on little memory.

NumPy would build an array with an entry for each pair; a kernel keeps each body's sum in registers. Helpers, tuples and
comprehensions are unrolled when compiling, so writing the physics by axis costs nothing. The positions stay on the
device from step to step, and the host queues all the steps without waiting.
"""

import timeit

import numpy as np

import spvkit as sk
from spvkit import lang as sl

SOFTENING = 0.01
"""Added to each squared distance, so that a near miss, or a body's pull on itself, is finite."""
Vectors = sl.Buffer[sk.float32, 2]


@sl.func
def pull(here, there, mass):
    gap = [b - a for a, b in zip(here, there, strict=True)]
    nearness = sl.rsqrt(sum(d * d for d in gap) + SOFTENING)
    return [d * mass * nearness**3 for d in gap]


@sk.kernel
def accelerate(positions: Vectors, masses: sl.Buffer[sk.float32], velocities: Vectors, dt: float):
    i = sl.global_id(0)
    if i >= len(positions):
        return
    here = [positions[i, axis] for axis in range(3)]
    total = [0.0, 0.0, 0.0]
    for j in range(len(positions)):
        there = [positions[j, axis] for axis in range(3)]
        total = [a + b for a, b in zip(total, pull(here, there, masses[j]), strict=True)]
    for axis in sl.static_range(3):
        velocities[i, axis] += dt * total[axis]


def simulate(positions, masses, steps, dt):
    positions, masses = sk.asarray(positions), sk.asarray(masses)
    velocities = sk.zeros_like(positions)
    for _ in range(steps):
        accelerate(positions, masses, velocities, dt, threads=len(positions))
        # Not in the kernel: moving a body while other invocations still read its position would be a race.
        positions += dt * velocities
    return np.asarray(positions)


def simulate_in_numpy(positions, masses, steps, dt):
    velocities = np.zeros(positions.shape)
    for _ in range(steps):
        gaps = positions[None] - positions[:, None]
        velocities += dt * np.einsum("ijk,ij->ik", gaps, masses * ((gaps**2).sum(axis=2) + SOFTENING) ** -1.5)
        positions = positions + dt * velocities
    return positions


def main():
    bodies, steps, dt = 500, 10, 0.05
    random = np.random.default_rng(0)
    start = random.standard_normal((bodies, 3), np.float32), random.random(bodies, np.float32) / bodies
    np.testing.assert_allclose(simulate(*start, steps, dt), simulate_in_numpy(*start, steps, dt), atol=1e-5)
    seconds = min(timeit.repeat(lambda: simulate(*start, steps, dt), number=1, repeat=3))
    print(f"{steps} steps of {bodies} bodies in {seconds * 1e3:.2f} ms on {sk.default_device().name}; matches NumPy")


if __name__ == "__main__":
    main()
