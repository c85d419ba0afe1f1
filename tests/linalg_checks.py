"""Hard matrices, and what each decomposition must satisfy. Errors are measured in double precision, in epsilons."""

import numpy as np
import scipy.linalg
from scipy.optimize import linear_sum_assignment


def gaussian(shape, dtype="float32", seed=0):
    random = np.random.default_rng(seed)
    imaginary = 1j * random.standard_normal(shape) if np.dtype(dtype).kind == "c" else 0
    return np.asarray(random.standard_normal(shape) + imaginary, dtype)


def hard_matrices(rows, columns, dtype):
    """One stack, so that matrices which converge at different times share their dispatches."""
    n, limits = max(rows, columns), np.finfo(dtype)
    dense, grades = gaussian((n, n), dtype), np.logspace(0, np.log10(limits.eps) * 2, n)
    q = np.linalg.qr(dense.astype(np.result_type(dtype, float)))[0]
    matrices = [
        dense,
        dense * (limits.max / 64 / n),
        dense * (limits.tiny / limits.eps**2),
        dense * grades,
        dense * grades[::-1, None] * grades[::-1],
        dense[:, :2] @ dense[:2],
        dense - dense.T,
        np.triu(dense),
        np.tril(dense),
        dense * (abs(dense.T) > 1.5),
        q,
        q * (np.arange(n) // 3) @ q.conj().T,
        np.eye(n) + 3 * limits.eps * dense,
        np.zeros((n, n)),
        np.ones((n, n)),
        np.eye(n),
        np.eye(n)[::-1],
        np.eye(n, k=1),
        np.eye(n, k=1) + np.diag(np.arange(n) % 3),
        np.roll(np.eye(n), 1, axis=0),
        np.eye(n, k=1) + np.eye(n, k=-1) + np.diag(abs(np.arange(n) - n // 2)),
        scipy.linalg.hilbert(n),
    ]
    return np.array([matrix[:rows, :columns] for matrix in matrices], dtype)


def wide(x):
    x = np.asarray(x)
    return x.astype(np.result_type(x, np.float64))


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def errors(actual, expected, a):
    """For each matrix: the largest difference, relative to the spectral norm of `a`."""
    norms = np.linalg.norm(wide(a), 2, axis=(-2, -1))
    gaps = abs(wide(actual) - expected).reshape(*norms.shape, -1).max(axis=-1)
    return gaps / np.where(norms == 0, 1, norms) / np.finfo(a.dtype).eps


def skewness(q):
    return abs(adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1])).max(axis=(-2, -1)) / np.finfo(q.dtype).eps


def qr_errors(a, result):
    q, r = map(np.asarray, result)
    assert q.dtype == r.dtype == a.dtype and not np.tril(r, -1).any()
    return np.maximum(errors(wide(q) @ r, a, a), skewness(q))


def eigh_errors(a, result):
    w, v = map(np.asarray, result)
    assert (w.dtype, v.dtype) == (a.real.dtype, a.dtype)
    residuals = errors(wide(a) @ v, wide(v) * w[..., None, :], a)
    return np.max([residuals, errors(w, np.linalg.eigvalsh(wide(a)), a), skewness(v)], axis=0)


def svd_errors(a, result):
    u, s, vh = map(np.asarray, result)
    assert (u.dtype, s.dtype, vh.dtype) == (a.dtype, a.real.dtype, a.dtype) and (s[..., :-1] >= s[..., 1:]).all()
    product = wide(u)[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :]
    values = errors(s, np.linalg.svdvals(wide(a)), a)
    return np.max([errors(product, a, a), values, skewness(u), skewness(adjoint(vh))], axis=0)


def eig_errors(a, result):
    w, v = map(np.asarray, result)
    assert w.dtype == v.dtype == np.result_type(a, 1j)
    lengths = abs(np.linalg.norm(wide(v), axis=-2) - 1).max(axis=-1) / np.finfo(a.dtype).eps
    return np.max([errors(wide(a) @ v, wide(v) * w[..., None, :], a), lengths], axis=0)


def solve_errors(a, b, x):
    """The residual, relative to the size of the matrix and of the solution."""
    return errors(wide(a) @ wide(x), b, a) / abs(wide(x)).max(axis=(-2, -1))


def matched(values, expected):
    """The eigenvalues, in the order of the nearest expected ones."""
    values = np.asarray(values)
    return values[linear_sum_assignment(abs(expected[:, None] - values))[1]]
