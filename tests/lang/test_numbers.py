import math

import numpy as np
import pytest
from lang.support import on_device

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

WORDS = np.array([0, 1, 2, 0x80000000, 0xFFFFFFFF, 0x00F0F000, 0x7FFFFFFF, 12345], np.uint32)


def test_promotion():
    @sk.kernel
    def types(i: int, u: sk.uint32, f: float, b: bool):
        assert (i + 1).dtype == (i // 2).dtype == (b + b).dtype == (b + 1).dtype == sum([i, i]).dtype == sk.int32
        assert (u + 1).dtype == (u + b).dtype == (u >> i).dtype == max(u, 3).dtype == sk.uint32
        assert (i / i).dtype == (u / 2).dtype == (i + f).dtype == (u * 0.5).dtype == (f // 2).dtype == sk.float32
        assert (b & b).dtype == (i < f).dtype == (not i).dtype == sk.bool
        assert sl.global_id(0).dtype == math.floor(f).dtype == (i if b else 0).dtype == sk.int32
        assert (i if b else 0.5).dtype == math.sqrt(i).dtype == (i * np.float32(2)).dtype == sk.float32

    @sk.kernel
    def wrong(i: int):
        assert (i / i).dtype == sk.int32

    types.compile(target="vulkan1.1").validate()
    with pytest.raises(sk.CompileError, match="assertion failed"):
        wrong.compile(target="vulkan1.1")


def test_remainder_takes_the_divisors_sign():
    @sk.kernel
    def remainder(a, b, out):
        i = sl.global_id(0)
        out[i] = a[i] % b[i]

    out = np.zeros(3, np.int32)
    remainder(np.int32([-7, 7, -7]), np.int32([3, -3, -3]), out, threads=3)
    assert out.tolist() == [2, -2, -1]


def test_functions_keep_their_meaning_at_the_edges():
    @sl.func
    def tanh(x):
        return math.tanh(x)

    @sl.func
    def power(x):
        return (-3.0) ** x

    assert on_device(tanh, np.float32([-200, 50, 200])).tolist() == [-1, 1, 1]
    np.testing.assert_allclose(on_device(power, np.float32([3, 2, 0.5])), [-27, 9, np.nan], rtol=1e-6)


def test_integers_wrap_and_casts_keep_bits():
    @sl.func
    def mix(n):
        return sk.uint32(n * 1103515245 + 12345) // 3

    x = np.int32([-3, 0, 2**31 - 1, -(2**31)])
    assert on_device(mix, x, np.uint32).tolist() == ((x * 1103515245 + 12345).astype(np.uint32) // 3).tolist()


@sl.func
def fnv(word):
    state = 2166136261
    for shift in range(0, 32, 8):
        state = (state ^ word >> shift & 0xFF) * 16777619 & 0xFFFFFFFF
    return state


@sl.func
def starts_as_a_python_int(word):
    state, last = 0, 0
    for turn in range(3):
        state ^= word >> turn
        if turn == 1:
            last = word
    return state ^ last >> 4


@sl.func
def assigned_in_a_branch(word):
    last = 0
    for turn in range(3):
        if turn == 1:
            last = word
    return last


@pytest.mark.parametrize("function", [fnv, starts_as_a_python_int, assigned_in_a_branch])
def test_a_python_int_takes_the_type_that_a_loop_gives_it(function):
    assert on_device(function, WORDS).tolist() == list(map(function, WORDS.tolist()))


@pytest.mark.parametrize("dtype", [np.uint32, np.int32])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (sl.bit_count, int.bit_count),
        (sl.bit_reverse, lambda n: int(f"{n:032b}"[::-1], 2)),
        (sl.count_leading_zeros, lambda n: 32 - n.bit_length()),
        (sl.count_trailing_zeros, lambda n: (n & -n).bit_length() - 1 if n else 32),
    ],
)
def test_bit_functions(function, expected, dtype):
    assert on_device(function, WORDS.view(dtype)).view(np.uint32).tolist() == list(map(expected, WORDS.tolist()))


def test_bitcast():
    @sl.func
    def next_float(x):
        return sl.bitcast(sl.bitcast(x, sk.uint32) + 1, sk.float32)

    x = np.float32([1, 0.1, 3e30])
    assert on_device(next_float, x).tolist() == np.nextafter(x, np.float32(np.inf)).tolist()


MATH = "acos acosh asin asinh atan atanh ceil cos cosh degrees erf exp exp2 expm1 fabs floor isfinite isinf isnan log"
MATH += " log10 log1p log2 radians sin sinh sqrt tan tanh trunc"


@pytest.mark.parametrize("name", MATH.split())
def test_math_module(name):
    function, x = getattr(math, name), np.float32([0.125, 0.5, 0.9]) + np.float32(name == "acosh")
    np.testing.assert_allclose(on_device(function, x), list(map(function, x.tolist())), rtol=1e-5)


def test_math_functions_of_several_arguments():
    @sl.func
    def mixed(x):
        rest = math.fmod(x, 0.75) + math.fmod(-x, -2) + math.prod([x, x, 2])
        return rest + math.hypot(x, 1, 2) + math.atan2(x, 2) + math.copysign(3, x) + math.log(9, x * x) + math.pow(2, x)

    x = np.float32([-2.5, 1.25, 7])
    np.testing.assert_allclose(on_device(mixed, x), list(map(mixed, x.tolist())), rtol=1e-5)


def test_a_compensated_sum_is_not_optimized_away():
    @sk.kernel(workgroup_size=1)
    def kahan(x, out):
        total, lost = 0.0, 0.0
        for value in x:
            term = value - lost
            larger = total + term
            lost, total = (larger - total) - term, larger
        out[0] = total

    out = np.zeros(1, np.float32)
    kahan(np.float32([2**24] + [1] * 100), out, groups=1)
    assert out[0] == 2**24 + 100


def test_clip_and_select():
    @sl.func
    def function(x):
        return sl.select(x > 4, -1, sl.clip(x, -2, 3))

    assert on_device(function, np.int32([-5, 0, 4, 5])).tolist() == [-2, 0, 3, -1]
