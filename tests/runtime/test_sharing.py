import weakref

import numpy as np
import pytest

import spvkit as sk
from spvkit.runtime.sharing import adopt, lend
from spvkit.tensor.layout import contiguous
from spvkit.vulkan.binding import vk

pytestmark = pytest.mark.device


@pytest.fixture
def device(open_device, monkeypatch):
    monkeypatch.delenv("SPVKIT_FORCE_STAGING", raising=False)
    device = open_device()
    if device.kind != "software":
        pytest.skip("a GPU need not share memory with the host")
    assert device.context.shares_host_memory
    return device


def aligned(nbytes, past_a_page=0):
    """Memory of sevens, and a part of it."""
    whole = np.full(nbytes + 3 * 4096, 7, np.uint8)
    start = -whole.ctypes.data % 4096 + 4096 + past_a_page
    return whole, whole[start : start + nbytes]


def adopted(device, host):
    storage, start = adopt(device, host.ctypes.data, host.nbytes, host)
    return sk.Array(storage, getattr(sk, host.dtype.name), contiguous(host.shape).shifted(start // host.itemsize))


def test_lent_memory_is_the_arrays_own_and_needs_no_wait(device):
    x = sk.arange(100, dtype=sk.int32, device=device) + 1
    host = lend(x.storage).view(np.int32)
    assert host.tolist() == list(range(1, 101))
    x *= 2
    assert host[99] == 200
    before = x + 0
    host[:] = 5
    assert (int(before[99]), int(x[99])) == (200, 5)


def test_lent_memory_outlives_its_array_and_then_launches_are_batched_again(device):
    host = lend(sk.full(100, 3, sk.int32, device=device).storage).view(np.int32)[10:]
    others = [sk.full(100, 4, sk.int32, device=device) for _ in range(3)]
    assert int(others[0][0]) == 4 and (host == 3).all()
    del host
    before = device.context.stats.submissions
    sk.zeros(100, device=device)
    assert device.context.stats.submissions == before and not device.context._host.shared


@pytest.mark.parametrize(("dtype", "count"), [("uint8", 1), ("uint8", 4099), ("int16", 7), ("float32", 1025)])
@pytest.mark.parametrize("past_a_page", [0, 3840])
def test_adopted_memory_is_used_in_place_and_its_neighbours_are_not(device, dtype, count, past_a_page):
    whole, part = aligned(count * np.dtype(dtype).itemsize, past_a_page)
    host = part.view(dtype)
    x = adopted(device, host)
    host[:] = 1
    x += x
    assert (host == 2).all()
    x[...] = 0
    assert not host.any() and np.count_nonzero(whole == 7) == whole.size - part.size


def test_the_owner_lives_just_as_long_as_the_storage(device):
    _, host = aligned(64)
    x, owner = adopted(device, host), weakref.ref(host)
    del host
    assert owner() is not None and int(sk.max(x)) == 7
    del x
    assert owner() is None


def test_no_byte_belongs_to_two_storages(device):
    x = sk.arange(256, dtype=sk.int32, device=device)
    lent = lend(x.storage).view(np.int32)
    again = adopted(device, lent[3:9])
    assert again.storage is x.storage and again.tolist() == list(range(3, 9))
    _, host = aligned(1024)
    first = adopted(device, host[:512])
    assert adopt(device, host.ctypes.data + 256, 512, host) is None
    assert adopted(device, host[512:]).storage is not first.storage


def test_what_cannot_be_shared_is_refused(device, open_device, monkeypatch):
    _, host = aligned(64)
    assert adopt(device, host.ctypes.data + 4, 16, host) is None
    assert adopt(device, host.ctypes.data, 0, host) is None
    discrete = open_device(kind="discrete")
    assert adopt(discrete, host.ctypes.data, 64, host) is None
    assert lend(sk.zeros(4, device=discrete).storage) is None
    monkeypatch.setattr(vk, "vkAllocateMemory", lambda *_: vk.VK_ERROR_INVALID_EXTERNAL_HANDLE)
    assert adopt(device, host.ctypes.data, 64, host) is None


def test_lent_memory_can_be_read_after_the_device_is_closed(device):
    host = lend(sk.full(1 << 23, 3, sk.int32, device=device).storage).view(np.int32)
    device.context.close()
    assert host[-1] == 3
