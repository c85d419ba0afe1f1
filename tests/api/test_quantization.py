"""Block-scaled formats against the specification's algorithm, written in NumPy one block at a time."""

import ml_dtypes
import numpy as np
import pytest

import spvkit as sk
from spvkit.base.target import named_target
from spvkit.compiler.lower.lowering import lower
from spvkit.compiler.tensor.decompose import decompose
from spvkit.compiler.tensor.fusion import fuse
from spvkit.quantization import dequantize, matmul, pack, quantize, unpack

MX_TYPES = (sk.float8_e4m3fn, sk.float8_e5m2, sk.float6_e2m3fn, sk.float6_e3m2fn, sk.float4_e2m1fn)
PAIR = sk.float4_e2m1fn_x2
device = pytest.mark.device


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def mx_reference(x, dtype, axis=-1, size=32):
    """The values, the scales, and their products."""
    lines, greatest = np.moveaxis(x, axis, -1).astype(np.float64), float(ml_dtypes.finfo(dtype.name).max)
    values, scales, products = [], [], []
    for block in np.split(lines, range(size, lines.shape[-1], size), axis=-1):
        with np.errstate(divide="ignore"):
            exponent = np.floor(np.log2(np.abs(block).max(axis=-1, keepdims=True))) - np.floor(np.log2(greatest))
        scale = 2.0 ** np.clip(exponent, -127, 127)
        values.append(np.clip(block / scale, -greatest, greatest).astype(dtype.name))
        scales.append(scale.astype("float8_e8m0fnu"))
        products.append((values[-1].astype(np.float64) * scale).astype(np.float32))
    return [np.moveaxis(np.concatenate(parts, axis=-1), -1, axis) for parts in (values, scales, products)]


def assert_same_bytes(got, wanted):
    np.testing.assert_array_equal(np.asarray(got).view(np.uint8), wanted.view(np.uint8), strict=True)


@device
@pytest.mark.parametrize("dtype", MX_TYPES, ids=str)
def test_mx_formats_at_every_scale(dtype):
    x = np.sign(normal(254, 64)) * (1 + np.abs(normal(254, 64)) % 1) * 2.0 ** np.arange(-126, 128)[:, None]
    x[20:] *= 2.0 ** -(np.arange(64) % 21)
    x[100, :32] = 0
    x = x.astype(np.float32)
    values, scales = quantize(x, dtype)
    wanted = mx_reference(x, dtype)
    assert_same_bytes(values, wanted[0])
    assert_same_bytes(scales, wanted[1])
    np.testing.assert_array_equal(np.asarray(dequantize(values, scales)), wanted[2], strict=True)


@device
@pytest.mark.parametrize(
    ("shape", "axis", "size"), [((70, 3), 0, 32), ((2, 32, 5), 1, 16), ((6,), -1, 32), ((3, 40), 1, None)]
)
def test_axes_and_short_blocks(shape, axis, size):
    x = normal(*shape).astype(np.float16)
    values, scales = quantize(x, PAIR, axis=axis, block_size=size)
    wanted = mx_reference(x, sk.float4_e2m1fn, axis, size or shape[axis])
    assert values.nbytes == x.size // 2
    assert_same_bytes(scales, wanted[1])
    np.testing.assert_array_equal(np.asarray(dequantize(values, scales, axis=axis, block_size=size)), wanted[2])


@device
@pytest.mark.parametrize("dtype", [sk.float8_e5m2, sk.float4_e2m1fn], ids=str)
def test_subnormal_inputs_are_quantized(dtype):
    x = (normal(40, 32) * 2.0 ** np.arange(-150, -110)[:, None]).astype(np.float32)
    for got, wanted in zip(quantize(x, dtype), mx_reference(x, dtype), strict=False):
        assert_same_bytes(got, wanted)


@device
def test_empty_arrays():
    for shape, blocks in (((0, 64), (0, 2)), ((3, 0), (3, 0))):
        values, scales = quantize(sk.zeros(shape), PAIR)
        assert (scales.shape, dequantize(values, scales).shape) == (blocks, shape)


@device
@pytest.mark.parametrize("dtype", [sk.float4_e2m1fn, sk.float8_e5m2, sk.int8], ids=str)
def test_a_block_that_is_not_finite_becomes_nan(dtype):
    x = np.ones((4, 32), np.float32)
    x[0, 3], x[1, 31], x[3] = np.nan, -np.inf, 0
    got = np.asarray(dequantize(*quantize(x, dtype)))
    assert np.isnan(got[:2]).all()
    np.testing.assert_allclose(got[2:], x[2:], rtol=1e-6)


@device
@pytest.mark.parametrize("dtype", [sk.int8, sk.int4], ids=str)
def test_integers_are_symmetric(dtype):
    x = normal(5, 64)
    values, scales = (np.asarray(part) for part in quantize(x, dtype))
    np.testing.assert_allclose(scales, np.abs(x).reshape(5, 2, 32).max(-1) / ml_dtypes.iinfo(dtype.name).max, 1e-6)
    assert_same_bytes(values, np.round(x / scales.repeat(32, -1)).astype(dtype.name))


@device
def test_the_first_of_a_pair_is_in_the_low_bits():
    codes = np.arange(256, dtype=np.uint8)
    halves = np.stack([codes & 15, codes >> 4], -1).ravel().view("float4_e2m1fn")
    pairs = pack(halves)
    assert_same_bytes(sk.bitcast(pairs, sk.uint8), codes)
    assert_same_bytes(unpack(pairs), halves)


@device
@pytest.mark.parametrize(
    ("dtype", "rows", "size"),
    [(PAIR, 9, 32), (PAIR, 1, 32), (sk.float8_e4m3fn, 9, 32), (sk.int8, 9, None), (sk.int4, 9, 16)],
    ids=str,
)
def test_matmul(dtype, rows, size):
    x = normal(rows, 70)
    values, scales = quantize(normal(70, 12), dtype, axis=0, block_size=size)
    weights = np.asarray(dequantize(values, scales, axis=0, block_size=size)).astype(np.float64)
    np.testing.assert_allclose(np.asarray(matmul(x, values, scales, block_size=size)), x @ weights, atol=2e-5)


@device
def test_matmul_takes_transposed_weights_and_keeps_the_type_of_x():
    x, weights = normal(2, 5, 64).astype("bfloat16"), normal(8, 64)
    values, scales = quantize(weights, PAIR)
    got = np.asarray(matmul(x, values.T, scales.T))
    assert got.dtype == x.dtype
    wanted = x.astype(np.float64) @ mx_reference(weights, sk.float4_e2m1fn)[2].T
    np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=2**-8, atol=1e-5)


def weight_specs(dtype, k, n):
    scales = sk.float16 if dtype.is_integer else sk.float8_e8m0fnu
    return sk.ArraySpec((k // 2 if dtype is PAIR else k, n), dtype), sk.ArraySpec((-(-k // 32), n), scales)


def stored_sizes(function, *specs):
    """The elements that each kernel stores."""
    body = decompose(lower(sk.jit(function).lower(*specs), named_target("vulkan1.1"), "plain")).body
    return [group.size for group in fuse(body, body.yields, bindings=9, pages=lambda tensor: 1, limits_loops=False)]


@pytest.mark.parametrize("dtype", [*MX_TYPES, PAIR, sk.int8, sk.int4], ids=str)
@pytest.mark.parametrize(("m", "k", "n"), [(8, 64, 16), (1, 4096, 4096), (2048, 8192, 8192), (512, 4100, 4096)])
def test_matmul_is_one_kernel(dtype, m, k, n):
    assert stored_sizes(matmul, sk.ArraySpec((m, k), sk.float32), *weight_specs(dtype, k, n)) == [m * n]


def test_weights_are_not_stored_for_several_kernels():
    def gated(x, y, values, scales):
        weights = dequantize(values, scales, axis=0)
        return (x @ weights) * (y @ weights)

    m, k, n = 256, 40_000, 1024
    x = sk.ArraySpec((m, k), sk.float32)
    assert max(stored_sizes(gated, x, x, *weight_specs(PAIR, k, n))) <= 3 * m * n


def test_a_decode_written_by_hand_fuses():
    def layer(x, stack, zeros, scales):
        return x @ ((stack[3] - zeros) * scales)

    shapes = ((1024, 4096), sk.float32), ((8, 4096, 4096), sk.int8), ((4096,), sk.int8), ((4096,), sk.float32)
    assert stored_sizes(layer, *(sk.ArraySpec(*spec) for spec in shapes)) == [1024 * 4096]


@device
@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: quantize(x, sk.float16), TypeError, "cannot give float16"),
        (lambda x: quantize(x.astype(np.float64), PAIR), TypeError, "not float64"),
        (lambda x: quantize(x[:, :5], PAIR), ValueError, "odd length 5"),
        (lambda x: quantize(x, PAIR, axis=2), IndexError, "axis 2"),
        (lambda x: quantize(x, PAIR, axis=None), TypeError, "axis must be an integer"),
        (lambda x: quantize(x, PAIR, block_size=0), ValueError, "block_size"),
        (lambda x: dequantize(x, x), ValueError, r"need scales of shape \(2, 2\)"),
        (lambda x: dequantize(x, x.astype(np.int32)), TypeError, "float scales"),
        (lambda x: matmul(x.astype(np.int32), x, x), TypeError, "not int32"),
        (lambda x: unpack(x), TypeError, "takes float4_e2m1fn_x2"),
    ],
)
def test_errors(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call(normal(2, 64))
    assert isinstance(caught.value, sk.Error)
    assert "test_quantization.py" in str(caught.value)
