import numpy as np
import pytest

from spvkit.base.errors import DeviceError
from spvkit.vulkan import heap, queue, transfers
from spvkit.vulkan.binding import vk

pytestmark = pytest.mark.device


def contents(context, allocation, nbytes):
    out = bytearray(nbytes)
    context.download(allocation, 0, out)
    return bytes(out)


@pytest.mark.parametrize("nbytes", [0, 1, 7, 1024, 1025, 20_001])
@pytest.mark.parametrize("busy", [False, True])
def test_round_trip_through_many_chunks(context, monkeypatch, nbytes, busy):
    monkeypatch.setattr(transfers, "CHUNK_BYTES", 1024)
    data, out = np.random.default_rng(0).bytes(nbytes), bytearray(nbytes)
    allocation = context.allocate(nbytes + 3)
    if busy:
        context.fill(allocation, 0, allocation.nbytes, 0)
    context.upload(allocation, 3, data)
    context.download(allocation, 3, out)
    assert out == data


@pytest.mark.parametrize("data", [np.array(2.5, "f4"), np.ones((0, 3)), np.eye(3, dtype=bool), np.eye(2, dtype="i2")])
def test_any_contiguous_array_will_do(context, data):
    allocation, out = context.allocate(data.nbytes), np.zeros_like(data)
    context.upload(allocation, 0, data)
    context.download(allocation, 0, out)
    np.testing.assert_array_equal(out, data)


def test_an_upload_comes_after_earlier_work_and_keeps_no_hold_on_its_data(bench, context):
    source, data = bench.array([1] * 4), np.zeros(4, np.uint32)
    results = [context.allocate(16) for _ in range(3)]
    for result in results:
        bench.add(source, result, 0)
        data += 10
        context.upload(source, 0, data)
    data[:] = 0
    assert context.stats.submissions == 0
    assert [bench.read(array)[0] for array in (*results, source)] == [1, 10, 20, 30]


def test_an_upload_to_recycled_memory_spares_work_in_flight(bench, context):
    source, result = bench.array([1] * 4), context.allocate(16)
    bench.add(source, result, 0)
    source.free()
    assert bench.array([2] * 4) is source
    assert (bench.read(result), bench.read(source)) == ([1] * 4, [2] * 4)


def test_a_discrete_gpus_scalars_are_read_without_a_submission_while_their_block_has_room(discrete, monkeypatch):
    monkeypatch.setattr(heap, "_SCALAR_BLOCK", 4096)
    context, source = discrete.context, discrete.array([1] * 4)
    results = [context.allocate(16) for _ in range(16)]
    for k, result in enumerate(results):
        discrete.add(source, result, k)
    context.synchronize()
    before = context.stats.submissions
    assert [discrete.read(result)[0] for result in results[:-1]] == list(range(1, 16))
    assert context.stats.submissions == before
    assert discrete.read(results[-1]) == [16] * 4 and context.stats.submissions == before + 1


def test_fill_at_every_alignment(context):
    allocation = context.allocate(12)
    for offset in range(5):
        for end in range(offset, 13):
            context.upload(allocation, 0, b"." * 12)
            context.fill(allocation, offset, end - offset, int.from_bytes(b"abcd", "little"))
            assert contents(context, allocation, 12) == b"." * offset + b"abcdabcdabcd"[offset:end] + b"." * (12 - end)


@pytest.mark.parametrize(("start", "to", "nbytes"), [(0, 5, 3), (1, 3, 6), (3, 1, 6), (2, 2, 4), (1, 2, 0)])
def test_copy_within_one_allocation(context, start, to, nbytes):
    expected, allocation = bytearray(b"0123456789"), context.allocate(10)
    context.upload(allocation, 0, expected)
    context.copy(allocation, start, allocation, to, nbytes)
    expected[to : to + nbytes] = expected[start : start + nbytes]
    assert contents(context, allocation, 10) == expected


def test_no_transfer_reaches_a_neighbour(context):
    small, large = context.allocate(256), context.allocate(512)
    for transfer in (
        lambda: context.upload(small, 1, bytes(256)),
        lambda: context.download(small, 0, bytearray(257)),
        lambda: context.fill(small, -4, 8, 0),
        lambda: context.copy(large, 0, small, 0, 512),
        lambda: context.copy(small, 0, large, 0, 512),
    ):
        with pytest.raises(DeviceError, match="outside an allocation of 256"):
            transfer()


def test_uploads_do_not_wait_for_other_work(bench, context, monkeypatch):
    monkeypatch.setattr(transfers, "CHUNK_BYTES", 1024)
    data, busy, target = np.arange(10_000, dtype=np.uint32), bench.array([0] * 4), context.allocate(40_000)
    context.synchronize()
    blocks = context._device.live_blocks

    def never_done(device, count, fences, all, timeout_ns):
        assert not timeout_ns, "the host waits"
        return vk.VK_TIMEOUT

    with monkeypatch.context() as patch:
        patch.setattr(vk, "vkWaitForFences", never_done)
        context.fill(target, 0, 4, 0)
        for _ in range(queue.RING):
            bench.add(busy, busy, 1)
            context._queue.submit()
        context.upload(target, 0, data)
    assert bench.read(target, len(data)) == data.tolist() and bench.read(busy) == [queue.RING] * 4
    assert context._device.live_blocks <= blocks + 5
