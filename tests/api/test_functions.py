"""Elementwise functions and reductions against NumPy. The accuracy of the math library has tests of its own."""

import math
import operator

import numpy as np
import pytest
from tensor_checks import SCHEDULES, assert_matches, check, sample

import spvkit as sk

pytestmark = pytest.mark.device

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan log log10 log1p log2
logical_not negative positive reciprocal round sign signbit sin sinh sqrt square tan tanh trunc"""
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp
logical_and logical_or logical_xor maximum minimum multiply not_equal pow remainder subtract"""
OPERATORS = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt le gt ge eq ne"


@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name):
    x = sample(70) * 2
    with np.errstate(all="ignore"):
        assert_matches(getattr(sk, name)(sk.asarray(x)), getattr(np, name)(x))


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_with_broadcasting(name):
    x, y = sample((3, 1, 5)), sample((4, 1), seed=1)
    with np.errstate(all="ignore"):
        assert_matches(getattr(sk, name)(sk.asarray(x), sk.asarray(y)), getattr(np, name)(x, y))


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_integer_operators(dtype):
    x, y = sample(60, dtype), sample(60, dtype, seed=1)

    def apply_all(x, y):
        return [getattr(operator, name)(*pair) for name in OPERATORS.split() for pair in ((x, y), (x, 3), (7, y))]

    with np.errstate(all="ignore"):
        for actual, expected in zip(sk.jit(apply_all)(x, y), apply_all(x, y), strict=True):
            assert_matches(actual, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, f, i, b: i * f,
        lambda xp, f, i, b: i * 0.5,
        lambda xp, f, i, b: i / 2,
        lambda xp, f, i, b: b + b[::-1],
        lambda xp, f, i, b: b * 3,
        lambda xp, f, i, b: ~b & (f > 0),
        lambda xp, f, i, b: i**2 + 2 ** abs(i),
        lambda xp, f, i, b: f**3 + np.float32(2),
        lambda xp, f, i, b: xp.where(b, i, 0.5),
        lambda xp, f, i, b: xp.where(i, 1, 0),
        lambda xp, f, i, b: xp.clip(f, -0.5, None) + i.clip(-2, 3),
        lambda xp, f, i, b: (f * 5).astype(xp.int32),
        lambda xp, f, i, b: i.astype(xp.uint32) + 2**31,
        lambda xp, f, i, b: i.astype(xp.bool),
        lambda xp, f, i, b: xp.floor(i),
    ],
)
def test_promotion_stays_in_32_bits(function):
    check(function, sample(9), sample(9, "int32"), sample(9, "bool"))


@pytest.mark.parametrize("count", [0, 1, 63, 1023, 1024, 1025, 1027, 4099])
def test_every_element_is_computed_at_any_length(count):
    check(lambda xp, x: (x * 2 + 1 > 0) ^ (x > 1), sample(count), schedules=SCHEDULES)


def test_many_axes_and_operands():
    shapes = [(2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1), (1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2), (2,) * 12]
    check(lambda xp, a, b, c: xp.where(a > 0, b, c.T), *map(sample, shapes))
    check(lambda xp, *terms: sum(terms), *(sample(5, seed=seed) for seed in range(70)), eager=False)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "mean", "var", "std", "any", "all", "argmax", "argmin"])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (0, True), (-1, False)])
def test_reductions(name, axis, keepdims):
    x = np.round(sample((3, 4, 6)) * 2) / 2
    check(lambda xp, x: getattr(xp, name)(x, axis=axis, keepdims=keepdims), x)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "bool"])
@pytest.mark.parametrize("name", ["sum", "max", "min", "argmax", "mean"])
def test_reductions_of_every_type(name, dtype):
    check(lambda xp, x: getattr(xp, name)(x, axis=1), sample((5, 70), dtype), schedules=["gpu"])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1, 70), 1),
        ((3, 1030), 1),
        ((300, 7), 0),
        ((4, 5, 6), (0, 2)),
        ((4, 5), ()),
        ((2, 0), 1),
        ((0, 3), 1),
        ((), None),
        ((2, 4097), 1),
        ((5000, 3), 0),
        ((3, 8192), -1),
        ((300_007,), None),
    ],
)
def test_sums_at_any_shape(shape, axis):
    check(lambda xp, x: xp.sum(x * 2, axis=axis), sample(shape, "int32"), schedules=SCHEDULES)


def test_long_sums_are_as_accurate_as_numpys():
    x = np.random.default_rng(0).random(20_000_001, np.float32)
    assert sk.sum(sk.asarray(x)).item() == pytest.approx(x.sum(dtype=np.float64), rel=1e-6)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_extremes_see_nan_and_infinity(name):
    x = sample((4, 100))
    x[0, [40, 70]], x[1], x[2] = np.nan, -np.inf, np.inf
    check(lambda xp, x: getattr(xp, name)(x, axis=1), x, schedules=SCHEDULES)


@pytest.mark.parametrize(("shape", "axis"), [((7, 33), -1), ((2, 1500), 1), ((6, 5), 0), ((2, 9000), 1)])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_softmax(shape, axis, schedule):
    x = sample(shape) * 40
    powers = np.exp(x.astype(float) - x.max(axis, keepdims=True))
    expected = powers / powers.sum(axis, keepdims=True)
    assert_matches(sk.jit(lambda x: sk.nn.softmax(x, axis=axis), schedule=schedule)(x), expected)


def test_activations():
    x = np.array([-200, -3, -0.5, 0, 0.7, 4, 200], np.float32)
    wide = x.astype(float)
    assert_matches(sk.nn.relu(x), np.maximum(x, 0))
    assert_matches(sk.nn.sigmoid(x), 1 / (1 + np.exp(-wide)))
    assert_matches(sk.nn.log_softmax(x), wide - np.logaddexp.reduce(wide))
    np.testing.assert_allclose(sk.nn.gelu(x), [v * (1 + math.erf(v / 2**0.5)) / 2 for v in wide], atol=1e-6)
    inner = math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3)
    np.testing.assert_allclose(sk.nn.gelu(x, approximate="tanh"), wide * (1 + np.tanh(inner)) / 2, atol=1e-6)
