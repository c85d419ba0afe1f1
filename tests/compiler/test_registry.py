"""The registry of schedules: which variant is the default, and that every one the tuner may try is right."""

import itertools

import numpy as np
import pytest
from compiler.test_gpu_schedules import PROGRAMS, whole_numbers
from interpreter.test_schedules import run_plan
from lang.support import TENSOR_CORES

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.cache import BoundedCache
from spvkit.compiler.options import Options
from spvkit.compiler.tensor import steps
from spvkit.compiler.tensor.program import plan_program
from spvkit.interpreter.checker import Checker
from spvkit.kernels.schedules import registry
from spvkit.kernels.schedules.registry import Schedule, register, variants
from spvkit.kernels.schedules.work import ceil_divide, dispatch_1d
from spvkit.runtime import plans


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_BY_KIND", {kind: dict(named) for kind, named in registry._BY_KIND.items()})
    monkeypatch.setattr(plans, "_plans", BoundedCache(8))


def test_the_best_match_comes_first_and_later_settings_are_made_on_demand():
    register(Schedule("any", "sums", ("gpu", "plain"), lambda work: "ab", print))
    register(Schedule("even", "sums", ("gpu",), lambda work: itertools.count(), print, lambda work: work % 2 == 0, 1))
    register(Schedule("large", "sums", ("gpu",), lambda work: "c", print, priority=lambda work: work - 10))

    def first(family, work):
        return [(schedule.name, setting) for schedule, setting in itertools.islice(variants("sums", family, work), 3)]

    assert first("gpu", 3) == [("any", "a"), ("any", "b"), ("large", "c")]
    assert first("gpu", 4) == [("even", 0), ("even", 1), ("even", 2)]
    assert first("gpu", 20) == [("large", "c"), ("even", 0), ("even", 1)]
    assert first("plain", 20) == [("any", "a"), ("any", "b")]
    assert first("software", 20) == []


@sl.func
def strided(count, compute, store, each):
    invocations = (count + each - 1) // each
    if sl.global_id(0) < invocations:
        for i in range(sl.global_id(0), count, invocations):
            store(i, compute(i))


@pytest.mark.device
def test_registering_a_schedule_is_all_that_it_takes_to_run_it():
    def dispatch(work, each):
        return dispatch_1d(strided, work.target, ceil_divide(work.size, each), 64, each=each)

    register(Schedule("strided", "elementwise", ("gpu",), lambda work: [8], dispatch, lambda work: work.size > 99, 1))
    function = sk.jit(lambda x: x + 1, schedule="gpu")
    for size in 99, 1001:
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(function(x), x + 1)
        assert ("strided" in str(function.compile(x))) == (size > 99)


def each_variant(monkeypatch):
    """Each iteration makes the next variant of a function's first kernel the default. Gives the list of their names."""
    every, labels = steps.variants, {}

    def one_variant(*arguments):
        if len(names) == at:
            labels.update((each.label, each) for each in every(*arguments))
            names.append((chosen := list(labels.values())[at]).name)
            return iter([chosen])
        return every(*arguments)

    monkeypatch.setattr(steps, "variants", one_variant)
    at, names = 0, []
    while at < max(len(labels), 1):
        plans._plans.clear()
        yield names
        at += 1


@pytest.mark.device
@pytest.mark.parametrize("program", ["short rows", "transpose"])
def test_every_gpu_setting_on_the_device(monkeypatch, program):
    function, shapes, dtype, _ = PROGRAMS[program]
    inputs = whole_numbers(shapes, dtype)
    for names in each_variant(monkeypatch):
        found = sk.jit(lambda *arrays: function(sk, *arrays), schedule="gpu")(*inputs)
        np.testing.assert_array_equal(found, function(np, *inputs), err_msg=str(names))
    assert names.count(names[0]) > 1


@pytest.mark.parametrize(
    "program", ["odd tiles", "transposed float16", "short rows", "long rows", "columns", "transpose"]
)
def test_every_gpu_setting_has_no_race_and_gives_numpys_answer(monkeypatch, program):
    function, shapes, dtype, schedule = PROGRAMS[program]
    inputs = whole_numbers(shapes, dtype)
    expected, traced = function(np, *inputs), sk.jit(lambda *arrays: function(sk, *arrays)).lower(*inputs)
    for names in each_variant(monkeypatch):
        plan, kernels = plan_program(traced, {}, TENSOR_CORES, Options())
        if names[-1] != schedule:
            break
        found = run_plan(
            plan, kernels, inputs, lambda recipe, options, groups: Checker(recipe.build(TENSOR_CORES), groups, 32)
        )
        np.testing.assert_array_equal(found.view(expected.dtype)[: expected.size], expected.ravel())
    assert names.count(schedule) >= 3
