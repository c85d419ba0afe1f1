"""The schedules that memory bounds spill nothing, also with sizes as push constants, and give NumPy's answer."""

import numpy as np
import pytest
from compiler.test_gpu_primitives import LARGE, PROGRAMS
from compiler.test_gpu_schedules import whole_numbers
from gpus.test_compiling import assert_no_spills, run
from gpus.test_results import on, stand_in  # noqa: F401

import spvkit as sk

SQUARE = 4096, 4096
WORK = {
    "vector times matrix": (sk.matmul, [(4096,), SQUARE], "float16"),
    "matrix times vector": (sk.matmul, [(14336, 4096), (4096,)], "float32"),
    "eight vectors times rows": (sk.nn.linear, [(8, 4096), SQUARE], "float16"),
    "five vectors times columns": (sk.matmul, [(5, 4096), SQUARE], "float32"),
    "softmax of long rows": (sk.nn.softmax, [(512, 16384)], "float32"),
    "softmax of 8192": (sk.nn.softmax, [(512, 8192)], "float32"),
    "softmax of odd rows": (sk.nn.softmax, [(512, 4001)], "float16"),
    "layer norm": (lambda x, w, b: sk.nn.layer_norm(x, weight=w, bias=b), [(512, 8192), (8192,), (8192,)], "float32"),
    "column sums": (lambda x: sk.sum(x, axis=0), [SQUARE], "float32"),
    "narrow elements": (sk.nn.gelu, [SQUARE], "float16"),
    "narrow transpose": (lambda x: sk.copy(x.T), [SQUARE], "float16"),
    "scan": (sk.cumsum, [(1 << 22,)], "float32"),
    "scan of integers": (lambda x: sk.cumsum(x, axis=0), [(1001, 1001)], "int32"),
    "radix sort": (sk.sort, [(1 << 20,)], "float32"),
    "sort of wide keys": (sk.argsort, [(1 << 20,)], "int64"),
    "sort of rows": (sk.argsort, [(16, 5000)], "float32"),
    "selection": (lambda x: sk.topk(x, 40), [(4, 50257)], "float32"),
    "selection of many": (lambda x: sk.topk(x, 3000), [(1 << 20,)], "float32"),
    "selection of a few": (lambda x: sk.topk(x, 16), [(4096, 128)], "float32"),
    "fft": (sk.fft.fft2, [SQUARE], "complex64"),
    "fft of mixed radix": (sk.fft.rfft, [(64, 13 * 7 * 5 * 3 * 2)], "float32"),
}


@pytest.mark.parametrize("name", WORK)
def test_it_spills_nothing(name, pipelines):
    function, *arguments = WORK[name]
    run(sk.jit(function), *arguments)
    run(function, *arguments)
    assert_no_spills(pipelines)


@pytest.mark.parametrize(
    "program",
    ["vectors times rows", "resident halves", "rows in pairs", "split columns", "scan", "radix sort", "selection"],
)
def test_on_lavapipe(stand_in, program):  # noqa: F811
    function, shapes, dtype, _ = (PROGRAMS | LARGE)[program]
    inputs = whole_numbers(shapes, dtype)
    np.testing.assert_array_equal(on(stand_in, lambda *xs: function(sk, *xs), *inputs), function(np, *inputs))
