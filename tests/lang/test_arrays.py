import numpy as np
import pytest
from lang.support import on_device

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@sk.kernel(workgroup_size=(4, 2, 2))
def copy3(x: sl.Buffer[sk.int32, 3], out: sl.Buffer[sk.int32, 3]):
    i, j, k = sl.global_id(0), sl.global_id(1), sl.global_id(2)
    out[i, j, k] = x[i][j, k] * 2 + x.size + x.ndim


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[1:, ::2, 1:4],
        lambda a: a[::-1, :, ::-2],
        lambda a: a[2:3],
        lambda a: a[:, 3:3],
    ],
)
def test_views_are_read_and_written_in_place(view):
    x, out = np.arange(120, dtype=np.int32).reshape(4, 6, 5), np.full((4, 6, 5), -1, np.int32)
    result = sk.asarray(out)
    copy3(view(sk.asarray(x)), view(result), threads=view(x).shape)
    view(out)[...] = view(x) * 2 + view(x).size + 3
    np.testing.assert_array_equal(np.asarray(result), out)


def test_sum_of_a_view_at_an_unaligned_offset():
    @sk.kernel(workgroup_size=1)
    def total(x, out):
        for value in x:
            out[()] += value

    out = np.zeros((), np.int32)
    total(sk.asarray(np.arange(10, dtype=np.int32))[1:4], out, groups=1)
    assert out == 6


def test_loops_over_arrays():
    @sk.kernel(workgroup_size=1)
    def walk(a, x, out):
        for i, row in enumerate(a):
            for element, weight in zip(row, reversed(x)):  # noqa: B905
                out[i] += element * weight

    a, x, out = np.arange(12, dtype=np.int32).reshape(3, 4), np.int32([1, 10, 100, 1000]), np.zeros(3, np.int32)
    walk(a, x, out, groups=1)
    np.testing.assert_array_equal(out, a @ x[::-1])


BAD = [-1, 4, 5, 64, 2**31 - 1, -(2**31), 2**30, 2**29 + 1]


@pytest.mark.parametrize("space", ["buffer", "shared", "local"])
def test_a_bad_index_may_read_zero_and_write_nothing(space):
    @sk.kernel(workgroup_size=1, bounds="zero")
    def poke(indices, memory, read, space: sl.Const[str]):
        array = memory if space == "buffer" else (sl.shared if space == "shared" else sl.local)((2, 4), sk.int32)
        for k in range(8):
            array[k // 4, k % 4] = k + 1
        for n, index in enumerate(indices):
            array[0, index] = 99
            array[index, 0] += 99
            read[n] = array[1, index] + array[index][1]
            if space != "local":
                read[n] += sl.atomic_add(array, (0, index), 5)
        for k in range(8):
            memory[k // 4, k % 4] = array[k // 4, k % 4]

    whole, read = sk.zeros((4, 4), dtype=sk.int32), np.ones(len(BAD), np.int32)
    poke(np.int32(BAD), whole[1:3], read, space, groups=1)
    assert not read.any()
    assert np.asarray(whole).ravel().tolist() == [0] * 4 + list(range(1, 9)) + [0] * 4


def test_empty_arrays():
    @sk.kernel(workgroup_size=(2, 2))
    def product(a, b, out):
        i, j = sl.global_id(0), sl.global_id(1)
        total = sl.load(a, (0, 0))
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total

    out = np.ones((2, 2), np.float32)
    product(np.zeros((2, 0), np.float32), np.zeros((0, 2), np.float32), out, groups=1)
    assert not out.any()


def test_a_local_array_sorts():
    @sl.func
    def median(seed):
        items = sl.local(7, sk.int32)
        for k in range(7):
            item, place = (seed * (k + 3)) % 17, k
            while place > 0 and items[place - 1] > item:
                items[place] = items[place - 1]
                place -= 1
            items[place] = item
        return items[3]

    x = np.arange(40, dtype=np.int32)
    np.testing.assert_array_equal(on_device(median, x), np.median(x[:, None] * np.arange(3, 10) % 17, axis=1))


def test_an_array_of_known_length_unrolls():
    @sl.func
    def function(n):
        items = sl.local(3, int)
        items[0], items[1], items[2] = n, 2, -n
        first, _, _ = items
        return sum(items) + max(items) * first

    assert on_device(function, np.int32([1, -5])).tolist() == [4, -23]


def test_a_return_inside_a_loop_ends_the_kernel():
    @sk.kernel
    def count(out):
        i = sl.global_id(0)
        for turn in range(10):
            if turn > i:
                return
            out[i] += 1
        out[i] = -1

    out = np.zeros(11, np.int32)
    count(out, threads=11)
    assert out.tolist() == [*range(1, 10), -1, -1]


def test_bool_buffers_keep_their_neighbours():
    @sk.kernel
    def flip(flags: sl.Buffer[sk.bool], out: sl.Buffer[sk.bool]):
        mirror = sl.shared(64, sk.bool)
        i = sl.global_id(0)
        mirror[i] = flags[i]
        sl.barrier()
        out[i] = not mirror[len(flags) - 1 - i]

    flags, out = np.random.default_rng(0).random((2, 50)) < 0.5
    result = sk.asarray(out)
    flip(sk.asarray(flags)[3:40], result[5:42], threads=37)
    out[5:42] = ~flags[3:40][::-1]
    np.testing.assert_array_equal(np.asarray(result), out)


@pytest.mark.parametrize("place", [np.asarray, sk.asarray])
def test_one_array_passed_twice(place):
    @sk.kernel
    def accumulate(x, y):
        i = sl.global_id(0)
        for _ in range(3):
            y[i] = x[i] + 1

    for _ in range(2):
        x = place(np.arange(5, dtype=np.int32))
        accumulate(x, x, threads=5)
        accumulate(x, x, threads=5)
        assert np.asarray(x).tolist() == [6, 7, 8, 9, 10]


def test_an_index_with_an_effect_is_evaluated_once():
    @sk.kernel(workgroup_size=1)
    def bump(counter, out):
        out[sl.atomic_add(counter, 0, 1)] += 5
        if counter[0] > 9 and sl.atomic_add(counter, 0, 100) or counter[0] or sl.atomic_add(counter, 0, 100):  # noqa: RUF021
            out[2] = 0 < sl.atomic_add(counter, 0, 1) < 5

    counter, out = np.zeros(1, np.int32), np.ones(3, np.int32)
    bump(counter, out, groups=1)
    assert (counter.tolist(), out.tolist()) == ([2], [6, 1, 1])


def test_row_sum_with_a_return_after_the_barrier():
    @sk.kernel(workgroup_size=32)
    def row_sums(x, out):
        part = 0.0
        for k in range(sl.local_id(0), x.shape[1], 32):
            part += x[sl.group_id(0), k]
        total = sl.workgroup_reduce(part)
        if sl.local_id(0) != 0:
            return
        out[sl.group_id(0)] = total

    out = np.zeros(1, np.float32)
    row_sums(np.ones((1, 70), np.float32), out, groups=1)
    assert out[0] == 70


def test_a_kernel_can_do_without_bounds_checks():
    def double(x: sl.Buffer[sk.int32]):
        x[sl.global_id(0)] *= 2

    unchecked, x = sk.kernel(check_bounds=False)(double), np.arange(64, dtype=np.int32)
    unchecked(x, groups=1)
    assert x.tolist() == list(range(0, 128, 2))
    assert "OpSLessThan" in sk.kernel(double).compile(target="vulkan1.1").disassemble()
    assert "OpSLessThan" not in unchecked.compile(target="vulkan1.1").disassemble()
    with pytest.raises(sk.KernelError, match="bad index 64"):
        unchecked.check(x, groups=2)
