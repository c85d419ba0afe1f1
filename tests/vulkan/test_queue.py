import gc
import itertools
import math
import threading

import numpy as np
import pytest

from spvkit.base.errors import DeviceError
from spvkit.vulkan import batch, descriptors, queue
from spvkit.vulkan.binding import vk

pytestmark = pytest.mark.device


@pytest.fixture
def arrays(bench):
    """Four arrays, holding all 0, 10, 20 and 30, with nothing in flight."""
    made = [bench.array([10 * n] * 4) for n in range(4)]
    bench.context.synchronize()
    return made


@pytest.mark.parametrize(
    ("second", "barriers", "result"),
    [
        pytest.param((2, 3), 0, [0, 1, 20, 22], id="apart"),
        pytest.param((0, 2), 0, [0, 1, 2, 30], id="read after read"),
        pytest.param((1, 2), 1, [0, 1, 3, 30], id="read after write"),
        pytest.param((2, 0), 1, [22, 1, 20, 30], id="write after read"),
        pytest.param((2, 1), 1, [0, 22, 20, 30], id="write after write"),
    ],
)
def test_a_barrier_stands_only_at_a_hazard(bench, arrays, second, barriers, result):
    bench.add(arrays[0], arrays[1], 1)
    bench.add(arrays[second[0]], arrays[second[1]], 2)
    assert bench.context.stats.barriers == barriers
    assert [bench.read(array)[0] for array in arrays] == result


def test_one_array_may_be_both_source_and_target(bench, arrays):
    bench.add(arrays[1], arrays[1], 5)
    assert bench.context.stats.barriers == 0
    assert bench.read(arrays[1]) == [15] * 4


@pytest.mark.parametrize("through_the_block", [False, True])
def test_hazards_outlive_recycling(bench, context, arrays, through_the_block):
    a, b, c, _ = arrays
    bench.add(b, a, 1)
    b.free()
    if through_the_block:
        context._heap._release_spares(0)
    again = context.allocate(16)
    assert (again.offset, again is b) == (b.offset, not through_the_block)
    bench.add(c, again, 1)
    assert context.stats.barriers == 1
    assert (bench.read(a), bench.read(again)) == ([11] * 4, [21] * 4)


def test_launches_are_batched_until_worth_starting(bench, context, arrays):
    before = context.stats.submissions
    for _ in range(10):
        bench.add(arrays[0], arrays[0], 1)
    assert context.stats.submissions == before
    bench.add(arrays[0], arrays[0], 1, work=1 << 40)
    assert context.stats.submissions == before + 1
    bench.add(arrays[0], arrays[1], 1)
    assert bench.read(arrays[1]) == [12] * 4


def test_an_idle_device_is_started_sooner_than_a_busy_one(bench, context, arrays):
    counts, before = [], context.stats.submissions
    for _ in range(2 * batch.MAX_COMMANDS):
        bench.add(arrays[0], arrays[0], 1)
        counts.append(context.stats.submissions - before)
    assert counts.count(0) < batch.MAX_COMMANDS / 2 < counts.count(1)


def test_a_long_chain_goes_round_the_ring(bench, context, arrays):
    count, before = (queue.RING + 2) * batch.MAX_COMMANDS, context.stats.submissions
    for n in range(count):
        bench.add(arrays[n % 2], arrays[1 - n % 2], 1)
        assert context._queue._submitted - context._queue._retired <= queue.RING
    assert (context.stats.dispatches, context.stats.submissions - before) == (count, queue.RING + 2)
    assert bench.read(arrays[0]) == [count] * 4


@pytest.fixture
def slow_device(context, monkeypatch):
    """Gives the clock to a device on which each workgroup takes so long, and to a host that takes no time.

    The list gets the workgroups of each submission.
    """

    def install(seconds_each):
        clock, ends, sizes, recorded = [queue.perf_counter()], {}, [], [0]
        real_submit, real_wait = vk.vkQueueSubmit, vk.vkWaitForFences

        def counted(dispatch):
            def record(*arguments):
                recorded[0] += math.prod(arguments[-3:])
                dispatch(*arguments)

            return record

        def submit(handle, count, info, fence):
            sizes.append(recorded.pop())
            recorded.append(0)
            ends[fence] = max([clock[0], *ends.values()]) + sizes[-1] * seconds_each
            return real_submit(handle, count, info, fence)

        def wait(device, count, fences, all, timeout_ns):
            clock[0] = max(clock[0], min(clock[0] + 1e-5 + timeout_ns / 1e9, ends[fences[0]]))
            return vk.VK_TIMEOUT if clock[0] < ends[fences[0]] else real_wait(device, count, fences, all, 2**63)

        monkeypatch.setattr(queue, "perf_counter", lambda: clock[0])
        monkeypatch.setattr(vk, "vkQueueSubmit", submit)
        monkeypatch.setattr(vk, "vkWaitForFences", wait)
        monkeypatch.setattr(vk, "vkCmdDispatchBase", counted(vk.vkCmdDispatchBase))
        monkeypatch.setattr(context._queue, "_dispatch", counted(vk.vkCmdDispatch))
        return sizes

    return install


@pytest.mark.parametrize("seconds", [0.01, 0.4, 3, 60])
def test_a_long_launch_is_divided_into_few_submissions_that_stay_short(bench, context, slow_device, seconds):
    count = 60_000
    array, least = bench.array([0] * count), context._queue._least_piece
    context.synchronize()
    # The work is what the slowest device does in that time, and this one is a hundred times as fast.
    work = int(100 * bench.adder.pace.capacity * seconds / batch.AIM_SECONDS)
    sizes = slow_device(seconds / count)
    for launches in (1, 2, 3):
        sizes.clear()
        bench.add(array, array, 1, count, work)
        assert bench.read(array, count) == [launches] * count
        assert max(sizes) <= max(1.01 * batch.AIM_SECONDS * count / seconds, least)
    assert np.count_nonzero(sizes) <= 1 + 2 * seconds / batch.AIM_SECONDS


def test_boxes_cover_a_grid_once():
    for groups, most in itertools.product([(7, 1, 1), (5, 3, 4), (1, 1, 9), (2, 6, 1)], [1, 2, 5, 11, 16, 31, 99]):
        covered, done = np.zeros(groups, int), 0
        while done < covered.size:
            corner, size = batch.box(groups, done, most)
            covered[tuple(slice(first, first + length) for first, length in zip(corner, size, strict=True))] += 1
            assert 0 < math.prod(size) <= most
            done += math.prod(size)
        assert done == covered.size and (covered == 1).all()


def test_a_long_transfer_is_divided(bench, context, monkeypatch):
    monkeypatch.setattr(queue, "_LONGEST_TRANSFER", 64)
    source, target = bench.array(range(100)), bench.array([0] * 100)
    context.copy(source, 8, target, 4, 300)
    context.fill(source, 4, 200, 7)
    assert bench.read(target, 77) == [0, *range(2, 77), 0] and bench.read(source, 52) == [0, *[7] * 50, 51]


@pytest.mark.parametrize("seconds_each", [0.0001, 0.01, 0.3])
def test_submissions_stay_short_whatever_a_kernel_takes(bench, arrays, slow_device, seconds_each):
    sizes = slow_device(seconds_each / 4)
    pipeline = bench.pipeline(guesses_work=True)
    for _ in range(1500):
        bench.add(arrays[0], arrays[0], 1, pipeline=pipeline)
    assert bench.read(arrays[0]) == [1500] * 4
    fitting = min(max(batch.AIM_SECONDS / seconds_each, 1), batch.MAX_COMMANDS)
    assert fitting / 2 <= max(sizes) / 4 <= fitting + 1


def test_the_descriptor_cache_is_bounded(bench, context, monkeypatch):
    monkeypatch.setattr(descriptors, "POOL_SETS", 4)
    monkeypatch.setattr(descriptors, "MAX_POOLS", 2)
    chain = [bench.array([0] * 4) for _ in range(51)]
    for n in [*range(50), *range(50)]:
        bench.add(chain[n], chain[n + 1], 1)
        assert len(context._descriptors.cached) <= 8
    assert bench.read(chain[-1]) == [50] * 4


def test_threads_share_a_context(bench, context):
    results = {}

    def count_up(step):
        current = bench.array([0] * 4)
        for _ in range(100):
            following = context.allocate(16)
            bench.add(current, following, step)
            current.free()
            current = following
        results[step] = bench.read(current)

    threads = [threading.Thread(target=count_up, args=(step,)) for step in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {step: [100 * step] * 4 for step in range(8)}


def test_finalizers_may_fire_inside_the_lock(bench, context):
    allocation, pipeline = context.allocate(16), bench.pipeline()
    with context._lock:
        allocation.free()
        del pipeline
        gc.collect()
    assert context.allocate(16) is allocation
    assert len(context._pipelines.dropped) == 1


@pytest.mark.parametrize("is_bound_already", [False, True])
def test_a_finalizer_that_uses_the_device_inside_the_lock_is_refused(bench, context, arrays, is_bound_already):
    real, problems = context._queue._dispatch, []

    class Reader:
        def __del__(self):
            for use in (lambda: bench.read(arrays[0]), lambda: bench.add(arrays[0], arrays[1], 1)):
                try:
                    use()
                except DeviceError as error:
                    problems.append(error.message)

    def dispatch_with_a_finalizer(*arguments):
        Reader()
        real(*arguments)

    if is_bound_already:
        bench.add(arrays[0], arrays[1], 1)
    context._queue._dispatch = dispatch_with_a_finalizer
    bench.add(arrays[0], arrays[1], 7)
    assert len(problems) == 2 and all("a finalizer or a signal handler" in problem for problem in problems)
    assert bench.read(arrays[1]) == [7] * 4


@pytest.mark.parametrize(
    "name",
    ["vkResetCommandPool", "vkBeginCommandBuffer", "vkEndCommandBuffer", "vkQueueSubmit", "vkWaitForFences"],
)
def test_ctrl_c_after_a_driver_call_leaves_the_queue_whole(bench, context, arrays, monkeypatch, name):
    real = getattr(vk, name)

    def interrupted(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(vk, name, interrupted)
        bench.add(arrays[0], arrays[1], 1)
        context.synchronize()
    bench.add(arrays[2], arrays[3], 1)
    assert bench.read(arrays[3]) == [21] * 4


@pytest.mark.parametrize("name", ["vkQueueSubmit", "vkWaitForFences"])
def test_a_lost_device_fails_every_later_use(bench, context, arrays, monkeypatch, name):
    real = getattr(vk, name)

    def lost(*arguments):
        real(*arguments)
        vk.vkDeviceWaitIdle(context._device.handle)
        return vk.VK_ERROR_DEVICE_LOST

    bench.add(arrays[0], arrays[1], 1)
    arrays[2].free()
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=r"is lost.*VK_ERROR_DEVICE_LOST"):
        patch.setattr(vk, name, lost)
        context.synchronize()
    for use in (
        context.synchronize,
        bench.pipeline,
        lambda: context.allocate(1000),
        lambda: context.allocate(16),
        lambda: context.upload(arrays[0], 0, b"1234"),
        lambda: context.fill(arrays[0], 0, 4, 0),
        lambda: context.copy(arrays[0], 0, arrays[1], 0, 4),
        lambda: bench.add(arrays[0], arrays[1], 1),
        lambda: bench.read(arrays[0]),
    ):
        with pytest.raises(DeviceError, match="is lost"):
            use()
