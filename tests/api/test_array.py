import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensor_checks import assert_matches, check, sample

import spvkit as sk

pytestmark = pytest.mark.device
DTYPES = ["float32", "int32", "uint32", "bool"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_awkward_host_arrays_arrive_whole(dtype):
    host = sample((5, 7), dtype)
    swapped = host.astype(host.dtype.newbyteorder())
    for form in host, swapped, np.asfortranarray(host), host[::-2, 1::3], host[:0], host[2, 3, ...]:
        array = sk.asarray(form)
        assert (array.shape, array.dtype, np.dtype(array.dtype)) == (form.shape, dtype, host.dtype)
        np.testing.assert_array_equal(np.asarray(array), form)


def test_asarray_copies_both_ways():
    host = np.zeros(4, np.float32)
    array = sk.asarray(host)
    host[0] = np.asarray(array)[1] = 5
    assert array.tolist() == [0, 0, 0, 0]
    assert sk.asarray(array) is array


@pytest.mark.parametrize(
    ("data", "dtype"),
    [([1, 2], "int64"), ([1, 2.5], "float32"), ([True], "bool"), (3, "int64"), ([], "float32"), (range(3), "int64")],
)
def test_python_data_takes_the_default_types(data, dtype):
    assert sk.asarray(data).dtype == dtype
    np.testing.assert_array_equal(np.asarray(sk.asarray(data)), np.asarray(data))


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.zeros((2, 3)),
        lambda xp: xp.ones(5, dtype=xp.bool),
        lambda xp: xp.full((3, 0), 2),
        lambda xp: xp.full(7, 2**32 - 1, dtype=xp.uint32),
        lambda xp: xp.full_like(xp.arange(3), 9),
        lambda xp: xp.arange(10, -5, -3),
        lambda xp: xp.arange(9, 0, -2, dtype=xp.uint32),
        lambda xp: xp.arange(-2_000_000_000, 2_000_000_001, 1_000_000_000),
        lambda xp: xp.arange(0.5, 3, 0.25),
        lambda xp: xp.arange(0),
        lambda xp: xp.eye(3, 5, k=1),
    ],
)
def test_creation(make):
    check(make)


@pytest.mark.parametrize(
    "view",
    [
        lambda xp, x: x[1],
        lambda xp, x: x[..., ::-2],
        lambda xp, x: x[None, -1, 1:, None],
        lambda xp, x: x.T,
        lambda xp, x: x.mT,
        lambda xp, x: x.transpose(1, 0, 2).reshape(-1, 5),
        lambda xp, x: xp.moveaxis(x, 0, -1),
        lambda xp, x: xp.flip(x, (0, 2)),
        lambda xp, x: xp.expand_dims(x, (0, -1)).squeeze(0),
        lambda xp, x: xp.broadcast_to(x[:, :1], (2, 3, 6, 5)),
        lambda xp, x: x[2:1],
        lambda xp, x: x[1, 2, 3],
    ],
)
def test_views(view):
    x = sample((3, 4, 5))
    check(view, x)
    check(lambda xp, x: view(xp, x * 2) + 1, x, eager=False)


def test_views_share_memory_and_cost_no_dispatch():
    array, stats = sk.zeros((4, 6)), sk.default_device().context.stats
    before = stats.dispatches
    view = array[1:].reshape(2, 9).T[::2]
    assert stats.dispatches == before
    view[...] = 1
    expected = np.zeros((4, 6), np.float32)
    expected[1:].reshape(2, 9).T[::2] = 1
    assert_matches(array, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("start", [1, 4, 64, 259])
def test_views_at_any_offset(dtype, start):
    host = sample(1500, dtype)
    view = sk.asarray(host)[start : start + 1100]
    assert_matches(sk.jit(lambda x: x.copy())(view), host[start : start + 1100])
    assert_matches(view.sum(), host[start : start + 1100].sum())


def overlap_forward(x):
    x[1:] = x[:-1]


def overlap_backward(x):
    x[:-1] += x[1:]


def transpose_in_place(x):
    x[...] = x.T


def several_writes(x):
    old = x[0].copy()
    x[0] = 7
    x[::2, 1] *= x[1::2, 2]
    x[-1] = old


def write_to_a_copy(x):
    y = x.copy()
    y[0] = 1
    x[1] = y[0] + x[0]
    y[2] = x[1]
    x[3] = y[2]


def square_in_place(x):
    x @= x


@pytest.mark.parametrize(
    "write", [overlap_forward, overlap_backward, transpose_in_place, several_writes, write_to_a_copy, square_in_place]
)
@pytest.mark.parametrize("wrap", [lambda function: function, sk.jit], ids=["eager", "jit"])
def test_writes_are_seen_by_the_caller(write, wrap):
    host = sample((44, 40), "int32")
    array = sk.asarray(host)
    write(host[3:43])
    wrap(write)(array[3:43])
    assert_matches(array, host)


def test_neighbouring_bools_are_written_separately():
    host = np.zeros(1030, bool)
    array = sk.asarray(host)
    for target in host, array:
        target[1::3] = True
        target[5:1029] ^= True
    assert_matches(array, host)


def test_python_protocols():
    array = sk.asarray([[1.5, 2], [3, 4]])
    assert repr(array[0]) == "Array([1.5, 2. ], dtype=float32)"
    assert (len(array), float(array[0, 0]), int(array[1, 1]), bool(array[0, 1] == 2)) == (2, 1.5, 4, True)
    assert f"{array[0, 0]:.2f}" == "1.50"
    assert [row.tolist() for row in array] == [[1.5, 2], [3, 4]]
    assert "abc"[sk.asarray(1)] == "b"
    for twin in copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array)):
        twin += 1
        assert twin.tolist() == [[2.5, 3], [4, 5]]
    assert_matches(np.ones(2, np.float32) - array, [[-0.5, -1], [-2, -3]])
    assert_matches(array + [1, 2], [[2.5, 4], [4, 6]])  # noqa: RUF005


@pytest.mark.parametrize(
    ("mistake", "numpy_error", "words"),
    [
        (lambda x: x + sk.zeros(4), ValueError, r"\(2, 3\) and \(4,\) cannot be broadcast"),
        (lambda x: x @ x, ValueError, "inner lengths 3 and 2 differ"),
        (lambda x: x.reshape(4, -1), ValueError, "cannot be reshaped"),
        (lambda x: x[2], IndexError, "index 2 is out of bounds for axis 0"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[0.5], IndexError, "must be an integer"),
        (lambda x: x[5, 0], IndexError, "out of bounds"),
        (lambda x: x.sum(axis=2), IndexError, "axis 2 is out of bounds"),
        (lambda x: x.sum(axes=0), TypeError, "axes"),
        (lambda x: x[:0].max(), ValueError, "maximum of no elements"),
        (lambda x: x & x, TypeError, "bitwise_and does not take float32"),
        (lambda x: sk.exp("x"), TypeError, "not str"),
        (lambda x: x.astype(sk.int32) & x.astype(sk.uint64), TypeError, "float64"),
        (lambda x: x.astype(sk.int32) + 2**31, OverflowError, "outside int32's range"),
        (lambda x: x.astype(sk.int32).__iadd__(0.5), TypeError, "cannot be stored in place"),
        (lambda x: x.astype(sk.int32) ** -1, ValueError, "negative power"),
        (lambda x: sk.broadcast_to(x, (2, 2, 3)).__setitem__(..., 0), ValueError, "read-only"),
        (lambda x: x + np.zeros(3, "M8[s]"), TypeError, "datetime64.* is not supported"),
        (lambda x: sk.asarray(np.array([None])), TypeError, "object is not supported"),
        (lambda x: sk.asarray([2**70]), OverflowError, "outside int64's range"),
        (lambda x: sk.asarray([[1], [2, 3]]), ValueError, "not a rectangular array"),
        (lambda x: sk.zeros(-1), ValueError, "negative length"),
        (lambda x: sk.zeros((2**20, 2**20)), ValueError, "too large"),
        (lambda x: bool(x), ValueError, "one element"),
    ],
)
def test_mistakes_are_reported_at_the_users_line(mistake, numpy_error, words):
    with pytest.raises(numpy_error, match=words) as caught:
        mistake(sk.zeros((2, 3)))
    assert isinstance(caught.value, sk.Error)
    assert str(caught.value).startswith(f"{__file__}:{mistake.__code__.co_firstlineno}: ")


def test_exit_with_work_in_flight_is_silent():
    code = "import spvkit as sk\nx = sk.ones((200, 200))\nfor _ in range(20): y = x @ x"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_an_array_that_an_earlier_release_pickled_still_loads():
    array = pickle.loads(Path(__file__).with_name("array_9a16cf0.pickle").read_bytes())
    assert (type(array), array.dtype, array.tolist()) == (sk.Array, sk.int16, [1, -2, 3])
