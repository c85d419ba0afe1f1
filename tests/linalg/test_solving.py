"""Systems, determinants, least squares and norms against NumPy."""

import numpy as np
import pytest
from linalg_checks import adjoint, errors, gaussian, solve_errors, wide
from tensor_checks import check, sample

import spvkit as sk

pytestmark = pytest.mark.device


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64", "complex128"])
def test_elimination_in_every_type(dtype):
    a, b = gaussian((3, 9, 9), dtype), gaussian((3, 9, 2), dtype, seed=1)
    a[0, 0, 0], a[1, 0, 0] = 0, 1e-20
    assert (x := sk.linalg.solve(a, b)).dtype == dtype
    assert solve_errors(a, b, x).max() < 4
    np.testing.assert_allclose(sk.linalg.det(a), np.linalg.det(wide(a)), rtol=200 * np.finfo(dtype).eps)
    positive = a @ adjoint(a) + np.eye(9, dtype=dtype)
    lower = wide(sk.linalg.cholesky(np.tril(positive)))
    assert errors(lower @ adjoint(lower), positive, positive).max() < 4 and not np.triu(lower, 1).any()
    assert errors(sk.linalg.cholesky(np.triu(positive), upper=True), adjoint(lower), lower.astype(dtype)).max() < 50


@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        (lambda la, a, b: la.solve(a, b), [(2, 4, 4), (4,)]),
        (lambda la, a, b: la.solve(a, b), [(2, 1, 4, 4), (3, 4, 2)]),
        (lambda la, a, b: la.solve(a.T, b), [(4, 4), (2, 3, 4, 2)]),
        (lambda la, a, b: la.solve(a, b), [(4, 4), (4, 0)]),
        (lambda la, a: la.inv(a) + a, [(2, 4, 4)]),
        (lambda la, a: la.inv(a), [(1, 1)]),
        (lambda la, a: la.det(a)[:, None, None] + a, [(2, 4, 4)]),
        (lambda la, a: la.slogdet(a).sign * la.slogdet(a).logabsdet, [(2, 4, 4)]),
        (lambda la, a: la.cholesky(a @ a.mT), [(2, 4, 9)]),
        (lambda la, a: la.matrix_power(a, 5) + la.matrix_power(a, 0) + la.matrix_power(a, -2), [(2, 4, 4)]),
        (lambda la, a: la.pinv(a), [(2, 3, 5)]),
        (lambda la, a: la.pinv(a, rtol=np.float32([0.5, 0.9])), [(2, 3, 5)]),
        (lambda la, a: la.pinv(a), [(0, 3)]),
        (lambda la, a: la.matrix_rank(a @ a.mT), [(2, 5, 3)]),
        (lambda la, a: la.matrix_rank(a, 2.0), [(2, 5, 3)]),
        (lambda la, a, b: la.lstsq(a, b)[0] + la.lstsq(a, b)[1], [(7, 3), (7, 2)]),
        (lambda la, a, b: la.lstsq(a, b)[0], [(3, 7), (3,)]),
        (lambda la, a, b: la.cross(a, b, axis=-2), [(2, 3, 4), (3, 1)]),
        (lambda la, a: la.trace(a, offset=1) + la.diagonal(a, offset=-1), [(2, 3, 4)]),
        (lambda la, a: la.norm(a) + la.norm(a, 1, (2, 0), True) + la.norm(a, 3, 2, True), [(2, 3, 4)]),
    ],
)
def test_at_once_and_under_jit(call, shapes):
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    check(lambda xp, *arrays: call(xp.linalg, *arrays), *arrays, tolerance=1e-4)


def test_determinants_keep_their_range():
    a = np.float32([np.diag([1e30, 1e30, -1e-30, 1e-30]), np.eye(4) * 1e20, np.eye(4) * 1e-20, np.ones((4, 4))])
    np.testing.assert_allclose(sk.linalg.det(a), [-1, np.inf, 0, 0], rtol=1e-6)
    np.testing.assert_allclose(np.array(sk.linalg.slogdet(a)), np.linalg.slogdet(wide(a)), rtol=1e-6, atol=1e-6)
    assert np.isnan(sk.linalg.det([[0, 1], [np.nan, 1]]).item())


def test_a_deficient_fit_is_the_shortest():
    a, b = gaussian((8, 2), "complex64") @ gaussian((2, 4), "complex64"), gaussian(8, "complex64", seed=1)
    for ours, theirs in zip(sk.linalg.lstsq(a, b), np.linalg.lstsq(a, b, rcond=1e-5), strict=True):
        assert ours.shape == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("order", [0, 1, 2, 40, -1.5, np.inf, -np.inf])
def test_vector_norms_neither_overflow_nor_underflow(order):
    row, scales = gaussian(5), np.float32([1, 1e30, 1e-30])
    x = np.vstack([scales[:, None] * row, np.float32([[0] * 5, [np.inf, 1, 2, 3, 4], [np.nan, 1, 2, 3, 4]])])
    with np.errstate(all="ignore"):
        scaled = np.linalg.norm(wide(row), order) * scales ** (order != 0)
        expected = [*scaled, *np.linalg.norm(wide(x[3:]), order, axis=1)]
    np.testing.assert_allclose(sk.linalg.vector_norm(x, axis=1, ord=order), expected, rtol=2e-6)


@pytest.mark.parametrize("order", ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_matrix_norms(order):
    a = gaussian((2, 3, 4), "complex64")
    expected = np.linalg.matrix_norm(a, ord=order, keepdims=True)
    np.testing.assert_allclose(
        np.asarray(sk.linalg.matrix_norm(a, ord=order, keepdims=True)), expected, 1e-5, strict=True
    )


@pytest.mark.parametrize(("name", "cause"), [("inv", "Singular matrix"), ("cholesky", "not positive definite")])
def test_a_failure_raises_under_jit_too(name, cause):
    a, function = np.float32([np.eye(2), [[1, 2], [2, 4]]]), getattr(sk.linalg, name)
    with pytest.raises(np.linalg.LinAlgError, match=rf"{cause} \(at \[1\]") as error:
        function(a)
    assert isinstance(error.value, sk.linalg.LinAlgError) and isinstance(error.value, sk.Error)
    for failing, place in ((a, r" \(at \[1\]"), (a[1], "\n"), (a[None], r" \(at matrix 1 ")):
        result = sk.jit(function)(sk.asarray(failing))
        with pytest.raises(sk.linalg.LinAlgError, match=cause + place):
            np.asarray(result)
    np.testing.assert_array_equal(np.asarray(sk.jit(function)(a[0])), a[0])


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "qr", "eigh", "eig", "svd"])
def test_the_input_is_left_alone(name):
    a = sk.asarray(host := np.float32([[4, 1], [1, 3]]))
    getattr(sk.linalg, name)(a)
    np.testing.assert_array_equal(np.asarray(a), host)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda la, x: la.inv(x), "square"),
        (lambda la, x: la.svd(x[0]), "takes matrices"),
        (lambda la, x: la.solve(x[:, :2], x[0]), "right-hand sides"),
        (lambda la, x: la.lstsq(x, x[0]), "right-hand sides"),
        (lambda la, x: la.qr(x, "raw"), "mode"),
        (lambda la, x: la.eigh(x[:, :2], "X"), "UPLO"),
        (lambda la, x: la.matrix_norm(x, ord=3), "matrix norm"),
        (lambda la, x: la.vector_norm(x, ord="fro"), "vector norm"),
        (lambda la, x: la.norm(x[None], 2), "one axis or two"),
        (lambda la, x: la.cross(x.T, x.T), "length 3"),
        (lambda la, x: la.outer(x, x), "two vectors"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(ValueError, match=cause) as error:
        call(sk.linalg, sk.ones((2, 3)))
    assert __file__ in str(error.value)
