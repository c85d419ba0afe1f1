"""Sorts, searches, sets and scans."""

import ml_dtypes
import numpy as np
import pytest
from tensor_checks import assert_matches, check, sample

import spvkit as sk

pytestmark = pytest.mark.device

AWKWARD = [np.nan, -np.inf, 0.0, -0.0, 1e-40, -1e-40, 2e-40, np.inf, -np.nan, 1.5, -2.0, 0.0]


@pytest.mark.parametrize("shape", [(0,), (1,), (8,), (9,), (33,), (3, 0), (5, 100), (17, 203), (70_001,)])
def test_argsort_is_stable(shape):
    host = sample(shape, "int32")
    assert_matches(sk.argsort(host), np.argsort(host, kind="stable"))
    assert_matches(sk.argsort(host, descending=True), np.argsort(-host, kind="stable"))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_sort_along_any_axis(axis):
    check(lambda xp, x: xp.sort(x[::-1], axis=axis), sample((21, 11, 2)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint8", "bool", "complex64"])
def test_every_kind_of_type_sorts_as_numpy(dtype):
    rng = np.random.default_rng(0)
    host = (
        rng.integers(-(2**62), 2**62, 50).astype(dtype) if dtype[0] in "iub" else rng.choice(AWKWARD, 50).astype(dtype)
    )
    if dtype == "complex64":
        host.imag = rng.choice(AWKWARD, 50)
    assert_matches(sk.argsort(host), np.argsort(host, kind="stable"))
    assert np.asarray(sk.sort(host)).tobytes() == np.sort(host, kind="stable").tobytes()


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int16", "int8", "uint4", "bool"])
def test_long_rows_of_any_type_sort_and_select_as_numpy(dtype):
    rng = np.random.default_rng(0)
    numbers = (
        rng.choice([*AWKWARD, *rng.normal(0, 9, 99)], 70_001) if "float" in dtype else rng.integers(-999, 999, 17_000)
    )
    host = numbers.astype(getattr(sk, dtype))
    order = np.argsort(host.astype(np.float64), kind="stable")
    assert_matches(sk.argsort(host), order)
    assert_matches(sk.topk(host, 3000, largest=False).indices, order[:3000])


def test_narrow_floats_sort_by_value():
    host = sample(40).astype(ml_dtypes.float8_e4m3fn)
    assert_matches(sk.argsort(host), np.argsort(host.astype(np.float32), kind="stable"))


@pytest.mark.parametrize(("length", "k"), [(10, 0), (10, 10), (129, 1), (5001, 7), (300, 41), (9001, 33), (9001, 4200)])
def test_topk_prefers_the_first_of_equals(length, k):
    host = sample((length, 2), "int32")
    for largest, sign in ((True, -1), (False, 1)):
        order = np.argsort(sign * host, axis=0, kind="stable")[:k]
        values, indices = sk.topk(host, k, axis=0, largest=largest)
        assert_matches(indices, order)
        assert_matches(values, np.take_along_axis(host, order, 0))
    with pytest.raises(ValueError, match="k must be"):
        sk.topk(host, length + 1, axis=0)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side):
    table = np.float32(AWKWARD)
    check(lambda xp, t, v: xp.searchsorted(t, v, side=side), np.sort(table), table.reshape(3, 4))
    check(lambda xp, t, s: xp.searchsorted(t, 1, side=side, sorter=s), table, np.argsort(table).astype(np.int32))
    assert sk.searchsorted(table[:0], table[:2], side=side).tolist() == [0, 0]


@pytest.mark.parametrize("host", [sample((30, 20), "int32"), np.float32(AWKWARD), np.int32([]), np.array(3, np.int32)])
def test_unique(host):
    for actual, expected in zip(sk.unique_all(host), np.unique_all(host), strict=True):
        assert_matches(actual, expected, tolerance=0)
    for actual, expected in zip(sk.unique(host, return_counts=True), np.unique(host, return_counts=True), strict=True):
        assert_matches(actual, expected, tolerance=0)


def test_unique_slices():
    host, flags = sample((2, 40), "bool").astype(np.int32), (True, True, True)
    for actual, expected in zip(sk.unique(host, *flags, axis=1), np.unique(host, *flags, axis=1), strict=True):
        assert_matches(actual, expected)


def test_isin():
    x = np.float32(AWKWARD).reshape(3, 4)
    check(lambda xp, x, known: xp.isin(x, known), x, np.float32([np.nan, -0.0, 1e-40, 7]))
    check(lambda xp, x: xp.isin(x, 1.5, invert=True), x)


@pytest.mark.parametrize("shape", [(0,), (1,), (255,), (257,), (70_001,), (3, 0), (5, 600), (1100, 301)])
def test_cumulative_sums_of_any_length(shape):
    check(lambda xp, x: xp.cumsum(x * 3, axis=-1), sample(shape, "int32"), eager=shape[0] % 2 == 1)


def test_scans_along_other_axes_and_with_their_initial_value():
    x = sample((300, 3))
    check(lambda xp, x: xp.cumulative_sum(x, axis=0, include_initial=True), x)
    check(lambda xp, x: xp.cumulative_prod(1 + x / 50, axis=0, include_initial=True), x)
    check(lambda xp, x: xp.cumsum(x > 0), x)
    with pytest.raises(ValueError, match="needs an axis"):
        sk.cumulative_sum(x)


def test_a_narrow_scan_keeps_its_total_in_32_bits():
    assert sk.cumsum(np.ones(3000, np.float16))[-1].item() == 3000


@pytest.mark.parametrize("number", [-1, 3, 300])
def test_a_number_that_is_looked_for_need_not_fit_the_arrays_type(number):
    table = np.uint8([0, 3, 44, 255])
    check(lambda xp, x: xp.searchsorted(x, number), table)
    check(lambda xp, x: xp.isin(x, number, assume_unique=True), table)


def test_argsort_of_rank_0_has_one_position():
    check(lambda xp, x: xp.argsort(x), np.array(2, np.float32))
