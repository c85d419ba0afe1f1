"""Python numbers keep all their digits until they meet an array."""

import enum
import functools
import math
import numbers
import operator
import pickle

import numpy as np
import pytest

import spvkit as sk

pytestmark = pytest.mark.device
MASK = np.array([True, False, True])
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


@pytest.fixture(params=["jit", "program", "loaded"])
def build(request, tmp_path):
    def make(function, *examples):
        if request.param == "jit":
            return sk.jit(function)
        program = sk.jit(function).compile(*examples)
        program.save(tmp_path)
        return sk.load(tmp_path) if request.param == "loaded" else pickle.loads(pickle.dumps(program))

    return make


@pytest.mark.parametrize(
    ("formula", "calls"),
    [
        (lambda a, b: b - a, [(1700000000.0, 1700000010.0), (1e300, 1e300)]),
        (lambda a, b: (b - a) / 4, [(10**30, 10**30 + 2), (2**40, 2**41)]),
        (lambda a, b: a * b % 1009, [(10**10, 10**12 + 1), (-3, 5)]),
        (lambda a, b: a**-b, [(2, 0), (2, 3), (2, -3)]),
        (lambda a, b: round(a, b) + math.floor(a) + abs(-a) + divmod(a, 2)[1], [(2.345, 1), (-7.55, 0)]),
        (lambda a, b: np.sqrt(a) - b, [(1e18, 1e9 - 3)]),
        (lambda a, b: a * b, [(np.int8(3), np.float32(0.1)), (np.int8(-5), np.float32(7))]),
    ],
)
def test_arithmetic_among_arguments_is_pythons(build, formula, calls):
    x = np.float32([1, 2])
    scaled = build(lambda x, a, b: (x * formula(a, b), formula(a, b)), x, *(type(n)(0) for n in calls[0]))
    for a, b in calls:
        array, number = scaled(x, a, b)
        assert (array.tolist(), array.dtype) == ((x * np.float32(formula(a, b))).tolist(), sk.float32)
        assert (number, type(number)) == (formula(a, b), type(formula(a, b)))


def test_a_number_that_does_not_fit_its_array_is_refused(build):
    add = build(lambda x, n: x + 2**n, sk.zeros(1, sk.int32), 1)
    assert add(sk.zeros(1, sk.int32), 30).item() == 2**30
    with pytest.raises(OverflowError, match="a number made from the argument n is 2147483648"):
        add(sk.zeros(1, sk.int32), 31)


def test_a_negative_power_of_integers_is_refused_at_any_call():
    power = sk.jit(operator.pow)
    assert power(sk.asarray([2]), 3).item() == 8
    with pytest.raises(ValueError, match="negative power"):
        power(sk.asarray([2]), -1)


def test_a_program_refuses_a_fraction_where_it_has_an_integer():
    program = sk.jit(lambda x, n: x + 2**n).compile(x := sk.zeros(1, sk.int32), 1)
    with pytest.raises(sk.Error, match="cannot compute with these numbers"):
        program(x, -1)


def test_division_by_zero_raises_unless_its_branch_may_not_be_taken(build):
    x = sk.ones(1)
    with pytest.raises((ZeroDivisionError, sk.Error), match="by zero"):
        build(lambda x, n: x * (1 / n), x, 0)(x, 0)
    guarded = build(lambda x, n: sk.cond(n != 0, lambda: x * (1 / n), lambda: x), x, 0)
    assert [guarded(x, n).item() for n in (0, 4)] == [1, 0.25]


class Mode(enum.IntEnum):
    ADD = 1
    SCALE = 2


@functools.singledispatch
def dispatched(k):
    return False


dispatched.register(int, lambda k: True)


def matched(k):
    match k:
        case bool() | float():
            return True
    return False


@pytest.mark.parametrize(
    "test",
    [
        lambda k: isinstance(k, int),
        lambda k: isinstance(k + 1, float),
        lambda k: isinstance(k, numbers.Integral),
        lambda k: isinstance(k, np.generic),
        lambda k: isinstance(k, sk.Array),
        lambda k: hasattr(k, "shape"),
        lambda k: type(k) is int,
        lambda k: type(abs(k) + 1) in (float, np.int64),
        lambda k: int in map(type, [k]),
        lambda k: (k > 1) is True,
        lambda k: k is True,
        lambda k: k is Mode.SCALE,
        lambda k: k > 1,
        lambda k: max(k, 2) == 2,
        lambda k: f"{k}" == "3",
        np.isscalar,
        dispatched,
        matched,
    ],
)
def test_python_takes_the_same_branch(test):
    branch, x = sk.jit(lambda x, k: x * 2 if test(k) else x), sk.ones(1)
    for k in 1, 3, 1.0, True, False, *Mode, np.int64(3), np.float32(1), np.float64(3), 1:
        assert branch(x, k).item() == (2 if test(k) else 1), repr(k)


@pytest.mark.parametrize("wrap", [lambda function: function, sk.jit])
@pytest.mark.parametrize(
    "make",
    [
        lambda xp, c, k: xp.sqrt(2),
        lambda xp, c, k: xp.exp(-xp.sqrt(k)) / 3,
        lambda xp, c, k: xp.subtract(1700000010.0, 1700000000.0 + k),
        lambda xp, c, k: xp.clip(k, None, 1),
        lambda xp, c, k: xp.where(c, k, 0.2),
        lambda xp, c, k: xp.add(0, sk.cond(c[0], lambda: k, lambda: 0.2)),
        lambda xp, c, k: xp.pow(2 if xp is sk else 2.0, round(k) - 2) / 3,
        lambda xp, c, k: xp.where(c, 1, k) * 0.7,
        lambda xp, c, k: xp.where(c, k, k + 1e-12),
        lambda xp, c, k: xp.where(c, 1e-50, 0.0) * 1e50,
        lambda xp, c, k: 1 - xp.where(c, k, 0.2)[::-1],
        lambda xp, c, k: xp.where(c, 1700000000.0, 1700000010.0) - 1700000000,
        lambda xp, c, k: xp.where(c, xp.where(c[::-1] & ~c, 0.3, k), 0.2) * xp.where(c, 0.7, xp.sqrt(3)),
    ],
)
def test_functions_of_numbers_alone_take_the_type_that_they_meet(wrap, make):
    expected, mask = make(np, MASK, 0.1), sk.asarray(MASK)
    made = wrap(lambda c, k: make(sk, c, k))(mask, 0.1)
    assert made.dtype is sk.float32
    np.testing.assert_array_equal(np.asarray(made), np.float32(expected))
    wide = sk.ones(3, sk.float64)
    inside = wrap(lambda x, c, k: x * make(sk, c, k))(wide, mask, 0.1)
    mask[...] = False
    for product in inside, wide * made, wrap(operator.mul)(wide, made), wrap(lambda x: x * made)(wide):
        np.testing.assert_allclose(np.asarray(product), expected * np.ones(3), rtol=1e-15)
    assert (sk.ones(3, sk.float16) * made).dtype is sk.float16


@pytest.mark.parametrize("wrap", [lambda function: function, sk.jit])
def test_writes_to_a_result_of_numbers_count(wrap):
    def written(c):
        chosen = sk.where(c, 0.1, 0.2)
        chosen[:1] = 5
        return sk.astype(chosen, sk.float64), sk.astype(chosen * 2, sk.float64)

    assert [part.tolist() for part in wrap(written)(sk.asarray(MASK))] == [[5, 0.2, 0.1], [10, 0.4, 0.2]]


@pytest.mark.parametrize("dtype", [None, sk.float64])
def test_a_list_of_traced_numbers_becomes_an_array(dtype, traces):
    def rotation(angle):
        return sk.asarray([[math.cos(angle), -math.sin(angle)], [angle, 1]], dtype)

    jitted = sk.jit(rotation)
    for angle in 0.1, 1700000000.5:
        np.testing.assert_array_equal(np.asarray(jitted(angle)), np.asarray(rotation(angle)), strict=True)
    assert len(traces) == 1


def test_a_result_of_numbers_acts_as_a_number():
    root = total = sk.sqrt(2)
    total += 1
    assert (float(root), float(total)) == (math.sqrt(2), math.sqrt(2) + 1)
    with pytest.raises(OverflowError):
        sk.ones(3, sk.uint8) + sk.where(MASK, 1, 300)


@pytest.mark.parametrize("scalar", [np.int64(100), np.uint64(100), np.int16(100), np.int8(1)])
def test_numpys_integer_scalars_have_their_type(scalar):
    host = np.uint8([100, 200])
    for multiply in sk.multiply, sk.jit(operator.mul), sk.jit(lambda x, _: x * scalar):
        np.testing.assert_array_equal(np.asarray(multiply(host, scalar)), host * scalar, strict=True)


@pytest.mark.parametrize(
    ("host", "other"),
    [
        (np.int32([16777216, 16777217]), 16777216.0),
        (np.int32([1700000000, 1700000001]), 1700000000.5),
        (np.int32([-1, 16777217]), np.float32([-1, 16777216])),
        (np.uint8([0, 255]), 300),
        (np.uint8([0, 255]), -1),
        (np.uint8([0, 255]), math.nan),
        (np.uint64([2**63, 5]), np.int64([-(2**63), 5])),
    ],
)
def test_comparisons_round_neither_side(host, other):
    def compare(a, b):
        return [*(op(a, b) for op in COMPARISONS), *(op(b, a) for op in COMPARISONS)]

    for function in compare, sk.jit(compare):
        assert [part.tolist() for part in function(sk.asarray(host), other)] == np.array(compare(host, other)).tolist()


def test_a_bound_of_clip_need_not_fit():
    for clip in sk.clip, sk.jit(lambda x, a, b: sk.clip(x, a, b)):
        assert clip(np.uint8([0, 255]), -5, 300).tolist() == [0, 255]
