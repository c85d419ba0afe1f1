"""Python numbers for unannotated parameters keep all their digits until they meet a value."""

import math

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@sk.kernel(workgroup_size=4)
def apply(function: sl.Const, x, out, a, b):
    i = sl.global_id(0)
    out[i] = function(x[i], a, b)


@sl.func
def scaled(x, by: float):
    return x * by


def eagerly(function, x, out, a, b):
    apply(function, x, out, a, b, threads=4)
    return out


def checked(function, x, out, a, b):
    return apply.check(function, x, out, a, b, threads=4)["out"]


jitted = sk.jit(eagerly)

CASES = [
    (lambda x, a, b: x * a + b, "f8", [(0.1, 1e-12), (1e200, 0.3), (3, 2**40 + 1)]),
    (lambda x, a, b: x * (b - a), "f4", [(1700000000.0, 1700000010.0), (1e10, 1e10 + 3), (2**40, 2**40 + 7)]),
    (lambda x, a, b: x * (a / b), "f8", [(1, 3), (0.1, 0.7)]),
    (lambda x, a, b: x * math.sqrt(a) + math.sin(b), "f8", [(2, 1e9 + 0.5)]),
    (lambda x, a, b: x * float(a) + max(a, b), "f8", [(0.1, 0.2), (2**53 - 1, 1)]),
    (lambda x, a, b: scaled(x, a), "f8", [(0.1, 0)]),
    (lambda x, a, b: x + (a if x > 1 else b), "f8", [(0.1, 0.2)]),
    (lambda x, a, b: x + (1.0 if a < b else 0.0), "f4", [(1.0, 1 + 1e-12), (2**40, 2**40 + 1)]),
    (lambda x, a, b: x + a * b, "i8", [(3, 4), (100_000, 100_000), (5, 6), (2**40, -3), (-(2**31), -1)]),
    (lambda x, a, b: x + a * b // 2**20 % 1000, "i4", [(3, 4), (100_003, 100_000), (2**40 + 2**33, 7)]),
    (lambda x, a, b: x * (a * b), "f4", [(3, 4), (100_000, 100_000), (1e30, 1e-30), (1e60, 1e-55)]),
    (lambda x, a, b: (x ^ a) + b, "u4", [(7, 1), (0x1EADBEEF, 2**31)]),
    (lambda x, a, b: x + a, "u8", [(2**63 + 5, 0), (1, 0)]),
    (lambda x, a, b: x + int(a - b), "i4", [(1700000010.5, 1700000000.0)]),
    (lambda x, a, b: x + int(a), "i4", [(1700000001.0, 0)]),
    (lambda x, a, b: x + int(a) + math.ceil(b / 64), "i8", [(2.5, 65), (1e12, 2**40 + 1)]),
    (lambda x, a, b: int(x * a) + int(x + b), "f8", [(1e12, 2**40)]),
    (lambda x, a, b: x * a, "c16", [(0.1 + 0.2j, 0), (0.1, 0)]),
]


@pytest.mark.parametrize("run", [eagerly, jitted, checked])
@pytest.mark.parametrize(("function", "dtype", "pairs"), CASES)
def test_like_numpy(function, dtype, pairs, run):
    x = np.arange(4).astype(dtype)
    for a, b in pairs:
        found = np.asarray(run(function, sk.asarray(x), sk.zeros(4, dtype), a, b))
        python = (lambda x, a, b: x * a) if "scaled" in function.__code__.co_names else function
        expected = np.array([python(element, a, b) for element in x], dtype)
        if x.dtype.kind in "iu":
            assert found.tolist() == expected.tolist()
        else:
            np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps)


def test_an_index_times_a_step_has_the_digits_of_the_kernels_arrays():
    @sk.kernel
    def times(out, start, step):
        i, t = sl.global_id(0), start
        for _ in range(i):
            t += step
        out[i, 0], out[i, 1] = start + i * step, t

    times(out := np.zeros((5, 2)), 1e9, 0.1, threads=5)
    np.testing.assert_allclose(out.T - 1e9, [np.arange(5) / 10] * 2, atol=1e-6)


@pytest.mark.parametrize("function", [lambda x, a, b: x + a, lambda x, a, b: a, lambda x, a, b: x + b * b])
def test_an_integer_that_the_array_cannot_hold_is_refused(function):
    assert eagerly(function, sk.zeros(4, "i4"), sk.zeros(4, "i4"), 4, 2)[0] == 4
    with pytest.raises(sk.Error, match=str(2**40)):
        eagerly(function, sk.zeros(4, "i4"), sk.zeros(4, "i4"), 2**40, 2**20)


def test_a_division_on_a_path_that_is_not_taken_raises_nothing():
    out = eagerly(lambda x, a, b: x * (a / b) + a // b if b else x, sk.ones(4), sk.zeros(4), 1, 0)
    assert out.tolist() == [1] * 4
    out = eagerly(lambda x, a, b: x + (2**a if a > 0 else int(1 / b) if b else 0), sk.ones(4), sk.zeros(4), -1, 0)
    assert out.tolist() == [1] * 4


def test_an_ordinary_kernel_keeps_its_32_bit_parameters():
    function = apply.lower(lambda x, a, b: x * a + (b + 1) * round(a), sk.ones(4), sk.ones(4), 0.5, 3)
    assert {value.dtype for op in function.body.walk() for value in op.operands} <= {sk.float32, sk.int32, sk.bool}


def test_a_saved_program_keeps_them(tmp_path):
    x = sk.ones(4, "f8")
    function = sk.jit(lambda x, a, b: eagerly(lambda x, a, b: x * (b - a), x, sk.zeros_like(x), a, b))
    function.compile(x, 1.0, 2.0).save(tmp_path / "f")
    assert sk.load(tmp_path / "f")(x, 1.7e9, 1.7e9 + 0.25).tolist() == [0.25] * 4
