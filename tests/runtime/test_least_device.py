"""A device with only what Vulkan 1.1 guarantees. The real one would forgive more, so each launch is held to that."""

import math

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.runtime.executable import Executable
from spvkit.vulkan.adapters import Limits

pytestmark = pytest.mark.device


@pytest.fixture
def least(open_device, monkeypatch):
    real = sk.default_device().target
    # Its faults stay, since the code still runs on it.
    faults = {name: getattr(real, name) for name in ("max_loop_iterations", "miscounts_partial_subgroups")}
    target = Target("the least device", kind="discrete", features=("robustBufferAccess",), **faults)
    device = open_device(kind="discrete", target=target, limits=Limits(1 << 30))
    build, dispatch, launches = Executable._build, device.context.dispatch, []

    def checked_build(self, code):
        sk.Module(code).validate("vulkan1.1")
        size = self.entry.workgroup_size
        shared = [v.size for v in self._reflection.variables if v.storage_class == "Workgroup"]
        assert math.prod(size) <= 128 and size[2] <= 64 and sum(shared) <= 16384
        assert set(sk.Module(code).reflect().to_dict()["capabilities"]) <= {
            "Shader",
            "GroupNonUniform",
            "ImageBuffer",
            "SampledBuffer",
        }
        return build(self, code)

    def checked_dispatch(pipeline, buffers, push, groups, work=0):
        assert sum(binding.kind != "storage_texel_buffer" for binding in pipeline.layout.bindings) <= 4
        assert len(push) <= 128 and max(groups) <= 65535
        assert all((allocation.offset + start) % 256 == 0 and size <= 1 << 27 for allocation, start, size in buffers)
        launches.append(pipeline)
        dispatch(pipeline, buffers, push, groups, work)

    monkeypatch.setattr(Executable, "_build", checked_build)
    monkeypatch.setattr(device.context, "dispatch", checked_dispatch)
    yield device
    assert launches


@pytest.mark.parametrize(
    ("function", "shapes", "dtype"),
    [
        pytest.param(lambda xp, a, b: xp.tanh(a @ b), [(33, 70), (70, 65)], "float32", id="matmul"),
        pytest.param(lambda xp, x: x - xp.sum(x, axis=1, keepdims=True), [(3, 5000)], "float32", id="long rows"),
        pytest.param(lambda xp, x: xp.max(x[1:, 3::2], axis=0), [(40, 41)], "float32", id="unaligned view"),
        pytest.param(lambda xp, *arrays: sum(arrays), [(9,)] * 9, "float32", id="nine inputs"),
        pytest.param(lambda xp, *arrays: xp.concat(arrays), [(5,)] * 6, "float32", id="six joined"),
        pytest.param(lambda xp, x: xp.cumulative_sum(xp.sort(x)), [(700,)], "int32", id="sort and scan"),
        pytest.param(lambda xp, x, i, j: x[i, j], [(4, 4), (9,), (9,)], "int32", id="gather"),
        pytest.param(lambda xp, x: xp.sum(x * x), [(50,)], "int64", id="wide type"),
        pytest.param(lambda xp, x: x[1:] + x[:-1], [(50,)], "int8", id="narrow type"),
    ],
)
def test_tensor_functions(least, function, shapes, dtype):
    rng = np.random.default_rng(0)
    hosts = [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]
    result = sk.jit(lambda *arrays: function(sk, *arrays))(*(sk.asarray(host, device=least) for host in hosts))
    np.testing.assert_allclose(np.asarray(result), function(np, *hosts), rtol=1e-6)


@pytest.mark.parametrize("traced", [False, True])
def test_a_kernel_that_takes_every_storage_buffer_reports_its_faults(least, traced):
    @sk.kernel
    def add(a, b, order, out):
        i = sl.global_id(0)
        out[i] += a[order[i]] + b[i]

    def run(*arrays):
        add(*arrays, threads=3)

    run, (a, b, out) = sk.jit(run) if traced else run, (sk.arange(3.0, device=least) for _ in range(3))
    with pytest.raises(IndexError, match="bad index 7 in a read of a, whose length is 3"):
        run(a, b, sk.asarray([0, 7, 1], sk.int32, device=least), sk.copy(out))
        least.synchronize()
    run(a, b, sk.asarray([2, 1, 0], sk.int32, device=least), out)
    assert out.tolist() == [2, 3, 4]


def test_a_kernel_with_more_groups_and_scalars_than_fit(least):
    @sk.kernel(workgroup_size=1)
    def spread(out: sl.Buffer[sk.float32], a: sl.mat4, b: sl.mat4):
        out[sl.global_id(0)] = a[1][1] + b[3][3] + sl.global_id(0)

    out = sk.zeros(70_000, device=least)
    spread(out, np.eye(4), 2 * np.eye(4), groups=70_000)
    np.testing.assert_array_equal(np.asarray(out), np.arange(70_000) + 3)
