import numpy as np
import pytest
from lang.support import TENSOR_CORES

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


def matmul(size, tile, depth, precision):
    @sk.kernel(workgroup_size=size)
    def product(a, b, c):
        row, column = sl.group_id(0) * tile[0], sl.group_id(1) * tile[1]
        total = sl.cooperative_matrix(tile, precision=precision)
        for k in range(0, a.shape[1], depth):
            total.add_product(a, (row, k), b, (k, column), depth)
        total.store(c, (row, column))

    return product


@pytest.mark.parametrize("precision", ["float16", "float32"])
@pytest.mark.parametrize(("size", "tile", "depth"), [(32, (16, 32), 16), (32, (11, 5), 3), ((6, 3), (8, 8), 8)])
def test_against_numpy(size, tile, depth, precision):
    rng = np.random.default_rng(6)
    a, b = rng.standard_normal((33, 17), np.float32), rng.standard_normal((17, 65), np.float32)
    product, c, groups = (
        matmul(size, tile, depth, precision),
        np.zeros((33, 65), np.float32),
        (-(-33 // tile[0]), -(-65 // tile[1])),
    )
    checked = product.check(a, b, c, groups=groups)["c"]
    product(a, b, c, groups=groups)
    expected = a.astype(precision).astype(float) @ b.astype(precision).astype(float)
    np.testing.assert_allclose(c, expected, atol=1e-5)
    np.testing.assert_allclose(checked, expected, atol=1e-5)


def test_tiles_against_odd_sizes():
    a, b = (
        np.arange(1, 34, dtype=np.float32)[:, None].repeat(17, 1),
        np.arange(1, 66, dtype=np.float32)[None].repeat(17, 0),
    )
    c = np.zeros((33, 65), np.float32)
    matmul(64, (32, 32), 16, "float16")(a, b, c, groups=(2, 3))
    assert c[32, 64] == 36465


@pytest.mark.parametrize(
    ("precision", "factors", "result"),
    [("float16", "float16", "float16"), ("bfloat16", "bfloat16", "float32"), ("int8", "int8", "int32"),
     ("uint8", "uint8", "int64"), ("int8", "int4", "float32")],
)  # fmt: skip
def test_narrow_factors_have_32_bit_sums(precision, factors, result):
    rng, dtype = np.random.default_rng(7), getattr(sk, factors)
    low, high = max(dtype.least, -128), min(dtype.greatest, 255)
    a, b = (rng.integers(low, high + 1, shape).astype(dtype) for shape in ((19, 21), (21, 13)))
    if result == "float16":
        a = a / np.float16(64)
    product, c = matmul(32, (11, 16), 12, getattr(sk, precision)), np.zeros((19, 13), result)
    checked = product.check(a, b, c, groups=(2, 1))["c"]
    product(a, b, c, groups=(2, 1))
    expected = (a.astype(float) @ b.astype(float)).astype(result)
    assert np.array_equal(c, expected)
    assert np.array_equal(checked, expected)


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "int8", "uint8"])
def test_the_devices_own_matrices_are_used_where_it_has_them(precision):
    product, specs = matmul(128, (32, 32), 16, precision), [sk.ArraySpec((8, 8), precision)] * 3
    native = bool(sk.default_device().target.matrix_block(precision))
    assert ("OpCooperativeMatrixMulAddKHR" in product.compile(*specs).disassemble()) == native
    assert product.compile(*specs, target="vulkan1.1").reflect().capabilities == ("Shader",)
    # No driver of the tests has them all, so this module is only validated.
    assert "CooperativeMatrixKHR" in product.compile(*specs, target=TENSOR_CORES).reflect().capabilities


@pytest.mark.parametrize(
    ("precision", "factors", "result", "cause"),
    [("int8", "uint8", "int32", "integers that int8 holds"), ("float16", "int8", "float32", "must be floats"),
     ("float16", "float16", "int32", "needs an array of floats"), ("float32", "complex64", "float32", "real numbers")],
)  # fmt: skip
def test_arrays_of_the_wrong_kind_are_refused(precision, factors, result, cause):
    specs = [sk.ArraySpec((8, 8), dtype) for dtype in (factors, factors, result)]
    with pytest.raises(sk.CompileError, match=cause):
        matmul(32, (8, 8), 8, precision).compile(*specs, target="vulkan1.1")


def test_it_works_beside_atomics_and_barriers():
    @sk.kernel(workgroup_size=32)
    def trace(a, out):
        square = sl.shared((8, 8), sk.float32)
        total = sl.cooperative_matrix((8, 8), precision="float16")
        total.add_product(a, (0, 0), a, (0, 0), 8)
        total.store(square, (0, 0))
        sl.barrier()
        sl.atomic_add(out, 0, sl.load(square, (sl.local_id(0), sl.local_id(0))))

    a, out = np.arange(64, dtype=np.float32).reshape(8, 8), np.zeros(1, np.float32)
    trace(a, out, groups=1)
    assert out[0] == np.trace(a @ a)
