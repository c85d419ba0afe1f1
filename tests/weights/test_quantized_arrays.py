import pickle
import warnings

import gguf
import numpy as np
import pytest
from gguf_cases import FORMATS, dequantized, kind_of, random_blocks, write_gguf

import spvkit as sk
from spvkit.tensor import block_formats

pytestmark = pytest.mark.device


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_close(found, expected, tolerance=2e-6):
    assert found.shape == expected.shape
    np.testing.assert_allclose(np.asarray(found), expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1))


@pytest.fixture
def packed(tmp_path):
    """Gives weights and their values."""

    def packed(format, *shape, is_tame=True):
        blocks = random_blocks(format, shape, is_tame)
        return sk.load_weights(write_gguf(tmp_path / "w.gguf", {"w": (blocks, format)}))["w"], dequantized(
            blocks, format
        )

    return packed


@pytest.mark.parametrize("format", FORMATS)
def test_any_bytes_unpack_to_the_bits_of_the_gguf_package(packed, format):
    w, expected = packed(format, 3, 43, 512, is_tame=False)
    found, is_nan = np.asarray(w.dequantize()), np.isnan(expected)
    assert (w.format, w.shape, w.dtype) == (format, (3, 43, 512), sk.float32)
    np.testing.assert_array_equal(np.isnan(found), is_nan)
    np.testing.assert_array_equal(found.view(np.uint32)[~is_nan], expected.view(np.uint32)[~is_nan])


@pytest.mark.parametrize("format", FORMATS)
def test_a_vector_times_each_format(packed, format):
    (w, values), x = packed(format, 48, 768), normal(768)
    assert_close(sk.jit(lambda w, x: w @ x)(w, x), values.astype(float) @ x)
    assert w.nbytes <= 1.2 * random_blocks(format, w.shape).nbytes


@pytest.mark.parametrize("schedule", ["software", "gpu", "plain"])
def test_products_of_every_family_with_few_and_many_vectors(packed, schedule):
    (w, values), xs = packed("q5_k", 37, 768), [normal(count, 768) for count in (3, 17)]
    for y, x in zip(sk.jit(lambda xs: [each @ w.T for each in xs], schedule=schedule)(xs), xs, strict=True):
        assert_close(y, x @ values.T.astype(float))


@pytest.mark.parametrize(("schedule", "count"), [("software", 2), ("gpu", 2), ("gpu", 70)])
def test_work_on_a_product_of_float16_runs_in_its_kernel(packed, schedule, count):
    (w, values), x, residual = packed("q4_k", 48, 512), normal(count, 512, dtype=np.float16), normal(count, 48)
    layer = sk.jit(lambda x, w, residual: residual + sk.nn.linear(x, w), schedule=schedule)
    with sk.profile() as profile:
        assert_close(layer(x, w, residual), residual + x @ values.T.astype(float), 1e-3)
    assert not any("elementwise" in launch.name for launch in profile.launches)


def test_products_follow_matmul(packed):
    (w, values), (stack, stacked) = packed("q4_0", 21, 64), packed("q4_0", 2, 5, 64)
    xs = normal(2, 1, 64), normal(2, 64, 1), normal(3, 21), normal(21), normal(0, 64)

    def products(w, stack, a, b, c, d, none):
        return a @ w.T, sk.matmul(w, b), c @ w, w.T @ d, none @ w.T, a @ stack.mT

    for found, expected in zip(sk.jit(products)(w, stack, *xs), products(values, stacked, *xs), strict=True):
        assert_close(found, expected)
    x, bias = normal(1, 64, dtype=np.float16), normal(21, dtype=np.float16)
    y = sk.nn.linear(x, w, bias)
    assert y.dtype == (x @ w.T).dtype == sk.float16
    assert_close(y, x @ values.T + bias, 1e-3)


def test_a_large_matrix_is_kept_in_parts(packed, monkeypatch):
    monkeypatch.setattr(block_formats, "PART_BYTES", 1000)
    monkeypatch.setattr(block_formats, "_CHUNK_BYTES", 1)
    (w, values), x, g, rows = packed("q4_0", 70, 32), normal(1, 32), normal(70), np.int32([[69, 0], [48, -23]])
    assert len(w._parts) == 2
    found = sk.jit(lambda w, x, g, rows: (x @ w.T, g @ w, sk.nn.embedding(rows, w), w.dequantize()))(w, x, g, rows)
    for y, expected in zip(found, (x @ values.T, g @ values, values[rows], values), strict=True):
        assert_close(y, expected)


def test_an_embedding_reports_a_row_that_only_pads(packed):
    w, _ = packed("q8_0", 5, 32)
    with pytest.raises(IndexError):
        np.asarray(sk.nn.embedding(sk.asarray([5]), w))


@pytest.mark.parametrize("schedule", [None, "gpu"])
def test_nothing_stores_the_unpacked_weights(schedule):
    packing = block_formats.Packing("q6_k", (2048, 2048))
    w = sk.QuantizedArray(packing, [sk.ArraySpec(packing.words_shape(2048), sk.int32)])
    both_ways = sk.jit(lambda x, w: (x @ w.T) @ w, schedule=schedule)
    assert max(both_ways.compile(sk.ArraySpec((64, 2048), sk.float32), w)._compiled.plan.sizes) < 2 * 2048 * 2048


def test_gradients_and_vmap(packed):
    (w, values), x = packed("q4_1", 21, 64), normal(2, 64)
    gradient = sk.grad(lambda x, w: sk.sum(sk.nn.linear(x, w) ** 2))(sk.asarray(x), w)
    assert_close(gradient, 2 * x @ values.T @ values)
    assert_close(sk.vmap(lambda row: w @ row)(sk.asarray(x)), x @ values.T)


def test_a_saved_program_takes_one_and_holds_another(packed, tmp_path):
    (w, values), x = packed("q4_0", 32, 32), normal(32)
    sk.jit(lambda x, given: given @ (w @ x)).compile(x, w).save(tmp_path / "program")
    with warnings.catch_warnings(action="error"):
        program = sk.load(tmp_path / "program")
    assert_close(program(x, pickle.loads(pickle.dumps(w))), values @ (values @ x))
    with pytest.raises(TypeError, match="was compiled as a QuantizedArray of q4_0"):
        program(x, w.T)


@pytest.mark.parametrize("format", ["q4_0", "q5_1", "q8_0", "mxfp4", "bf16"])
def test_quantize_gives_the_weights_that_the_gguf_package_does(format):
    x = normal(19, 64) * np.float32([0, *np.logspace(-4, 3, 18)])[:, None]
    expected = dequantized(gguf.quantize(x, kind_of(format)), format)
    np.testing.assert_array_equal(sk.QuantizedArray.quantize(x, format.upper()).dequantize(), expected)


@pytest.mark.parametrize(("format", "error"), [("q2_k", 0.34), ("q6_k", 0.021), ("iq4_nl", 0.09)])
def test_quantize_keeps_what_the_bits_can_hold(format, error):
    x = normal(5, 512)
    assert np.std(np.asarray(sk.QuantizedArray.quantize(x, format).dequantize()) - x) < error


def test_misuse_is_explained(packed):
    w, _ = packed("q4_0", 5, 32)
    for call, kind, text in [
        (lambda: sk.QuantizedArray.quantize(normal(2, 48), "q4_0"), ValueError, "multiple of 32"),
        (lambda: sk.QuantizedArray.quantize(normal(32), "q9"), ValueError, "choose from q4_0"),
        (lambda: sk.QuantizedArray.quantize(np.arange(32), "q4_0"), TypeError, "real floats"),
        (lambda: w @ normal(5), ValueError, r"\(5, 32\) and \(5,\)"),
        (lambda: sk.nn.linear(normal(5), w), ValueError, r"\(out, in\)"),
        (lambda: sk.vmap(lambda rows: rows.dequantize())(w), TypeError, "give it whole"),
        (lambda: np.asarray(w), TypeError, "dequantize"),
        (lambda: sk.sum(w), TypeError, "dequantize"),
    ]:
        with pytest.raises(kind, match=text):
            call()
