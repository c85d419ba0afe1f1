import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@pytest.mark.parametrize("size", [1, 2, 13, 128, (5, 3, 2), (8, 8)])
def test_named_ops(size):
    @sk.kernel(workgroup_size=size)
    def run(x, out: sl.Buffer[sl.Vector[sk.int32, 6], 2]):
        i = sl.local_index()
        for row in range(sl.group_id(0), len(x), 2):
            value = x[row, i]
            totals = sl.workgroup_reduce(value), sl.workgroup_reduce(value, "min"), sl.workgroup_reduce(value > 0)
            before = sl.workgroup_scan(value, "max", exclusive=True), sl.workgroup_scan(value, exclusive=True)
            out[row, i] = *totals, sl.workgroup_scan(value), *before

    x = np.random.default_rng(4).integers(-99, 99, (4, np.prod(size))).astype(np.int32)
    out = np.zeros((*x.shape, 6), np.int32)
    checked = run.check(x, out, groups=2)["out"]
    run(x, out, groups=2)
    highest = np.c_[np.full(4, -(2**31)), np.maximum.accumulate(x, 1)[:, :-1]]
    totals = [x.sum(1, keepdims=True), x.min(1, keepdims=True), (x > 0).sum(1, keepdims=True)]
    expected = np.stack(np.broadcast_arrays(*totals, x.cumsum(1), highest, x.cumsum(1) - x), -1)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(checked, expected)


@pytest.mark.parametrize("size", [128, 13, (5, 3, 2)])
def test_the_reduction_that_gpus_get(size):
    @sk.kernel(workgroup_size=size)
    def run(x: sl.Buffer[sk.float32], out: sl.Buffer[sl.vec2]):
        value = x[sl.local_index()]
        out[sl.local_index()] = sl.workgroup_reduce(value), sl.workgroup_reduce(value, "min")

    module = run.compile(target=sk.default_device().target._replace(kind="discrete"))
    assert "GroupNonUniformArithmetic" in module.reflect().capabilities
    x = np.random.default_rng(4).integers(-99, 99, np.prod(size)).astype(np.float32)
    out = np.zeros((len(x), 2), np.float32)
    module.kernel()(x, out, groups=1)
    assert (out == [x.sum(), x.min()]).all()


def test_a_function_is_applied_in_order():
    @sl.func
    def compose(f, g):
        return g[0] * f[0] % 1009, (g[0] * f[1] + g[1]) % 1009

    @sk.kernel(workgroup_size=50)
    def run(maps, out):
        i = sl.local_id(0)
        own = maps[i, 0], maps[i, 1]
        out[i, 0] = sl.workgroup_scan(own, compose)[1]
        out[i, 1] = sl.workgroup_scan(own, compose, exclusive=True, identity=(1, 0))[1]
        out[i, 2] = sl.workgroup_reduce(own, compose)[1]
        out[i, 3] = sl.workgroup_reduce((own[0], i), lambda a, b: a if a[0] >= b[0] else b)[1]

    maps, out = np.random.default_rng(5).integers(1, 1009, (50, 2)).astype(np.int32), np.zeros((50, 4), np.int32)
    run(maps, out, groups=1)
    states = [0]
    for factor, term in maps.tolist():
        states.append((factor * states[-1] + term) % 1009)
    assert out.T.tolist() == [states[1:], states[:-1], states[-1:] * 50, [maps[:, 0].argmax()] * 50]


def test_calls_share_their_memory():
    @sk.kernel(workgroup_size=128)
    def run(out: sl.Buffer[sk.float32]):
        for k in sl.static_range(5):
            out[k] = sl.workgroup_reduce(out[k])

    assert run.compile(target="vulkan1.1").reflect().entry_points[0].shared_bytes == 128 * 4


@pytest.mark.device
@pytest.mark.parametrize("make", [sl.shared, sl.local])
@pytest.mark.parametrize(("length", "dtype"), [(5, "f4"), (300, "i1"), (64, "f8")])
def test_an_array_shows_nothing_of_earlier_workgroups(make, length, dtype):
    @sk.kernel(workgroup_size=(4, 2))
    def peek(out):
        array, group = make(length, np.dtype(dtype)), sl.group_id(0)
        if sl.local_index() == 0:
            for k in range(length):
                out[group, k] = array[(k + group) % length]
                array[(k + group) % length] = 7

    peek(out := np.ones((50, length), dtype), groups=50)
    assert not out.any()
