"""The complex functions, against NumPy in a wider type."""

import numpy as np
import pytest
from kernels.complex_reference import (
    FUNCTIONS,
    MAX_ULP,
    assert_accurate,
    from_parts,
    samples,
    special_values,
    true_values,
)
from kernels.math_reference import all_pairs, on_device

from spvkit import lang as sl

pytestmark = pytest.mark.device

# Between them, these have every constant that depends on the type.
IN_COMPLEX128 = ("sqrt", "exp", "log", "log2", "log10", "asinh", "atanh")


@pytest.fixture(params=[*FUNCTIONS, *(f"{name} complex128" for name in IN_COMPLEX128)])
def case(request):
    name, _, dtype = request.param.partition(" ")
    return name, np.dtype(dtype or "complex64")


def signs_are_open(name, z):
    """The standards give a zero no sign where the angle is undefined, or where it would take a NaN's."""
    angle = z.real if name in ("sin", "cos", "tan") else z.imag
    is_periodic = name in ("exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    return (~np.isfinite(angle) & is_periodic) | (np.isnan(z) & (name in ("cos", "cosh")))


def test_within_a_few_ulp_of_the_larger_part(case):
    name, dtype = case
    z = np.concatenate([special_values(dtype), samples(dtype, 20_000 if dtype == np.complex64 else 2000)])
    assert_accurate(on_device(getattr(sl, name), z), true_values(name, z), z)


def test_signed_zeros_are_kept_and_pick_the_side_of_a_cut(case):
    name, dtype = case
    z = special_values(dtype)
    z = z[~signs_are_open(name, z)]
    got, true = on_device(getattr(sl, name), z), true_values(name, z)
    for part in (np.real, np.imag):
        underflows = (part(true) != 0) & (np.abs(part(true)) < np.finfo(dtype).tiny)
        wrong = (np.signbit(part(got)) != np.signbit(part(true))) & ~np.isnan(part(true)) & ~underflows
        assert z[wrong].tolist() == []


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "log1p", "log10", "sin", "cosh", "tanh", "asin", "atanh"])
def test_a_small_part_keeps_its_own_digits(name):
    z = samples(np.complex64, 20_000, seed=1)
    z = z[(np.abs(z.real) > 1e-15) & (np.abs(z.imag) > 1e-15)]
    assert_accurate(on_device(getattr(sl, name), z), true_values(name, z), z, each_part=True)


def test_log_of_the_floats_nearest_to_the_unit_circle():
    z = np.exp(1j * np.linspace(0, 1.5, 200_000)).astype(np.complex64)
    assert_accurate(on_device(sl.log, z), true_values("log", z), z, each_part=True)


def test_logarithms_of_powers_of_two_are_exact():
    assert on_device(sl.log2, np.exp2(np.arange(-126, 128)).astype(np.complex64)).tolist() == list(range(-126, 128))


def test_pow_magnifies_the_error_of_the_logarithm_and_no_more():
    random = np.random.default_rng(0)
    z = samples(np.complex64, 20_000)
    w = from_parts(*random.uniform(-4, 4, (2, len(z))), np.complex64)
    w[::2] = random.integers(-120, 121, len(z) // 2)
    true = true_values("pow", z, w)
    fits = (np.abs(true) > 1e-30) & (np.abs(true) < 1e30)
    z, w = z[fits], w[fits]
    growth = 1 + np.abs(w) * (1 + np.abs(true_values("log", z)))
    assert_accurate(on_device(sl.pow, z, w), true[fits], z, w, limit=MAX_ULP / 2 * growth)


def test_whole_powers_of_gaussian_integers_are_exact():
    bases = from_parts(*all_pairs(np.arange(-3, 4)), np.complex64)
    z, w = np.repeat(bases, 10), np.tile(np.arange(10, dtype=np.complex64), len(bases))
    np.testing.assert_array_equal(on_device(sl.pow, z, w), true_values("pow", z, w))


def test_pow_at_the_edges():
    inf, nan = np.inf, np.nan
    pairs = [(0, 0), (nan, 0), (0, 2), (0, 0.5 + 1j), (0, -1), (0, 1j), (inf, 1), (nan, 2), (2, nan), (1j, -2)]
    pairs += [(1e20 + 1e19j, -9), (1e-20 + 1e-21j, 9), (0.5, inf)]
    z, w = np.complex64(pairs).T.copy()
    assert_accurate(on_device(sl.pow, z, w), true_values("pow", z, w), z, w)


@pytest.mark.parametrize("name", ["sqrt", "log", "sin", "acos"])
def test_fast_math_has_them_too(name):
    z = np.complex64([0.5 + 0.25j, -1.5 + 2j, -0.75 - 0.5j])
    np.testing.assert_allclose(on_device(getattr(sl, name), z, fast_math=True), true_values(name, z), atol=4e-3)
