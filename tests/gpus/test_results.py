"""What is compiled for a GPU's own Target gives NumPy's answer: on lavapipe, and in the checker where that differs."""

import dataclasses
import os

import numpy as np
import pytest
from compiler.test_gpu_schedules import ATTENTIONS, PROGRAMS, attention_case, planned, whole_numbers
from gpus.networks import resnet18
from interpreter.test_schedules import run_plan
from onnx_checks import assert_alike, expected_of

import spvkit as sk
import spvkit.onnx
from spvkit.interpreter.checker import Checker
from spvkit.runtime.device import Device


@pytest.fixture(scope="module")
def stand_in():
    """lavapipe, described as the GPU wherever it can be, and with float32 as bad as Vulkan allows."""
    gpu, lavapipe = sk.default_device().target, next(each for each in sk.devices() if each.kind == "software")
    own = lavapipe.target
    limits = [name for name in gpu._fields if name.startswith("max_") and name != "max_loop_iterations"]
    target = gpu._replace(
        **{name: min(getattr(gpu, name), getattr(own, name)) for name in limits},
        features=tuple(sorted({*gpu.features} & {*own.features})),
        extensions=own.extensions,
        subgroup_size=own.subgroup_size,
        cooperative_matrices=own.cooperative_matrices if gpu.cooperative_matrices else (),
    )
    device = Device(dataclasses.replace(lavapipe._adapter, target=target.as_worst_case("1")))
    yield device
    device.context.close()


def on(device, function, *hosts):
    return np.asarray(sk.jit(function)(*(sk.asarray(host, device=device) for host in hosts)))


@pytest.mark.parametrize("program", PROGRAMS)
def test_on_lavapipe(stand_in, program):
    function, shapes, dtype, _ = PROGRAMS[program]
    inputs = whole_numbers(shapes, dtype)
    np.testing.assert_array_equal(on(stand_in, lambda *xs: function(sk, *xs), *inputs), function(np, *inputs))


@pytest.mark.parametrize("program", ["float16", "int8, split depth", "short rows", "columns"])
def test_in_the_checker_with_the_gpus_own_subgroups_and_matrices(program):
    (function, shapes, dtype, _), target = PROGRAMS[program], sk.default_device().target
    inputs = whole_numbers(shapes, dtype)
    found = run_plan(
        *planned(function, inputs, target),
        inputs,
        lambda recipe, options, groups: Checker(recipe.build(target), groups, target.subgroup_size),
    )
    expected = function(np, *inputs)
    np.testing.assert_array_equal(found.view(expected.dtype)[: expected.size].reshape(expected.shape), expected)


def test_large_tiles(stand_in):
    a, b = whole_numbers([(stand_in.target.busy_groups, 100, 20), (20, 100)], "float32")
    np.testing.assert_array_equal(on(stand_in, lambda a, b: a @ sk.broadcast_to(b, (len(a), 20, 100)), a, b), a @ b)


def test_softmax(stand_in):
    x = np.random.default_rng(0).normal(0, 3, (9, 1500)).astype(np.float32)
    powers = np.exp(x.astype(float))
    np.testing.assert_allclose(on(stand_in, sk.nn.softmax, x), powers / powers.sum(1, keepdims=True), rtol=3e-6)


def test_attention(stand_in):
    (q, k, v, mask, expected), (_, scale, tolerance) = attention_case(False, "float16"), ATTENTIONS["float16"]
    # So many batches take the tiles of large work.
    found = on(stand_in, lambda *xs: sk.nn.attention(*xs, scale=scale, enable_gqa=True), q.repeat(18, 0), k, v, mask)
    np.testing.assert_allclose(found, expected.repeat(18, 0), rtol=0, atol=tolerance)


@pytest.mark.skipif(os.environ["SPVKIT_SIMULATED"] not in ("rdna3", "m1"), reason="the others have the same tiles")
def test_resnet18(stand_in):
    proto, pixels = resnet18(), np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
    found = spvkit.onnx.load(proto, device=stand_in)(pixels)
    assert_alike(found.values(), expected_of(proto, {"pixel_values": pixels}))
