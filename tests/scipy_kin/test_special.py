"""sk.special beside SciPy. Every function runs by its IR's NumPy meaning, and one of each kind on the device."""

import math

import numpy as np
import pytest
import scipy.special
from scipy_checks import Data, assert_as_scipy, case, interpreted
from special_cases import GROUPS, special_values

import spvkit as sk
from spvkit import special
from spvkit.special.definition import polynomial

EACH = [pytest.param(group, name, id=name) for group in GROUPS for name in group.names.split()]


def value(name, *arguments):
    return interpreted(lambda: [getattr(special, name)(*map(sk.asarray, arguments))])[0]


@pytest.mark.parametrize(("group", "name"), EACH)
def test_accuracy(group, name):
    for dtype in "float32", "float64":
        found = value(name, *(arguments := group.arguments(dtype, 200)))
        assert found.dtype == dtype
        assert group.error(name, arguments, found) <= group.bound


def assert_special_values(name, arguments, found):
    """With several arguments, SciPy's answers for an infinite or NaN parameter follow no rule."""
    is_compared = np.all([np.isfinite(x) for x in arguments], 0) | (len(arguments) == 1)
    with np.errstate(all="ignore"):
        wanted = getattr(scipy.special, name)(*(x.astype(float) for x in arguments)).astype(found.dtype)
    np.testing.assert_allclose(found[is_compared], wanted[is_compared], 2e-5, 1e-6, err_msg=name)
    assert np.isnan(found[np.isnan(wanted) & np.any([np.isnan(x) for x in arguments], 0)]).all(), name


@pytest.mark.parametrize(("group", "name"), EACH)
def test_poles_infinities_and_nan(group, name):
    arguments = special_values(len(group.ranges), "float32")
    is_kept = np.isfinite(arguments[0]) & (arguments[0] == arguments[0].round()) | (not group.ranges[0].is_whole)
    if name in ("yv", "ive"):
        is_kept &= (arguments[0] != -0.5) | (arguments[1] != 0)  # SciPy misses this limit.
    if name == "beta":
        is_kept &= (arguments[0] > 0) | (arguments[1] > 0)  # Where two poles meet, the sign is arbitrary.
    arguments = [x[is_kept] for x in arguments]
    assert_special_values(name, arguments, value(name, *arguments))


@pytest.mark.device
@pytest.mark.parametrize("name", ["gamma", "digamma", "erfc", "ndtri", "y0", "i1", "gammaincc", "expit"])
def test_on_the_device(name):
    group = next(group for group in GROUPS if name in group.names.split())
    arguments, edges = group.arguments("float32", 2000), special_values(len(group.ranges), "float32")
    assert group.error(name, arguments, np.asarray(getattr(special, name)(*arguments))) <= group.bound
    assert_special_values(name, edges, np.asarray(getattr(special, name)(*edges)))


def test_small_counts_are_exact():
    n, k = np.mgrid[:21, :21].astype(np.float32)
    np.testing.assert_array_equal(value("comb", n, k), np.vectorize(math.comb)(n.astype(int), k.astype(int)))
    np.testing.assert_array_equal(value("factorial", n[:14, 0]), np.cumprod([1, *range(1, 14)]))
    assert special.comb(100, 50, exact=True) == math.comb(100, 50)


def test_bessel_zeros():
    for order, count in (0, 1), (3, 100), (200, 5):
        np.testing.assert_allclose(special.jn_zeros(order, count), scipy.special.jn_zeros(order, count), 1e-12)


def test_sums_of_exponentials():
    x = np.random.default_rng(0).normal(0, 300, (4, 5)).astype(np.float32)
    x[0], weights = -np.inf, Data(np.float32([1, 0, -2, 1, 3]))
    for call in (
        case("special.softmax", Data(x[1:])),
        case("special.log_softmax", Data(x[1:]), 1),
        case("special.logsumexp", Data(x), 1, keepdims=True),
        case("special.logsumexp", Data(x[1:] / 300), -1, weights, return_sign=True),
        case("special.multigammaln", Data(np.array([2, 9.5])), 3),
    ):
        assert_as_scipy(call, call.interpreted())


def test_complex_numbers_are_refused():
    with pytest.raises(TypeError, match="gamma takes real numbers"):
        value("gamma", np.complex64([1j]))


@pytest.mark.parametrize(("group", "name"), [each for each in EACH if each.id in ("beta", "comb", "jv", "zeta")])
def test_python_numbers_keep_their_digits(group, name):
    arguments = [x[:1] for x in group.arguments("float64", 200)]
    (found,) = interpreted(lambda: [sk.ones(1, sk.float64) * getattr(special, name)(*(x.item() for x in arguments))])
    assert group.error(name, arguments, found) <= group.bound


@pytest.mark.device
def test_python_numbers_keep_their_range():
    assert float(special.factorial(40) / special.factorial(sk.sqrt(38**2))) == pytest.approx(40 * 39, 1e-12)
    assert (sk.ones(1) * special.gamma(2.5)).dtype is sk.float32 and float(special.gamma(-0.0)) == -math.inf


def test_constants_do_not_count_towards_a_kernels_length():
    function = sk.jit(lambda x: polynomial([1 / (n + 2) for n in range(50)], x))
    assert len(function.compile(sk.ArraySpec(64, sk.float32), target="vulkan1.1").modules) == 1
