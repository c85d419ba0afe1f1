"""The approximated functions, against float64."""

import math

import numpy as np
import pytest
from kernels.math_reference import (
    FUNCTIONS,
    MAX_ULP,
    all_pairs,
    float32s,
    modest_floats,
    on_device,
    samples,
    true_values,
    ulp_errors,
)

import spvkit as sk
from spvkit import lang as sl
from spvkit.ir import scalar_ops
from spvkit.ir.opdef import REGISTRY

pytestmark = pytest.mark.device


def assert_accurate(name, arrays, got):
    errors = ulp_errors(name, arrays, got)
    worst = errors.argmax()
    assert errors[worst] <= MAX_ULP, f"{name}{tuple(float(array[worst]) for array in arrays)} gave {got[worst]}"


def test_every_approximated_op_is_covered():
    assert {op.name for op in scalar_ops.FLOAT_FUNCTIONS} - {"copysign"} <= set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_4_ulp_with_numpys_special_values(name):
    arrays = samples(name, 100_000)
    assert_accurate(name, arrays, on_device(getattr(sl, name), *arrays))


@pytest.mark.parametrize("number", [2.0, 0.5, -1.0, 0.0, 10.0, math.inf])
@pytest.mark.parametrize("name", ["pow", "atan2", "hypot", "logaddexp"])
def test_a_constant_operand_gives_drivers_nothing_to_simplify_wrongly(name, number):
    function = getattr(sl, name)

    @sk.kernel
    def both_ways(x, out):
        i = sl.global_id(0)
        out[0, i], out[1, i] = function(x[i], number), function(number, x[i])

    (x,) = samples("exp", 5000)
    out, fixed = np.empty((2, len(x)), np.float32), np.full_like(x, number)
    both_ways(x, out, threads=len(x))
    assert_accurate(name, (x, fixed), out[0])
    assert_accurate(name, (fixed, x), out[1])


@pytest.mark.parametrize("name", ["exp", "expm1", "log1p", "sin", "tanh", "acosh"])
def test_arithmetic_before_a_function_is_not_merged_into_it(name):
    function = getattr(sl, name)

    @sl.func
    def shifted(x):
        return function(x + 3.0)

    x = modest_floats(np.random.default_rng(1), 20_000)
    assert_accurate(name, (x + np.float32(3),), on_device(shifted, x))


def test_tanh_does_not_overflow():
    assert on_device(sl.tanh, float32s([-200, 50, 200])).tolist() == [-1, 1, 1]


def test_pow_of_a_negative_base():
    np.testing.assert_array_equal(on_device(sl.pow, float32s([-3] * 3), float32s([3, 2, 0.5])), [-27, 9, np.nan])


def test_pow_of_small_whole_numbers_is_exact():
    x, y = all_pairs(float32s(np.arange(-100, 101)))
    true = true_values("pow", x, y)
    fits = float32s(true) == true
    np.testing.assert_array_equal(on_device(sl.pow, x, y)[fits], true[fits])


@pytest.mark.parametrize(("name", "base", "exponents"), [("log2", 2.0, range(-126, 128)), ("log10", 10.0, range(11))])
def test_logarithms_of_powers_of_their_base_are_exact(name, base, exponents):
    assert on_device(getattr(sl, name), float32s([base**n for n in exponents])).tolist() == list(exponents)


@pytest.mark.parametrize(("name", "x"), [("exp", 0), ("cos", 0), ("cosh", 0), ("erf", 4), ("rsqrt", 1)])
def test_results_that_are_exactly_one(name, x):
    assert on_device(getattr(sl, name), float32s([x])) == 1


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_stay_within_one(name):
    assert np.nanmax(np.abs(on_device(getattr(sl, name), *samples(name, 50_000)))) == 1


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_subnormal_argument_is_read_as_itself_or_as_zero(name):
    x = np.float32([1e-45, -1e-45, 1e-40, -1e-40, 1.1e-38, -1.1e-38])
    others = [np.full_like(x, 3)] * (len(REGISTRY[name].operands) - 1)
    got = on_device(getattr(sl, name), x, *others)
    assert np.minimum(*(ulp_errors(name, (read, *others), got) for read in (x, float32s(x)))).max() <= MAX_ULP


@pytest.mark.parametrize("name", [*FUNCTIONS, "floor_divide", "remainder", "minimum", "maximum"])
def test_fast_math_has_every_function(name):
    x = float32s([1.25, 1.5, 1.75] if name == "acosh" else [0.25, 0.5, 0.75])
    arrays = (x, float32s([0.11, 0.7, -0.4]))[: len(REGISTRY[name].operands)]
    got = on_device(getattr(sl, name, None) or getattr(np, name), *arrays, fast_math=True)
    np.testing.assert_allclose(got, true_values(name, *arrays), atol=2e-3)
