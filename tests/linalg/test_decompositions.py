"""QR, eigenvalues and singular values, on matrices that are hard for them."""

import numpy as np
import pytest
import scipy.linalg
from linalg_checks import (
    adjoint,
    eig_errors,
    eigh_errors,
    errors,
    gaussian,
    hard_matrices,
    matched,
    qr_errors,
    svd_errors,
    wide,
)

import spvkit as sk

pytestmark = pytest.mark.device
# The code is the same for every type, and emulated complex128 is slow to compile: tools/linalg_accuracy.py has all.
SIZES = [("float32", 1), ("float32", 2), ("float32", 30), ("complex64", 7), ("float64", 7)]


@pytest.mark.parametrize(("dtype", "n"), SIZES)
def test_qr(dtype, n):
    tall = hard_matrices(n + 3, n, dtype)
    for a, mode in (tall, "reduced"), (tall, "complete"), (tall.mT, "reduced"):
        assert qr_errors(a, sk.linalg.qr(a, mode)).max() < 10
    assert errors(sk.linalg.qr(tall[0], "r"), np.linalg.qr(wide(tall[0]), "r"), tall[0]) < 10


@pytest.mark.parametrize(("dtype", "n"), SIZES)
def test_eigh(dtype, n):
    a = hard_matrices(n, n, dtype)
    a = a / 2 + adjoint(a) / 2
    lower, upper = np.where(np.tri(n), a, np.nan), np.where(np.tri(n).T, a, np.nan)
    result = sk.linalg.eigh(lower)
    assert eigh_errors(a, result).max() < 10 + n
    assert errors(sk.linalg.eigvalsh(upper, "U"), np.asarray(result.eigenvalues), a).max() < 10


@pytest.mark.parametrize(("dtype", "n"), SIZES)
def test_svd(dtype, n):
    tall = hard_matrices(n + 3, n, dtype)
    for a, is_full in (hard_matrices(n, n, dtype), True), (tall, False), (tall.mT, True):
        result = sk.linalg.svd(a, is_full)
        assert [part.shape for part in result] == [part.shape for part in np.linalg.svd(a, is_full)]
        assert svd_errors(a, result).max() < 15 + n
        assert errors(sk.linalg.svdvals(a), np.asarray(result.S), a).max() < 10


@pytest.mark.parametrize(("dtype", "n"), SIZES[:-1])
def test_eig(dtype, n):
    a = hard_matrices(n, n, dtype)
    result = sk.linalg.eig(a)
    assert eig_errors(a, result).max() < 10 + n
    assert errors(sk.linalg.eigvals(a), np.asarray(result.eigenvalues), a).max() < 10
    expected = np.linalg.eigvals(wide(a[0]))
    assert errors(matched(result.eigenvalues[0], expected), expected, a[0]) < 100


def test_a_real_matrix_has_real_and_conjugate_eigenpairs():
    values, vectors = map(np.asarray, sk.linalg.eig(a := gaussian((7, 7))))
    assert np.isreal(values).sum() == np.isreal(np.linalg.eigvals(a)).sum() > 0
    assert np.isreal(vectors[:, np.isreal(values)]).all()
    (firsts,) = np.nonzero(values.imag > 0)
    np.testing.assert_array_equal(values[firsts + 1], values[firsts].conj())
    np.testing.assert_array_equal(vectors[:, firsts + 1], vectors[:, firsts].conj())


def test_a_triangular_matrix_in_any_order_has_its_diagonal_as_eigenvalues():
    lower, mixed = np.tri(7, dtype=np.float32), [3, 0, 6, 1, 5, 2, 4]
    assert sk.linalg.eigvals(np.stack([lower, lower[mixed][:, mixed]])).tolist() == [[1] * 7] * 2


def test_a_badly_scaled_matrix_is_balanced():
    a, scales = gaussian((7, 7)), 2.0 ** np.arange(-30, 40, 10, dtype=np.float32)
    expected = np.linalg.eigvals(wide(a))
    assert errors(matched(sk.linalg.eigvals(a * scales / scales[:, None]), expected), expected, a) < 100
    companion = scipy.linalg.companion(np.poly(roots := 10.0 ** np.arange(-3, 4))).astype(np.float32)
    np.testing.assert_allclose(matched(sk.linalg.eigvals(companion), roots), roots, rtol=1e-3)


def test_a_matrix_taller_than_a_driver_loops():
    a = gaussian((2, 70_001, 3))
    a[1, :, 1] = 0
    assert qr_errors(a, sk.linalg.qr(a)).max() < 20
    assert svd_errors(a, sk.linalg.svd(a, full_matrices=False)).max() < 20


def test_an_iteration_of_many_rounds_is_the_same_under_jit():
    a = gaussian((70, 70))
    h, small = a + a.T, a[:30, :30]
    la = sk.linalg
    results = sk.jit(lambda a, h: (la.eigh(h), la.svd(a[:30, :30]), la.eig(a[:30, :30]), la.qr(a[:30, :30])))(a, h)
    checks = eigh_errors, svd_errors, eig_errors, qr_errors
    for check, matrix, result in zip(checks, (h, small, small, small), results, strict=True):
        assert check(matrix, result) < 40


@pytest.mark.parametrize("name", ["eigh", "eig", "svd"])
def test_what_is_not_finite_raises_under_jit_too(name):
    a, function = gaussian((3, 4, 4)), getattr(sk.linalg, name)
    a[1, 2, 1], a[2, 3, 3] = np.nan, np.inf
    for call in (function, sk.jit(function)):
        with pytest.raises(np.linalg.LinAlgError, match=r"NaN or infinity \(at \[1\]"):
            np.asarray(call(a)[0])


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (3, 0), (0, 3)])
def test_empty_matrices(shape):
    a = np.zeros(shape, np.float32)
    calls = [("qr", "reduced"), ("qr", "complete"), ("svd", True), ("svd", False)]
    for name, *arguments in calls + [("eigh",), ("eig",), ("slogdet",)] * (shape[-1] == shape[-2]):
        for ours, theirs in zip(*(getattr(xp.linalg, name)(a, *arguments) for xp in (sk, np)), strict=True):
            assert ours.shape == theirs.shape and ours.tolist() == theirs.tolist()
