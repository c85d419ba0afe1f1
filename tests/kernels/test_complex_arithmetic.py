"""Complex arithmetic and comparisons, against NumPy."""

import numpy as np
import pytest
from kernels.complex_reference import assert_accurate, from_parts, samples, special_values, true_values
from kernels.math_reference import all_pairs, on_device

import spvkit as sk
from spvkit import lang as sl
from spvkit.ir.scalar_ops import KINDS
from spvkit.kernels import library

pytestmark = pytest.mark.device

both_widths = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])


def plain_specials(dtype):
    """No product of them rounds, overflows or underflows."""
    return from_parts(*all_pairs(np.array([0, -0.0, 1, -1, 2, -0.5, np.inf, -np.inf, np.nan])), dtype)


def assert_same(got, true):
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(part(got), part(true))


def test_every_op_that_takes_complex_numbers_is_implemented():
    names = [op.name for op, kinds in KINDS.items() if "complex" in kinds]
    assert [name for name in names if not library.implementation(name, sk.complex64, fast_math=False)] == []


@both_widths
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "equal", "not_equal"])
def test_special_pairs_give_numpys_answer(name, dtype):
    z, w = all_pairs(plain_specials(dtype))
    true = true_values(name, z, w)
    assert_same(on_device(getattr(np, name), z, w, dtype=bool if true.dtype == bool else None), true)


@both_widths
@pytest.mark.parametrize("name", ["negative", "conj", "round", "isnan", "isinf", "isfinite"])
def test_exact_functions_of_one_number(name, dtype):
    z = np.concatenate([special_values(dtype), samples(dtype, 1000)])
    true = getattr(np, name)(z)
    got = on_device(getattr(np, name), z, dtype=true.dtype)
    assert_same(got, true)
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(*(np.signbit(part(x))[part(true) == 0] for x in (got, true)))


@both_widths
def test_products_are_accurate(dtype):
    z, w = from_parts(*np.random.default_rng(0).normal(size=(2, 2, 5000)), dtype)
    assert_accurate(on_device(np.multiply, z, w), true_values("multiply", z, w), z, w, limit=2)


def test_a_product_with_the_conjugate_is_real():
    z = from_parts(*np.random.default_rng(0).normal(size=(2, 1000)), np.complex64)
    assert not on_device(np.multiply, z, z.conj()).imag.any()


@both_widths
def test_quotients_neither_overflow_nor_underflow_on_the_way(dtype):
    edges = special_values(dtype)
    pairs = all_pairs(edges[np.isfinite(edges)][::5]), all_pairs(plain_specials(dtype))
    z, w = map(np.concatenate, zip(*pairs, (samples(dtype, 10_000), samples(dtype, 10_000, 1)[::-1]), strict=True))
    assert_accurate(on_device(np.divide, z, w), true_values("divide", z, w), z, w)


@both_widths
@pytest.mark.parametrize("name", ["abs", "sign"])
def test_size_and_direction(name, dtype):
    z = np.concatenate([special_values(dtype), samples(dtype, 5000)])
    got = on_device(getattr(np, name), z, dtype=z.real.dtype if name == "abs" else dtype)
    assert_accurate(got, true_values(name, z), z, limit=4)


@pytest.mark.parametrize("number", [0, 2.0, 1j])
@pytest.mark.parametrize("name", ["multiply", "divide"])
def test_a_constant_operand_gives_drivers_nothing_to_simplify_wrongly(name, number):
    function = getattr(np, name)

    @sk.kernel
    def both_ways(z, out):
        i = sl.global_id(0)
        out[0, i], out[1, i] = function(z[i], number), function(number, z[i])

    # lavapipe 22 drops a product with a constant zero part, which only an infinity or a NaN would show.
    z = plain_specials(np.complex64)
    z = z[np.isfinite(z)]
    out, fixed = np.empty((2, len(z)), z.dtype), np.full_like(z, number)
    both_ways(z, out, threads=len(z))
    assert_accurate(out[0], true_values(name, z, fixed), z)
    assert_accurate(out[1], true_values(name, fixed, z), z)


@pytest.mark.parametrize("name", ["multiply", "divide", "pow"])
def test_complex32_is_computed_wide_and_rounded_once(name):
    z, w = np.random.default_rng(0).uniform(0.5, 2, (2, 2000)).astype(np.float16)
    got = on_device(getattr(np, name), z.view(sk.complex32.dtype), w.view(sk.complex32.dtype)).view(np.float16)
    true = true_values(name, *(parts.astype(np.float32).view(np.complex64) for parts in (z, w)))
    np.testing.assert_allclose(got.astype(float), true.view(float), rtol=2.0**-11, atol=2.0**-18)
