"""The float64 ops that have one right answer, against NumPy, bit for bit, subnormal numbers included."""

import functools
import itertools

import numpy as np
import pytest
from kernels.float64_reference import HUGE, TINY, any_floats, joined, modest_floats, neighbours, special_values
from kernels.math_reference import all_pairs, on_device

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

ARITHMETIC = ["add", "subtract", "multiply", "divide"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
COUNT = 20_000


def assert_same(got, expected, *arrays, signed_zero=True):
    same = got == expected
    if got.dtype.kind == "f":
        same &= (np.signbit(got) == np.signbit(expected)) | (not signed_zero)
        same |= np.isnan(got) & np.isnan(expected)
    first = same.argmin()
    assert same[first], f"{[array[first].item() for array in arrays]} gave {got[first]}, not {expected[first]}"


def assert_as_numpy(name, *arrays, signed_zero=True):
    function = getattr(np, name)
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    got = on_device(getattr(sl, name, function), *arrays, dtype=expected.dtype)
    assert_same(got, expected, *arrays, signed_zero=signed_zero)


def runs_of_bits(random, least, greatest):
    """Significands of a few runs of ones, whose sums and products fall on ties and next to them."""
    ends = np.int64(1) << random.integers(53, size=(3, COUNT))
    significands = np.bitwise_xor.reduce(ends - 1) | 1 << 52
    return random.choice([-1.0, 1.0], COUNT) * np.ldexp(significands, random.integers(least, greatest, COUNT) - 52)


@functools.cache
@np.errstate(all="ignore")
def pairs():
    random = np.random.default_rng(0)
    found = [all_pairs(special_values()), all_pairs(neighbours([0, TINY, 2.0**-53, 0.1, 1, 3, HUGE], 3))]
    found += [(draw(random, COUNT), draw(random, COUNT)) for draw in (any_floats, modest_floats)]
    for exponents in ((-60, 5), (-1074, -960), (-545, -505), (960, 1024)):
        x = runs_of_bits(random, *exponents)
        found += [(x, runs_of_bits(random, *exponents)), (x, runs_of_bits(random, -60, 60))]
    # Quotients that are exact or nearly so, and differences that cancel.
    y = any_floats(random, COUNT)
    ratios = runs_of_bits(random, -1, 60), random.integers(-9, 9, COUNT), 1 + modest_floats(random, COUNT, -53, -1)
    found += [(y * ratio, y) for ratio in ratios]
    return tuple(itertools.starmap(joined, zip(*found, strict=True)))


@pytest.mark.parametrize(
    "name", ["floor", "ceil", "trunc", "round", "abs", "sign", "negative", "isnan", "isinf", "isfinite", "signbit"]
)
def test_unary_ops(name):
    random = np.random.default_rng(0)
    halves = neighbours([*np.arange(0.5, 5, 0.5), *(2.0**n + 0.5 for n in range(55))], 2)
    assert_as_numpy(name, joined(special_values(), halves, any_floats(random, 2000), runs_of_bits(random, -2, 55)))


@pytest.mark.parametrize("name", [*ARITHMETIC, "floor_divide", "remainder", "copysign", *COMPARISONS])
def test_binary_ops(name):
    assert_as_numpy(name, *pairs())


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_extremes_keep_nan(name):
    assert_as_numpy(name, *pairs(), signed_zero=False)


def test_sqrt():
    roots = np.random.default_rng(0).integers(2**52, 2**53, 2000).tolist()
    # The roots of these are all but halfway between two floats.
    hard = [float((2 * root + 1) ** 2) for root in roots]
    assert_as_numpy("sqrt", joined(pairs()[0], neighbours([*hard, *np.arange(100) ** 2, 2, 4], 2)))


def test_fma_rounds_once_or_twice():
    @sl.func
    def plus_first(x, y):
        return sl.fma(x, y, x)

    # With 26 bits each, the product is exact.
    x, y = np.random.default_rng(0).integers(-(2**26), 2**26, (2, 1000)) * 2.0**-40
    assert_same(on_device(plus_first, x, y), x * y + x, x, y)


@pytest.mark.parametrize("name", [*ARITHMETIC, "remainder", "maximum", "less"])
def test_ops_with_a_constant(name):
    function, numbers = getattr(np, name), (0.0, 1.0, -3.0, np.inf, np.nan)

    @sk.kernel
    def both_ways(x, out):
        i = sl.global_id(0)
        for k, number in enumerate(numbers):
            out[k, 0, i], out[k, 1, i] = function(x[i], number), function(number, x[i])

    x = joined(special_values(), modest_floats(np.random.default_rng(0), 500))
    with np.errstate(all="ignore"):
        expected = np.array([[function(x, number), function(number, x)] for number in numbers])
    out = np.empty_like(expected)
    both_ways(x, out, threads=len(x))
    arguments = np.repeat(numbers, 2 * len(x)), np.resize(x, out.size)
    assert_same(out.ravel(), expected.ravel(), *arguments, signed_zero=name != "maximum")


@pytest.mark.parametrize("name", ["subtract", "divide", "equal", "less_equal", "not_equal"])
def test_ops_of_a_value_with_itself(name):
    function, x = getattr(np, name), special_values()

    @sl.func
    def with_itself(value):
        return function(value, value)

    with np.errstate(all="ignore"):
        expected = function(x, x)
    assert_same(on_device(with_itself, x, dtype=expected.dtype), expected, x)


def test_each_op_of_an_expression_is_rounded_as_written():
    @sl.func
    def formula(x, y):
        return ((x + y) - x) + (x * y - x) * 3.0 * 0.1 + (y + 1e10 - 1e10)

    x, y = modest_floats(np.random.default_rng(0), 4000).reshape(2, -1)
    assert_same(on_device(formula, x, y), formula(x, y), x, y)


@pytest.mark.parametrize("name", [*ARITHMETIC, "remainder"])
def test_emulation_can_be_forced(name, monkeypatch):
    monkeypatch.setenv("SPVKIT_EMULATE", "1")
    function = getattr(np, name)

    @sk.kernel
    def emulated(x, y, out):
        i = sl.global_id(0)
        out[i] = function(x[i], y[i])

    x, y = pairs()
    out = np.empty_like(x)
    emulated(x, y, out, threads=len(x))
    with np.errstate(all="ignore"):
        assert_same(out, function(x, y), x, y)
