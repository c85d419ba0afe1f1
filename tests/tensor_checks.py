"""Shared by the tests of tensor code."""

import numpy as np

import spvkit as sk

SCHEDULES = ("software", "gpu", "plain")


def sample(shape, dtype="float32", seed=0):
    random = np.random.default_rng(seed)
    if dtype == "float32":
        return random.standard_normal(shape).astype(dtype)
    return random.integers(-9 if dtype == "int32" else 0, 2 if dtype == "bool" else 10, shape).astype(dtype)


def assert_matches(actual, expected, tolerance=1e-5):
    """NumPy's answer, in a type of the same kind."""
    assert isinstance(actual, sk.Array)
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert actual.dtype in ({"f": "float32", "i": "int32"}.get(expected.dtype.kind, expected.dtype), expected.dtype)
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(actual, expected.astype(actual.dtype))


def check(function, *arrays, schedules=(None,), eager=True, tolerance=1e-5):
    """`function(xp, *arrays)` gives the same under NumPy, at once on the device, and jitted."""
    with np.errstate(all="ignore"):
        expected = function(np, *(array.copy() for array in arrays))
    if eager:
        assert_matches(function(sk, *map(sk.asarray, arrays)), expected, tolerance)
    for schedule in schedules:
        jitted = sk.jit(lambda *arguments: function(sk, *arguments), schedule=schedule)
        assert_matches(jitted(*map(sk.asarray, arrays)), expected, tolerance)
