"""k-means: random numbers, a scatter, and a loop that runs until the labels settle, all in one jitted function.

The points never leave the device. At each iteration the host reads one truth value.

    python examples/k_means.py
"""

import timeit

import numpy as np

import spvkit as sk

POINTS, FEATURES, CLUSTERS = 20_000, 8, 6


def nearest(xp, points, centres):
    """Under jit the distances are fused into the search, so the array of all differences is never stored."""
    return xp.argmin(xp.sum((points[:, None] - centres) ** 2, axis=-1), axis=1)


@sk.jit
def k_means(points, centres):
    def step(state):
        centres, labels, _, iterations = state
        counts = sk.bincount(labels, length=CLUSTERS)[:, None]
        totals = sk.scatter_add(sk.zeros_like(centres), labels, points)
        moved = sk.where(counts > 0, totals / counts, centres)
        relabelled = nearest(sk, points, moved)
        return moved, relabelled, sk.any(relabelled != labels), iterations + 1

    start = centres, nearest(sk, points, centres), True, 0
    centres, labels, _, iterations = sk.while_loop(lambda state: state[2] & (state[3] < 100), step, start)
    return centres, labels, iterations


def main():
    rng = sk.random.default_rng(1)
    sources = rng.uniform(-4, 4, (CLUSTERS, FEATURES))
    points = rng.normal(sources[rng.integers(CLUSTERS, size=POINTS)])
    first = points[:CLUSTERS]
    centres, labels, iterations = map(np.asarray, k_means(points, first))

    # Rounding may steer two runs apart, so NumPy checks what defines the answer: one more step changes nothing.
    host = np.asarray(points)
    np.testing.assert_array_less(0.9999, np.mean(nearest(np, host, centres) == labels))
    np.testing.assert_allclose(centres, [host[labels == n].mean(axis=0) for n in range(CLUSTERS)], atol=1e-3)
    seconds = min(timeit.repeat(lambda: k_means(points, first)[2].item(), number=1, repeat=2))
    print(
        f"Clustered {POINTS:,} points in {iterations} iterations "
        f"and {seconds * 1e3:.2f} ms on {sk.default_device().name}"
    )
    print(f"The clusters have {np.bincount(labels).tolist()} points, and each centre matches NumPy's mean of them")


if __name__ == "__main__":
    main()
