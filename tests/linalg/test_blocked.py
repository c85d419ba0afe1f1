"""The blocked schedules of the factorizations, made to run on matrices of a few tiles."""

import numpy as np
import pytest
import scipy.linalg
from linalg_checks import adjoint, errors, gaussian, hard_matrices, qr_errors, solve_errors, svd_errors, wide

import spvkit as sk
from spvkit.base.cache import BoundedCache
from spvkit.compiler.lower import factorizations
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.program import plan_program
from spvkit.linalg import stacks
from spvkit.runtime import plans

pytestmark = pytest.mark.device


@pytest.fixture
def blocked(monkeypatch):
    for module in stacks, factorizations:
        monkeypatch.setattr(module, "is_worth_blocking", lambda operands, target: True)
    monkeypatch.setattr(plans, "_plans", BoundedCache(8))


def everything(a, b, positive):
    la = sk.linalg
    lower = la.cholesky(positive)
    return la.solve(a, b), la.slogdet(a), lower, la.solve_triangular(lower, b, lower=True), la.qr(a)


def check_everything(function, count, n, dtype):
    a, b = gaussian((count, n, n), dtype), gaussian((count, n, 35), dtype, seed=1)
    a[0, 0, 0] = 0
    positive = a @ adjoint(a) + np.eye(n, dtype=dtype)
    x, (sign, logarithm), lower, y, factors = function(a, b, np.where(np.tri(n), positive, np.nan))
    assert solve_errors(a, b, x).max() < 10 and qr_errors(a, factors).max() < 10
    expected, tolerance = np.linalg.slogdet(wide(a)), 2000 * np.finfo(dtype).eps
    np.testing.assert_allclose(np.asarray(sign), expected.sign, atol=tolerance)
    np.testing.assert_allclose(np.asarray(logarithm), expected.logabsdet, atol=tolerance)
    lower = np.asarray(lower)
    assert errors(wide(lower) @ adjoint(lower), positive, positive).max() < 4 and not np.triu(lower, 1).any()
    assert solve_errors(lower, b, y).max() < 4


@pytest.mark.parametrize(("dtype", "count", "n"), [("float32", 3, 129), ("complex64", 2, 40), ("float64", 1, 34)])
def test_ragged_stacks(blocked, dtype, count, n):
    check_everything(everything, count, n, dtype)


def test_float64_keeps_subnormal_factors_and_products(blocked):
    a, b = np.eye(34), np.zeros((34, 2))
    a[32, 0], a[33, 1], b[0, 0], b[1, 1] = 2.0**-1050, 2.0**-530, 2.0**100, 2.0**-530
    x = np.asarray(sk.linalg.solve_triangular(a, b, lower=True))
    assert x[32:].tolist() == [[-(2.0**-950), 0], [0, -(2.0**-1060)]]


def test_a_gpus_matmul_and_other_settings(blocked, monkeypatch):
    monkeypatch.setattr(factorizations, "_BLOCKS", (16,))
    monkeypatch.setattr(factorizations, "_WORKGROUPS", (64,))
    check_everything(sk.jit(everything, schedule="gpu"), 2, 64, "float32")


@pytest.mark.parametrize(("rows", "columns", "mode"), [(75, 40, "reduced"), (75, 40, "complete"), (40, 75, "reduced")])
def test_qr_of_hard_matrices(blocked, rows, columns, mode):
    a = hard_matrices(rows, columns, "float32")
    assert qr_errors(a, sk.linalg.qr(a, mode)).max() < rows / 2
    assert errors(sk.linalg.qr(a[0], "r"), np.linalg.qr(wide(a[0]), "r"), a[0]) < 10


def test_what_stands_on_qr(blocked):
    tall, a, b = gaussian((1100, 33)), gaussian((100, 65)), gaussian(100, seed=1)
    assert qr_errors(tall, sk.linalg.qr(tall)) < 10 and svd_errors(a, sk.linalg.svd(a, full_matrices=False)) < 80
    np.testing.assert_allclose(np.asarray(sk.linalg.lstsq(a, b).x), np.linalg.lstsq(a, b)[0], atol=1e-5)


@pytest.mark.parametrize("at", [0, 31, 32, 69])
def test_a_failure_in_any_tile_is_found(blocked, at):
    a = np.float32([np.eye(70) + 1] * 3)
    a[1, :, at] = a[1, at] = 0
    for function in sk.linalg.inv, sk.linalg.cholesky, lambda a: sk.linalg.solve_triangular(a, a):
        with pytest.raises(sk.linalg.LinAlgError, match=r"at \[1\]"):
            function(a)
    a[2, at, at] = np.nan
    np.testing.assert_allclose(np.asarray(sk.linalg.det(a)), [71, 0, np.nan], rtol=1e-5)


@pytest.mark.parametrize("n", [5, 40])
def test_triangular_solves_take_scipys_arguments(blocked, n):
    a, b = gaussian((n, n), "complex64") / n + np.eye(n, dtype="f4") * 2, gaussian((2, n, 3), "complex64")
    for trans, lower, unit in (0, False, False), ("T", True, True), (2, False, False), ("N", True, False):
        given = np.where(np.tri(n, k=-unit) if lower else np.tri(n, k=-unit).T, a, np.nan)
        found = np.asarray(sk.linalg.solve_triangular(given, b, trans, lower, unit))
        np.testing.assert_allclose(
            found, [scipy.linalg.solve_triangular(a, x, trans, lower, unit) for x in b], atol=1e-5
        )
    with pytest.raises(ValueError, match="trans must be"):
        sk.linalg.solve_triangular(a, b, "H")


@pytest.mark.parametrize(("name", "most"), [("cholesky", 128), ("inv", 170), ("qr", 230)])
def test_a_large_matrix_takes_few_dispatches_of_few_kernels(name, most):
    graph = sk.jit(getattr(sk.linalg, name)).lower(sk.ArraySpec((1024, 1024), sk.float32))
    plan, kernels = plan_program(graph, {}, sk.default_device().target, Options())
    assert len(plan.steps) <= most and len(kernels) <= 12
