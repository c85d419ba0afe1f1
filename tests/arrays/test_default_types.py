"""The default types, and that 64-bit integers cost nothing where their range is known."""

import operator

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.dtypes import BY_NAME

pytestmark = pytest.mark.device


def made():
    integers = sk.arange(3)
    floats = sk.zeros(2), sk.asarray([0.1]), integers / 2, sk.exp(integers), integers.astype(float), sk.linspace(0, 1)
    return {x.dtype for x in (*floats, sk.random.rand(2), sk.asarray([1j]).real, (integers > 0).mean())}


def test_the_default_float_can_be_changed():
    tenth = sk.jit(lambda x: x * 0.1)
    assert made() == {tenth(sk.arange(2)).dtype} == {sk.float32}
    sk.set_default_dtype(sk.float64)
    try:
        assert made() == {sk.float64} and tenth(sk.arange(2)).tolist() == [0, 0.1]
        assert (sk.ones(1, sk.float32) * 0.1).dtype == sk.float32
    finally:
        sk.set_default_dtype(sk.float32)
    with pytest.raises(TypeError, match="float32 or float64, not int32"):
        sk.set_default_dtype(sk.int32)


def test_integers_have_64_bits_but_for_indices_and_kernels():
    x = sk.asarray([3, 1, 2])
    counts = x, sk.zeros(1, int), (x > 1).sum(), sk.cumsum(x.astype(sk.int8)), sk.bincount(x), sk.random.randint(3)
    assert {y.dtype for y in counts} == {sk.int64}
    assert {y.dtype for y in (x.argmax(), x.argsort(), *x.nonzero(), sk.searchsorted(x, 1))} == {sk.int32}

    @sk.kernel
    def double(x: sl.Buffer[int]):
        x[sl.global_id(0)] *= 2

    with pytest.raises(TypeError, match=r"int32, not of int64; .* dtype=sk\.int32"):
        double(x, threads=3)


def test_a_types_attributes_and_casts_are_numpys():
    types = [*sk.__array_namespace_info__().dtypes().values(), sk.float16]
    for dtype in types:
        assert (dtype.kind, dtype.itemsize, dtype.name) == operator.attrgetter("kind", "itemsize", "name")(dtype.dtype)
        assert [sk.can_cast(dtype, to) for to in types] == [np.can_cast(dtype.dtype, to.dtype) for to in types]
    assert (sk.bfloat16.kind, sk.int4.kind) == ("f", "i")


@pytest.mark.parametrize(
    "function",
    [
        lambda arange, x: x[arange(32) * 2 + 1],
        lambda arange, x: sk.nn.softmax(sk.where(arange(64) <= arange(64)[:, None], x @ x, -1e9)),
        lambda arange, x: x[(arange(64) - 5) % 64, arange(64) // 3] * (arange(64) / 7),
    ],
)
def test_arithmetic_on_positions_compiles_as_it_would_in_int32(function):
    def modules(dtype):
        jitted = sk.jit(lambda x: function(lambda n: sk.arange(n, dtype=dtype), x))
        return list(map(bytes, jitted.compile(sk.ArraySpec((64, 64), "float32"), target="vulkan1.1").modules))

    assert modules(sk.int64) == modules(sk.int32)


@pytest.mark.parametrize("seed", range(12))
def test_narrowing_changes_no_value(seed):
    """Random integer expressions, whose ranges lie on both sides of int32's ends."""
    binary = [
        "add",
        "subtract",
        "multiply",
        "floor_divide",
        "remainder",
        "minimum",
        "maximum",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
    ]
    numbers = [1, -1, 3, -7, 46341, 2**27, 2**31 - 1, -(2**31), 2**31, 2**40]
    host = np.random.default_rng(seed).integers(-128, 128, 17, np.int8)

    def function(xp, x):
        random = np.random.default_rng(seed)
        values = [xp.arange(17), xp.arange(17)[::-1] - 8, x.astype(xp.int64), (x > 0).astype(xp.int64)]
        for _ in range(14):
            a, b = (values[at] for at in random.integers(len(values), size=2))
            b = int(random.choice(numbers)) if random.random() < 0.5 else b
            unary = [-a, ~a, abs(a), a**2, a << 27, a >> 3, xp.cumsum(a), a + a.sum(), a - a @ a, xp.where(a < b, a, b)]
            choice = random.integers(len(binary) + len(unary)) - len(unary)
            values.append(unary[choice] if choice < 0 else getattr(xp, binary[choice])(a, b))
        return sum(value * (2 * at + 1) for at, value in enumerate(values))

    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(sk.jit(lambda x: function(sk, x))(host), function(np, host))


@pytest.mark.parametrize("dtype", [dtype for name, dtype in BY_NAME.items() if dtype.host == name], ids=str)
def test_a_type_finds_its_numpy_twin_in_a_set(dtype):
    assert dtype in {dtype.dtype} and dtype.dtype in {dtype}


STAMPS = np.array([1_700_000_001, 1_699_999_200, 16_777_221, 3, -1_700_000_077, 1001])


@pytest.mark.parametrize(
    "code",
    [
        *["t - 1.7e9", "1700000000.3 - t", "t % 0.5", "t // 1e3", "xp.fmod(t, 60.0)", "xp.sin(t)", "(-1.0) ** t"],
        *["t - np.float32(1.7e9)", "t - (1.7e9 + 1j)", "xp.floor(t[1:3] / [3600, 3])", "t == [1_700_000_001.0]"],
        *["xp.polyval([1.0, -1.7e9], t)", "t[2:4] * xp.full(1, 2.0**-12, xp.float16)", "t.astype(xp.int32) - k"],
        *["i - 1000.1", "k - i", "i + k * np.inf", "i - 1e9 * k", "i % 0.3", "0.999**i", "i.astype(xp.int16) - k"],
        *["xp.arange(-1000, 1000, 0.1)", "xp.arange(1, 0, -1e-3)", "xp.linspace(-1, 3, 4000)", "xp.linspace(1, -9, 2)"],
    ],
)
def test_integers_that_meet_floats_are_rounded_once(code):
    def function(xp, t, k):
        return eval(code, {"xp": xp, "np": np, "t": t, "k": k, "i": xp.arange(2000)})

    expected = function(np, STAMPS, 1000.9)
    if "xp.arange" in code:
        # NumPy's own step drifts.
        start, _, step = eval(code.removeprefix("xp.arange"))
        expected = start + np.arange(len(expected)) * step
    for run in function, sk.jit(function, static_argnames="xp"):
        found = np.asarray(run(sk, sk.asarray(STAMPS), 1000.9))
        assert found.real.itemsize <= 4
        np.testing.assert_allclose(found, expected.astype(found.dtype), 0 if "floor" in code else 2.4e-7)


def test_small_integers_meet_floats_without_float64():
    def function(image, k):
        i = sk.arange(len(image))
        return (image - 123.68) / 255 + (k - i) + i / k + sk.sin(i) + i % 0.5 + 2.0**i

    assert "float64" not in str(sk.jit(function).lower(sk.ArraySpec(8, sk.uint8), 0.1))
