"""The array functions against NumPy, on extreme values of every type, at default settings.

Each function gets a seeded few of the types and kinds of data. SPVKIT_EXHAUSTIVE=1 tries them all.
"""

import itertools
import os
import zlib

import numpy as np
import pytest

import spvkit as sk

pytestmark = [pytest.mark.device, pytest.mark.filterwarnings("ignore")]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
REALS = [*INTEGERS, "float16", "float32", "float64"]
TYPES = ["bool", *REALS, "complex64", "complex128"]
SHAPE = 3, 300


def crowded(random, dtype):
    """Close together, and far from zero."""
    top = np.iinfo(dtype).max if dtype.kind in "iu" else 2 ** (np.finfo(dtype).nmant // 2 + 4)
    return np.array(top, dtype) - random.integers(0, 100, SHAPE).astype(dtype)


def ends(random, dtype):
    """The ends of an integer's range, or floats whose squares overflow."""
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return random.choice(np.array([info.min, info.min + 1, 0, 1, info.max // 2, info.max], dtype), SHAPE)
    return (random.uniform(0.25, 1, SHAPE) * float(np.finfo(dtype).max) ** 0.7).astype(dtype)


def special(random, dtype):
    """Small numbers, with an infinity in one row and a NaN in another."""
    values = random.integers(1, 4, SHAPE).astype(dtype)
    values[0, 0] = 0
    if dtype.kind == "f":
        values[1, 1], values[2, -2] = np.inf, np.nan
    return values


def sample(kind, dtype, random):
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return (sample(kind, f"f{dtype.itemsize // 2}", random) * (1 + 0.5j)).astype(dtype)
    return random.random(SHAPE) < 0.9 if dtype.kind == "b" else kind(random, dtype)


def along_rows(name):
    return lambda xp, x: getattr(xp, name)(x, axis=1)


ON_ALL = "sum prod cumsum cumprod mean var std nansum nanprod nanmean nanvar nanstd count_nonzero diff any"
ON_REALS = "max min ptp argmax nanmax nanmin median nanmedian sort gradient trapezoid"
FUNCTIONS = {
    **{name: (along_rows(name), TYPES) for name in ON_ALL.split()},
    **{name: (along_rows(name), REALS) for name in ON_REALS.split()},
    "short prod": (lambda xp, x: xp.prod(x[:, :9], axis=1), TYPES),
    "trace": (lambda xp, x: xp.trace(x), TYPES),
    "average": (lambda xp, x: xp.average(x, 1, weights=x[0]), REALS),
    "cov": (lambda xp, x: xp.diagonal(xp.cov(x)), TYPES),
    "corrcoef": (lambda xp, x: xp.corrcoef(x[0], x[0, ::-1]) + 2, TYPES),
    "quantile": (lambda xp, x: xp.quantile(x[0], [0, 0.3, 1]), REALS),
    "nearest quantile": (lambda xp, x: xp.quantile(x, 0.3, 1, method="nearest"), REALS),
    "matmul": (lambda xp, x: x @ x.T, TYPES),
    "einsum": (lambda xp, x: xp.einsum("ij,ij->i", x, x), TYPES),
    "norm": (lambda xp, x: xp.linalg.norm(x, axis=1), TYPES),
    "convolve": (lambda xp, x: xp.convolve(x[1, :4], x[0, 1:7]), TYPES),
    "interp": (lambda xp, x: xp.interp(x[0, 5:20], xp.unique(x[0, :5]), x[1, : len(xp.unique(x[0, :5]))]), REALS),
    "histogram": (lambda xp, x: xp.histogram(x[0], 3)[0], [*INTEGERS[:3], *INTEGERS[4:7], "float32", "float64"]),
    "bincount": (lambda xp, x: xp.bincount(xp.arange(300) % 2, x[0]), [*INTEGERS[:3], "bool", "float16", "float32"]),
    "searchsorted": (lambda xp, x: xp.searchsorted(xp.sort(x[0]), x[1]), REALS),
    "digitize": (lambda xp, x: xp.digitize(x[0], [float(x[0, 1].item()) - 0.5]), INTEGERS),
    "isin": (lambda xp, x: xp.isin(x[0], [float(x[0, 1].item())]), REALS),
    "isclose": (lambda xp, x: xp.isclose(x[0], x[1], rtol=0, atol=20), REALS),
    "unique": (lambda xp, x: xp.unique(x[0], return_counts=True)[1] ** 5, TYPES),
    "square root": (lambda xp, x: xp.sqrt(x), TYPES),
    "quotient": (lambda xp, x: x[0] / x[1], TYPES),
    "floor quotient": (lambda xp, x: x[0] // x[1], INTEGERS),
    "fmod": (lambda xp, x: xp.fmod(x[0], x[1]), REALS),
}
CASES = {name: list(itertools.product(types, (crowded, ends, special))) for name, (_, types) in FUNCTIONS.items()}


def tried(name):
    order = np.random.default_rng(zlib.crc32(name.encode())).permutation(len(CASES[name]))
    return [CASES[name][at] for at in (order if os.environ.get("SPVKIT_EXHAUSTIVE") else order[:2])]


def is_near(found, expected):
    if found.dtype.kind in "biu":
        return found == expected
    rounded = expected.astype(found.dtype)
    is_close = np.isclose(found, rounded, 200 * np.finfo(found.dtype).eps if found.itemsize > 2 else 2e-3, 0, True)
    # A complex number that is not finite has no parts to speak of.
    return is_close | (~np.isfinite(found) & ~np.isfinite(rounded) if found.dtype.kind == "c" else False)


@pytest.mark.parametrize(
    ("name", "dtype", "kind"),
    [(name, *case) for name in FUNCTIONS for case in tried(name)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_the_answer_is_numpys_or_a_more_exact_one(name, dtype, kind):
    function, x = FUNCTIONS[name][0], sample(kind, dtype, np.random.default_rng(0))
    found, expected = np.asarray(function(sk, sk.asarray(x))), np.asarray(function(np, x))
    assert found.shape == expected.shape
    is_right = is_near(found, expected)
    if found.dtype.kind in "fc" and not is_right.all():
        exact = np.asarray(function(np, x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)))
        is_right |= is_near(found, exact)
    assert is_right.all(), f"{found[~is_right][:4]!r} for {expected[~is_right][:4]!r}"


@pytest.mark.parametrize(
    "function",
    [
        lambda xp: xp.arange(100_000).sum(),
        lambda xp: xp.full((4200, 4200), 255, xp.uint8).sum(),
        lambda xp: (image := xp.full(9, 255, xp.uint8)).sum() / (image > 0).sum(),
        lambda xp: xp.interp(xp.asarray([1_700_000_001], xp.int32), [1.7e9, 1.7e9 + 4], [0, 1]),
        lambda xp: xp.asarray([2**40]).astype(int) * xp.asarray(range(2, 4)),
        lambda xp: xp.std((1_700_000_000 + xp.arange(1000)).astype(xp.int32)).astype(xp.float32),
        lambda xp: xp.corrcoef(xp.asarray([[0, 400], [0, 400]], xp.float16)).round(5),
        lambda xp: xp.convolve(xp.asarray([np.nan, 1, 1, 1]), xp.ones(5)),
        lambda xp: xp.cumprod(xp.asarray([0.0] + [10.0] * 599))[-1],
        lambda xp: xp.prod(xp.asarray([0.0] + [10.0] * 59_999)),
        lambda xp: xp.cumprod(xp.asarray([2.0**-100] + [1] * 255 + [2.0**100] * 2 + [0.5] * 200, xp.float32)),
        lambda xp: xp.cumsum(xp.asarray([2.0**127, -(2.0**127)] * 600, xp.float32)),
        lambda xp: xp.histogram(xp.asarray([0, 0.6, 1], xp.float64), 10)[0],
        lambda xp: xp.histogram(xp.asarray(np.float32(np.arange(71) / 100)), 7)[0],
        lambda xp: xp.histogram(xp.arange(34), 22, (0, 33))[0],
        lambda xp: xp.linspace(-0.3, 2.9, 41, dtype=xp.float64),
        lambda xp: xp.bincount(xp.arange(10**5) % 2, xp.full(10**5, 0.1, xp.float32)).round(1).astype(xp.float32),
        lambda xp: xp.isin(xp.asarray([2**62 + 1, 2**64 - 1, 2**62], xp.uint64), xp.asarray([2**62, -1])),
        lambda xp: xp.dot(x := xp.asarray([200], xp.uint8), 2) + xp.inner(2, x) + xp.outer(x, 2),
        lambda xp: xp.array_equal(xp.asarray([1_700_000_001]), [1_700_000_001.0]),
    ],
)
def test_known_traps(function):
    np.testing.assert_array_equal(function(sk), function(np))


@pytest.mark.parametrize(
    "function",
    [
        lambda xp: xp.nanargmax(xp.asarray([[1, 2], [np.nan, np.nan]]), 1),
        lambda xp: xp.digitize(xp.arange(3), [0, 2, 1]),
        lambda xp: xp.histogram(xp.asarray([-3e38, 3e38], xp.float32), 2),
        lambda xp: xp.histogram(xp.asarray([1e8, 1e8 + 8], xp.float32)),
        lambda xp: xp.random.default_rng(0).integers(xp.asarray([0, 5]), 5),
        lambda xp: xp.random.default_rng(0).normal(0, xp.asarray(-1.0)),
    ],
)
def test_what_numpy_refuses_gets_no_answer(function):
    for xp in np, sk:
        with pytest.raises(ValueError):
            function(xp)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x, tenth: xp.append(x, tenth),
        lambda xp, x, tenth: xp.hstack([tenth, x, [0.3]]),
        lambda xp, x, tenth: xp.stack([x[0], tenth]),
        lambda xp, x, tenth: xp.pad(x, 1, constant_values=tenth),
        lambda xp, x, tenth: xp.full_like(x, tenth),
        lambda xp, x, tenth: xp.diff(x, prepend=tenth, append=[0.7]),
        lambda xp, x, tenth: xp.interp(tenth, [0, 1], x[:2]),
        lambda xp, x, tenth: xp.interp(x, [0.15, 0.25], [0.1, 0.1], right=tenth),
        lambda xp, x, tenth: xp.searchsorted(x, tenth, side="right") + xp.digitize(tenth, x) * 10,
        lambda xp, x, tenth: xp.isin(x, tenth) & xp.isin(x, [0.1]),
        lambda xp, x, tenth: xp.select([x > 0.15, x < 0], [x, 0.7], tenth),
        lambda xp, x, tenth: xp.select([x > 0.25, x > 0.15], [x, 0.7], tenth),
        lambda xp, x, tenth: xp.polyval([0, 0.3], x) + xp.outer(x, tenth)[:, 0] + xp.kron(x, tenth),
        lambda xp, x, tenth: xp.convolve(x, tenth) + xp.dot(x, tenth) + xp.gradient(x, tenth),
        lambda xp, x, tenth: xp.broadcast_arrays(x, tenth)[1] + xp.heaviside(x - x, tenth),
        lambda xp, x, tenth: xp.linspace(x[0], 0.7, 3) + xp.asarray([x[0], tenth, 0.3]),
        lambda xp, x, tenth: x.astype(float) + xp.asarray(x, float) + x.astype(complex).real + x.sum(dtype=float),
    ],
)
def test_a_python_number_keeps_its_digits_beside_float64(function):
    x = np.array([0.1, 0.2, 0.3])
    for run in function, sk.jit(function, static_argnames="xp"):
        np.testing.assert_allclose(run(sk, sk.asarray(x), 0.1), function(np, x, 0.1), rtol=1e-15)
