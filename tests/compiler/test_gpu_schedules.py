"""The schedules for GPUs: forced on the software drivers, and under the checker for a GPU's own sizes."""

import numpy as np
import pytest
from interpreter.test_schedules import run_plan
from lang.support import TENSOR_CORES

import spvkit as sk
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import compile_kernel
from spvkit.compiler.tensor.program import plan_program
from spvkit.interpreter.checker import Checker


def whole_numbers(shapes, dtype):
    """Small enough that sums are exact in any order."""
    random, low = np.random.default_rng(0), 0 if dtype == "uint8" else -100 if dtype == "int8" else -4
    return [
        random.integers(low, 256 if dtype == "uint8" else -low, shape).astype(getattr(sk, dtype)) for shape in shapes
    ]


def wide(xp, x):
    return x.astype(xp.float32 if "float" in str(x.dtype) else xp.int32)


def product(xp, a, b):
    return wide(xp, a) @ wide(xp, b)


def transposed_product(xp, a, b):
    return xp.maximum(product(xp, a.T, b.T), 3)


def convolution(xp, x, w):
    if xp is sk:
        return sk.nn.conv2d(wide(xp, x), wide(xp, w), padding=1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(wide(xp, x), [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, wide(xp, w))


def centred(xp, a):
    return a - xp.max(a, axis=1, keepdims=True) + xp.sum(a, axis=1, keepdims=True)


# By name: the function, its arguments' shapes and type, and the first kernel's schedule on a GPU with matrix units.
PROGRAMS = {
    "odd tiles": (product, [(33, 37), (37, 65)], "float32", "matmul_tiled"),
    "transposed tiles": (transposed_product, [(36, 68), (24, 36)], "int32", "matmul_tiled"),
    "split depth": (product, [(9, 1031), (1031, 6)], "float32", "matmul_tiled"),
    "float16": (product, [(33, 70), (70, 65)], "float16", "matmul_cooperative"),
    "transposed float16": (transposed_product, [(72, 36), (20, 72)], "float16", "matmul_cooperative"),
    "bfloat16": (product, [(2, 8, 12), (2, 12, 8)], "bfloat16", "matmul_cooperative"),
    "int8, split depth": (product, [(20, 520), (520, 36)], "int8", "matmul_cooperative"),
    "transposed uint8": (transposed_product, [(67, 9), (35, 67)], "uint8", "matmul_cooperative"),
    "float16 convolution": (convolution, [(2, 5, 6, 7), (9, 5, 3, 3)], "float16", "matmul_cooperative"),
    "short rows": (centred, [(11, 70)], "float32", "reduce_resident"),
    "long rows": (centred, [(3, 1301)], "float32", "reduce_resident"),
    "vector times matrix": (product, [(130,), (130, 37)], "float16", "reduce_rows"),
    "columns": (lambda xp, a: xp.max(a, axis=0) - xp.sum(a, axis=0), [(67, 50)], "float32", "reduce_rows"),
    "transpose": (lambda xp, a: a.T + 1, [(45, 70)], "float32", "transpose"),
    "permutation": (
        lambda xp, a, b: xp.permute_dims(a, (0, 2, 3, 1)) * b,
        [(2, 17, 5, 7), (17,)],
        "int8",
        "transpose",
    ),
}


def planned(function, inputs, target=TENSOR_CORES):
    return plan_program(sk.jit(lambda *arrays: function(sk, *arrays)).lower(*inputs), {}, target, Options())


def checker(recipe, options, groups):
    return Checker(recipe.build(TENSOR_CORES), groups, 32)


@pytest.mark.device
@pytest.mark.parametrize("program", PROGRAMS)
def test_on_the_device(program):
    function, shapes, dtype, _ = PROGRAMS[program]
    inputs = whole_numbers(shapes, dtype)
    found = sk.jit(lambda *arrays: function(sk, *arrays), schedule="gpu")(*inputs)
    np.testing.assert_array_equal(np.asarray(found), function(np, *inputs), strict=False)


@pytest.mark.parametrize("program", PROGRAMS)
def test_for_a_gpu_it_is_valid_has_no_race_and_gives_numpys_answer(program):
    function, shapes, dtype, schedule = PROGRAMS[program]
    inputs = whole_numbers(shapes, dtype)
    plan, kernels = planned(function, inputs)
    assert kernels[0][0].name.endswith(schedule)
    assert compile_kernel(kernels[0][0].build(TENSOR_CORES), TENSOR_CORES, kernels[0][1])
    found = run_plan(plan, kernels, inputs, checker)
    expected = function(np, *inputs)
    result = found.view("int32" if expected.dtype == "int64" else expected.dtype)[: expected.size]
    np.testing.assert_array_equal(result.reshape(expected.shape), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_large_products_take_large_tiles_within_the_limits(dtype):
    plan, ((recipe, options),) = planned(product, [sk.ArraySpec((4096, 4096), dtype)] * 2)
    assert plan.steps[0].groups == (32, 32, 1)
    assert compile_kernel(recipe.build(TENSOR_CORES), TENSOR_CORES, options)


@pytest.mark.parametrize("between", [sk.nn.relu, sk.nn.softmax, lambda x: sk.nn.layer_norm(x, (1024,))])
def test_narrow_layers_store_narrow_results_and_stay_on_the_matrix_units(between):
    def layers(xp, x, a, b):
        hidden = between(x @ a)
        return hidden @ a, hidden @ b

    plan, kernels = planned(layers, [sk.ArraySpec((1024, 1024), "float16")] * 3)
    names = [kernels[step.kernel][0].name for step in plan.steps]
    assert sum(name.endswith("matmul_cooperative") for name in names) == 3
    assert max(plan.buffers) == 2 * 1024**2


def test_a_small_result_of_a_deep_product_is_spread_over_many_workgroups():
    plan, _ = planned(product, [sk.ArraySpec(shape, "float32") for shape in ((64, 8192), (8192, 64))])
    assert [step.groups for step in plan.steps][:-1] == [(1, 1, 32)]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda xp, a, b: (wide(xp, a) * 1.1) @ wide(xp, b), "float16"),
        (lambda xp, a, b: product(xp, a, b.astype(xp.uint8)), "int8"),
        (lambda xp, a, b: product(xp, a.astype(xp.uint16), b), "int8"),
        (lambda xp, a, b: product(xp, a.astype(xp.bfloat16), b), "float16"),
    ],
)
def test_matrix_units_are_not_used_where_they_would_round_or_wrap(function, dtype):
    _, kernels = planned(function, [sk.ArraySpec((32, 32), dtype)] * 2)
    assert kernels[-1][0].name.endswith("matmul_tiled")


def test_narrow_layers_stay_on_the_matrix_units_from_one_to_the_next():
    def gated(xp, x, a, b, c):
        h = sk.nn.rms_norm(x)
        return sk.nn.linear(sk.nn.silu(sk.nn.linear(h, a)) * sk.nn.linear(h, b), c)

    _, kernels = planned(gated, [sk.ArraySpec((64, 64), "float16")] * 4)
    assert {kernel.name.partition("matmul_")[2] for kernel, _ in kernels} == {"", "cooperative"}


@pytest.mark.device
def test_the_largest_cooperative_tiles_and_sizes_as_push_constants(monkeypatch):
    monkeypatch.setenv("SPVKIT_SCHEDULE", "gpu")
    a, b = whole_numbers([(64, 100, 20), (64, 20, 100)], "float16")
    assert np.array_equal(np.asarray(sk.asarray(a) @ sk.asarray(b)), product(np, a, b))
    assert np.array_equal(np.asarray(sk.copy(sk.asarray(a).mT)), a.mT)


# By type: the spread of the inputs, the scale, and the tolerance.
ATTENTIONS = {"float16": (1, 0.25, 2e-3), "int8": (40, 2e-4, 2e-4), "uint8": (40, 2e-5, 3e-4)}


def attention_case(is_causal, dtype):
    """Grouped heads, lengths that fill no block, and without `is_causal` a mask that hides every key from one query."""
    random, (spread, scale, _) = np.random.default_rng(1), ATTENTIONS[dtype]
    q, k, v = (
        (np.clip(random.normal(0, spread, shape), -128, 127) + 128 * (dtype == "uint8")).astype(dtype)
        for shape in ((1, 2, 70, 20), (1, 1, 45, 20), (1, 1, 45, 19))
    )
    mask = np.tri(70, 45, dtype=bool) if is_causal else (random.random((70, 45)) < 0.7) & (np.arange(70) != 3)[:, None]
    powers = np.exp(q.astype(float) @ k.astype(float).mT * scale) * mask
    return q, k, v, mask, powers / np.maximum(powers.sum(axis=-1, keepdims=True), 1e-300) @ v.astype(float)


@pytest.mark.device
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dtype", ATTENTIONS)
def test_narrow_attention_uses_matrix_units_where_there_are_any(is_causal, dtype):
    (*inputs, expected), (_, scale, tolerance) = attention_case(is_causal, dtype), ATTENTIONS[dtype]

    @sk.jit(schedule="gpu")
    def attention(q, k, v, mask):
        return sk.nn.attention(q, k, v, None if is_causal else mask, is_causal=is_causal, scale=scale, enable_gqa=True)

    np.testing.assert_allclose(np.asarray(attention(*inputs)), expected, rtol=0, atol=tolerance)
    for target in (sk.default_device().target, TENSOR_CORES):
        module = attention.compile(*inputs, target=target).modules[0]
        assert ("CooperativeMatrixKHR" in module.reflect().capabilities) == bool(target.matrix_block(dtype))


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_attention_for_a_gpu_has_no_race_and_gives_numpys_answer(dtype):
    (q, k, v, mask, expected), (_, scale, tolerance) = attention_case(False, dtype), ATTENTIONS[dtype]
    plan, kernels = planned(
        lambda xp, *xs: sk.nn.attention(*xs, scale=scale, enable_gqa=True).astype(sk.float32) * 2, (q, k, v, mask)
    )
    assert len(plan.steps) == 1
    found = run_plan(plan, kernels, [q, k, v, mask], checker).view(np.float32)[: expected.size]
    np.testing.assert_allclose(found.reshape(expected.shape), 2 * expected, rtol=0, atol=2 * tolerance)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_decoding_splits_the_keys_and_shares_them_among_grouped_heads(dtype):
    random = np.random.default_rng(2)
    q, k, v = (random.normal(size=shape).astype(dtype) for shape in ((3, 4, 1, 8), (3, 2, 801, 8), (1, 1, 801, 6)))
    # One sequence ends inside the first split, and one is empty.
    mask = np.arange(801) < np.array([801, 5, 0])[:, None, None, None]
    powers = np.exp(q.astype(float) @ k.astype(float).repeat(2, 1).mT / 8**0.5) * mask
    expected = powers / np.maximum(powers.sum(axis=-1, keepdims=True), 1e-300) @ v.astype(float) + 1

    def decode(xp, *arrays):
        return sk.nn.attention(*arrays, enable_gqa=True) + 1

    plan, _ = planned(decode, (q, k, v, mask))
    assert len(plan.steps) == 2 and plan.steps[0].groups == (3, 2, 3)
    found = sk.jit(lambda *arrays: decode(sk, *arrays), schedule="gpu")(q, k, v, mask)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=0, atol=2e-3 if dtype == "float16" else 1e-6)


def test_the_tuner_is_offered_attentions_tiles_and_each_gives_numpys_answer():
    q, answers = np.random.default_rng(3).normal(size=(1, 1, 150, 24)).astype(np.float32), []

    def tuner(name, plain, trials):
        for plan, kernels in (plain(), *list(trials.values())[1::3]):
            answers.append(run_plan(plan._replace(outputs=(1,)), kernels, [q, np.zeros_like(q)], checker))
        return next(iter(trials))

    traced = sk.jit(lambda x: sk.nn.attention(x, x, x, is_causal=True)).lower(q)
    powers = np.exp(q.astype(float) @ q.mT / 24**0.5) * np.tri(150)
    plan_program(traced, {}, TENSOR_CORES, Options(), tuner)
    assert len(answers) >= 3
    for found in answers:
        np.testing.assert_allclose(found.reshape(q.shape), powers / powers.sum(-1, keepdims=True) @ q, atol=1e-5)
