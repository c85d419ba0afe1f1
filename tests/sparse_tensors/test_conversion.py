"""Operations whose results have new places, and the way to and from SciPy."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from sparse_tensors.matrices import NAMED, UNNAMED, assert_holds, assert_same, numbers, skewed, stored_entries

import spvkit as sk
from spvkit.sparse import from_dense, from_scipy, pack, sddmm, unpack

pytestmark = pytest.mark.device
FOLDER = os.environ.get("SPVKIT_TEST_MATRICES")
FILES = sorted(Path(FOLDER).glob("*.mtx")) if FOLDER else []


@pytest.mark.parametrize(
    ("name", "like"),
    [("csr", lambda m: m), ("csc", lambda m: m.tocsc()), ("bsr", lambda m: m.tobsr((2, 2)).sorted_indices())],
)
def test_converting_gives_scipys_arrays(name, like):
    expected, found = like(skewed()), from_scipy(skewed()).asformat("dcsc").asformat(name).to_scipy()
    assert type(found) is type(expected)
    for part in "data", "indices", "indptr":
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_scipy_both_ways(name, kind):
    m = getattr(scipy.sparse, f"{name}_{kind}")(skewed(), **({"blocksize": (2, 2)} if name == "bsr" else {}))
    back = from_scipy(m).to_scipy(matrix=kind == "matrix")
    assert type(back).__name__ == f"{'csr' if name in ('lil', 'dok') else name}_{kind}"
    assert back.nnz == m.nnz
    assert_same(back.toarray(), m.toarray())


@pytest.mark.parametrize("name", ["csr", "coo", "bsr"])
def test_a_transpose_reaches_scipy_in_scipys_format(name):
    m = skewed().tobsr((3, 5)) if name == "bsr" else skewed().asformat(name)
    back = from_scipy(m).T.to_scipy()
    assert (back.format, back.nnz) == (m.T.format, m.nnz) and (name != "bsr" or back.blocksize == (5, 3))
    assert_same(back.toarray(), m.T.toarray())


def test_other_ranks_and_narrow_types_reach_scipy():
    dense = numbers((3, 4, 5))
    assert_same(from_dense(dense).to_scipy().toarray(), dense)
    assert_holds(from_scipy(scipy.sparse.coo_array(dense[0, 0])), dense[0, 0])
    assert_same(from_scipy(skewed()).astype(sk.float16).to_scipy().toarray(), skewed().toarray())


def test_duplicates_are_summed():
    a = pack(np.float32([5, 2]), [[1, 1], [0, 0]], (2, 2), "coo")
    assert_same(a.to_dense(), np.float32([[0, 0], [7, 0]]))


@pytest.mark.parametrize("name", ["coo", "csr"])
def test_unsorted_and_duplicate_entries_give_scipys_answer(name):
    rows, columns = np.random.default_rng(0).integers(0, 12, (2, 150), np.int32)
    rows, values, x = np.sort(rows) if name == "csr" else rows, numbers(150), numbers(12)
    levels = [np.searchsorted(rows, np.arange(13)), columns] if name == "csr" else [[0, 150], rows, columns]
    a, m = pack(values, levels, (12, 12), name), scipy.sparse.coo_array((values, (rows, columns)), (12, 12))
    dense = m.toarray()
    assert_same(a.to_dense(), dense)
    assert_same(a @ x, m @ x)
    assert_holds(abs(a), abs(dense))
    assert_holds(a * a, dense * dense)
    assert_same(a.to_scipy().toarray(), dense)
    assert from_scipy(m).nnz == m.tocsr().nnz and m.nnz == 150


@pytest.mark.parametrize(("left", "right"), [("csr", "csr"), ("dcsr", "csc"), ("bsr", "coo")])
def test_unions_and_intersections(left, right):
    m, n = skewed(), skewed(seed=1)[::-1]
    a, b = from_scipy(m, left), from_scipy(n, right)
    total, product = a + b, a * b
    assert total.format == product.format == a.format
    assert_holds(total, (m + n).toarray())
    assert_holds(product, (m * n).toarray())
    if left != "bsr":
        own, other = ({index for index, _ in stored_entries(tensor)} for tensor in (a, b))
        assert [index for index, _ in stored_entries(total)] == sorted(own | other)
        assert [index for index, _ in stored_entries(product)] == sorted(own & other)


def test_maps_and_dense_operands():
    m, row = skewed(), numbers(50)
    a, dense = from_scipy(m), m.toarray()
    assert_holds(-a * 3 / 2 - a, dense * -2.5)
    assert_holds(sum([a, a]), 2 * dense)
    assert_holds(row * a, dense * row)
    assert_same(dense - a + a, dense)
    assert [value for _, value in stored_entries(a.map(lambda values: values + 1))] == (m.data + 1).tolist()
    assert_holds(a.astype(sk.bool) + a.astype(sk.bool), dense != 0)
    assert_holds((a * 1j).conj(), dense * -1j)


@pytest.mark.parametrize("name", ["csc", "blocked coo, by columns"])
def test_to_and_from_dense(name):
    dense = skewed().toarray()
    dense[0, 1] = np.nan
    a = from_dense(dense, UNNAMED.get(name, name))
    assert_holds(a, dense)
    assert_same(a.to_dense(), dense)
    assert name != "csc" or len(unpack(a)[0]) == np.count_nonzero(dense)


@pytest.mark.parametrize("shape", [(4, 6), (0, 6), (4, 0)])
@pytest.mark.parametrize("name", NAMED)
def test_empty_matrices(name, shape):
    a, zeros = from_scipy(scipy.sparse.csr_array(shape, dtype=np.float32), name), np.zeros(shape, np.float32)
    x, y = numbers((shape[1], 2)), numbers((2, shape[0]))
    assert a.nnz == 0 and a.to_scipy().shape == shape
    assert_same(a.to_dense(), zeros)
    assert_same(a @ x, zeros @ x)
    assert_same(y @ a, y @ zeros)
    assert_same(a.sum(), zeros.sum())
    for result in a + a, a * a, a * zeros, sddmm(a, y.T, x.T), from_dense(zeros, name):
        assert_holds(result, zeros)


@pytest.mark.parametrize("path", [None, *FILES], ids=lambda path: path.stem if path else "generated")
def test_a_matrix_market_file(path, tmp_path):
    """SPVKIT_TEST_MATRICES names a folder of more files."""
    if path is None:
        scipy.io.mmwrite(path := tmp_path / "é matrix.mtx", skewed(dtype=np.float64))
    read = scipy.io.mmread(path)
    m = scipy.sparse.csr_array(read)
    x, y = numbers((m.shape[1], 2), m.dtype), numbers(m.shape[0], m.dtype)

    def assert_close(found, expected):
        scale = abs(expected).max()
        assert found.shape == expected.shape and abs(found - expected).max() <= 1e-12 * scale

    for name in NAMED if path in FILES else ["csr"]:
        a = from_scipy(read, name)
        assert name == "bsr" or a.nnz == m.nnz
        assert_close(a.to_scipy(), m)
        assert_close(np.asarray(a @ x), m @ x)
        assert_close(np.asarray(y @ a), y @ m)
        if path in FILES:
            other = m[::-1]
            assert_close(np.asarray(a.sum(axis=0)), m.sum(axis=0))
            assert_close((a + from_scipy(other)).to_scipy(), m + other)
            assert_close((a * from_scipy(other)).to_scipy(), m * other)
            assert_close(sddmm(a, y[:, None], x.T[:1]).to_scipy(), m * y[:, None] * x[:, 0])
