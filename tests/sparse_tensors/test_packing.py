"""`pack` and `unpack`, at once and under jit."""

from dataclasses import astuple

import numpy as np
import pytest
from sparse_tensors.matrices import assert_holds, assert_same, numbers, skewed

import spvkit as sk
from spvkit import lang as sl
from spvkit.sparse import from_dense, from_scipy, pack, unpack

pytestmark = pytest.mark.device
DENSE = np.float32([[1, 0, 2, 0], [0, 0, 0, 0], [0, 3, 0, 0]])


def parts():
    return sk.asarray([1.0, 2.0, 3.0]), sk.asarray([0, 2, 2, 3], sk.int32), sk.asarray([0, 2, 1], sk.int32)


def csr(values, *levels):
    return pack(values, levels, (3, 4), "csr")


@sk.kernel
def double(values, count: int):
    if sl.global_id(0) < count:
        values[sl.global_id(0)] *= 2


def test_the_arrays_are_shared_and_kernels_take_them():
    given = parts()
    a = csr(*given)
    values, levels, count, counts = unpack(a)
    assert all(own.storage is other.storage for own, other in zip(given, (values, *levels), strict=True))
    assert (count, counts) == (3, (4, 3)) and type(count) is int
    double(values, count, threads=count)
    assert_same(a.to_dense(), 2 * DENSE)


def test_under_jit_a_round_trip_is_no_work():
    round_trip, given = sk.jit(lambda *arrays: unpack(csr(*arrays))), parts()
    values, levels, count, counts = round_trip(*given)
    assert all(own.storage is other.storage for own, other in zip(given, (values, *levels), strict=True))
    assert [int(n) for n in (count, *counts)] == [3, 4, 3]
    assert not sk.jit(lambda *arrays: round_trip(*arrays)[:2]).compile(*given).modules


def test_under_jit_a_write_to_the_values_is_seen():
    @sk.jit
    def doubled_product(a, x):
        double(unpack(a)[0], 3, threads=3)
        return a @ x

    a, x = csr(*parts()), numbers(4)
    assert_same(doubled_product(a, x), 2 * DENSE @ x)
    assert_same(a.to_dense(), 2 * DENSE)


def test_spare_room_is_never_read():
    junk = [2**31 - 1, -5]
    levels = [[0, 2, *junk[1:]], [0, 2, *junk], [0, 2, 3, *junk], [0, 2, 1, *junk]]
    a, x = pack([1.0, 2.0, 3.0, np.nan, np.nan, np.nan], levels, (3, 4), "dcsr"), numbers(4)
    assert unpack(a)[2:] == (3, (2, 2, 3, 3))
    assert_same(a @ x, DENSE @ x)
    assert_same(x[:3] @ a, x[:3] @ DENSE)
    assert_same(a.sum(), DENSE.sum())
    assert_holds(a + a * DENSE, DENSE + DENSE * DENSE)


@pytest.mark.parametrize("wrap", [lambda function: function, sk.jit], ids=["at once", "jit"])
def test_unpack_writes_into_the_callers_buffers(wrap):
    a, values, levels = csr(*parts()), sk.full(5, 9.0), [sk.full(6, -1, sk.int32), sk.full(3, -1, sk.int32)]
    into = wrap(lambda a, values, levels: unpack(a, out_values=values, out_levels=levels))
    found = into(a, values, levels)
    assert found[0].storage is values.storage and int(found[2]) == 3
    assert [array.tolist() for array in (values, *levels)] == [[1, 2, 3, 9, 9], [0, 2, 2, 3, -1, -1], [0, 2, 1]]
    assert_holds(csr(values, *levels), DENSE)
    with pytest.raises(sk.Error, match="the values has room for 2 elements, but needs 3"):
        into(a, sk.zeros(2), levels)
        sk.synchronize()
    with pytest.raises(TypeError, match="level 1's coordinates must be of int32"):
        into(a, values, [levels[0], sk.zeros(3)])


FAULTS = [
    ("csr", [[1, 2, 2, 3], [0, 2, 1]], "level 1 has a bad position at offset 0"),
    ("csr", [[0, 2, 1, 3], [0, 2, 1]], "level 1 has a bad position at offset 2"),
    ("csr", [[0, -(2**31), 2**31 - 1, 3], [0, 2, 1]], "level 1 has a bad position at offset 1"),
    ("csr", [[0, 2, 2, 4], [0, 2, 1]], "level 1 has a bad position at offset 3.*within 3"),
    ("csr", [[0, 2, 2, 3], [0, 4, 1]], "level 1 has a bad coordinate at offset 1.*less than 4"),
    ("csr", [[0, 2, 2, 3], [0, 2, -(2**31)]], "level 1 has a bad coordinate at offset 2"),
]


@pytest.mark.parametrize(
    ("format", "levels", "text"),
    [
        *FAULTS,
        ("csr", [[0, 2, 2, 4], [0, 2, 1, 3]], "offset 3, 4: .* the values have room"),
        ("csr", [[0, 1, 2, 2, 3], [0, 2, 1]], "level 1 has a bad position at offset 4.*only 4"),
        ("csr", [[0, 2, 3], [0, 2, 1]], "level 1 needs 4 positions .* offset 3"),
        ("csr", [[0, 2, 2, 3], np.int64([0, 2**32, 1])], "level 1 has a bad coordinate at offset 1, 4294967296"),
        ("csr", [[0, 2, 2, -(2**40)], [0, 2, 1]], "level 1 has a bad position at offset 3, -1099511627776"),
        ("csr", [[0, 2, 2, 3], None], "level 1's coordinates must be integers"),
        ("coo", [[0, 0, 2, 2], [0, 2, 1, 3]], "level 0 needs a coordinate for each of 3 values.* offset 4"),
        ("coo", [[0, 0, 2], [0, 2]], "level 1 needs a coordinate for each of 3 values.* offset 2"),
        ("coo", [[0, 3], [0, 3, 2], [0, 2, 1]], "level 0 has a bad coordinate at offset 1, 3"),
        ("coo", [[0, 3], [0, 0, 2], [0, 2]], "level 0 has a bad position at offset 1.*level 1's coordinates"),
        ("dcsr", [[0, 2], [0, 2], [0, 2], [0, 2, 1]], "level 0 has a bad position at offset 1.*level 1's positions"),
        ("coo", [[0, 0, 2]], "needs 3 level arrays .* level 0's positions, level 0's coordinates"),
        ("csr", [[0, 2, 2, 3], [0.0, 2.0, 1.0]], "level 1's coordinates must be integers"),
        ("csr", [[[0, 2, 2, 3]], [0, 2, 1]], "level 1's positions must have one axis"),
    ],
)
def test_bad_levels_are_refused_at_once(format, levels, text):
    with pytest.raises(sk.Error, match=text) as caught:
        pack([1.0, 2.0, 3.0], levels, (3, 4), format)
    assert isinstance(caught.value, ValueError | TypeError) and caught.value.location.file == __file__


def test_under_jit_bad_levels_are_raised_by_the_next_wait():
    product, returned = sk.jit(lambda x, *arrays: csr(*arrays) @ x), sk.jit(csr)
    for _, levels, text in FAULTS:
        arrays = np.float32([1, 2, 3]), *map(np.int32, levels)
        for call in lambda arrays: product(numbers(4), *arrays), lambda arrays: returned(*arrays):
            with pytest.raises(sk.KernelError, match=text):
                call(arrays)
                sk.synchronize()
    assert_same(product(numbers(4), *parts()), DENSE @ numbers(4))


def test_positions_that_are_spoiled_after_packing_keep_a_product_within_its_arrays(monkeypatch):
    """The product has no bounds checks of its own, but in debug mode a bad index is reported."""
    monkeypatch.setenv("SPVKIT_DEBUG", "1")
    a, x, random = from_scipy(skewed()), numbers(50), np.random.default_rng(0)
    product, positions = sk.jit(lambda a, x: a @ x), unpack(a)[1][0]
    for low, high in [(-(2**31), 2**31), (-5, 5), (-400, 0), (0, 400), (2**31 - 9, 2**31)] * 3:
        positions[:] = random.integers(low, high, len(positions)).astype(np.int32)
        assert np.asarray(product(a, x)).shape == (36,)


@pytest.mark.parametrize("flat", [False, True])
def test_bsr_takes_its_blocks_from_the_arrays(flat):
    m = skewed().tobsr((3, 5))
    a = pack(m.data.ravel() if flat else m.data, [m.indptr, m.indices], m.shape, "bsr")
    assert a.format.blocks == (3, 5) and a.nnz == m.nnz
    assert_same(a @ numbers(50), m @ numbers(50))
    assert a.asformat("bsr").format == a.format != a.asformat(sk.sparse.Format(*astuple(a.format)[:2], (1, 5))).format


def test_under_jit_results_have_a_capacity_and_a_count():
    m, dense = skewed(), skewed(seed=1).toarray()
    combine = sk.jit(lambda a, x: (a * from_dense(x, capacity=600) + a).asformat("dcsc"))
    found = combine(from_scipy(m), dense)
    assert_holds(found, m.toarray() * (dense + 1))
    assert found.nnz == m.nnz < len(unpack(found)[0])
    assert_same(found.T @ dense[:, 0], (m.toarray() * (dense + 1)).T @ dense[:, 0])
    with pytest.raises(sk.KernelError, match="1800 elements that are not zero, more than the capacity of 600"):
        combine(from_scipy(m), np.ones_like(dense))
        sk.synchronize()


def test_a_tensor_is_a_loops_state_and_may_be_packed_again():
    def turn(state):
        a, x, turns = state
        values, levels, *_ = unpack(a)
        return csr(2 * values, *levels), x + (a @ x).sum(), turns + 1

    run = sk.jit(lambda a, x: sk.while_loop(lambda state: state[2] < 2, turn, (a, x, 0)))
    a, x, _ = run(csr(*parts()), np.ones(4, np.float32))
    assert_holds(a, 4 * DENSE)
    assert_same(x, np.float32([7 + 2 * 6 * 7] * 4))


def test_programs(tmp_path):
    a, x = csr(*parts()), numbers(4)
    program = sk.jit(lambda a, x: a @ x).compile(a, x)
    assert_same(program(a * 2, x), 2 * DENSE @ x)
    with pytest.raises(TypeError, match=r"compiled as a csr tensor of shape \(3, 4\), so it cannot be a csc"):
        program(a.T, x)
    with pytest.raises(TypeError, match="cannot take or return a SparseTensor; pass its arrays"):
        program.save(tmp_path / "whole")
    sk.jit(lambda x: a @ x).compile(x).save(tmp_path / "captured")
    assert_same(sk.load(tmp_path / "captured")(x), DENSE @ x)
    sk.jit(lambda x, *arrays: csr(*arrays) @ x).compile(x, *parts()).save(tmp_path / "parts")
    assert_same(sk.load(tmp_path / "parts")(x, *parts()), DENSE @ x)


@pytest.mark.parametrize("shape", [(50,), (50, 2)])
def test_products_fit_a_target_that_binds_four_buffers(shape):
    m, x = skewed(), numbers(shape)
    a = from_scipy(m, "bsr")
    assert_same(sk.jit(lambda a, x: a @ x).compile(a, x, target="vulkan1.1")(a, x), m @ x)
