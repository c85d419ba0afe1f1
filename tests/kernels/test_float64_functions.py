"""The approximated float64 functions, against mpmath."""

import math

import numpy as np
import pytest
from kernels.float64_reference import MAX_ULP, Truth, joined, samples
from kernels.math_reference import FUNCTIONS, all_pairs, on_device, true_values

import spvkit as sk
from spvkit import lang as sl
from spvkit.ir.opdef import REGISTRY

pytestmark = pytest.mark.device


def assert_accurate(name, arrays, got):
    errors = Truth(name, *arrays).errors(got)
    worst = errors.argmax()
    assert errors[worst] <= MAX_ULP, f"{name}{tuple(float(array[worst]) for array in arrays)} gave {got[worst]}"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_8_ulp_with_numpys_special_values(name):
    arrays = samples(name, 1500)
    assert_accurate(name, arrays, on_device(getattr(sl, name), *arrays))


@pytest.mark.parametrize(("name", "number"), [("pow", 10.0), ("atan2", 0.0), ("hypot", math.inf), ("logaddexp", 0.0)])
def test_a_constant_operand(name, number):
    function = getattr(sl, name)

    @sk.kernel
    def with_constant(x, out):
        i = sl.global_id(0)
        out[i] = function(number, x[i])

    (x,) = samples("exp", 300)
    out = np.empty_like(x)
    with_constant(x, out, threads=len(x))
    assert_accurate(name, (np.full_like(x, number), x), out)


def test_pow_of_small_whole_numbers_is_exact():
    x, y = all_pairs(joined(range(-40, 41)))
    fits = (y >= 0) & (np.abs(x) ** np.abs(y) < 2**53)
    x, y = x[fits], y[fits]
    assert on_device(sl.pow, x, y).tolist() == [int(a) ** int(b) for a, b in zip(x, y, strict=True)]


@pytest.mark.parametrize(("name", "base", "exponents"), [("log2", 2, range(-1074, 1024)), ("log10", 10, range(23))])
def test_logarithms_of_powers_of_their_base_are_exact(name, base, exponents):
    assert on_device(getattr(sl, name), joined([base**n for n in exponents])).tolist() == list(exponents)


@pytest.mark.parametrize(("name", "x"), [("exp", 0), ("cos", 0), ("cosh", 0), ("erf", 6), ("tanh", 20), ("rsqrt", 1)])
def test_results_that_are_exactly_one(name, x):
    assert on_device(getattr(sl, name), joined([x])) == 1


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_stay_within_one(name):
    assert np.nanmax(np.abs(on_device(getattr(sl, name), *samples(name, 1500)))) == 1


@pytest.mark.parametrize("name", ["pow", "tan", "asinh"])
def test_emulation_gives_the_same_bits(name, monkeypatch):
    function, arrays = getattr(sl, name), samples(name, 1500)
    usual = on_device(function, *arrays)
    monkeypatch.setenv("SPVKIT_EMULATE", "1")

    @sl.func
    def compiled_anew(*arguments):
        return function(*arguments)

    np.testing.assert_array_equal(on_device(compiled_anew, *arrays), usual)


@pytest.mark.parametrize("name", ["sqrt", "rsqrt", "log", "divide", "floor_divide", "maximum"])
def test_fast_math_is_close(name):
    x, y = joined([0.25, 0.5, 0.75]), joined([0.11, 0.7, -0.4])
    arrays = (x, y)[: len(REGISTRY[name].operands)]
    got = on_device(getattr(sl, name, None) or getattr(np, name), *arrays, fast_math=True)
    np.testing.assert_allclose(got, true_values(name, *arrays), rtol=1e-6)
