"""Products that are large enough for a subgroup to take runs together, where a driver loads by address."""

import numpy as np
import pytest
import scipy.sparse
from compiler.test_addresses import BY_ADDRESS
from sparse_tensors.matrices import assert_same, numbers

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.program import plan_program
from spvkit.compiler.tensor.scalar_code import LEAST_FOR_ADDRESSES
from spvkit.ir.parallel_ops import SUBGROUP_SHUFFLE
from spvkit.sparse import from_scipy, pack, unpack

pytestmark = pytest.mark.device

COLUMNS = 700
LENGTHS = {
    "mostly empty": [0] * 40 + [1] * 9 + [2, 3, 33],
    "short": [0, 0, 1, 1, 2, 3, 4, 5, 9, 40],
    "whole packs": [0, 4, 8, 8, 16, 32, 64],
    "long": [0, 1, 15, 16, 17, 31, 127, 128, 129, COLUMNS],
}


def drawn(kind, dtype=np.float32, scales=(1,)):
    random = np.random.default_rng(0)
    lengths = random.choice(LENGTHS[kind], int(1.3 * LEAST_FOR_ADDRESSES / np.mean(LENGTHS[kind])))
    positions = np.cumsum([0, *lengths], dtype=np.int32)
    assert positions[-1] > LEAST_FOR_ADDRESSES
    columns = (np.arange(positions[-1]) - np.repeat(positions[:-1], lengths)).astype(np.int32)
    values = numbers(positions[-1], dtype) * np.repeat(random.choice(np.array(scales, dtype), len(lengths)), lengths)
    return scipy.sparse.csr_array((values, columns, positions), (len(lengths), COLUMNS))


@pytest.mark.parametrize("kind", LENGTHS)
def test_rows_end_anywhere_in_windows(kind):
    """Each has a magnitude of its own, and some are NaN, so that any trace of a neighbour shows."""
    m, x = drawn(kind, scales=(2**-40, 1, 2**40, np.nan)), numbers(COLUMNS)
    assert_same(from_scipy(m) @ x, m @ x)


@pytest.mark.parametrize("columns", [1, 3, 4])
def test_a_few_columns(columns):
    m, x = drawn("short"), numbers((COLUMNS, columns))
    assert_same(from_scipy(m) @ x, m @ x)


@pytest.mark.parametrize(("name", "blocks"), [("coo", None), ("dcsr", None), ("bsr", (1, 2))])
def test_other_formats_multiply_and_sum(name, blocks):
    m, x = drawn("short"), numbers(COLUMNS)
    a = from_scipy(m, name, blocks=blocks)
    assert_same(a @ x, m @ x)
    assert_same(a.sum(axis=1), m.sum(axis=1))


@pytest.mark.parametrize("dtype", [np.int32, np.int8, np.float16, np.float64])
def test_other_types(dtype):
    m, x = drawn("short"), numbers(COLUMNS)
    a = pack(m.data.astype(dtype), [m.indptr, m.indices], m.shape, "csr")
    assert_same(a @ x.astype(dtype), (m @ x).astype(np.int32).astype(dtype))


@pytest.mark.parametrize("rows", [1, 5, 3000])
def test_spare_room_takes_no_part(rows):
    whole, x = drawn("short"), numbers(COLUMNS)
    m = whole[:rows]
    values, coordinates = np.full(whole.nnz, np.nan, np.float32), np.resize(np.int32([2**31 - 1, -5]), whole.nnz)
    values[: m.nnz], coordinates[: m.nnz] = m.data, m.indices
    assert_same(pack(values, [m.indptr, coordinates], m.shape, "csr") @ x, m @ x)


@pytest.mark.parametrize("debug", ["0", "1"])
def test_arrays_that_are_spoiled_after_packing_keep_a_product_within_bounds(monkeypatch, debug):
    """In debug mode a bad index is reported. Without it, loads go by address, and a wild one would end the process."""
    monkeypatch.setenv("SPVKIT_DEBUG", debug)
    m, x, random = drawn("short"), numbers(COLUMNS), np.random.default_rng(0)
    a, product = from_scipy(m), sk.jit(lambda a, x: a @ x)
    for low, high in [(-(2**31), 2**31), (-5, 5), (-m.nnz, 0), (0, m.nnz), (0, 3 * m.nnz), (2**31 - 9, 2**31)]:
        for level in unpack(a)[1]:
            level[:] = random.integers(low, high, len(level)).astype(np.int32)
        assert np.asarray(product(a, x)).shape == m.shape[:1]
    assert_same(product(from_scipy(m), x), m @ x)


def test_a_trace_for_windows_serves_any_target():
    m, x = drawn("short"), numbers(COLUMNS)

    @sk.jit
    def product(values, positions, coordinates, x):
        tracing.current().target = BY_ADDRESS
        return pack(values, [positions, coordinates], m.shape, "csr") @ x

    def shuffles(target):
        kernels = plan_program(product.lower(m.data, m.indptr, m.indices, x), {}, target, Options())[1]
        return any(op.definition is SUBGROUP_SHUFFLE for each, _ in kernels for op in each.build(target).body.walk())

    assert shuffles(BY_ADDRESS) and not shuffles(BY_ADDRESS.portable())
    assert_same(product(m.data, m.indptr, m.indices, x), m @ x)
