"""Every variant of the schedules for software drivers, at sizes small enough for the checker and with ragged edges."""

import random
from functools import cache, partial

import numpy as np
import pytest
from interpreter.test_schedules import SETUPS, run_plan
from nn import nn_reference
from tensor_checks import SCHEDULES, assert_matches, sample

import spvkit as sk
from spvkit.base.cache import BoundedCache
from spvkit.compiler.options import Options
from spvkit.compiler.simplify import simplify
from spvkit.compiler.tensor import packing, scalar_code, steps
from spvkit.compiler.tensor.program import plan_program
from spvkit.interpreter.checker import Checker
from spvkit.ir.memory_ops import LOAD
from spvkit.kernels.schedules import heuristics
from spvkit.kernels.schedules.software import blocked, matmul_costs, matmul_registers
from spvkit.runtime import plans

NEW_LAVAPIPE = SETUPS["lavapipe"][0]._replace(driver_version=(26, 2), max_shared_bytes=32768)
BY_ADDRESS = NEW_LAVAPIPE._replace(loads_by_address=True, max_push_constant_bytes=256)


@pytest.fixture
def chosen(monkeypatch):
    """Treats all work as large. Gives the list to which the name of each default schedule is added."""
    small = {name: 1 for name in heuristics.Heuristics._fields if name.startswith("least_")}
    small |= {"compile_cost": 0, "max_block_steps": 80, "max_register_loop": 96, "max_panel_loop": 96}
    for name, device in heuristics.DEVICES.items():
        monkeypatch.setitem(heuristics.DEVICES, name, device._replace(**small, pack_reuse=24, near_cache=1))
    for name in ("_SMALL_WORK", "SMALL_PRODUCT", "LEAST_FOR_ADDRESSES"):
        monkeypatch.setattr(scalar_code, name, 1)
    monkeypatch.setattr(packing, "SMALL_PRODUCT", 1)
    monkeypatch.setattr(blocked, "_LEAST_BLOCKS", 1)
    monkeypatch.setattr(matmul_registers, "_SHARED_TILE", 24 * 32)
    monkeypatch.setattr(plans, "_plans", BoundedCache(8))
    names, variants = [], steps.variants

    def spy(*arguments):
        names.append(next(variants(*arguments)).name)
        return variants(*arguments)

    monkeypatch.setattr(steps, "variants", spy)
    caches = heuristics.heuristics_for, matmul_costs.cheapest
    for cached in caches:
        cached.cache_clear()
    yield names
    for cached in caches:
        cached.cache_clear()


def layer(name, **keywords):
    return lambda xp, *a: (getattr(sk.nn, f"{name}2d") if xp is sk else getattr(nn_reference, name))(*a, **keywords)


def centred(xp, a):
    return (a - xp.max(a, axis=1, keepdims=True)) * xp.sum(a, axis=1, keepdims=True)


# By name: the function, its arguments' shapes, and the schedule of its first kernel.
PROGRAMS = {
    "odd matmul": (lambda xp, a, b, c: a @ b + c, [(21, 53), (53, 131), (21, 131)], "matmul_registers"),
    "whole vectors": (lambda xp, a, b: a @ b.T, [(20, 56), (140, 56)], "matmul_registers"),
    "few columns": (lambda xp, a, b: a @ b, [(2, 133, 28), (2, 28, 3)], "matmul_registers"),
    "convolution": (layer("conv", padding=1), [(2, 3, 9, 11), (6, 3, 3, 3)], "matmul_registers"),
    "strided convolution": (layer("conv", stride=2), [(1, 2, 21, 17), (5, 2, 2, 5)], "matmul_registers"),
    "depthwise": (layer("conv", padding=1, groups=3), [(2, 3, 7, 11), (3, 1, 3, 3)], "blocked"),
    "wide depthwise": (layer("conv", padding=2, groups=3), [(2, 3, 11, 50), (3, 1, 5, 5)], "blocked"),
    "sliding maxima": (layer("max_pool", kernel_size=3, stride=1, padding=1), [(1, 8, 8, 16)], "blocked"),
    "pooling": (layer("max_pool", kernel_size=(7, 5), stride=2, padding=2), [(1, 2, 12, 17)], "blocked"),
    "transpose": (lambda xp, a: xp.permute_dims(a, (0, 2, 1)) + 1, [(2, 18, 37)], "blocked"),
    "stencil": (lambda xp, a: a[2:, 1:] + a[:-2, 1:] - a[1:-1, :-1], [(13, 22)], "blocked"),
    "odd broadcast": (lambda xp, a, b: a * b, [(5, 13), (13,)], "blocked"),
    "column sums": (lambda xp, a: xp.sum(a, axis=1), [(2, 37, 13)], "blocked"),
    "chunked column sums": (lambda xp, a: xp.sum(a, axis=1), [(2, 4201, 5)], "blocked"),
    "matrix by vector": (lambda xp, a, b: a @ b, [(19, 43), (43,)], "blocked"),
    "resident rows": (centred, [(9, 44)], "reduce_persistent"),
    "odd resident rows": (centred, [(9, 35)], "reduce_persistent"),
    "unrolled rows": (lambda xp, a: xp.sum(a, axis=1), [(3, 283)], "reduce_serial"),
    "long rows by vector": (lambda xp, a, b: a @ b, [(7, 107), (107,)], "blocked"),
    "long centred rows": (centred, [(3, 1101)], "reduce_serial"),
    "iterations": (lambda xp, a: a + 1, [(5003,)], "elementwise"),
}


def prepared(name):
    function, shapes, schedule = PROGRAMS[name]
    # Small whole numbers, so that sums are exact in any order.
    inputs = [sample(shape, "int32", seed).astype(np.float32) for seed, shape in enumerate(shapes)]
    return sk.jit(lambda *arrays: function(sk, *arrays)), inputs, function(np, *inputs), schedule


@pytest.mark.parametrize("name", [name for name in PROGRAMS if "chunked" not in name])
def test_under_the_checker(chosen, name):
    function, inputs, expected, schedule = prepared(name)
    target = SETUPS["swiftshader"][0] if name == "iterations" else NEW_LAVAPIPE
    plan, kernels = plan_program(function.lower(*inputs), {}, target, Options())
    assert chosen[0] == schedule
    found = run_plan(plan, kernels, inputs, lambda recipe, _, grid: Checker(recipe.build(), grid, target.subgroup_size))
    np.testing.assert_array_equal(found[: expected.nbytes].view(np.float32).reshape(expected.shape), expected)


@pytest.mark.parametrize(
    ("name", "target", "schedule"),
    [
        *((name, BY_ADDRESS, "matmul_microkernel") for name in ("odd matmul", "few columns", "convolution")),
        *((name, SETUPS["swiftshader"][0], "matmul_panels") for name in ("odd matmul", "few columns", "convolution")),
        *(
            (name, BY_ADDRESS, "reduce_cluster")
            for name in ("unrolled rows", "long rows by vector", "long centred rows")
        ),
        ("long rows by vector", SETUPS["swiftshader"][0], "reduce_cluster"),
        *((name, BY_ADDRESS, "blocked") for name in ("column sums", "transpose")),
        *((name, BY_ADDRESS, "sweep") for name in ("wide depthwise", "sliding maxima")),
    ],
)
def test_a_drivers_own_schedules_under_the_checker(chosen, monkeypatch, name, target, schedule):
    monkeypatch.setitem(matmul_costs.CANDIDATES, "matmul_registers", lambda work: ())
    function, inputs, expected, _ = prepared(name)
    plan, kernels = plan_program(function.lower(*inputs), {}, target, Options())
    assert chosen[-1] == schedule
    found = run_plan(plan, kernels, inputs, lambda recipe, _, grid: Checker(recipe.build(), grid, target.subgroup_size))
    np.testing.assert_array_equal(found[: expected.nbytes].view(np.float32).reshape(expected.shape), expected)


def drawn_product(draw):
    """A function and its arguments' shapes."""
    m, k, n = (draw.choice((1, 2, 4, 8)) * draw.randint(2, 13) for _ in range(3))
    if draw.random() < 0.35:
        size, stride = draw.choice((1, 2, 3, 5)), draw.choice((1, 1, 2))
        image = draw.randint(1, 2), draw.randint(2, 9), draw.randint(5, 11), draw.randint(5, 19)
        return layer("conv", stride=stride, padding=draw.randint(0, 2)), [image, (m, image[1], size, size)]
    batch, flips_a, flips_b = draw.choice(((), (), (3,))), draw.random() < 0.3, draw.random() < 0.3
    shapes = [(*batch, *((k, m) if flips_a else (m, k))), (n, k + 1) if flips_b else (k + 1, n), (n,)]
    return lambda xp, a, b, c: (a.mT if flips_a else a) @ (b.T if flips_b else b)[1:] + c, shapes


@pytest.mark.device
@pytest.mark.parametrize("seed", range(24))
def test_any_variant_of_matmul(chosen, monkeypatch, seed):
    """Every fourth has its sizes in push constants."""
    draw = random.Random(seed)
    function, shapes = drawn_product(draw)

    @cache
    def any_candidate(work):
        every = [(name, own) for name, find in matmul_costs.CANDIDATES.items() if (own := list(find(work)))]
        name, own = draw.choice([every[0]] * 3 + [every[-1]])
        return {name: [draw.choice(own)]}

    monkeypatch.setattr(matmul_costs, "cheapest", lambda name, work: any_candidate(work).get(name, []))
    inputs = [sample(shape, "int32", seed).astype(np.float32) for shape in shapes]
    on_device = partial(function, sk) if seed % 4 == 0 else sk.jit(lambda *arrays: function(sk, *arrays))
    np.testing.assert_array_equal(on_device(*map(sk.asarray, inputs)), function(np, *inputs))


@pytest.mark.device
@pytest.mark.parametrize("depth", [8, 45])
def test_a_product_keeps_infinities_in_place_and_sums_from_positive_zero(chosen, depth):
    a, b = np.ones((37, depth), np.float32), -np.ones((depth, 29), np.float32)
    a[0], a[-1, -1], b[-1, -1] = 0, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1, initial=0)
    found = np.asarray(sk.jit(sk.matmul)(a, b))
    np.testing.assert_array_equal(found, expected)
    assert not np.signbit(found[0, :-1]).any()


@pytest.mark.parametrize(
    ("function", "shape", "loads"),
    [(sk.nn.softmax, (64, 128), 128 // 8), (lambda x: sk.nn.max_pool1d(x, 3, 1), (1, 1002), 8 + 2)],
)
def test_an_invocation_reads_each_element_once(chosen, function, shape, loads):
    traced = sk.jit(function).lower(sk.ArraySpec(shape, sk.float32))
    ((recipe, _),) = plan_program(traced, {}, NEW_LAVAPIPE, Options())[1]
    assert sum(op.definition is LOAD for op in simplify(recipe.build()).body.walk()) == loads


@pytest.mark.device
@pytest.mark.parametrize("name", PROGRAMS)
def test_on_the_device(chosen, name):
    function, inputs, expected, _ = prepared(name)
    np.testing.assert_array_equal(function(*inputs), expected)


@pytest.mark.device
@pytest.mark.parametrize(
    "name", ["whole vectors", "depthwise", "transpose", "chunked column sums", "long rows by vector"]
)
def test_with_dynamic_sizes(chosen, name):
    _, inputs, expected, _ = prepared(name)
    np.testing.assert_array_equal(PROGRAMS[name][0](sk, *map(sk.asarray, inputs)), expected)


@pytest.mark.device
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_long_sums_keep_their_digits(schedule):
    count = 3_000_001
    total = sk.jit(
        lambda x: sk.broadcast_to(x, (count, 2)).sum(axis=0) + sk.broadcast_to(x[0], count).sum(), schedule=schedule
    )
    x = np.float32([0.1, 0.7])
    np.testing.assert_allclose(total(x), (x.astype(float) + float(x[0])) * count, 2e-7)


@pytest.mark.device
def test_sums_keep_infinities_and_nan():
    x = np.ones((4, 100), np.float32)
    x[0, 3], x[1, 50], x[2, 7], x[2, 70], x[3, :2] = np.inf, np.nan, np.inf, -np.inf, -3e38
    assert_matches(sk.sum(x, axis=1), np.float32([np.inf, np.nan, np.nan, -np.inf]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[0],
        lambda x: x.T + 1.5,
        lambda x: x.mean(axis=0),
        lambda x: sk.nn.softmax(x),
        lambda x: x @ x.T,
        lambda x: sk.nn.conv1d(x, sk.broadcast_to(x[:, :3], (5, len(x), 3)), padding=1),
        lambda x: sk.nn.max_pool1d(x, 3, 1, 1),
    ],
)
def test_small_work_outside_jit_shares_its_kernels(function):
    recipes = set()
    for shape in (5, 4), (8, 64), (33, 7), (200, 131), (16, 128):
        traced = sk.jit(function).lower(sk.ArraySpec(shape, sk.float32))
        recipes.add(tuple(plan_program(traced, {}, NEW_LAVAPIPE, Options(dynamic_sizes=True))[1]))
    assert len(recipes) == 1
