"""Arrays larger than one binding, and more operands than the device has bindings.

Most tests lower the device's limit, so that the arrays can be small.
"""

import numpy as np
import pytest
from tensor_checks import SCHEDULES, assert_matches, sample

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


def with_limit(function, *arrays, limit=1024, schedule=None):
    target = sk.default_device().target._replace(max_binding_bytes=limit)
    return sk.jit(function, schedule=schedule).compile(*arrays, target=target)


def test_the_sum_of_one_more_than_a_binding():
    assert with_limit(sk.sum, ones := np.ones(257, np.float32))(ones).item() == 257


def assigned(xp, x, i):
    x[i] = xp.arange(len(i))[:, None]
    x[::2] += 1
    return x


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda xp, x, i: x * 2 + x[::-1], "int32"),
        (lambda xp, x, i: x * 3 + x[::-1], "int8"),
        (lambda xp, x, i: x * 2 + x[0], "int64"),
        (lambda xp, x, i: xp.max(x, axis=0) + xp.min(x), "float32"),
        (lambda xp, x, i: x[i] + x.T[3, i][:, None], "float32"),
        (lambda xp, x, i: xp.cumsum(x, axis=0), "float32"),
        (lambda xp, x, i: xp.sort(x, axis=0), "float32"),
        (assigned, "int32"),
    ],
)
def test_work_on_arrays_of_several_pages(function, dtype):
    x, i = np.random.default_rng(0).integers(-9, 9, (45, 28)).astype(dtype), np.int32([44, 0, 20, 21, 44])
    actual = with_limit(lambda *arrays: function(sk, *arrays), x, i, limit=x.nbytes * 2 // 3)(x.copy(), i)
    np.testing.assert_array_equal(actual, function(np, x, i), strict=True)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_matmul_of_several_pages(schedule):
    a, b = sample((30, 12)), sample((12, 24), seed=1)
    assert_matches(with_limit(sk.matmul, a, b, schedule=schedule)(a, b), a @ b)


def test_a_small_temporary_may_follow_a_large_one_into_its_memory():
    def work(xp, x):
        return xp.sort(xp.sum(xp.cumsum(x, axis=0), axis=0) + 1) * 2

    x = sample((90, 8))
    assert_matches(with_limit(lambda x: work(sk, x), x)(x), work(np, x))


def test_a_program_with_pages_is_saved_and_runs_where_bindings_are_larger(tmp_path):
    x = sample(700)
    with_limit(lambda x: sk.scatter_add(x, sk.arange(0, 700, 7), 1.0), x).save(tmp_path / "p")
    for program in sk.load(tmp_path / "p"), sk.load(tmp_path / "p", recompile=False):
        assert_matches(program(x), x + (np.arange(700) % 7 == 0).astype(np.float32))


def test_more_pages_than_bindings_are_bound_a_few_at_a_time(tmp_path):
    target, x = sk.default_device().target._replace(max_binding_bytes=1024, max_storage_buffers=8), sample(2560)
    program = sk.jit(sk.negative).compile(x, target=target)
    assert_matches(program(x), -x)
    with pytest.raises(ValueError, match="cannot be saved"):
        program.save(tmp_path / "p")
    with pytest.raises(sk.DeviceError, match="need 12 bindings of 1,024 bytes"):
        sk.jit(lambda x, i: x[i]).compile(x, np.int32([1, 2]), target=target)


def test_fusion_leaves_a_program_that_can_be_saved(tmp_path):
    target, x = sk.Target("vulkan1.1", max_binding_bytes=1024), sample((90, 8))
    sk.jit(lambda x, b: x.max(0) + b).compile(x, x[0], target=target).save(tmp_path / "p")
    assert_matches(sk.load(tmp_path / "p", recompile=False)(x, x[0]), x.max(0) + x[0])


def test_a_real_array_past_the_limit():
    count = sk.default_device().target.max_binding_bytes // 4 + 1000
    if count > 1 << 26:
        pytest.skip("the binding is too large to fill")

    @sk.kernel
    def mark(x):
        x[len(x) - 1 - sl.global_id(0)] = 7

    x = sk.ones(count, sk.int32)
    mark(x, threads=64)
    sk.jit(lambda x: mark(x[:-64], threads=64))(x)
    assert (x[3:] + 1).sum().item() == 2 * (count - 3) + 6 * 128
    assert x[np.array([0, -1])].tolist() == [1, 7]


def test_more_operands_than_bindings():
    arrays = [sample(5, seed=seed) for seed in range(70)]
    assert_matches(sk.jit(lambda arrays: sum(arrays))(arrays), sum(arrays))
    assert_matches(sk.concat(arrays), np.concat(arrays))
