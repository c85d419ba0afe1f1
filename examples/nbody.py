"""Gravity between every pair of bodies: much arithmetic on little memory.

NumPy would build an array with an entry for each pair; a kernel keeps each body's sum in registers. An (n, 3) array
is a buffer of `sl.vec3`, and helpers are inlined, so the code reads like the physics. The positions stay on the device
from step to step, and the host queues all the steps without waiting.
"""

import timeit

import numpy as np

import spvkit as sk
from spvkit import lang as sl

SOFTENING = 0.01
"""Added to each squared distance, so that a near miss, or a body's pull on itself, is finite."""
Vectors = sl.Buffer[sl.vec3]


@sl.func
def pull(here, there, mass):
    gap = there - here
    return gap * mass * sl.rsqrt(sl.dot(gap, gap) + SOFTENING) ** 3


@sk.kernel
def accelerate(positions: Vectors, masses: sl.Buffer[sk.float32], velocities: Vectors, dt: float):
    i = sl.global_id(0)
    if i >= len(positions):
        return
    here, total = positions[i], sl.vec3(0, 0, 0)
    for j in range(len(positions)):
        total += pull(here, positions[j], masses[j])
    velocities[i] += dt * total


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
