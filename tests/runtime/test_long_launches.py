"""A launch that would outlast a GPU's watchdog runs in pieces, and no kernel can tell."""

import itertools

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.vulkan import batch
from spvkit.vulkan.binding import vk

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


@sk.kernel
def count_up(out: sl.Buffer[sk.int32], n: int):
    i = 0
    while i < n:
        i += 1 + out[sl.global_id(0)] // n
    out[sl.global_id(0)] = i


def submissions(device, action):
    device.synchronize()
    before = device.context.stats.submissions
    action()
    device.synchronize()
    return device.context.stats.submissions - before


@pytest.mark.device
@pytest.mark.parametrize("how", ["directly", "under jit", "as a module"])
def test_what_was_learned_of_a_short_loop_is_not_trusted_for_a_long_one(open_device, how):
    device = open_device()
    out = sk.zeros(64 * 16 * device.context._queue._least_piece, sk.int32, device=device)
    kernel = count_up.compile().kernel() if how == "as a module" else count_up

    def launch(out, n):
        kernel(out, n=n, threads=len(out))

    call = sk.jit(launch) if how == "under jit" else launch
    counts = [submissions(device, lambda n=n: call(out, n)) for n in (8, 9, 10, 11, 12, 13, 14, 15, 200)]
    assert min(counts) == 1 and counts[-1] > 4 and int(out.min()) == 200


@pytest.mark.device
def test_launches_that_turn_out_short_share_submissions(open_device):
    device = open_device()
    out = sk.zeros(1024, sk.int32, device=device)
    counts = [submissions(device, lambda: [count_up(out, 3, threads=1024) for _ in range(100)]) for _ in range(4)]
    assert min(counts) < 30


@pytest.mark.device
def test_a_launch_that_ctrl_c_cuts_short_is_finished_before_its_arrays_are_used(device, monkeypatch):
    out, calls = sk.zeros(4 * np.prod(GROUPS), sk.int32, device=device), itertools.count()
    wait = vk.vkWaitForFences

    def interrupted(*arguments):
        if next(calls) in (3, 9):
            raise KeyboardInterrupt
        return wait(*arguments)

    device.synchronize()
    monkeypatch.setattr(vk, "vkWaitForFences", interrupted)
    for action in (lambda: count_visits(out, 0, 1, groups=GROUPS), lambda: np.asarray(out)):
        with pytest.raises(KeyboardInterrupt):
            action()
    assert (np.asarray(out) == 1).all()
