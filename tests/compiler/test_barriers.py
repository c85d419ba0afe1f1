"""A barrier orders buffers only where invocations may pass values through them."""

import re

import numpy as np
import pytest
from lang.support import TENSOR_CORES

import spvkit as sk
from spvkit import lang as sl
from spvkit.spirv.rewrite import allow_aliasing

Floats = sl.Buffer[sk.float32]
_UNIFORM_MEMORY = 0x40


@sk.kernel
def reverse(x: Floats, out: Floats):
    i, value = sl.local_id(0), x[sl.local_id(0)]
    sl.barrier()
    out[63 - i] = value


@sk.kernel
def through_the_buffer(x: Floats, out: Floats):
    i, tile = sl.local_id(0), sl.shared(64, sk.float32)
    tile[i] = x[i]
    sl.barrier()
    out[i] = tile[63 - i]
    sl.barrier()
    x[i] = out[63 - i]


@sk.kernel
def around_a_loop(x: Floats, out: Floats, steps: int):
    for step in range(steps):
        sl.barrier()
        out[(sl.local_id(0) + step) % 64] += x[step]


def orders_buffers(module):
    return [
        bool(int(n) & _UNIFORM_MEMORY) for n in re.findall(r"OpControlBarrier .* %uint_(\d+)", module.disassemble())
    ]


def coherent(module):
    return re.findall(r"OpDecorate %(\w+) Coherent", module.disassemble())


@pytest.mark.parametrize(
    ("kernel", "barriers", "buffers"),
    [(reverse, [False], []), (through_the_buffer, [True, True], ["x", "out"]), (around_a_loop, [True], ["out"])],
)
def test_only_buffers_that_are_written_and_used_on_both_sides(kernel, barriers, buffers):
    module = kernel.compile(target="vulkan1.1")
    assert (orders_buffers(module), coherent(module)) == (barriers, buffers)


def test_one_array_passed_twice_orders_them_all():
    module = sk.Module(allow_aliasing(bytes(reverse.compile(target="vulkan1.1"))))
    module.validate("vulkan1.1")
    assert (orders_buffers(module), coherent(module)) == ([True], ["x", "out"])


@pytest.mark.device
def test_and_gives_the_right_result():
    x = sk.arange(64.0)
    reverse(x, x, groups=1)
    np.testing.assert_array_equal(np.asarray(x), np.arange(64.0)[::-1])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_schedules_order_only_shared_memory(dtype):
    (module,) = sk.jit(sk.matmul).compile(*[sk.ArraySpec((256, 256), dtype)] * 2, target=TENSOR_CORES).modules
    assert orders_buffers(module) and not any(orders_buffers(module)) and not coherent(module)


@pytest.mark.parametrize(
    ("feature", "mode"),
    [
        ("shaderMaximalReconvergence", "MaximallyReconvergesKHR"),
        ("shaderSubgroupUniformControlFlow", "SubgroupUniformControlFlowKHR"),
    ],
)
def test_a_gpu_is_asked_to_keep_subgroups_together(feature, mode):
    @sk.kernel
    def totals(x: Floats):
        if sl.global_id(0) < len(x):
            x[sl.global_id(0)] = sl.subgroup_add(x[sl.global_id(0)])

    assert mode in totals.compile(target=TENSOR_CORES._replace(features=(feature,))).disassemble()
