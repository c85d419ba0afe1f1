"""A launch that would outlast a GPU's watchdog runs in pieces, and no kernel can tell."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.compiler.work import WorkEstimate
from spvkit.vulkan import batch

GROUPS = 37, 5, 3


@sk.kernel(workgroup_size=(2, 2))
def count_visits(out: sl.Buffer[sk.int32], first: int, stop: int):
    at = (sl.group_id(2) * sl.num_groups(1) * 2 + sl.global_id(1)) * sl.num_groups(0) * 2 + sl.global_id(0)
    for _ in range(first, stop):
        out[at] += 1


@pytest.fixture
def device(open_device, monkeypatch):
    """It is taken to be so slow that every launch goes in the smallest pieces."""
    expect = batch.Pace.expect
    monkeypatch.setattr(batch.Pace, "expect", lambda self, capacity: expect(self, 0.01))
    opened = open_device()
    monkeypatch.setattr(opened.context._queue, "_least_piece", 8)
    return opened


@pytest.mark.device
@pytest.mark.parametrize("how", ["directly", "under jit", "in a profile"])
def test_a_kernel_sees_the_whole_grid(device, how):
    out = sk.zeros(4 * np.prod(GROUPS), sk.int32, device=device)
    before, launch = device.context.stats.submissions, lambda out: count_visits(out, 2, 5, groups=GROUPS)
    if how == "in a profile":
        with sk.profile() as profile:
            launch(out)
            device.synchronize()
        assert [each.groups for each in profile.launches] == [GROUPS] and profile.launches[0].seconds > 0
    else:
        (sk.jit(launch) if how == "under jit" else launch)(out)
    assert (np.asarray(out) == 3).all() and device.context.stats.submissions - before > np.prod(GROUPS) // 8


@pytest.mark.device
def test_a_module_that_reads_the_grids_size_is_left_whole(device):
    out = sk.zeros(4 * np.prod(GROUPS), sk.int32, device=device)
    count_visits.compile().kernel()(out, first=0, stop=1, groups=GROUPS)
    assert (np.asarray(out) == 1).all()


@pytest.mark.device
@pytest.mark.parametrize("schedule", ["software", "gpu"])
def test_tensor_code(device, schedule):
    a = np.random.default_rng(0).integers(-4, 4, (3, 200, 200)).astype(np.float32)
    found = sk.jit(lambda a: sk.sum(a @ a.mT, axis=1), schedule=schedule)(sk.asarray(a, device=device))
    np.testing.assert_array_equal(np.asarray(found), (a @ a.mT).sum(axis=1))


def test_the_estimate_of_work_follows_the_grid_and_the_loops():
    estimate = WorkEstimate(count_visits.lower())

    def work(groups, first, stop):
        return estimate.of(groups, dict(zip(estimate.parameters, (first, stop), strict=True)))

    assert work((20, 1, 1), 0, 1000) == 10 * work((2, 1, 1), 0, 1000)
    assert work(GROUPS, 5000, 1_005_000) == pytest.approx(1000 * work(GROUPS, 0, 1000), rel=0.05)
