"""Device memory: its types, blocks of it with one buffer each, and the allocations carved from them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import call
from struct import Struct as Packer
from typing import Any, NamedTuple, NoReturn, Protocol

from spvkit.base.errors import DeviceError
from spvkit.vulkan.binding import Handle, Struct, query, struct, vk
from spvkit.vulkan.device import Device, OutOfMemoryError

DEVICE_LOCAL, HOST_VISIBLE, HOST_COHERENT, HOST_CACHED = 1, 2, 4, 8
_ORDINARY = DEVICE_LOCAL | HOST_VISIBLE | HOST_COHERENT | HOST_CACHED
# Vulkan promises every buffer a coherent type. spvkit maps no other, so no range ever needs a flush.
_MAPPED = HOST_VISIBLE | HOST_COHERENT

# Each use lists the flags that it wants, best first; the last entry is always on offer.
PRIVATE = (DEVICE_LOCAL,)
UNIFIED = (_MAPPED | HOST_CACHED | DEVICE_LOCAL, _MAPPED | HOST_CACHED, _MAPPED | DEVICE_LOCAL, _MAPPED)
_ANY = (DEVICE_LOCAL, 0)
_MAPPED_ON_DEVICE = (_MAPPED | DEVICE_LOCAL,)
UPLOAD = (_MAPPED,)
READBACK = (_MAPPED | HOST_CACHED, _MAPPED)

_LOCATION = Packer("<QI")


class MemoryType(NamedTuple):
    number: int
    heap: int
    heap_bytes: int
    mapped: bool


def pick_type(flags_of_types: Sequence[int], allowed: int, use: Sequence[int]) -> int:
    """Vulkan lists a type before those with more flags or less speed, so the first match is the best."""
    for wanted in use:
        for number, flags in enumerate(flags_of_types):
            if allowed >> number & 1 and flags & wanted == wanted and not flags & ~_ORDINARY:
                return number
    raise DeviceError("the driver offers no memory type that suits this use")


def memory_type(device: Device, use: Sequence[int], among: int = ~0) -> MemoryType:
    # Buffers of one usage all accept the same types, so a small one can answer for them.
    sample = _create_buffer(device, 256)
    allowed = query(vk.vkGetBufferMemoryRequirements, "VkMemoryRequirements", device.handle, sample).memoryTypeBits
    device.destroy("Buffer", sample)
    memory = query(vk.vkGetPhysicalDeviceMemoryProperties, "VkPhysicalDeviceMemoryProperties", device.adapter.handle)
    types = memory.memoryTypes[0 : memory.memoryTypeCount]
    number = pick_type([entry.propertyFlags for entry in types], allowed & among, use)
    heap = types[number].heapIndex
    return MemoryType(number, heap, memory.memoryHeaps[heap].size, bool(use[-1] & HOST_VISIBLE))


def array_types(device: Device, shares_host_memory: bool) -> list[MemoryType]:
    """Where arrays go, best first. An integrated GPU's heaps are all the same memory, so it has a type on each."""
    if not shares_host_memory:
        return [memory_type(device, PRIVATE)]
    found, among = [memory_type(device, UNIFIED)], ~0
    memory = query(vk.vkGetPhysicalDeviceMemoryProperties, "VkPhysicalDeviceMemoryProperties", device.adapter.handle)
    with contextlib.suppress(DeviceError):
        while True:
            heaps = (entry.heapIndex for entry in memory.memoryTypes[0 : memory.memoryTypeCount])
            among &= ~sum(1 << number for number, heap in enumerate(heaps) if heap == found[-1].heap)
            # The host reads uncached memory far more slowly than the device copies it out, so these are not mapped.
            found.append(memory_type(device, _ANY, among))
    return found


def mapped_device_type(device: Device) -> MemoryType | None:
    """A discrete GPU's own memory that the host reaches over the bus, if it has any."""
    try:
        return memory_type(device, _MAPPED_ON_DEVICE)
    except DeviceError:
        return None


def _create_buffer(device: Device, nbytes: int, imported: Struct = None) -> Handle:
    usage = (
        vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
        | vk.VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT * (not imported)
        | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
        | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
        | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        | vk.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT * device.has_addresses
    )
    external = struct("VkExternalMemoryBufferCreateInfo", handleTypes=imported.handleType) if imported else vk.ffi.NULL
    return device.create("Buffer", pNext=external, size=nbytes, usage=usage)


class Tracked(Protocol):
    """Memory whose accesses the queue orders: an allocation or an image."""

    used: int
    written: int


class Allocation:
    """A fixed range of a block. `used` and `written` are the queue's epochs of its last access and last write."""

    __slots__ = ("block", "free", "nbytes", "offset", "used", "written")
    free: Callable[[], None]
    """Set by the heap. It takes no lock and runs no Python, so it can be a finalizer."""

    def __init__(self, block: Block, offset: int, nbytes: int) -> None:
        self.block = block
        self.offset = offset
        self.nbytes = nbytes
        self.used = block.used
        self.written = block.written

    def require_range(self, offset: int, nbytes: int) -> None:
        """Allocations share a buffer, so no driver would notice a range that runs into a neighbour."""
        if offset < 0 or nbytes < 0 or offset + nbytes > self.nbytes:
            raise DeviceError(f"bytes {offset} to {offset + nbytes} are outside an allocation of {self.nbytes}")

    def location(self, offset: int) -> bytes:
        """For push constants: a device address, and the bytes from there to the end of the block."""
        start = self.offset + offset
        return _LOCATION.pack(self.block.device_address + start, min(self.block.nbytes - start, 2**31 - 1))

    def address(self, offset: int) -> Any:
        """A host pointer, for mapped memory only."""
        return self.block.pointer + (self.offset + offset)


class SplitAllocation:
    """More memory than a device allocates at once. Each part but the last has `part_bytes`, which is whole pages."""

    def __init__(self, parts: Sequence[Allocation], part_bytes: int) -> None:
        self.parts, self.part_bytes = parts, part_bytes
        self.nbytes = sum(part.nbytes for part in parts)
        # Like a part's, it runs no Python.
        self.free: Callable[[], object] = partial(list, map(call, [part.free for part in parts]))

    def require_range(self, offset: int, nbytes: int) -> NoReturn:
        raise DeviceError(
            f"an array of over {self.part_bytes:,} bytes lies in several allocations, so it has no one binding "
            "or address; pass a copy of a part of it"
        )

    @property
    def block(self) -> Block:
        self.require_range(0, self.nbytes)

    @property
    def used(self) -> int:
        return max(part.used for part in self.parts)

    @used.setter
    def used(self, epoch: int) -> None:
        for part in self.parts:
            part.used = epoch

    def pieces(self, offset: int, nbytes: int) -> Iterator[tuple[Allocation, int, int]]:
        """The range as a range of each part that it covers."""
        while nbytes > 0:
            number, within = divmod(offset, self.part_bytes)
            yield self.parts[number], within, (size := min(nbytes, self.part_bytes - within))
            offset, nbytes = offset + size, nbytes - size


class Block:
    """One VkDeviceMemory under one VkBuffer, and the holes left in it."""

    def __init__(self, device: Device, memory_type: MemoryType, nbytes: int, imported: Struct = None) -> None:
        """`imported` is the VkImportMemoryHostPointerInfoEXT of host memory to use in place."""
        self.nbytes = nbytes
        self.heap = memory_type.heap
        self.used = self.written = 0
        """The latest epochs of the allocations given back: whatever is carved next may lie where they lay."""
        self._hole_ends = {0: nbytes}
        self._hole_starts = {nbytes: 0}
        self._device = device
        self.pointer: Any = None
        self.device_address = 0
        self._memory = vk.ffi.NULL
        self._view = vk.ffi.new("VkBufferView*")
        self.buffer = _create_buffer(device, nbytes, imported)
        try:
            self._back(memory_type, imported)
        except BaseException:
            self.destroy()
            raise

    def _back(self, memory_type: MemoryType, imported: Struct) -> None:
        device = self._device
        needs = query(vk.vkGetBufferMemoryRequirements, "VkMemoryRequirements", device.handle, self.buffer)
        size = needs.size
        if imported and (size != self.nbytes or not needs.memoryTypeBits >> memory_type.number & 1):
            raise DeviceError("a buffer cannot lie in this host memory")
        # A driver need not notice that this limit is passed.
        if device.live_blocks >= device.limits.maxMemoryAllocationCount:
            raise OutOfMemoryError(f"{device.adapter.name} allows no more than {device.live_blocks:,} blocks of memory")
        more, has_address = imported or vk.ffi.NULL, device.has_addresses
        if has_address:
            more = struct("VkMemoryAllocateFlagsInfo", pNext=more, flags=vk.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        info = struct("VkMemoryAllocateInfo", pNext=more, allocationSize=size, memoryTypeIndex=memory_type.number)
        memory = vk.ffi.new("VkDeviceMemory*")
        device.check(vk.vkAllocateMemory(device.handle, info, vk.ffi.NULL, memory), f"allocate {size:,} bytes")
        self._memory = memory[0]
        device.live_blocks += 1
        device.stats.device_allocations += 1
        device.check(vk.vkBindBufferMemory(device.handle, self.buffer, self._memory, 0), "bind memory")
        if has_address:
            request = struct("VkBufferDeviceAddressInfo", buffer=self.buffer)
            self.device_address = vk.vkGetBufferDeviceAddress(device.handle, request)
        if imported:
            self.pointer = vk.ffi.cast("char*", imported.pHostPointer)
        elif memory_type.mapped:
            pointer = vk.ffi.new("void**")
            device.check(vk.vkMapMemory(device.handle, self._memory, 0, size, 0, pointer), "map memory")
            self.pointer = vk.ffi.cast("char*", pointer[0])

    def texel_view(self) -> Any:
        """A pointer to the view of all of it as words."""
        if not self._view[0]:
            self._view[0] = self._device.create(
                "BufferView", buffer=self.buffer, format=vk.VK_FORMAT_R32_UINT, range=self.nbytes
            )
        return self._view

    @property
    def is_empty(self) -> bool:
        return self._hole_ends.get(0) == self.nbytes

    def carve(self, nbytes: int) -> Allocation | None:
        """The start of a hole that is large enough, if there is one."""
        for start, end in reversed(self._hole_ends.items()):
            if end - start >= nbytes:
                del self._hole_ends[start], self._hole_starts[end]
                if end - start > nbytes:
                    self._add_hole(start + nbytes, end)
                return Allocation(self, start, nbytes)
        return None

    def give_back(self, allocation: Allocation) -> None:
        """Makes it a hole, joined with the holes on either side."""
        self.used = max(self.used, allocation.used)
        self.written = max(self.written, allocation.written)
        start, end = allocation.offset, allocation.offset + allocation.nbytes
        self._add_hole(self._hole_starts.pop(start, start), self._hole_ends.pop(end, end))

    def _add_hole(self, start: int, end: int) -> None:
        self._hole_ends[start] = end
        self._hole_starts[end] = start

    def destroy(self) -> None:
        self._device.destroy("BufferView", self._view[0])
        self._device.destroy("Buffer", self.buffer)
        self._device.live_blocks -= bool(self._memory)
        vk.vkFreeMemory(self._device.handle, self._memory, vk.ffi.NULL)
