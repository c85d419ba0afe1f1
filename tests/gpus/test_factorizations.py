"""The kernels of the blocked factorizations stay in registers."""

import pytest
from gpus.test_compiling import assert_no_spills, run

import spvkit as sk


@pytest.mark.parametrize(("order", "dtype"), [(200, "float32"), (4096, "float32"), (200, "complex64")])
def test_no_spills(pipelines, order, dtype):
    def factor(a):
        la = sk.linalg
        return la.cholesky(a), la.solve(a, a), la.solve_triangular(a, a, lower=True), la.det(a), la.qr(a)

    run(factor, [(order, order)], dtype)
    assert {"factor_panel", "reflect_panel", "subtract_gram"} <= {name for name, _ in pipelines}
    assert_no_spills(pipelines)
