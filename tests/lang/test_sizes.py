"""Long and deep kernels compile in proportion, or are refused."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.lang import objects
from tests.lang.support import assert_like_python, each

X = np.linspace(0, 3, 8, dtype=np.float32)


def sines(v):
    for _ in sl.static_range(1000):
        v = sl.sin(v)
    return v


def doubling(depth):
    inner = sl.func(doubling(depth - 1)) if depth else abs
    return lambda v: inner(inner(v))


def loops_that_are_compiled_twice(depth):
    inner = sl.func(loops_that_are_compiled_twice(depth - 1)) if depth else abs

    def total(v):
        bits = 0
        for _ in range(2):
            bits ^= sk.uint32(inner(v))
        return bits

    return total


def nested(depth):
    inner = sl.func(nested(depth - 1)) if depth else abs
    return lambda v: v if v < 1 else v if v < 2 else v if v < 3 else v if v < 4 else v if v < 5 else inner(v)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (sines, "150,000 instructions"),
        (doubling(25), "expressions once it is unrolled"),
        (loops_that_are_compiled_twice(20), "expressions once it is unrolled"),
        (nested(26), "nested too deeply"),
    ],
)
def test_too_much_is_refused(function, message, monkeypatch):
    monkeypatch.setattr(objects, "MAX_STEPS", 10_000)
    with pytest.raises(sk.CompileError, match=rf"(?s)test_sizes\.py:\d+.*{message}"):
        each.compile(function, X, X, target="vulkan1.1")


@pytest.mark.device
def test_many_branches_in_a_loop():
    """SwiftShader took twice as long for each of them."""
    unrolled = tuple(range(40))

    def branching(n):
        for _ in range(n % 3):
            for k in unrolled:
                n = n // (k + 1) + 9 if n % 7 < k % 5 else n * 3 % (k + 50)
                if n > k:
                    pass
                else:
                    n += 100 // (n * n + 1)
        return n

    assert_like_python(branching)


@pytest.mark.device
def test_a_long_loop_under_jit_becomes_short_kernels():
    def chain(x, sin):
        for _ in range(300):
            x = sin(x)
        return x

    x = np.resize(X, (256, 256))
    np.testing.assert_allclose(sk.jit(lambda x: chain(x, sk.sin))(x), chain(x, np.sin), rtol=1e-4)
