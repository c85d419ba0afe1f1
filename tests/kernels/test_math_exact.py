"""The ops that have one right answer, against NumPy, bit for bit."""

import numpy as np
import pytest
from kernels.math_reference import (
    TINY,
    all_pairs,
    any_floats,
    float32s,
    modest_floats,
    neighbours,
    on_device,
    special_values,
)

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


def assert_same(got, expected, *arrays, signed_zero=True):
    same = got == expected
    if got.dtype.kind == "f":
        # The least normal number may be a subnormal one, rounded up.
        flushed = (np.abs(expected) <= TINY) & (got == 0)
        same = (same | flushed) & ((np.signbit(got) == np.signbit(expected)) | (not signed_zero))
        same |= np.isnan(got) & np.isnan(expected)
    first = same.argmin()
    assert same[first], f"{[array[first] for array in arrays]} gave {got[first]}, not {expected[first]}"


def assert_as_numpy(name, *arrays, signed_zero=True):
    function = getattr(np, name)
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    got = on_device(getattr(sl, name, function), *arrays, dtype=expected.dtype)
    assert_same(got, expected, *arrays, signed_zero=signed_zero)


def float_pairs():
    random = np.random.default_rng(0)
    pairs = [all_pairs(special_values()), all_pairs(neighbours([2.0**-126, 2.0**-110, 0.1, 1, 3, 2.0**127], 3))]
    pairs += [(draw(random, 40_000), draw(random, 40_000)) for draw in (any_floats, modest_floats)]
    y = any_floats(random, 40_000)
    pairs += [
        (y * np.float64(ratio), y) for ratio in (modest_floats(random, len(y), -1, 27), random.integers(-9, 9, len(y)))
    ]
    return tuple(float32s(*column) for column in zip(*pairs, strict=True))


@pytest.mark.parametrize(
    "name", ["floor", "ceil", "trunc", "round", "abs", "sign", "negative", "isnan", "isinf", "isfinite", "signbit"]
)
def test_unary_float_ops(name):
    halves = neighbours([*np.arange(0.5, 5, 0.5), 2**22, 2**23, 2**24, 2**31, 2**32], 4)
    assert_as_numpy(name, float32s(special_values(), halves, any_floats(np.random.default_rng(0), 5000)))


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "copysign", *COMPARISONS]
)
def test_binary_float_ops(name):
    assert_as_numpy(name, *float_pairs())


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_extremes_keep_nan(name):
    # Which of two zeros NumPy takes depends on the processor.
    assert_as_numpy(name, *float_pairs(), signed_zero=False)


@pytest.mark.parametrize("number", [0.0, 1.0, -3.0, 0.1, np.inf, np.nan])
@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "minimum", "maximum", "less"]
)
def test_float_ops_with_a_constant(name, number):
    function = getattr(np, name)

    @sk.kernel
    def both_ways(x, out):
        i = sl.global_id(0)
        out[0, i], out[1, i] = function(x[i], number), function(number, x[i])

    x = float32s(special_values(), modest_floats(np.random.default_rng(0), 2000, -5, 30))
    with np.errstate(all="ignore"):
        expected = np.float32([function(x, number), function(number, x)])
    out = np.empty_like(expected)
    both_ways(x, out, threads=len(x))
    signed_zero = name not in ("add", "subtract", "minimum", "maximum")
    assert_same(out.ravel(), expected.ravel(), np.tile(x, 2), signed_zero=signed_zero)


@pytest.mark.parametrize("name", ["subtract", "divide", "floor_divide", "remainder", *COMPARISONS])
def test_float_ops_of_a_value_with_itself(name):
    function, x = getattr(np, name), special_values()

    @sl.func
    def with_itself(value):
        return function(value, value)

    with np.errstate(all="ignore"):
        expected = function(x, x)
    assert_same(on_device(with_itself, x, dtype=expected.dtype), expected, x)


def edge_integers(dtype):
    sizes = np.array([0, 1, 2, 3, 7, 10, 31, 32, 33, 64, 255, 256, 46341, 2**16, 2**24 + 1, 2**30, 2**31 - 1, 2**31])
    return np.concatenate([sizes, -sizes, np.random.default_rng(0).integers(2**32, size=30)]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
class TestIntegers:
    @pytest.mark.parametrize("name", ["abs", "sign", "negative"])
    def test_unary(self, name, dtype):
        assert_as_numpy(name, edge_integers(dtype))

    @pytest.mark.parametrize(
        "name", ["floor_divide", "remainder", "bitwise_left_shift", "bitwise_right_shift", "minimum", "maximum"]
    )
    def test_binary(self, name, dtype):
        assert_as_numpy(name, *all_pairs(edge_integers(dtype)))

    def test_pow(self, dtype):
        x, y = all_pairs(edge_integers(dtype))
        assert_as_numpy("pow", x[y >= 0], y[y >= 0])


def test_a_negative_integer_power_is_the_true_one_cut_to_an_integer():
    x, y = np.int32([1, -1, -1, 2, -2, 0, -(2**31)]), np.int32([-5, -5, -(2**31), -1, -1, -1, -1])
    assert on_device(sl.pow, x, y).tolist() == [1, -1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_remainder_takes_the_divisors_sign(dtype):
    assert on_device(np.remainder, dtype([-7, 7, -7]), dtype([3, -3, -3])).tolist() == [2, -2, -1]


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("values", "between"),
    [
        (np.int32([2**24 + 1, 2**30 + 1, -(2**25) - 1]), np.float32),
        (np.uint32([2**24 + 1, 2**31 + 1]), np.float32),
        (np.int64([2**53 + 1, -(2**60) - 1]), np.float64),
        (np.float32([-0.5, 2.5, -0.0]), np.int32),
        (np.float64([-0.5, 2.5]), np.int32),
        (np.float32([1.0001, 70000]), np.float16),
    ],
)
def test_a_conversion_and_the_one_that_undoes_it_both_round(values, between, is_saved, tmp_path):
    function = sk.jit(lambda x: x.astype(between).astype(x.dtype))
    if is_saved:
        function.compile(values).save(tmp_path)
    found = np.asarray((sk.load(tmp_path, recompile=False) if is_saved else function)(values))
    with np.errstate(over="ignore"):
        assert found.tobytes() == values.astype(between).astype(values.dtype).tobytes()
