import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

BINS = 5


@sk.kernel(bounds="zero")
def scatter(atomic: sl.Const, in_shared: sl.Const[bool], x, bins):
    i, lane = sl.global_id(0), sl.local_id(0)
    if in_shared:
        tile = sl.shared(BINS, x.dtype)
        tile[lane] = bins[lane]
        sl.barrier()
        for k in range(lane, len(x), 64):
            atomic(tile, k % BINS, x[k])
        sl.barrier()
        bins[lane] = tile[lane]
    elif i < len(x):
        atomic(bins, i % BINS, x[i])


ARITHMETIC = [(sl.atomic_add, np.add), (sl.atomic_min, np.minimum), (sl.atomic_max, np.maximum)]
LOGIC = [(sl.atomic_and, np.bitwise_and), (sl.atomic_or, np.bitwise_or), (sl.atomic_xor, np.bitwise_xor)]


@pytest.mark.parametrize("in_shared", [False, True])
@pytest.mark.parametrize(
    ("dtype", "atomic", "ufunc"),
    [(dtype, *pair) for dtype in ("int32", "uint32", "float32") for pair in ARITHMETIC]
    + [("int32", *p) for p in LOGIC],
)
def test_against_numpy(dtype, atomic, ufunc, in_shared):
    x = np.random.default_rng(1).integers(-1000, 1000, 20 if (atomic, ufunc) in LOGIC else 1000).astype(dtype)
    if dtype == "float32":
        x[[5, 6, 12]] = np.nan, np.inf, -np.inf
    bins = np.int32([7, -1, 0, 3, -8]).astype(dtype)
    expected = bins.copy()
    with np.errstate(invalid="ignore"):
        ufunc.at(expected, np.arange(len(x)) % BINS, x)
    scatter(atomic, in_shared, x, bins, threads=64 if in_shared else len(x))
    np.testing.assert_array_equal(bins, expected)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_each_old_value_is_seen_once(dtype):
    @sk.kernel
    def tickets(cells, added, swapped):
        i = sl.global_id(0)
        added[i] = sl.atomic_add(cells, (0, 1), 1)
        swapped[i] = sl.atomic_exchange(cells, (1, 0), i + 1)

    cells, added, swapped = np.zeros((2, 2), dtype), np.zeros(256, dtype), np.zeros(256, dtype)
    tickets(cells, added, swapped, threads=256)
    assert sorted(added) == list(range(256))
    assert sorted([*swapped, cells[1, 0]]) == list(range(257))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "float32"])
def test_compare_exchange_has_one_winner(dtype):
    @sk.kernel
    def claim(owner, won):
        i = sl.global_id(0)
        won[i] = sl.atomic_compare_exchange(owner, i % 2, 0, i + 1) == 0

    owner, won = np.zeros(2, dtype), np.zeros(128, bool)
    claim(owner, won, threads=128)
    assert sorted(np.flatnonzero(won) + 1) == sorted(owner)


def test_a_float_sum_is_native_only_where_the_device_has_it():
    @sk.kernel
    def total(x: sl.Buffer[sk.float32]):
        sl.atomic_add(x, 0, 1.5)

    native = "shaderBufferFloat32AtomicAdd" in sk.default_device().target.features
    assert ("OpAtomicFAddEXT" in total.compile().disassemble()) == native
    portable = total.compile(target="vulkan1.1")
    assert "OpAtomicCompareExchange" in portable.disassemble()
    assert portable.reflect().capabilities == ("Shader",)
