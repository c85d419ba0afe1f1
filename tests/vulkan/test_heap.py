import itertools
import random

import pytest

from spvkit.base.errors import DeviceError
from spvkit.vulkan import memory
from spvkit.vulkan.binding import vk
from spvkit.vulkan.heap import size_class
from spvkit.vulkan.memory import DEVICE_LOCAL, HOST_CACHED, HOST_COHERENT, HOST_VISIBLE

MIB = 1 << 20
MAPPED = HOST_VISIBLE | HOST_COHERENT
DISCRETE_TYPES = [0, DEVICE_LOCAL | 0x20, DEVICE_LOCAL, MAPPED, MAPPED | HOST_CACHED, DEVICE_LOCAL | MAPPED]
NEVER_BOTH_CACHED_AND_COHERENT = [DEVICE_LOCAL | HOST_VISIBLE | HOST_CACHED, DEVICE_LOCAL | MAPPED]


@pytest.mark.parametrize(
    ("types", "allowed", "use", "number"),
    [
        (DISCRETE_TYPES, ~0, memory.PRIVATE, 2),
        (DISCRETE_TYPES, ~4, memory.PRIVATE, 5),
        (DISCRETE_TYPES, ~0, memory.UPLOAD, 3),
        (DISCRETE_TYPES, ~0, memory.READBACK, 4),
        (NEVER_BOTH_CACHED_AND_COHERENT, ~0, memory.UNIFIED, 1),
        (NEVER_BOTH_CACHED_AND_COHERENT, ~0, memory.READBACK, 1),
    ],
)
def test_memory_types(types, allowed, use, number):
    assert memory.pick_type(types, allowed, use) == number


def test_size_classes_are_aligned_stable_and_tight():
    for nbytes in [*range(5000), *(2**power + step for power in range(12, 40) for step in (-1, 0, 1))]:
        size = size_class(nbytes)
        assert size % 256 == 0 and size_class(size) == size
        assert max(nbytes, 16) <= size <= max(nbytes + 256, nbytes * 1.125)


@pytest.mark.device
def test_a_freed_allocation_comes_back(context):
    first = context.allocate(1000)
    first.free()
    assert context.allocate(1010) is first
    assert context.allocate(1010) is not first


@pytest.mark.device
def test_many_arrays_share_few_blocks(context):
    arrays = [context.allocate(1000) for _ in range(20_000)]
    assert len({(array.block, array.offset) for array in arrays}) == 20_000
    assert context.stats.device_allocations <= 5


@pytest.mark.device
def test_live_allocations_never_overlap_and_holes_join_again(context):
    rng, live, heap = random.Random(0), [], context._heap
    heap.spare_limit = MIB
    for _ in range(3000):
        if live and rng.random() < 0.45:
            live.pop(rng.randrange(len(live))).free()
        else:
            live.append(context.allocate(int(2 ** rng.uniform(0, 19))))
    live.sort(key=lambda array: (id(array.block), array.offset))
    for before, after in itertools.pairwise(live):
        assert before.block is not after.block or before.offset + before.nbytes <= after.offset
    for array in live:
        assert array.offset % context.target.binding_alignment == 0
        assert array.offset + array.nbytes <= array.block.nbytes
        array.free()
    heap.spare_limit = 0
    context.synchronize()
    assert heap.reserved_bytes == 0


@pytest.mark.device
def test_spare_memory_is_bounded_and_outlives_work_in_flight(bench, context):
    context._heap.spare_limit = 40 * MIB
    total = bench.array([0] * 4)
    for size in range(20, 60, 4):
        big = context.allocate(size * MIB)
        bench.add(total, big, 1)
        bench.add(big, total, 0)
        big.free()
        assert context._heap.reserved_bytes <= (4 + 40 + size) * MIB
    assert bench.read(total) == [10] * 4


@pytest.mark.device
def test_out_of_memory_frees_spares_then_reports_sizes(bench, context, monkeypatch):
    kept = bench.array([1, 2, 3, 4])
    real = vk.vkAllocateMemory

    def with_64_mib(device, info, *rest):
        fits = context._heap.reserved_bytes + info.allocationSize <= 64 * MIB
        return real(device, info, *rest) if fits else vk.VK_ERROR_OUT_OF_DEVICE_MEMORY

    monkeypatch.setattr(vk, "vkAllocateMemory", with_64_mib)
    context.allocate(40 * MIB).free()
    assert context.allocate(32 * MIB).nbytes == 32 * MIB
    with pytest.raises(DeviceError, match=r"out of memory .* 33,554,432 bytes were asked for, with 37,748,736 of"):
        context.allocate(32 * MIB)
    assert bench.read(kept) == [1, 2, 3, 4]


@pytest.mark.device
@pytest.mark.parametrize(
    "name",
    [
        *("vkCreateBuffer", "vkAllocateMemory", "vkBindBufferMemory", "vkMapMemory"),
        *("vkCreateShaderModule", "vkCreateComputePipelines", "vkCreateDescriptorPool", "vkAllocateDescriptorSets"),
        *("vkResetCommandPool", "vkBeginCommandBuffer"),
    ],
)
@pytest.mark.parametrize("cured", [True, False], ids=["until spares are freed", "for good"])
def test_any_call_may_run_out_of_memory(bench, context, monkeypatch, name, cured):
    kept = context.allocate(16)
    context.allocate(20 * MIB).free()
    real, refusals = getattr(vk, name), []

    def short_of_memory(*arguments):
        if cured and not context._heap._freed[20 * MIB]:
            return real(*arguments)
        refusals.append(name)
        return vk.VK_ERROR_OUT_OF_DEVICE_MEMORY

    def job():
        context.upload(kept, 0, bytes(16))
        large = context.allocate(17 * MIB)
        bench.add(kept, large, 5, pipeline=bench.pipeline())
        return bench.read(large)

    with monkeypatch.context() as patch:
        patch.setattr(vk, name, short_of_memory)
        if cured:
            assert job() == [5] * 4 and refusals
        else:
            with pytest.raises(MemoryError, match="out of memory on"):
                job()
    assert job() == [5] * 4


@pytest.mark.device
def test_the_count_of_blocks_is_kept_to_though_the_driver_would_allow_more(context):
    context._device.limits.maxMemoryAllocationCount = 2
    first, _ = context.allocate(17 * MIB), context.allocate(17 * MIB)
    with pytest.raises(DeviceError, match="out of memory"):
        context.allocate(20 * MIB)
    first.free()
    assert context.allocate(20 * MIB).nbytes == 20 * MIB


@pytest.mark.device
def test_an_impossible_size_is_refused(context):
    with pytest.raises(DeviceError, match=r"cannot allocate 1,125,899,906,842,624 bytes: .* has "):
        context.allocate(1 << 50)


@pytest.mark.device
def test_arrays_go_on_to_the_next_heap_and_are_moved_there_by_staging(bench, context):
    first = context._heap._types[0]._replace(heap_bytes=64 * MIB)
    context._heap._types = [first, first._replace(heap=first.heap + 1, mapped=False)]
    kept, overflow = context.allocate(40 * MIB), context.allocate(40 * MIB)
    assert (kept.block.heap, overflow.block.heap) == (first.heap, first.heap + 1)
    bench.add(bench.array([1, 2, 3, 4]), overflow, 10)
    assert bench.read(overflow) == [11, 12, 13, 14] and context.lend(overflow) is None
