"""Tiles give NumPy's answer on the device and in the checker, in registers and on matrix units."""

import dataclasses

import numpy as np
import pytest
from lang.support import TENSOR_CORES

import spvkit as sk
from spvkit import lang as sl
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import compile_kernel
from spvkit.interpreter.checker import Checker
from spvkit.lang.kernel import KernelSource
from spvkit.lang.parameters import BufferArgument
from spvkit.runtime.device import Device
from spvkit.vulkan.features import MATRIX2


def numbers(shape, dtype="float32", seed=0):
    """Small whole ones, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def on_tensor_cores(function, size, arrays, target=TENSOR_CORES):
    """Checks the code for a GPU, with its shuffles and matrices."""
    kinds = [BufferArgument(getattr(sk, array.dtype.name), array.ndim) for array in arrays]
    kernel = KernelSource(function).build(kinds, (size, 1, 1), target=target).function
    assert compile_kernel(kernel, target, Options(reports_faults=False))
    found = Checker(kernel, (1, 1, 1), 32).run([part for x in arrays for part in (x.ravel(), 0, *x.shape)])
    return found[-2 - arrays[-1].ndim][: arrays[-1].size].reshape(arrays[-1].shape)


def assert_everywhere(function, size, expected, *inputs):
    kernel, out = sk.kernel(function, workgroup_size=size), np.zeros_like(expected)
    np.testing.assert_array_equal(kernel.check(*inputs, out, groups=1)["out"], expected)
    np.testing.assert_array_equal(on_tensor_cores(function, size, [*inputs, out]), expected)
    kernel(*inputs, out, groups=1)
    np.testing.assert_array_equal(out, expected)


@sl.func
def whole(shape):
    return sl.arange(shape[0])[:, None], sl.arange(shape[1])


@pytest.mark.device
@pytest.mark.parametrize(("size", "shape"), [(64, (16, 24)), (20, (7, 13)), (128, (3, 2))])
def test_elementwise_work_reductions_broadcasts_and_transposes(size, shape):
    def mixed(x, y, out):
        a, b = x[whole(shape)], y[whole(shape[::-1])]
        c = abs(a - b.T) - a.max(axis=1)[:, None] * b.sum(axis=-1) + b.min(0, keepdims=True).T
        out[whole(shape)] = sl.select((a > 3).any(axis=0), c, -c) + c.sum() + (b > -4).all(0)[:, None]

    a, b = numbers(shape), numbers(shape[::-1], seed=1)
    c = abs(a - b.T) - a.max(axis=1)[:, None] * b.sum(axis=-1) + b.min(0, keepdims=True).T
    assert_everywhere(mixed, size, np.where((a > 3).any(axis=0), c, -c) + c.sum() + (b > -4).all(0)[:, None], a, b)


@pytest.mark.device
@pytest.mark.parametrize(
    ("dtype", "size", "m", "n", "k"),
    [("float32", 32, 8, 16, 8), ("float16", 64, 32, 16, 16), ("float16", 96, 19, 21, 5), ("int8", 32, 9, 16, 40)],
)
def test_products_with_a_carried_accumulator_that_is_scaled_and_multiplied_again(dtype, size, m, n, k):
    def chained(x, y, out):
        acc = sl.full((m, n), 1, out.dtype)
        for start in range(0, x.shape[1], k):
            a = sl.load(x, (sl.arange(m)[:, None], start + sl.arange(k)))
            b = sl.load(y, (sl.arange(n)[:, None], start + sl.arange(k)))
            acc = acc * (sl.arange(m) % 2 + 1).astype(out.dtype)[:, None] + a @ b.T
        signs = sl.sign(acc).astype(x.dtype)
        out[whole((m, m))] = sl.dot(signs, signs.T, 2) - acc.max(axis=1)

    x, y, wide = numbers((m, 2 * k - 1), dtype), numbers((n, 2 * k - 1), dtype, 1), "i4" if dtype == "int8" else "f4"
    acc = np.ones((m, n))
    for part in (slice(k), slice(k, None)):
        acc = acc * (np.arange(m) % 2 + 1)[:, None] + x[:, part].astype(float) @ y[:, part].T
    assert_everywhere(chained, size, (np.sign(acc) @ np.sign(acc).T + 2 - acc.max(axis=1)).astype(wide), x, y)


@pytest.mark.device
def test_with_cooperative_matrix2_scores_never_leave_the_matrices():
    def attend(q, k, bias, out):
        rows, columns = whole((32, 16))
        peak, acc = sl.full(32, -99.0), sl.full((32, 16), 0.0)
        for start in range(0, len(k), 32):
            keys = start + sl.arange(32)
            block = k[keys[:, None], columns]
            scores = sl.map(lambda j, s: s + sl.load(bias, j), keys, q[rows, columns] @ block.T, mask=keys != rows)
            higher = sl.maximum(peak, scores.max(axis=1))
            weights = sl.minimum(higher[:, None] - scores, 9).astype(sk.float16)
            peak, acc = higher, sl.dot(weights, block, acc * (higher - peak)[:, None] + weights.sum(1)[:, None])
        out[rows, columns] = acc - peak[:, None]

    q, k, bias = numbers((32, 16), "float16"), numbers((64, 16), "float16", 1), numbers(64)
    peak, acc = np.full((32, 1), -99.0), 0
    for part in (slice(32), slice(32, None)):
        scores = ((q.astype(float) @ k.T + bias) * (1 - np.eye(32, 64)))[:, part]
        higher = np.maximum(peak, scores.max(1, keepdims=True))
        weights = np.minimum(higher - scores, 9)
        peak, acc = higher, weights @ k[part] + acc * (higher - peak) + weights.sum(1, keepdims=True)
    arrays, adapter = [q, k, bias, np.zeros((32, 16), np.float32)], sk.default_device()._adapter
    kernel, target = sk.kernel(attend, workgroup_size=32), TENSOR_CORES._replace(uses_cooperative_matrix2=True)
    np.testing.assert_array_equal(on_tensor_cores(attend, 32, arrays, target), acc - peak)
    text = kernel.compile(*arrays, target=target).disassemble()
    assert "ReduceNV" in text and "PerElementOpNV" in text and "OpGroupNonUniform" not in text
    assert "NV" not in kernel.compile(*arrays, target=TENSOR_CORES).disassemble()
    if set(MATRIX2) <= set(adapter.target.features):
        device = Device(dataclasses.replace(adapter, target=adapter.target._replace(uses_cooperative_matrix2=True)))
        kernel(*arrays, groups=1, device=device)
        device.context.close()
        np.testing.assert_array_equal(arrays[-1], acc - peak)


@pytest.mark.device
def test_branches_and_while_loops_carry_tiles_and_accesses_keep_their_order():
    def halved(x, out):
        at = sl.arange(50)
        a, b = x[at], sl.full(50, 0, sk.float16)
        while a.max() > 4:
            if a.sum() % 2 == 0:
                b += a
            a, b = a // 2, -b
        out[at] = b
        out[at] += out[49 - at]
        sl.store(out, at - 1, sl.load(out, at + 1, 7, mask=at % 3 > 0), mask=at < 40)

    a = x = np.arange(50, dtype=np.float32)
    b = np.zeros_like(a)
    while a.max() > 4:
        a, b = a // 2, -(b + a * (a.sum() % 2 == 0))
    b = b + b[::-1]
    b[:39] = np.where(np.arange(1, 40) % 3 > 0, b[2:41], 7)
    assert_everywhere(halved, 32, b, x)


@pytest.mark.device
def test_a_function_of_elements_may_loop_gather_and_write():
    @sl.func
    def steps(n):
        count = 0
        while n > 1:
            n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
        return count

    def histogram(x, out):
        def count(bin):
            sl.atomic_add(out, bin, 1)

        starts = x[x[sl.arange(12)]]
        sl.map(count, sl.map(steps, starts, mask=starts > 0, default=20), mask=sl.arange(12) != 3)

    x = np.int32([5, 0, 7, 1, 3, 3, 2, 9, 11, 4, 6, 8])
    found = [steps(n) if n else 20 for n in np.delete(x[x], 3)]
    assert_everywhere(histogram, 64, np.bincount(found, minlength=21).astype(np.int32), x)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["int64", "complex64"])
def test_wide_types(dtype):
    def square(x, out):
        a = x[whole((4, 4))]
        out[whole((4, 4))] = a @ a + a.T + a.sum(axis=0)

    x = (numbers((4, 4)) * (1 << 20 if dtype == "int64" else 1 + 2j)).astype(dtype)
    assert_everywhere(square, 8, x @ x + x.T + x.sum(axis=0), x)


@pytest.mark.device
def test_a_bad_index_in_a_tile_is_a_fault_and_scalars_take_masks_too():
    @sk.kernel(workgroup_size=8)
    def copy(x, out):
        out[sl.arange(9)] = x[sl.arange(9)]
        sl.barrier()
        sl.store(out, sl.local_id(0) + 7, sl.load(x, 0, -1.0, mask=sl.local_id(0) > 0), mask=sl.local_id(0) != 1)

    copy(np.ones(9, np.float32), out := np.zeros(10, np.float32), groups=1)
    assert out.tolist() == [1] * 7 + [-1, 1, 1]
    with pytest.raises(IndexError, match=r"bad index 8 in a read of x.*\n.*= x\[sl.arange"):
        copy(np.ones(8, np.float32), out, groups=1)


def test_under_jit_masked_accesses_are_vectors():
    @sk.kernel(workgroup_size=64)
    def double(x, out):
        at = 512 * sl.group_id(0) + sl.arange(512)
        sl.store(out, at, 2 * sl.load(x, at))

    @sk.jit
    def doubled(x):
        double(x, out := sk.empty_like(x), groups=2)
        return out

    text = doubled.compile(sk.ArraySpec((1000,), sk.float32), target=TENSOR_CORES).modules[0].disassemble()
    assert text.count("OpLoad %v4float") == text.count("OpStore") == 2


MISUSES = {
    r"shapes \(4,\) and \(5,\) cannot be broadcast": lambda x, t: t + sl.arange(5),
    r"shapes \(M, K\) and \(K, N\), not a tile of shape \(4, 1\) and": lambda x, t: t[:, None] @ t[:, None],
    r"accumulator of shape \(4, 4\) in int32": lambda x, t: sl.dot(t[:, None], t[None], t),
    "neither true nor false": lambda x, t: 1 if t > 0 else 2,
    "cannot be indexed": lambda x, t: t[0],
    "cannot be unpacked": lambda x, t: sum(t),
    "has no axis 1": lambda x, t: t.sum(axis=1),
    "known at compile time": lambda x, t: sl.arange(len(x)),
    "one or two axes": lambda x, t: sl.full((2, 2, 2), 0),
    "more than 1,024 elements for each invocation": lambda x, t: sl.arange(4096)[:, None] + sl.arange(4096),
    "may differ between its invocations": lambda x, t: t + sl.local_id(0),
    "takes numbers, not tiles": lambda x, t: sl.subgroup_add(t),
    "cannot use tiles": lambda x, t: sl.map(lambda i: t.sum(), t),
    "not both": lambda x, t: sl.map(lambda i: sl.atomic_add(x, i, 1), t),
    "does not fit indices": lambda x, t: sl.store(x, t, t[:, None]),
    "one index for each axis": lambda x, t: sl.load(x, (t, t)),
    "must be an integer": lambda x, t: x[t * 0.5],
    "must be a tile": lambda x, t: sl.map(abs, 1),
}


@pytest.mark.parametrize("message", MISUSES)
def test_a_misuse_is_refused_at_its_line(message):
    misuse = sl.func(MISUSES[message])

    @sk.kernel
    def kernel(x: sl.Buffer[sk.int32]):
        misuse(x, sl.arange(4))

    with pytest.raises(sk.CompileError, match=message) as caught:
        kernel.compile(target="vulkan1.1")
    assert "lambda x, t" in str(caught.value)


@pytest.mark.device
def test_a_range_may_have_a_start():
    def ranges(out):
        out[sl.arange(0, 5)] = sl.arange(-2, 3)

    assert_everywhere(ranges, 32, np.arange(-2, 3, dtype=np.int32))
