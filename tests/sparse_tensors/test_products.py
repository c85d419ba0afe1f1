"""Sparse with dense, against SciPy and NumPy. The values are small integers, so the results are exact."""

import numpy as np
import pytest
import scipy.sparse
from sparse_tensors.matrices import NAMED, UNNAMED, C, D, S, assert_holds, assert_same, numbers, skewed

import spvkit as sk
from spvkit.base.dtypes import BY_NAME
from spvkit.sparse import Format, from_dense, from_scipy, mttkrp, pack, sddmm

pytestmark = pytest.mark.device


@pytest.mark.parametrize("name", [*NAMED, *UNNAMED])
def test_every_format_multiplies_and_sums(name):
    m = skewed()
    a, x, y = from_scipy(m, UNNAMED.get(name, name)), numbers(50), numbers((4, 36))
    assert_holds(a, m.toarray())
    assert_same(a @ x, m @ x)
    assert_same(y @ a, y @ m)
    assert_same(a.sum(axis=1), m.sum(axis=1))


def test_stacks_transposes_and_views():
    m, x = skewed(), numbers((2, 50, 3))
    a, dense = from_scipy(m), m.toarray()
    assert_same(a @ x, dense @ x)
    assert_same(sk.asarray(x).mT @ a.T, x.mT @ dense.T)
    assert_same(a @ sk.asarray(x)[1, ::-1, 1], dense @ x[1, ::-1, 1])
    assert_same(a.T @ x[0, :36, 0], dense.T @ x[0, :36, 0])
    assert_same(a.sum(), dense.sum())
    assert_same(a.sum(axis=-2, keepdims=True), dense.sum(axis=0, keepdims=True))


@pytest.mark.parametrize(
    "lengths",
    [[0] * 70_000 + [3] + [0] * 70_000, [300_001], [0, 0, 5000, 1, 0, 4999, 2], [1] * 999, [4] * 64, [1], [31, 0, 32]],
    ids=["empty rows", "one row", "mixed", "diagonal", "whole packs", "one entry", "ends of runs"],
)
def test_rows_of_any_length_are_shared_among_invocations(lengths):
    """The first two would pass lavapipe's limit on loops if one invocation had all of a row, or of a gap."""
    positions = np.cumsum([0, *lengths], dtype=np.int32)
    columns = (np.arange(positions[-1]) - np.repeat(positions[:-1], lengths)).astype(np.int32)
    m = scipy.sparse.csr_array((numbers(positions[-1]), columns, positions), (len(lengths), max(lengths)))
    x = numbers(max(lengths))
    assert_same(from_scipy(m) @ x, m @ x)


def test_short_rows_end_anywhere_in_packs_and_runs():
    """Each has a magnitude of its own, and some are NaN, so that any trace of a neighbour shows."""
    random = np.random.default_rng(0)
    lengths = random.choice([0, 0, 1, 1, 2, 3, 4, 5, 9, 40], 3000)
    positions, x = np.cumsum([0, *lengths], dtype=np.int32), numbers((40, 4))
    scales = np.repeat(random.choice(np.float32([2**-40, 1, 2**40, np.nan]), len(lengths)), lengths)
    columns = (np.arange(positions[-1]) - np.repeat(positions[:-1], lengths)).astype(np.int32)
    m = scipy.sparse.csr_array((numbers(positions[-1]) * scales, columns, positions))
    for dense in x, x[:, 0].copy():
        assert_same(from_scipy(m) @ dense, m @ dense)


@pytest.mark.parametrize("shape", [(6,), (6, 3), (2, 6, 3)])
def test_a_sparse_vector_multiplies(shape):
    vector, x = np.float32([0, 2, 0, 0, -1, 3]), numbers(shape)
    y = x.mT if x.ndim > 1 else x
    assert_same(from_dense(vector) @ x, vector @ x)
    assert_same(y @ from_dense(vector), y @ vector)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("dtype", [np.bool_, np.int32])
def test_a_sum_casts_each_value_first(dtype, axis):
    dense = np.float32([[0.5, 0.5, 0], [1, 0, -1], [-1, 0, 0]])
    assert_same(from_dense(dense).sum(axis, dtype), dense.sum(axis, dtype))


def test_what_is_not_finite_stays_in_its_row():
    m, x = skewed(), numbers(50)
    m.data[[0, 40]], x[49] = [np.inf, np.nan], np.nan
    assert_same(from_scipy(m) @ x, m @ x)


@pytest.mark.parametrize("name", [name for name, dtype in BY_NAME.items() if dtype.category != "packed"])
def test_every_element_type_multiplies(name):
    dtype, dense = BY_NAME[name], np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]])
    a = pack(sk.asarray([1, 1, 1], dtype), [[0, 2, 2, 3], [0, 2, 1]], (3, 3), "csr")
    x = np.array([1, 1, 1 if dtype.is_float else 0])
    y = a @ sk.asarray(x.tolist(), dtype)
    assert y.dtype is dtype
    assert np.asarray(y).tobytes() == np.asarray(sk.asarray((dense @ x).tolist(), dtype)).tobytes()


@pytest.mark.parametrize("dtype", [np.complex64, np.float64, np.int8])
def test_types_with_and_without_atomics_on_either_side(dtype):
    m, x, y = skewed(dtype=dtype), numbers((50, 2), dtype), numbers(36, dtype)
    a = from_scipy(m)
    assert_same(a @ x, m @ x)
    assert_same(y @ a, y @ m)
    assert_same(a.to_dense(), m.toarray())


def test_operands_are_promoted_and_narrow_sums_are_wide():
    ones = pack(np.ones(3000, np.float16), [[0, 3000], np.arange(3000)], (1, 3000), "csr")
    assert_same(ones @ np.ones(3000, np.float16), np.float16([3000]))
    assert_same(ones.astype(sk.int8).sum(axis=1), np.int64([3000]))
    assert_same(ones.astype(sk.int8) @ np.full(3000, 0.5, np.float32), np.float32([1500]))


@pytest.mark.parametrize("name", ["csr", "bsr"])
def test_the_sampled_product(name):
    m, a, b = skewed(), numbers((36, 7)), numbers((7, 50), seed=1)
    assert_holds(sddmm(from_scipy(m, name), a, b), m.toarray() * (a @ b))


@pytest.mark.parametrize(
    ("format", "mode"), [("csf", 0), ("csf", 1), ("csf", 2), (Format([D, C, S], order=[2, 0, 1]), 2)], ids=str
)
def test_mttkrp(format, mode):
    dense = numbers((9, 8, 7)) * (numbers((9, 8, 7), seed=1) > 1) * (numbers((9, 8, 1), seed=2) > -1)
    factors = [numbers((length, 4), seed=length) for length in dense.shape]
    others = factors[:mode] + factors[mode + 1 :]
    expected = np.einsum(["ijk,jr,kr->ir", "ijk,ir,kr->jr", "ijk,ir,jr->kr"][mode], dense, *others)
    tensor = from_dense(dense, format)
    assert_same(mttkrp(tensor, factors, mode), expected)
    assert_same(mttkrp(tensor, others, mode), expected)
    assert_same(tensor.sum(axis=mode), dense.sum(axis=mode))


def test_a_dense_epilogue_adds_no_dispatch():
    m, x, bias = skewed(), numbers(50), numbers(36)
    a, layer = from_scipy(m), sk.jit(lambda a, x, bias: sk.maximum(2 * (a @ x) + bias, 0))
    assert_same(layer(a, x, bias), np.maximum(2 * (m @ x) + bias, 0))
    plain = sk.jit(lambda a, x: a @ x).compile(a, x)
    assert str(layer.compile(a, x, bias)).count(" groups") == str(plain).count(" groups")


def test_memory_follows_the_entries():
    n = 2**31 - 1
    m = scipy.sparse.coo_array((np.float32([1, 2, 3]), ([n - 1, 5, 5], [0, n - 1, 7])), (n, n))
    a = from_scipy(m)
    total = (a + a.T).asformat("dcsr")
    assert total.nbytes < 200 and float(total.sum()) == 12
    found = total.to_scipy()
    assert a.T.to_scipy().nnz == 3
    assert sorted(zip(*found.coords, found.data, strict=True)) == [
        (0, n - 1, 1), (5, 7, 3), (5, n - 1, 2), (7, 5, 3), (n - 1, 0, 1), (n - 1, 5, 2)
    ]  # fmt: skip
    with pytest.raises(ValueError, match="too large"):
        a.to_dense()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: a @ np.ones(36), ValueError, r"shapes \(36, 50\) and \(36,\): the inner lengths"),
        (lambda a: np.ones((2, 50)) @ a, ValueError, r"shapes \(2, 50\) and \(36, 50\)"),
        (lambda a: a @ 2.0, ValueError, "at least one axis"),
        (lambda a: a @ a.T, TypeError, "one side of @ must be dense"),
        (lambda a: a + a.T, ValueError, "of one shape"),
        (lambda a: a + 1, ValueError, "would fill"),
        (lambda a: a * np.ones(36), ValueError, "cannot be broadcast"),
        (lambda a: a.sum(axis=2), IndexError, "axis 2"),
        (lambda a: a.map(sk.sum), ValueError, "like its argument"),
        (lambda a: sddmm(a, np.ones((36, 2)), np.ones((50, 2))), ValueError, "whose product has the shape"),
        (lambda a: mttkrp(a, [np.ones((49, 2))]), ValueError, r"shape \(50, 2\) for axis 1"),
        (lambda a: mttkrp(a.to_scipy(), []), TypeError, "takes a SparseTensor"),
        (lambda a: a @ skewed().T, TypeError, "upload it with sk.sparse.from_scipy"),
        (lambda a: a * skewed(), TypeError, "upload it with"),
        (lambda a: skewed() + a, TypeError, "upload it with"),
        (lambda a: from_dense(skewed()), TypeError, "upload it with"),
        (lambda a: a.astype(sk.bool) - a.astype(sk.bool), TypeError, "subtract does not take bool"),
        (lambda a: a != 0, TypeError, "not compared"),
        (np.asarray, TypeError, "to_dense"),
    ],
)
def test_a_misuse_is_refused_at_the_users_line(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call(from_scipy(skewed()))
    assert caught.value.location.file == __file__
