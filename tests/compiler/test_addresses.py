"""Loads by device address stay inside memory, and out of anything that is saved."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from interpreter.test_schedules import SETUPS

import spvkit as sk
from spvkit import lang as sl
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import compile_kernel
from spvkit.compiler.tensor.program import plan_program
from spvkit.compiler.uniformity import Uniformity
from spvkit.ir.control_ops import WHILE

BY_ADDRESS = SETUPS["lavapipe"][0]._replace(driver_version=(26, 2), loads_by_address=True, vulkan_version=(1, 3))
ADDRESSES = "PhysicalStorageBufferAddresses"
FUNCTIONS = {
    "elementwise": lambda xp, x: x + 1,
    "reversed": lambda xp, x: x[::-1, ::-1] + 1,
    "row sums": lambda xp, x: x.sum(axis=1),
    "column sums": lambda xp, x: x.sum(axis=0),
    "transpose": lambda xp, x: x.T + 1,
    "gather": lambda xp, x: x.reshape(-1)[(x * 20_000).astype(xp.int32) % x.size],
    "product": lambda xp, x: x @ x[-19:].T,
}


def test_only_the_runtimes_own_modules_use_addresses():
    function, spec = sk.jit(lambda x: x.sum(axis=1)), sk.ArraySpec((64, 1024), sk.float32)
    ((recipe, options),) = plan_program(function.lower(spec), {}, BY_ADDRESS, Options())[1]
    assert ADDRESSES in sk.Module(compile_kernel(recipe.build(), BY_ADDRESS, options)).reflect().capabilities
    assert ADDRESSES not in function.compile(spec, target=BY_ADDRESS).modules[0].reflect().capabilities


@pytest.mark.device
def test_a_program_saved_from_the_device_uses_none(tmp_path):
    x = np.arange(200 * 300, dtype=np.float32).reshape(200, 300) % 5
    sk.jit(lambda x: x @ x.T).compile(sk.asarray(x)).save(tmp_path / "product.spvk")
    program = sk.load(tmp_path / "product.spvk", recompile=False)
    assert not any(ADDRESSES in module.reflect().capabilities for module in program.modules)
    np.testing.assert_array_equal(program(x), x @ x.T)


@pytest.mark.device
@pytest.mark.skipif(sys.platform != "linux", reason="it needs mprotect")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_load_leaves_the_pages_of_an_array(name):
    """The array fills its pages, and a read of those around them would end the process."""
    shape, page = (193, 191), mmap.PAGESIZE
    inner = -(-4 * shape[0] * shape[1] // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for guard in memory[:page], memory[-page:]:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page), 0)
    host = memory[page:-page].view(np.float32)
    host[:] = np.arange(host.size) % 7
    whole, count = sk.from_dlpack(host), shape[0] * shape[1]
    for part in slice(count), slice(-count, None):
        expected = FUNCTIONS[name](np, host[part].reshape(shape))
        found = sk.jit(lambda x: FUNCTIONS[name](sk, x))(whole[part].reshape(shape))
        np.testing.assert_array_equal(found, expected)


def carried(out: sl.Buffer[sk.int32], count: int, first: sl.Const[bool], step: sl.Const[bool], end: sl.Const[bool]):
    """Each flag makes that part of the loop differ between the lanes. The step reaches `at` only on the second turn."""
    lane = sl.subgroup_lane()
    at, stride = lane if first else count, 1
    while at < (lane + 99 if end else 99):
        out[at] = 0
        at, stride = at + stride, (lane if step else count) + 1
    out[at] = 1


@pytest.mark.parametrize("differing", [None, "first", "step", "end"])
def test_a_loop_keeps_an_index_uniform_only_if_no_part_of_it_differs(differing):
    kernel = sk.kernel(carried).lower(**{part: part == differing for part in ("first", "step", "end")})
    kernel.attributes = {**kernel.attributes, "subgroup_size": 8}
    uniformity, (loop,) = Uniformity(kernel), [op for op in kernel.body.walk() if op.definition is WHILE]
    assert (loop.regions[1] in uniformity.converged) == (differing is None)
    assert any(map(uniformity.is_uniform, loop.results)) == (differing is None)
