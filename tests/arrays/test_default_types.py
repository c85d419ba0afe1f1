"""The default types, and that 64-bit integers cost nothing where their range is known."""

import operator

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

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
