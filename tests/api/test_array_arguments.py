"""Awkward arguments give NumPy's answer, or an sk.Error at the caller's line."""

import operator

import numpy as np
import pytest

import spvkit as sk

pytestmark = pytest.mark.device
HOST = np.arange(6, dtype=np.float32).reshape(2, 3)
MASKED = np.ma.array(HOST, mask=HOST > 2)

LIKE_NUMPY = {
    "keyword list": lambda xp, x: xp.clip(x, min=[1, 2, 3]),
    "list beside float64": lambda xp, x: x.astype("float64") * [0.1, 0.2, 0.3],
    "list beside int64": lambda xp, x: xp.clip(x.astype("int64"), min=[1, 2, 2**40]),
    "narrow deviation": lambda xp, x: sk.asarray([0, 1000], sk.float16).std() if xp is sk else 500,
    "range": lambda xp, x: xp.add(x, range(3)),
    "membership": lambda xp, x: [4 in x, 7 in x],
    "dtype by name": lambda xp, x: x.astype(dtype="int32"),
    "list as a fill": lambda xp, x: xp.full((2, 3), [1, 2, 3]),
    "wide fill": lambda xp, x: xp.full(2, np.int64(2**40)),
    "list of wide arrays": lambda xp, x: xp.asarray([np.full(2, 0.1), np.ones(2)]),
    "huge integers as floats": lambda xp, x: xp.asarray([0.5, 2**70], dtype="float32"),
    "empty range": lambda xp, x: xp.arange(-1, -5, dtype="uint8"),
    "far diagonal": lambda xp, x: xp.eye(2, k=2**40),
    "negative power of a number": lambda xp, x: x * (sk.pow(2, -1) if xp is sk else 0.5),
}
REFUSED = {
    "complex range": (ValueError, lambda x: sk.arange(1j)),
    "long range": (ValueError, lambda x: sk.arange(10**30)),
    "range past floats": (ValueError, lambda x: sk.arange(10**400)),
    "endless range": (ValueError, lambda x: sk.arange(0, 1e308, 1e-308)),
    "huge integer": (OverflowError, lambda x: sk.asarray([2**70])),
    "rank by creation": (ValueError, lambda x: sk.zeros((1,) * 65)),
    "rank by index": (ValueError, lambda x: x[(None,) * 63]),
    "rank by reshape": (ValueError, lambda x: x.reshape((6,) + (1,) * 64)),
    "two axes as one": (TypeError, lambda x: x.swapaxes((0, 1), 0)),
    "text as ddof": (TypeError, lambda x: x.var(ddof="1")),
    "both corrections": (TypeError, lambda x: x.std(ddof=1, correction=2)),
    "NaN as an integer": (ValueError, lambda x: int(sk.asarray(np.nan))),
    "complex as a float": (TypeError, lambda x: float(sk.asarray(1j))),
    "masked operand": (TypeError, lambda x: x + MASKED),
    "masked capture": (TypeError, lambda x: sk.jit(lambda: sk.negative(MASKED))()),
    "masked for a program": (TypeError, lambda x: sk.jit(sk.negative).compile(x)(MASKED)),
    "negative power of a list": (ValueError, lambda x: sk.pow([1, 2], -1)),
    "negative NumPy power": (ValueError, lambda x: sk.asarray([1, 2]) ** np.int64(-1)),
    "negative power in place": (ValueError, lambda x: operator.ipow(sk.asarray([1, 2]), -1)),
    "packed as truth": (TypeError, lambda x: sk.zeros(2, sk.float4_e2m1fn_x2).any()),
    "static_argnames": (TypeError, lambda x: sk.jit(abs, static_argnames=1)),
    "no signature": (TypeError, lambda x: sk.jit(type)),
}


@pytest.mark.parametrize("case", LIKE_NUMPY)
def test_gives_numpys_answer(case):
    np.testing.assert_array_equal(np.asarray(LIKE_NUMPY[case](sk, sk.asarray(HOST))), LIKE_NUMPY[case](np, HOST))


@pytest.mark.parametrize("case", REFUSED)
def test_is_refused_at_the_callers_line(case):
    kind, call = REFUSED[case]
    with pytest.raises(kind) as caught:
        call(sk.asarray(HOST))
    assert isinstance(caught.value, sk.Error)
    assert str(caught.value).startswith(f"{__file__}:{call.__code__.co_firstlineno}:")


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "max", "min", "argmax", "any", "all"])
def test_numpys_reductions_take_device_arrays(name):
    reduce = getattr(np, name)
    np.testing.assert_allclose(np.asarray(reduce(sk.asarray(HOST), axis=1)), reduce(HOST, axis=1), rtol=1e-6)


def test_an_empty_array_shows_its_shape():
    assert repr(sk.zeros((2, 0))) == "Array([], shape=(2, 0), dtype=float32)"
