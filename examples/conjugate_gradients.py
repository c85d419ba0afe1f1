"""Solving a sparse system by conjugate gradients, in one jitted loop.

The matrix is an argument like any array: its format and shape are compiled in, and its values are not. The vectors stay
on the device, and each iteration the host reads only whether to go on.
"""

import timeit

import numpy as np
import scipy.sparse

import spvkit as sk


@sk.jit
def solve(a, b, tolerance, most_iterations):
    goal = tolerance**2 * (b @ b)

    def goes_on(state):
        *_, squared, iterations = state
        return (squared > goal) & (iterations < most_iterations)

    def iteration(state):
        x, residual, direction, squared, iterations = state
        image = a @ direction
        step = squared / (direction @ image)
        x, residual = x + step * direction, residual - step * image
        remaining = residual @ residual
        return x, residual, residual + remaining / squared * direction, remaining, iterations + 1

    x, *_, iterations = sk.while_loop(goes_on, iteration, (sk.zeros_like(b), b, b, b @ b, 0))
    return x, iterations


def poisson(side):
    """The five-point Laplacian on a square grid."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr").astype(np.float32)


def main():
    matrix = poisson(32)
    host = np.random.default_rng(0).standard_normal(matrix.shape[0], np.float32)
    a, b = sk.sparse.from_scipy(matrix), sk.asarray(host)
    x, iterations = solve(a, b, 1e-6, 500)
    np.testing.assert_allclose(np.asarray(x), np.linalg.solve(matrix.toarray(), host), atol=1e-3)
    seconds = min(timeit.repeat(lambda: np.asarray(solve(a, b, 1e-6, 500)[0]), number=1, repeat=2))
    print(
        f"Solved for {len(host):,} unknowns in {int(iterations)} iterations and {seconds * 1e3:.1f} ms "
        f"on {sk.default_device().name}; matches NumPy"
    )


if __name__ == "__main__":
    main()
