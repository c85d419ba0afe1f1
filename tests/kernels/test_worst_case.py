"""What is promised holds on a driver that is as bad as Vulkan allows. CI runs the other numerics tests that way too."""

import numpy as np
import pytest
from kernels.math_reference import FUNCTIONS, any_floats, float32s, on_device, samples, special_values, ulp_errors
from kernels.test_math_exact import assert_same, float_pairs

import spvkit as sk
from spvkit import lang as sl
from spvkit.lang import native

pytestmark = pytest.mark.device
MAX_ULP_WITH_EITHER_ROUNDING = 8


@pytest.fixture
def worst(open_device):
    def at_level(level):
        target = sk.default_device().target
        if target.kind != "software":
            pytest.skip("a GPU is as bad as it is")
        return open_device(target=target.as_worst_case(level))

    return at_level


@pytest.fixture(params=["1", "rounding"])
def device(request, worst):
    return worst(request.param)


def test_the_mode_is_as_bad_as_it_says(worst):
    device, x = worst("rounding"), np.arange(1, 4001, dtype=np.float32)
    y = x[::-1] / np.float32(7)

    def steps(function, expected, *arrays):
        found = on_device(function, *arrays, dtype=np.float32, fast_math=True, device=device)
        return set((found.view(np.int32) - expected.view(np.int32)).tolist())

    assert steps(np.divide, x / y, x, y) == {-2, -1, 0, 1, 2}
    assert {-4, 4} <= steps(sl.sqrt, np.sqrt(x), x)
    assert steps(np.add, x + y, x, y) == steps(np.multiply, x * y, x, y) == {-1, 0, 1}
    assert steps(sl.func(lambda n: native.cast(n, sk.float32)), np.float32(n := np.int32(x) + 2**30), n) == {-1, 0, 1}
    large, tiny = np.float32([3e38, 2e38]), np.float32([1e-20])
    assert on_device(np.divide, large[:1], large[1:], fast_math=True, device=device) == 0
    assert on_device(np.multiply, tiny, tiny, device=device) == 0


def test_quotients_are_correctly_rounded(device):
    whole = np.arange(1, 3000, dtype=np.float32)
    hard = 2**24 - np.arange(1, 200, dtype=np.float32)
    more = [(whole, whole), (whole * 41, whole)]
    more += [tuple(np.broadcast_arrays(hard, hard[:, None])), ([3e38, 2e38, 1, np.inf], [2e38, 3e38, 3e38, 3e38])]
    x, y = (float32s(*column) for column in zip(float_pairs(), *more, strict=True))
    with np.errstate(all="ignore"):
        assert_same(on_device(np.divide, x, y, device=device), x / y, x, y)


@pytest.mark.parametrize("divisor", [3.0, 41.0, 0.25, -(2.0**127), 2.0**-126, 3e38])
def test_so_are_those_by_a_constant(worst, divisor):
    x = float32s(special_values(), any_floats(np.random.default_rng(0), 5000))
    with np.errstate(all="ignore"):
        assert_same(on_device(sl.func(lambda a: a / divisor), x, device=worst("1")), x / np.float32(divisor), x)


def test_roots_are_correctly_rounded(device):
    squares = np.arange(4096, dtype=np.float32) ** 2
    x = float32s(special_values(), squares, *samples("sqrt", 100_000))
    with np.errstate(all="ignore"):
        assert_same(on_device(sl.sqrt, x, device=device), np.sqrt(x), x)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_integers_become_the_nearest_float(device, dtype):
    random = np.random.default_rng(0)
    n = (random.integers(-(2**63), 2**63, 5000) >> random.integers(0, 63, 5000)).astype(dtype)
    assert_same(np.asarray(sk.asarray(n, device=device).astype(sk.float32)), n.astype(np.float32), n)


def test_means_floors_and_pivots_follow(worst):
    device = worst("1")
    assert all(float(sk.mean(sk.ones(n, device=device))) == 1 for n in (41, 47, 55, 61))
    factors = np.random.default_rng(0).integers(1, 4000, (2, 3000)).astype(np.float32)
    product, factor = (sk.asarray(each, device=device) for each in (factors[0] * factors[1], factors[1]))
    assert np.array_equal(np.asarray(product // factor), factors[0]) and not np.asarray(product % factor).any()
    for n in (41, 47, 55):
        with pytest.raises(sk.linalg.LinAlgError):
            np.asarray(sk.linalg.inv(sk.asarray(np.float32([[n, 2 * n], [n, 2 * n]]), device=device)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_stay_close_with_either_rounding(worst, name):
    arrays = samples(name, 20_000)
    errors = ulp_errors(name, arrays, on_device(getattr(sl, name), *arrays, device=worst("rounding")))
    assert errors.max() <= MAX_ULP_WITH_EITHER_ROUNDING, [array[errors.argmax()] for array in arrays]


@pytest.mark.parametrize("function", [np.divide, np.sqrt, np.remainder])
def test_float64_guesses_its_digits_well_enough(worst, function):
    arrays = np.random.default_rng(0).uniform(0.001, 1000, (2, 5000))[: function.nin]
    np.testing.assert_array_equal(on_device(function, *arrays, device=worst("rounding")), function(*arrays))


def test_a_module_that_may_be_saved_does_not_rely_on_this_drivers_division():
    @sk.kernel
    def halve(x: sl.Buffer[sk.float32], y: sl.Buffer[sk.float32]):
        x[sl.global_id(0)] /= y[sl.global_id(0)]

    spec = sk.ArraySpec((8,), sk.float32)
    saved = [halve.compile(), sk.jit(sk.divide).compile(spec, spec).modules[0]]
    assert all("OpConvertFToS" in module.disassemble() for module in saved)
    assert "OpConvertFToS" not in sk.jit(sk.divide, fast_math=True).compile(spec, spec).modules[0].disassemble()
