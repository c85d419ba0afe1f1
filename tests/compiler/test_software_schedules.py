"""Every variant of the schedules for software drivers, at sizes small enough for the checker and with ragged edges."""

import random
from functools import partial

import numpy as np
import pytest
from interpreter.test_schedules import SETUPS, run_plan
from nn import nn_reference
from tensor_checks import SCHEDULES, assert_matches, sample

import spvkit as sk
from spvkit.compiler.options import Options
from spvkit.compiler.simplify import simplify
from spvkit.compiler.tensor import blocking, packing, scalar_code, steps
from spvkit.compiler.tensor.program import plan_program
from spvkit.interpreter.checker import Checker
from spvkit.ir.memory_ops import LOAD
from spvkit.kernels.schedules import (
    blocks,
    elementwise,
    held_rows,
    matmul_costs,
    matmul_panels,
    matmul_register_tiles,
    rows,
    team_rows,
)

NEW_LAVAPIPE = SETUPS["lavapipe"][0]._replace(driver_version=(26, 2), max_shared_bytes=32768)
BY_ADDRESS = NEW_LAVAPIPE._replace(loads_by_address=True, max_push_constant_bytes=256)


@pytest.fixture
def chosen(monkeypatch):
    """Treats all work as large. Gives the list to which each choice is added."""
    for module, name in (
        (blocking, "LEAST_WORK"),
        (blocks, "_WORK_PER_STEP"),
        (blocks, "_LEAST_BLOCKS"),
        (held_rows, "_WORK_PER_HELD"),
        (elementwise, "_LEAST_FOR_TURNS"),
        (rows, "_LEAST_FOR_LONG_TURNS"),
        (scalar_code, "_SMALL_WORK"),
        (scalar_code, "SMALL_PRODUCT"),
        (scalar_code, "LEAST_FOR_ADDRESSES"),
        (team_rows, "_LEAST_FOR_LONG_TURNS"),
        *((packing, name) for name in ("SMALL_PRODUCT", "_LEAST_WORK", "_NEAR")),
    ):
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr(blocks, "_MOST_STEPS", 80)
    monkeypatch.setattr(packing, "_LEAST_REUSE", 24)
    monkeypatch.setattr(matmul_register_tiles, "_SLAB", 24 * 32)
    monkeypatch.setattr(matmul_register_tiles, "_LONGEST_TURN", 96)
    monkeypatch.setattr(matmul_panels, "_MOST_HELD", 96)
    monkeypatch.setattr(matmul_costs, "_COMPILE", dict.fromkeys(matmul_costs._COMPILE, 0))
    choices, schedule = [], steps.schedule

    def spy(*arguments):
        choices.append(scheduled := schedule(*arguments))
        return scheduled

    monkeypatch.setattr(steps, "schedule", spy)
    matmul_costs.choose.cache_clear()
    yield choices
    matmul_costs.choose.cache_clear()


def layer(name, **keywords):
    return lambda xp, *a: (getattr(sk.nn, f"{name}2d") if xp is sk else getattr(nn_reference, name))(*a, **keywords)


def centred(xp, a):
    return (a - xp.max(a, axis=1, keepdims=True)) * xp.sum(a, axis=1, keepdims=True)


# By name: the function, its arguments' shapes, and the schedule of its first kernel.
PROGRAMS = {
    "odd matmul": (lambda xp, a, b, c: a @ b + c, [(21, 53), (53, 131), (21, 131)], "matmul_registers"),
    "whole packs": (lambda xp, a, b: a @ b.T, [(20, 56), (140, 56)], "matmul_registers"),
    "few columns": (lambda xp, a, b: a @ b, [(2, 133, 28), (2, 28, 3)], "matmul_registers"),
    "convolution": (layer("conv", padding=1), [(2, 3, 9, 11), (6, 3, 3, 3)], "matmul_registers"),
    "strided convolution": (layer("conv", stride=2), [(1, 2, 21, 17), (5, 2, 2, 5)], "matmul_registers"),
    "depthwise": (layer("conv", padding=1, groups=3), [(2, 3, 7, 11), (3, 1, 3, 3)], "blocks"),
    "pooling": (layer("max_pool", kernel_size=(7, 5), stride=2, padding=2), [(1, 2, 12, 17)], "blocks"),
    "transpose": (lambda xp, a: xp.permute_dims(a, (0, 2, 1)) + 1, [(2, 18, 37)], "blocks"),
    "stencil": (lambda xp, a: a[2:, 1:] + a[:-2, 1:] - a[1:-1, :-1], [(13, 22)], "blocks"),
    "odd broadcast": (lambda xp, a, b: a * b, [(5, 13), (13,)], "blocks"),
    "column sums": (lambda xp, a: xp.sum(a, axis=1), [(2, 37, 13)], "blocks"),
    "chunked column sums": (lambda xp, a: xp.sum(a, axis=1), [(2, 4201, 5)], "blocks"),
    "matrix by vector": (lambda xp, a, b: a @ b, [(19, 43), (43,)], "blocks"),
    "held rows": (centred, [(9, 44)], "held_rows"),
    "odd held rows": (centred, [(9, 35)], "held_rows"),
    "long turns": (lambda xp, a: xp.sum(a, axis=1), [(3, 283)], "rows"),
    "long rows by vector": (lambda xp, a, b: a @ b, [(7, 107), (107,)], "blocks"),
    "long centred rows": (centred, [(3, 1101)], "rows"),
    "turns": (lambda xp, a: a + 1, [(5003,)], "elementwise"),
}


def prepared(name):
    function, shapes, schedule = PROGRAMS[name]
    # Small whole numbers, so that sums are exact in any order.
    inputs = [sample(shape, "int32", seed).astype(np.float32) for seed, shape in enumerate(shapes)]
    return sk.jit(lambda *arrays: function(sk, *arrays)), inputs, function(np, *inputs), schedule


@pytest.mark.parametrize("name", [name for name in PROGRAMS if "chunked" not in name])
def test_under_the_checker(chosen, name):
    function, inputs, expected, schedule = prepared(name)
    target = SETUPS["swiftshader"][0] if name == "turns" else NEW_LAVAPIPE
    plan, kernels = plan_program(function.lower(*inputs), {}, target, Options())
    assert chosen[0][0].schedule.description == schedule
    found = run_plan(plan, kernels, inputs, lambda recipe, _, grid: Checker(recipe.build(), grid, target.subgroup_size))
    np.testing.assert_array_equal(found[: expected.nbytes].view(np.float32).reshape(expected.shape), expected)


@pytest.mark.parametrize(
    ("name", "target", "schedule"),
    [
        *((name, BY_ADDRESS, "matmul_braids") for name in ("odd matmul", "few columns", "convolution")),
        *((name, SETUPS["swiftshader"][0], "matmul_panels") for name in ("odd matmul", "few columns", "convolution")),
        *((name, BY_ADDRESS, "team_rows") for name in ("long turns", "long rows by vector", "long centred rows")),
        ("long rows by vector", SETUPS["swiftshader"][0], "team_rows"),
        *((name, BY_ADDRESS, "blocks") for name in ("column sums", "transpose")),
    ],
)
def test_a_drivers_own_schedules_under_the_checker(chosen, monkeypatch, name, target, schedule):
    monkeypatch.setattr(matmul_register_tiles, "candidates", lambda *_: ())
    function, inputs, expected, _ = prepared(name)
    plan, kernels = plan_program(function.lower(*inputs), {}, target, Options())
    assert chosen[-1][0].schedule.description == schedule
    found = run_plan(plan, kernels, inputs, lambda recipe, _, grid: Checker(recipe.build(), grid, target.subgroup_size))
    np.testing.assert_array_equal(found[: expected.nbytes].view(np.float32).reshape(expected.shape), expected)


def drawn_product(draw):
    """A function and its arguments' shapes."""
    m, k, n = (draw.choice((1, 2, 4, 8)) * draw.randint(2, 13) for _ in range(3))
    if draw.random() < 0.35:
        size, stride = draw.choice((1, 2, 3, 5)), draw.choice((1, 1, 2))
        image = draw.randint(1, 2), draw.randint(2, 9), draw.randint(5, 11), draw.randint(5, 19)
        return layer("conv", stride=stride, padding=draw.randint(0, 2)), [image, (m, image[1], size, size)]
    batch, turns_a, turns_b = draw.choice(((), (), (3,))), draw.random() < 0.3, draw.random() < 0.3
    shapes = [(*batch, *((k, m) if turns_a else (m, k))), (n, k + 1) if turns_b else (k + 1, n), (n,)]
    return lambda xp, a, b, c: (a.mT if turns_a else a) @ (b.T if turns_b else b)[1:] + c, shapes


@pytest.mark.device
@pytest.mark.parametrize("seed", range(24))
def test_any_variant_of_matmul(chosen, monkeypatch, seed):
    """Every fourth has its sizes in push constants."""
    draw = random.Random(seed)
    function, shapes = drawn_product(draw)

    def any_variant(shape, target):
        every = list(matmul_costs.candidates(shape, target))
        schedule = draw.choice([every[0].schedule] * 3 + [every[-1].schedule])
        return draw.choice([each for each in every if each.schedule == schedule]).choice()

    any_variant.cache_clear = matmul_costs.choose.cache_clear
    monkeypatch.setattr(matmul_costs, "choose", any_variant)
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
    "name", ["whole packs", "depthwise", "transpose", "chunked column sums", "long rows by vector"]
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
