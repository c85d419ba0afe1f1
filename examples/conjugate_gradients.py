"""Solving a sparse system by conjugate gradients, in one jitted loop.

The matrix is an argument like any array: its format and shape are compiled in, and its values are not. The vectors stay
on the device, and each turn the host reads only whether to go on.
"""

import timeit

import numpy as np
import scipy.sparse

import spvkit as sk


@sk.jit
def solve(a, b, tolerance, most_turns):
    goal = tolerance**2 * (b @ b)

    def goes_on(state):
        *_, squared, turns = state
        return (squared > goal) & (turns < most_turns)

    def turn(state):
        x, residual, direction, squared, turns = state
        image = a @ direction
        step = squared / (direction @ image)
        x, residual = x + step * direction, residual - step * image
        remaining = residual @ residual
        return x, residual, residual + remaining / squared * direction, remaining, turns + 1

    x, *_, turns = sk.while_loop(goes_on, turn, (sk.zeros_like(b), b, b, b @ b, 0))
    return x, turns


def poisson(side):
    """The five-point Laplacian on a square grid."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr").astype(np.float32)


def main():
    matrix = poisson(32)
    host = np.random.default_rng(0).standard_normal(matrix.shape[0], np.float32)
    a, b = sk.sparse.from_scipy(matrix), sk.asarray(host)
    x, turns = solve(a, b, 1e-6, 500)
    np.testing.assert_allclose(np.asarray(x), np.linalg.solve(matrix.toarray(), host), atol=1e-3)
    seconds = min(timeit.repeat(lambda: np.asarray(solve(a, b, 1e-6, 500)[0]), number=1, repeat=2))
    print(
        f"Solved for {len(host):,} unknowns in {int(turns)} turns and {seconds * 1e3:.1f} ms "
        f"on {sk.default_device().name}; matches NumPy"
    )


if __name__ == "__main__":
    main()
