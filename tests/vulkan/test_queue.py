import gc
import threading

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
    context.free(b)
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


def test_a_long_chain_goes_round_the_ring(bench, context, arrays):
    count, before = (queue.RING + 2) * batch.MAX_COMMANDS, context.stats.submissions
    for n in range(count):
        bench.add(arrays[n % 2], arrays[1 - n % 2], 1)
        assert context._queue._submitted - context._queue._retired <= queue.RING
    assert (context.stats.dispatches, context.stats.submissions - before) == (count, queue.RING + 2)
    assert bench.read(arrays[0]) == [count] * 4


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
            context.free(current)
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
        context.free(allocation)
        del pipeline
        gc.collect()
    assert context.allocate(16) is allocation
    assert len(context._pipelines.dropped) == 1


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
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=r"is lost.*VK_ERROR_DEVICE_LOST"):
        patch.setattr(vk, name, lost)
        context.synchronize()
    for use in (
        context.synchronize,
        bench.pipeline,
        lambda: context.allocate(1000),
        lambda: context.upload(arrays[0], 0, b"1234"),
        lambda: context.fill(arrays[0], 0, 4, 0),
        lambda: context.copy(arrays[0], 0, arrays[1], 0, 4),
        lambda: bench.add(arrays[0], arrays[1], 1),
        lambda: bench.read(arrays[0]),
    ):
        with pytest.raises(DeviceError, match="is lost"):
            use()
