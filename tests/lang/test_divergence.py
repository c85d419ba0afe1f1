"""Barriers and workgroup functions that only some invocations reach."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

X = np.arange(1, 75, dtype=np.int32)
GROUPS = np.split(X, [64])


def tree_sum(value):
    tile, lane, span = sl.shared(64, int), sl.local_id(0), 32
    tile[lane] = value
    sl.barrier()
    while span > 0:
        if lane < span:
            tile[lane] += tile[lane + span]
        sl.barrier()
        span //= 2
    return tile[0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda v: sl.workgroup_reduce(v), lambda x: x * 0 + x.sum()),
        (lambda v: sl.workgroup_reduce(-v, "max"), lambda x: x * 0 - x[0]),
        (lambda v: sl.workgroup_reduce(v, lambda a, b: b), lambda x: x * 0 + x[-1]),
        (lambda v: sl.workgroup_scan(v, exclusive=True), lambda x: x.cumsum() - x),
        (lambda v: sl.workgroup_scan((v, v), lambda a, b: (a[0], a[1] + b[1]))[1], lambda x: x.cumsum()),
        (lambda v: sl.workgroup_scan(v, max, exclusive=True, identity=-5), lambda x: np.append(-5, x[:-1])),
        (tree_sum, lambda x: x * 0 + x.sum()),
    ],
)
def test_those_that_have_returned_take_no_part(function, expected):
    @sk.kernel
    def kernel(function: sl.Const, x, out):
        i = sl.global_id(0)
        if i >= len(x) or x[i] % 7 == 2:
            return
        out[i] = function(x[i])

    out, kept = np.zeros_like(X), X % 7 != 2
    if function is tree_sum:
        # A lane that has left cannot add its half, so only the last ones may leave.
        kernel(function, x := X * 7, out, threads=len(X))
        np.testing.assert_array_equal(out, np.concat([expected(part) for part in np.split(x, [64])]))
    else:
        kernel(function, X, out, threads=len(X))
        np.testing.assert_array_equal(out[kept], np.concat([expected(part[part % 7 != 2]) for part in GROUPS]))


@pytest.mark.parametrize("by_break", [False, True])
def test_a_loop_goes_on_while_any_invocation_is_in_it(by_break):
    @sk.kernel(workgroup_size=8)
    def chunks(x, by_break: sl.Const[bool], out):
        total, lane = 0, sl.local_id(0)
        for i in range(lane, 1000 if by_break else len(x), 8):
            if by_break and i >= len(x):
                break
            total += sl.workgroup_reduce(x[i]) * (i // 8)
        out[lane] = total

    chunks(X, by_break, out := np.zeros(8, np.int32), groups=1)
    terms = [X[first : first + 8].sum() * (first // 8) for first in range(0, len(X), 8)]
    assert out.tolist() == [sum(terms)] * 2 + [sum(terms[:-1])] * 6


def test_the_barriers_of_two_arms_meet():
    @sk.kernel(workgroup_size=32)
    def swap(out):
        tile, lane = sl.shared(32, int), sl.local_id(0)
        if lane < 16:
            tile[lane] = lane
            sl.barrier()
            seen = tile[31 - lane]
        else:
            tile[lane] = -lane
            sl.barrier()
            seen = tile[31 - lane] * 2
        out[lane] = seen

    swap(out := np.zeros(32, np.int32), groups=1)
    assert out.tolist() == [*range(-31, -15), *range(30, -1, -2)]


def test_a_loop_that_no_invocation_reaches_does_not_run():
    @sk.kernel
    def count(step: int, out):
        if sl.local_id(0) < step:
            position = 0
            while position < 9:
                position += step
                out[0] = sl.workgroup_reduce(position)

    for step, expected in ((0, 0), (4, 48)):
        count(step, out := np.zeros(1, np.int32), groups=1)
        assert out[0] == expected


def test_a_cooperative_matrix_needs_everyone():
    @sk.kernel(workgroup_size=32)
    def square(a, limit: int, out):
        if sl.local_id(0) >= limit:
            return
        tile = sl.cooperative_matrix((8, 8), precision="float16")
        tile.add_product(a, (0, 0), a, (0, 0), 8)
        tile.store(out, (0, 0))

    a, out = np.ones((8, 8), np.float32), np.zeros((8, 8), np.float32)
    square(a, 32, out, groups=1)
    assert (out == 8).all()
    with pytest.raises(sk.KernelError, match=r"only 20 reach it.*\n *tile.add_product"):
        square(a, 20, out, groups=1)


def test_a_uniform_exit_costs_nothing():
    @sk.kernel
    def kernel(x, out):
        if sl.group_id(0) >= x[0]:
            return
        while sl.workgroup_reduce(out[sl.global_id(0)]) < 9:
            out[sl.global_id(0)] += 1

    exported, launched = kernel.lower(X, X), kernel.lower_launch([X, X]).function
    assert str(exported).splitlines()[1:] == str(launched).splitlines()[1:]
