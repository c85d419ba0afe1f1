"""Casts against NumPy and ml_dtypes: every value of the small types, and every boundary at which rounding turns."""

import functools

import ml_dtypes
import numpy as np
import pytest

import spvkit as sk

pytestmark = [pytest.mark.device, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

NARROW = (
    *("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
FLOATS = (*NARROW, "float32", "float64")
INTEGERS = tuple(f"{kind}{bits}" for bits in (2, 4, 8, 16, 32, 64) for kind in ("int", "uint"))


def bits_of(x):
    return x.view(f"u{x.itemsize}")


def every_value(name):
    info = (ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo)(name)
    return np.arange(2**info.bits, dtype=f"u{np.dtype(name).itemsize}").view(name)


def with_neighbours(x):
    return np.concatenate([(bits_of(x) + step - 2).view(x.dtype) for step in range(5)])


def boundaries(x):
    """The finite values, the midpoints between them, and the midpoints to one step past each end, as float64."""
    values = np.unique(np.abs(x.astype(np.float64)))
    values = values[np.isfinite(values)]
    values = np.concatenate([[0], values, [2 * values[-1] - values[-2], 2 * values[-1]]])
    return np.concatenate([values, (values[1:] + values[:-1]) / 2])


@functools.cache
def samples(name):
    if name == "bool":
        return np.array([False, True])
    if np.dtype(name).itemsize <= 2:
        return every_value(name)
    random = np.random.default_rng(0)
    noise = np.frombuffer(random.bytes(1 << 15), name)
    if name in INTEGERS:
        # For each width of significand, the ties above an even and above an odd last bit, at each size.
        ties = [
            (1 << top) + (odd << top - kept)
            for top in range(8 * noise.itemsize)
            for kept in (1, 2, 3, 4, 8, 11, 24, 53)
            for odd in (0, 1, 3, 2**kept - 1)
            if kept <= top and odd < 2**kept
        ]
        edges = np.array([*ties, *range(600), *range(57000, 66000, 16)], f"u{noise.itemsize}").view(name)
        return np.concatenate([with_neighbours(edges), with_neighbours(-edges), noise, noise >> (noise & 31)])
    edges = [boundaries(every_value(narrow)) for narrow in NARROW] + [2.0 ** np.arange(-160, 130), [np.inf, np.nan]]
    edges.append(random.uniform(1, 2, 4096) * 2.0 ** random.integers(0, 66, 4096))
    edges.append(2.0 ** np.arange(65) + [[-1], [1]])
    if name == "float64":
        singles = np.concatenate([random.integers(0, 0x7F800000, 4096), random.integers(0, 1 << 24, 512)])
        singles = np.concatenate([singles, range(64), 0x7FFFFF + np.arange(2), [0x7F7FFFFE]]).astype(np.uint32)
        edges.append((singles.view(np.float32).astype(np.float64) + (singles + 1).view(np.float32)) / 2)
        edges.append([2.0**128 - 2.0**103])
    near = with_neighbours(np.unique(np.concatenate([np.ravel(part) for part in edges]).astype(name)))
    return np.concatenate([near, -near, noise])


def assert_same(got, wanted, source, where=True):
    got = np.asarray(got)
    assert got.dtype == wanted.dtype
    is_same = bits_of(got) == bits_of(wanted)
    if wanted.dtype.name in FLOATS:
        is_same |= np.isnan(got) & np.isnan(wanted)
    wrong = np.flatnonzero(~is_same & where)[:5]
    assert not wrong.size, f"{source.dtype} {source[wrong]} gave {got.dtype} {got[wrong]}, not {wanted[wrong]}"


def cast_to_each(x, names, saturate=False):
    return sk.jit(lambda x: [sk.astype(x, name, saturate=saturate) for name in names])(x)


def is_defined(x, name):
    """Past these ranges NumPy's answer depends on the processor, or on where in the array the element is."""
    if x.dtype.kind != "f" or x.dtype.name not in ("float16", "float32", "float64") or ml_dtypes.iinfo(name).bits < 8:
        return True
    info, wide = np.iinfo(name), x.astype(np.float64)
    least = -(2.0 ** (max(info.bits, 32) - 1))
    return (wide >= least) & (wide < max(info.max + 1.0, -least))


def saturated(x, name):
    wide = x.astype(np.float64)
    if name in INTEGERS:
        info = ml_dtypes.iinfo(name)
        least, greatest = np.array([info.min, info.max], name)
        inside = np.where((wide > info.min) & (wide < float(info.max)), wide, 0).astype(name)
        return np.where(wide <= info.min, least, np.where(wide >= float(info.max), greatest, inside))
    info = ml_dtypes.finfo(name)
    least, greatest = np.array([info.min, info.max], name)
    return np.where(wide < float(least), least, np.where(wide > float(greatest), greatest, x.astype(name)))


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, "bool"])
def test_to_floats(source):
    x = samples(source)
    for name, got in zip(FLOATS, cast_to_each(x, FLOATS), strict=True):
        assert_same(got, x.astype(name), x)


@pytest.mark.parametrize("source", FLOATS)
def test_to_integers_and_bool(source):
    x, names = samples(source), (*INTEGERS, "bool")
    for name, got in zip(names, cast_to_each(x, names), strict=True):
        assert_same(got, x.astype(name), x, name == "bool" or is_defined(x, name))


@pytest.mark.parametrize("source", ["bfloat16", "float32", "float64", "int32", "uint64"])
def test_saturating(source):
    x, names = samples(source), FLOATS + INTEGERS * (source in FLOATS)
    for name, got in zip(names, cast_to_each(x, names, saturate=True), strict=True):
        assert_same(got, saturated(x, name), x)


@pytest.mark.parametrize("source", ["float32", "float64", "int32"])
def test_tfloat32_keeps_eleven_bits(source):
    x = samples(source)
    wide = x.astype(np.float64)
    unit = 2.0 ** (np.maximum(np.frexp(wide)[1], -125) - 11)
    got = sk.astype(sk.astype(x, sk.tfloat32), sk.float32)
    assert_same(got, (np.round(wide / unit) * unit).astype(np.float32), x)


def test_flex32_and_index_cast_as_their_32_bit_twins():
    x = samples("float64")
    relaxed = sk.astype(x, sk.flex32)
    single = x.astype(np.float32)
    assert_same(sk.astype(relaxed, sk.float64), single.astype(np.float64), x)
    whole = sk.astype(relaxed, sk.index, saturate=True)
    assert_same(sk.astype(whole, sk.bfloat16), saturated(single, "int32").astype("bfloat16"), x)
