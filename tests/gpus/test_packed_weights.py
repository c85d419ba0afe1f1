"""Products with packed weights keep their words and accumulators in registers."""

import pytest
from gpus.test_compiling import assert_no_spills

import spvkit as sk
from spvkit.tensor.block_formats import Packing


@pytest.mark.parametrize(
    ("format", "vectors"), [("q4_k", 1), ("q6_k", 4), ("q8_0", 8), ("mxfp4", 1), ("f16", 4), ("q4_k", 512)]
)
def test_products_spill_nothing(pipelines, format, vectors):
    packing = Packing(format, (4096, 4096))
    w = sk.QuantizedArray(packing, [sk.empty(packing.words_shape(4096), dtype=sk.int32)])
    sk.jit(sk.nn.linear)(sk.empty((vectors, 4096)), w)
    sk.synchronize()
    assert_no_spills(pipelines)


@pytest.mark.parametrize("vectors", [1, 512])
def test_a_layer_of_float16_spills_nothing(pipelines, vectors):
    packing = Packing("q6_k", (2048, 4096))
    w = sk.QuantizedArray(packing, [sk.empty(packing.words_shape(2048), dtype=sk.int32)])
    sk.jit(lambda x, w: sk.nn.silu(sk.nn.linear(x, w)))(sk.empty((vectors, 4096), dtype=sk.float16), w)
    sk.synchronize()
    assert_no_spills(pipelines)
