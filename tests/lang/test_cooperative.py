import numpy as np
import pytest
from lang.support import on_device

import spvkit as sk
from spvkit import lang as sl
from spvkit.lang.library.halves import half_bits, rounded_to_half

pytestmark = pytest.mark.device


def matmul(size, tile, depth, precision):
    @sk.kernel(workgroup_size=size)
    def product(a: sl.Buffer[sk.float32, 2], b: sl.Buffer[sk.float32, 2], c: sl.Buffer[sk.float32, 2]):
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


def test_the_devices_own_matrices_are_used_where_it_has_them():
    product = matmul(128, (32, 32), 16, "float16")
    target = sk.default_device().target
    native = bool(target.cooperative_matrix and target.subgroup_size)
    assert ("OpCooperativeMatrixMulAddKHR" in product.compile().disassemble()) == native
    assert product.compile(target="vulkan1.1").reflect().capabilities == ("Shader",)


def test_it_works_beside_atomics_and_barriers():
    @sk.kernel(workgroup_size=32)
    def trace(a, out):
        square = sl.shared((8, 8), sk.float32)
        total = sl.cooperative_matrix((8, 8), precision="float16")
        total.add_product(a, (0, 0), a, (0, 0), 8)
        total.store(square, (0, 0))
        sl.barrier()
        sl.atomic_add(out, 0, square[sl.local_id(0), sl.local_id(0)])

    a, out = np.arange(64, dtype=np.float32).reshape(8, 8), np.zeros(1, np.float32)
    trace(a, out, groups=1)
    assert out[0] == np.trace(a @ a)


def test_rounding_to_float16_is_numpys():
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-2] + halves[1:-1]) / 2
    x = np.concatenate(
        [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([65519.996, 65520, 1e30])]
    )
    x = np.concatenate([x, -x, np.float32([np.nan, 1 + 3 * 2**-12])])
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    bits = on_device(half_bits, x, np.uint32)
    np.testing.assert_array_equal(bits, expected.view(np.uint16))
    np.testing.assert_array_equal(on_device(rounded_to_half, x), expected.astype(np.float32))
    assert bits[-1] == 0x3C01
