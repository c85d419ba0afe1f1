"""A few random kernels; tools/fuzz-kernels runs many."""

import numpy as np
import pytest
from compiler.kernel_generator import generate
from compiler.random_kernels import Case, Mismatch

import spvkit as sk
from spvkit import lang as sl
from spvkit.compiler import pipeline
from spvkit.ir import scalar_ops as ops
from spvkit.ir.rewriter import Rewriter


@pytest.mark.parametrize("seed", range(100))
def test_every_stage_agrees_with_python(seed):
    Case(seed, barriers=seed % 5 == 0).compare_interpreter()


@pytest.mark.device
@pytest.mark.parametrize("seed", range(1000, 1050))
def test_the_driver_agrees_with_python(seed):
    Case(seed, barriers=seed % 5 == 0).compare_driver(sk.default_device())


@pytest.mark.device
def test_a_driver_cannot_cancel_terms_that_are_not_finite():
    """Random kernels found drivers doing these by algebra."""

    @sk.kernel(workgroup_size=3)
    def kernel(x, b, out):
        i = sl.global_id(0)
        a = x[i]
        for k, value in enumerate((a - a, -a + a, (a + b) - a, a * b - a * b, -(a * b) + a * b, a * -1 + a, a * 0.0)):
            out[i, k] = value

    out = np.zeros((3, 7), np.float32)
    kernel(np.array([np.inf, -np.inf, np.nan], np.float32), 2.0, out, groups=1)
    np.testing.assert_array_equal(out, np.nan)


def test_a_seed_fixes_its_kernel():
    assert generate(7) == generate(7) != generate(8)


def test_a_wrong_pass_is_caught(monkeypatch):
    class ConfusesComparisons(Rewriter):
        def rewrite(self, op, operands):
            if op.definition is ops.EQUAL:
                return [self.builder(ops.NOT_EQUAL, *operands)]
            return super().rewrite(op, operands)

    monkeypatch.setattr(pipeline, "widen_accesses", lambda function: ConfusesComparisons().function(function))
    with pytest.raises(Mismatch, match="the widened stage differs from Python"):
        for seed in range(50):
            Case(seed).compare_interpreter()
