"""The language's parallel functions raise no alarm, and the interpreter gives what a driver gives."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.target import named_target
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import stages
from spvkit.interpreter.checker import Checker
from spvkit.ir.memory_ops import COMPARE_EXCHANGE


@pytest.mark.parametrize("size", [1, 7, 64, 100])
def test_workgroup_functions_can_follow_each_other_in_a_loop(size):
    @sk.kernel(workgroup_size=size)
    def kernel(x):
        for _ in range(2):
            value = x[sl.group_id(0), sl.local_id(0)]
            x[sl.group_id(0), sl.local_id(0)] = sl.workgroup_scan(value) - sl.workgroup_reduce(value, "add")

    x = expected = np.random.default_rng(0).integers(-9, 9, (3, size), np.int32)
    for _ in range(2):
        expected = expected.cumsum(axis=1) - expected.sum(axis=1, keepdims=True)
    assert np.array_equal(kernel.check(x, groups=3)["x"], expected)


def test_a_cooperative_matrix():
    @sk.kernel(workgroup_size=32)
    def kernel(a, b, out):
        row, column = 8 * sl.group_id(1), 8 * sl.group_id(0)
        total = sl.cooperative_matrix((8, 8), precision="float16")
        for k in range(0, a.shape[1], 8):
            total.add_product(a, (row, k), b, (k, column), 8)
        total.store(out, (row, column))

    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32) for shape in ((13, 19), (19, 11)))
    assert np.array_equal(kernel.check(a, b, np.zeros((13, 11), np.float32), groups=(2, 2))["out"], a @ b)


def test_the_loop_that_stands_for_a_float_atomic_loses_nothing_and_has_no_race():
    @sk.kernel
    def kernel(totals):
        sl.atomic_add(totals, sl.global_id(0) % 3, 0.5)

    lowered = kernel.lower_launch([np.zeros(3, np.float32)])
    *_, (_, final) = stages(lowered.function, Options(reports_faults=False), named_target("vulkan1.1"))
    assert any(op.definition is COMPARE_EXCHANGE for op in final.body.walk())
    assert Checker(final, (6, 1, 1)).run(lowered.flat)[0].tolist() == [64, 64, 64]


def test_invocations_may_write_different_fields_of_one_struct():
    @sk.kernel(workgroup_size=4)
    def kernel(records):
        i = sl.global_id(0)
        if i % 2:
            records[i // 2].mass = 1.5
        else:
            records[i // 2].id = i

    found = kernel.check(np.zeros(2, [("id", np.int32), ("mass", np.float32)]), groups=1)["records"]
    assert found.tolist() == [(0, 1.5), (2, 1.5)]


@pytest.mark.device
def test_subgroups_act_as_on_the_driver():
    @sk.kernel(workgroup_size=64)
    def kernel(x, out):
        i = sl.global_id(0)
        if x[i] % 4:
            out[0, i] = sl.subgroup_add(x[i])
            out[1, i] = sl.subgroup_scan(x[i], "max", exclusive=True)
            out[2, i] = int(sl.subgroup_ballot(x[i] > 0)[0])
            out[3, i] = sl.subgroup_shuffle(x[i], sl.subgroup_lane() + 1)
            out[4, i] = 1000 * sl.subgroup_id() + 10 * sl.num_subgroups() + int(sl.subgroup_elect())
        out[5, i] = sl.subgroup_size()

    x, out = np.random.default_rng(0).integers(-99, 99, 128, np.int32), np.zeros((6, 128), np.int32)
    kernel(x, out, groups=2)
    assert np.array_equal(kernel.check(x, 0 * out, groups=2, subgroup_size=int(out[5, 0]))["out"], out)
