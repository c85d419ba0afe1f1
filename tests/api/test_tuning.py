"""The tuner: it checks its candidates, keeps what it found, and leaves the caller's arrays alone."""

import itertools
import logging

import numpy as np
import pytest
from tensor_checks import assert_matches, sample

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.compiler.lower.strided import Strided
from spvkit.ir.core import constant
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.runtime import plans, search
from spvkit.tensor.primitives import SPLAT

pytestmark = pytest.mark.device


@pytest.fixture
def searches(caplog):
    """Gives the lines that the tuner has logged since the last call."""
    caplog.set_level(logging.INFO, "spvkit.tuning")

    def lines():
        found = caplog.messages
        caplog.clear()
        return found

    return lines


def test_a_jitted_function_is_tuned_once_for_a_driver(searches, monkeypatch):
    x, w = sample((300, 1024)), sample(1024, seed=1)
    expected = np.abs(x * w * 3).sum(axis=1)

    def run(**options):
        plans._plans.clear()
        assert_matches(sk.jit(lambda x, w, scale: abs(x * w * scale).sum(axis=1), **options)(x, w, 3.0), expected)
        return searches()

    assert not run()
    lines = run(tune=True)
    assert len(lines) > 1
    assert sum(line.endswith("kept") for line in lines) == 1
    assert not run(tune=True)
    monkeypatch.setattr(sk.default_device(), "driver_version", "another")
    monkeypatch.setenv("SPVKIT_TUNE", "1")
    assert run()


def test_a_composite_gets_its_fastest_right_variant(searches, monkeypatch):
    @composite("test.double")
    def double(x: "Array") -> "Array":
        return x + x

    def multiply(work, factor):
        return [work.builder.map("multiply", sk.uint32, work.operands[0], constant_like(work, factor))]

    def constant_like(work, number):
        return Strided.of(work.builder(SPLAT, constant(number, sk.uint32), shape=()))

    def run(x):
        plans._plans.clear()
        tuned = sk.jit(lambda x: double(x[::-1].T), tune=True, schedule="plain")
        assert_matches(tuned(x), 2 * x[::-1].T)

    timings = itertools.count()
    register(Schedule("product", "test.double", FAMILIES, lambda work: [2, 3], multiply, priority=-1))
    monkeypatch.setattr(search, "_seconds", lambda launch, device: 0.9 ** next(timings))
    x = np.arange(600 * 500, dtype=np.uint32).reshape(600, 500)
    with pytest.warns(UserWarning, match="other results with product, 3"):
        run(x)
    assert [line.partition(":")[0] for line in searches() if line.endswith("kept")] == ["test.double with product, 2"]
    run(x)
    run(x[:9])
    assert not searches()


def test_tuning_needs_a_device():
    with pytest.raises(ValueError, match="only a target"):
        sk.jit(sk.sum, tune=True).compile(sk.ArraySpec(9, sk.float32), target="vulkan1.1")


@sk.kernel
def add_one(x, share: sl.Const[int]):
    for part in sl.static_range(min(share, 4)):
        x[sl.global_id(0) * share + part] += 1


def test_a_kernel_gets_its_fastest_right_settings(searches, monkeypatch):
    """A share of 8 skips elements, and so would be the fastest."""
    tuned = sk.autotune(workgroup_size=(16, 32, 1 << 20), share=(1, 4, 8))(add_one)
    monkeypatch.setattr(search, "_seconds", lambda launch, device: 1 / (1 + launch.args[0]))
    x = sk.zeros(1000)

    def launch(x):
        tuned(x, threads=lambda settings: -(-len(x) // settings["share"]))

    with pytest.raises(sk.CompileError, match="once outside jit"):
        sk.jit(launch)(x)
    with pytest.warns(UserWarning, match="other results with .*'share': 8"):
        launch(x)
    assert tuned.best == {"workgroup_size": 32, "share": 4}
    assert any("too large" in line for line in searches())
    launch(x)
    sk.jit(launch)(x)
    assert_matches(x, np.full(1000, 3.0))
    assert not searches()


@pytest.mark.parametrize(
    ("choices", "error", "message"),
    [
        ({"tile": (1, 2)}, TypeError, "neither workgroup_size nor a parameter"),
        ({"share": 4}, ValueError, "list of values"),
        ({"share": range(5000)}, ValueError, "at most 1,024"),
    ],
)
def test_bad_choices_are_refused(choices, error, message):
    with pytest.raises(error, match=message):
        sk.autotune(**choices)(add_one)
