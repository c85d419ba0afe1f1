"""Python's numbers, ranges and functions beside types other than the basic four."""

import math

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@sk.kernel(workgroup_size=4)
def each_row(function: sl.Const, x, out):
    i = sl.global_id(0)
    if i < len(x):
        for k, result in enumerate(function(x[i])):
            out[i, k] = result


def assert_gives(function, x, expected, dtype):
    """On the device and in the checker."""
    out = np.zeros(np.shape(expected), dtype)
    checked = each_row.check(function, x, out, threads=len(x))["out"]
    each_row(function, x, out, threads=len(x))
    assert out.tolist() == checked.tolist() == expected


def assert_like_python(function, x, dtype):
    assert_gives(function, x, [list(function(number)) for number in x.tolist()], dtype)


@sl.func
def walk(*bounds):
    turns, last = 0, 0
    for last in range(*bounds):  # noqa: B007
        turns += 1
    return turns, last


@pytest.mark.parametrize(
    ("name", "numbers", "function"),
    [
        ("int8", [100, -128], lambda n: (*walk(-100, n), *walk(n, 300, 7), *walk(300, -300, n))),
        ("uint8", [0, 255], lambda n: (*walk(n, -1, -1), *walk(n, 1000))),
        ("int64", [2**40 + 5, -(2**62)], lambda n: (*walk(0, n, n // 4), *walk(-n, n, 2**61), *walk(9, 0, -n))),
        ("uint64", [2**62], lambda n: (*walk(n, 0, -(2**60)), *walk(2**40, 2**40 + 3))),
    ],
)
def test_ranges_do_not_wrap(name, numbers, function):
    assert_like_python(function, np.array(numbers, name), np.int64)


@pytest.mark.parametrize(("name", "bits"), [("int8", 8), ("uint16", 16), ("int32", 32)])
def test_a_wide_shift_distance_does_not_wrap(name, bits):
    distances = np.int64([1, bits - 1, bits, 2**bits, 2**bits + 1, -(2**bits)])
    cast = getattr(sk, name)
    expected = [[12, 3]] + [[0, 0]] * 5
    assert_gives(lambda n: (cast(6) << n, cast(6) >> n), distances, expected, np.int32)


@pytest.mark.parametrize("name", ["int8", "uint8"])
def test_narrow_integers_compare_with_numbers_that_they_cannot_hold(name):
    assert_like_python(lambda n: (n < 256, n > -200, n == 256, n >= 100), np.array([0, 127], name), bool)


@sl.func
def per_log(x, base: float):
    return x / math.log(base)


def test_python_numbers_keep_their_digits_beside_float64():
    def exact(x):
        return max(0.1, 0.05, -x), sum([0.1, 0.2, x]), math.prod([0.1, 0.1, x]), math.fmod(x, 0.1), per_log(x, 2)

    def inexact(x):
        return math.log(x, 10), math.hypot(0.1, 0.2, x), x.real + x.imag + np.conj(x)

    x, out = np.float64([0.75]), np.zeros((1, 5))
    assert_like_python(exact, x, np.float64)
    np.testing.assert_allclose(each_row.check(inexact, x, out, groups=1)["out"][0, :3], inexact(0.75), rtol=1e-15)
    saturated = [[0.1, 127, -(2**40)]]
    casts = ((0.1, sk.float64), (2**40, sk.int8), (-(2**40), sk.int64))
    assert_gives(lambda x: [sl.saturating_cast(*cast) for cast in casts], x, saturated, np.float64)


def test_integers_that_need_64_bits_get_them():
    def wide(x):
        return round(x), math.floor(x), math.ceil(x), math.trunc(x), 2**40 if x > 0 else -1

    assert_like_python(wide, np.float64([2**40 + 0.75, -(2**50) - 0.5]), np.int64)


@pytest.mark.parametrize("function", [int, float, round, math.floor, range])
def test_functions_of_reals_refuse_complex_numbers(function):
    with pytest.raises(sk.CompileError, match="complex64") as caught:
        each_row.check(lambda z: [function(z)], np.complex64([1j]), np.zeros((1, 1), np.complex64), groups=1)
    assert caught.value.location.file == __file__


def test_vectors_of_halves_and_of_complex_numbers():
    def halves(x):
        return sl.norm(sl.vector(x * 3, x * 4)), sl.dot(sl.vector(x, x, 1), sl.vector(x, -x, 1))

    assert_gives(halves, np.float16([256]), [[1280, 1]], np.float32)
    assert_gives(lambda x: (sl.norm(sl.vector(complex(x), 4j)),), np.float32([3]), [[5]], np.float32)


@pytest.mark.parametrize(("name", "first"), [("float16", 2048), ("bfloat16", 256), ("float8_e4m3fn", 16)])
def test_lanes_sum_narrow_floats_in_32_bits(name, first):
    """Adding 1 to the first term changes nothing in its own type."""

    @sk.kernel(workgroup_size=4)
    def totals(x, out):
        i = sl.local_id(0)
        out[i, 0], out[i, 1] = sl.workgroup_reduce(x[i]), sl.workgroup_scan(x[i], exclusive=True)
        out[i, 2], out[i, 3] = sl.subgroup_add(x[i]), sl.subgroup_scan(x[i], exclusive=True)

    x, out = np.array([first, 1, 1, 0], getattr(sk, name)), np.zeros((4, 4), np.float32)
    checked = totals.check(x, out, groups=1)["out"]
    totals(x, out, groups=1)
    assert out[3].tolist() == checked[3].tolist() == [first + 2] * 4


@pytest.mark.parametrize(
    ("name", "least", "greatest"), [("int2", -2, 1), ("uint8", 0, 255), ("float8_e4m3fn", -448, 448)]
)
def test_exclusive_scans_start_from_the_narrow_identity(name, least, greatest):
    @sk.kernel(workgroup_size=1)
    def starts(x, out):
        for k, op in enumerate(("max", "min")):
            out[k], out[2 + k] = sl.subgroup_scan(x[0], op, exclusive=True), sl.workgroup_scan(x[0], op, exclusive=True)

    x, out = np.ones(1, getattr(sk, name)), np.zeros(4, np.float32)
    checked = starts.check(x, out, groups=1)["out"]
    starts(x, out, groups=1)
    assert out.tolist() == checked.tolist() == [least, greatest] * 2


def test_scalar_arguments_have_one_value_in_a_launch_and_a_check():
    @sk.kernel(workgroup_size=1)
    def echo(a, b, c: sk.tfloat32, d: sk.float16, out):
        out[0], out[1], out[2], out[3] = a, b, c, d

    arguments = np.float64(0.1), np.int64(2**40 + 1), 0.1, 1e10, np.zeros(4)
    checked = echo.check(*arguments, groups=1)["out"]
    echo(*arguments, groups=1)
    assert arguments[-1].tolist() == checked.tolist() == [0.1, 2**40 + 1, float(np.float16(0.1)), math.inf]


def test_a_cast_of_width_and_sign_at_once():
    assert_gives(lambda n: (sk.uint32(n),), np.int8([-3]), [[4294967293]], np.int64)


def test_rounding_is_not_left_to_the_driver():
    x = np.float32([1 + 3 * 2**-12])
    assert_gives(lambda x: (sl.bitcast(sk.float16(x), sk.uint16),), x, [[0x3C01]], np.int32)
