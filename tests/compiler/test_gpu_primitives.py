"""The GPU schedules of rows, matrix-vector products, scans, sorts, selection and FFTs, on ragged sizes."""

import numpy as np
import pytest
from compiler.test_gpu_schedules import centred, planned, product, whole_numbers, wide
from interpreter.test_schedules import run_plan
from lang.support import TENSOR_CORES

import spvkit as sk
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.program import plan_program
from spvkit.interpreter.checker import Checker


def linear(xp, x, w):
    return xp.maximum(product(xp, x, w.T), 1) + x[..., :1]


def argsort(xp, x):
    return xp.argsort(x * 1001.5 + x[..., ::-1], stable=True)


def top(count):
    def function(xp, x):
        x = x * 1001.5 + x[..., ::-1]
        return sk.topk(x, count).indices if xp is sk else np.argsort(-x, stable=True)[..., :count]

    return function


def stencil(xp, x):
    return x[1:-1, 2:] + x[1:-1, :-2] + x[2:, 1:-1] + x[:-2, 1:-1] - 4 * x[1:-1, 1:-1]


def cumsum(axis):
    return lambda xp, x: xp.cumsum(x, axis=axis)


# By name: the function, its arguments' shapes and type, and a kernel that it has on a GPU.
PROGRAMS = {
    "resident vectors": (centred, [(5, 1000)], "float32", "reduce_resident"),
    "resident short rows": (centred, [(301, 7)], "float32", "reduce_resident"),
    "resident 64-bit rows": (centred, [(3, 300)], "int32", "reduce_resident"),
    "resident halves": (lambda xp, x: centred(xp, wide(xp, x)), [(3, 520)], "float16", "reduce_resident"),
    "argmax": (lambda xp, x: xp.argmax(x, axis=1), [(9, 130)], "float32", "reduce_resident"),
    "matrix times vector": (product, [(7, 2503), (2503,)], "float16", "reduce_rows"),
    "vector times matrix": (product, [(517,), (517, 132)], "float32", "reduce_columns"),
    "odd columns": (lambda xp, x: xp.max(x, axis=1) - xp.sum(x, axis=1), [(2, 301, 111)], "float32", "reduce_columns"),
    "vectors times rows": (linear, [(3, 262), (37, 262)], "float32", "matvec"),
    "vectors times columns": (product, [(2, 5, 131), (2, 131, 36)], "float16", "matvec"),
    "columns times vectors": (lambda xp, a, b: product(xp, a.T, b), [(70, 19), (70, 2)], "int8", "matvec"),
    "scan": (cumsum(1), [(3, 2501)], "float32", "scan_tiles"),
    "scan of integers": (cumsum(1), [(7, 100)], "int32", "scan_tiles"),
    "scan of columns": (lambda xp, x: xp.cumsum(x, axis=0).T, [(150, 21)], "float32", "scan_tiles"),
    "scan in chunks": (cumsum(0), [(16_388,)], "float32", "scan_tiles"),
    "sort of short rows": (argsort, [(31, 70)], "float32", "sort_tiles"),
    "sort of tiles": (argsort, [(2100,)], "float32", "merge_by_rank"),
    "radix sort": (lambda xp, x: xp.argsort(x, stable=True), [(16_500,)], "int16", "move_keys"),
    "selection": (top(40), [(8300,)], "float32", "radix_select"),
    "selection of a few": (top(3), [(9, 50)], "float32", "insert_least"),
}
LARGE = {
    "selection of many": (top(2500), [(110_001,)], "float32", "radix_select"),
    "rows in pairs": (product, [(2049, 520), (520,)], "float16", "reduce_rows"),
    "split columns": (product, [(4099,), (4099, 264)], "float16", "reduce_columns"),
    "split vectors": (product, [(2, 4099), (4099, 260)], "float32", "matvec"),
    "few columns": (lambda xp, x: xp.sum(x, axis=0), [(350_001, 3)], "float32", "reduce_columns"),
    "narrow elements": (lambda xp, x: x + x[::-1], [(1_048_583,)], "float16", "elementwise"),
    "stencil": (stencil, [(301, 263)], "float32", "blocked"),
}


def kernel_names(kernels):
    return [each.schedule.description if hasattr(each, "schedule") else each.code.function.name for each, _ in kernels]


@pytest.mark.device
@pytest.mark.parametrize("program", PROGRAMS | LARGE)
def test_on_the_device(program):
    function, shapes, dtype, kernel = (PROGRAMS | LARGE)[program]
    inputs = whole_numbers(shapes, dtype)
    assert kernel in kernel_names(planned(function, inputs)[1])
    found = sk.jit(lambda *arrays: function(sk, *arrays), schedule="gpu")(*inputs)
    np.testing.assert_array_equal(np.asarray(found), function(np, *inputs), strict=False)


def checked(function, inputs, dtype):
    """The result on a GPU with subgroups of 32, under the checker."""
    plan, kernels = planned(function, inputs)

    def checker(kernel, options, groups):
        return Checker(kernel.build(), groups, 32)

    return run_plan(plan, kernels, inputs, checker).view(dtype)


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_has_no_race(program):
    function, shapes, dtype, _ = PROGRAMS[program]
    inputs = whole_numbers(shapes, dtype)
    found = sk.jit(lambda *arrays: function(sk, *arrays)).lower(*inputs).body.yields[0].dtype
    expected = function(np, *inputs).reshape(-1)
    np.testing.assert_array_equal(checked(function, inputs, found.dtype)[: expected.size], expected, strict=False)


@pytest.mark.parametrize("dynamic_sizes", [False, True])
@pytest.mark.parametrize("function", [sk.nn.softmax, sk.nn.layer_norm, sk.nn.rms_norm, lambda x: sk.argmax(x, axis=1)])
def test_a_row_kernel_loads_each_element_once(function, dynamic_sizes):
    graph = sk.jit(function).lower(sk.ArraySpec((512, 4096), "float32"))
    _, ((recipe, _),) = plan_program(graph, {}, TENSOR_CORES, Options(dynamic_sizes=dynamic_sizes))
    ops = list(recipe.build().body.walk())
    loads = [op for op in ops if op.definition.name == "load" and op.operands[0].type.space == "buffer"]
    assert len(loads) * recipe.workgroup_size == 4096 and not any(op.definition.name == "for" for op in ops)


@pytest.mark.device
@pytest.mark.parametrize(("schedule", "dtype"), [("gpu", "float32"), ("software", "float32"), ("plain", "float64")])
def test_a_running_sum_does_not_overflow_where_numpys_does_not(schedule, dtype):
    x = np.zeros(20_000, dtype)
    x[[7, 8, 9, 10, 4095, 4096, 4104, 9000]] = (
        np.array([-1, 1, 1, -1, -1, 1, 1, -1]) * 1.5 * 2.0 ** (np.finfo(dtype).maxexp - 1)
    )
    np.testing.assert_array_equal(np.asarray(sk.jit(sk.cumsum, schedule=schedule)(x)), np.cumsum(x))


@pytest.mark.device
@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [("ifft", (3, 120), ()), ("rfft", (70, 5), (64, 0)), ("irfft", (2, 9), (21,)), ("fft", (8192,), ())],
)
def test_an_fft_in_shared_memory(name, shape, arguments):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    x = real if name == "rfft" else real + 1j * imaginary

    def transform(xp, x):
        return getattr(xp.fft, name)(x, *arguments)

    expected = transform(np, x)
    assert kernel_names(planned(transform, [x])[1])[1:] == ["shared_pass"] * (1 + (x.size > 4096))
    on_device = np.asarray(sk.jit(lambda x: transform(sk, x), schedule="gpu")(x))
    for found in on_device.reshape(-1), checked(transform, [x], expected.dtype)[: expected.size]:
        assert np.linalg.norm(found - expected.reshape(-1)) < 4e-7 * np.linalg.norm(expected)


@pytest.mark.parametrize("target", [None, TENSOR_CORES])
@pytest.mark.parametrize(("length", "k"), [(100, 90), (50_257, 1), (50_257, 40), (2**24, 40), (2**22, 16_384)])
def test_topk_takes_at_most_six_dispatches(target, length, k):
    target = target or TENSOR_CORES._replace(kind="software", subgroup_size=4)
    for function in (lambda xp, x: sk.topk(x, k, axis=0), lambda xp, x: sk.vmap(lambda row: sk.topk(row, k))(x.T)):
        assert len(planned(function, [sk.ArraySpec((length, 2), "float32")], target)[0].steps) <= 6
