"""Allocations that the host can reach behind the queue's back: mapped ones that are lent, and imported host memory."""

from __future__ import annotations

import functools
import mmap
from collections.abc import Iterable
from typing import Any

from spvkit.base.errors import DeviceError
from spvkit.vulkan.binding import device_properties, struct, vk
from spvkit.vulkan.device import HOST_MEMORY, Device
from spvkit.vulkan.memory import UNIFIED, Allocation, Block, memory_type
from spvkit.vulkan.queue import Queue

_HOST_ALLOCATION = 0x80


class HostMemory:
    """Only `returned` may be touched without the context's lock."""

    def __init__(self, device: Device, queue: Queue) -> None:
        self._device = device
        self._queue = queue
        self.shared: dict[Allocation, int] = {}
        """How many holders each has on the host."""
        self.returned: list[Allocation] = []
        """One entry for each holder that has let go since `settle`."""
        self._owners: dict[Allocation, object] = {}
        """What keeps each imported range valid, as it must be until its block is destroyed."""

    @property
    def is_lending(self) -> bool:
        return bool(self.shared.keys() - self._owners.keys())

    def lend(self, allocation: Allocation) -> int | None:
        if allocation.block.pointer is None:
            return None
        self._queue.wait(allocation.used)
        self.shared[allocation] = self.shared.get(allocation, 0) + 1
        return int(vk.ffi.cast("uintptr_t", allocation.address(0)))

    def adopt(self, address: int, nbytes: int, owner: object) -> Allocation | None:
        device = self._device
        page = self._import_alignment()
        if not page or address % device.adapter.target.binding_alignment:
            return None
        # Whole pages are imported, but no descriptor covers more of them than the allocation.
        offset = address % page
        size = -(-(offset + nbytes) // page) * page
        if size > device.adapter.limits.max_allocation_bytes:
            return None
        try:
            block = self._import(vk.ffi.cast("char*", address - offset), size)
        except DeviceError:
            # A driver may refuse any pointer, for reasons of the platform's.
            device.require_working()
            return None
        allocation = Allocation(block, offset, -(-nbytes // 16) * 16)
        self._owners[allocation], self.shared[allocation] = owner, 1
        return allocation

    def _import_alignment(self) -> int:
        """0 where the device imports nothing."""
        if HOST_MEMORY not in self._device.extensions:
            return 0
        properties = device_properties(self._device.adapter.handle, "ExternalMemoryHostPropertiesEXT")
        alignment = int(properties.minImportedHostPointerAlignment)
        # Rounding out to more than a page could reach addresses that are not mapped.
        return alignment if alignment <= mmap.PAGESIZE else 0

    def _import(self, pointer: Any, size: int) -> Block:
        device = self._device
        query = device.function("vkGetMemoryHostPointerPropertiesEXT")
        properties = struct("VkMemoryHostPointerPropertiesEXT")
        device.check(query(device.handle, _HOST_ALLOCATION, pointer, properties), "look at host memory")
        source = struct("VkImportMemoryHostPointerInfoEXT", handleType=_HOST_ALLOCATION, pHostPointer=pointer)
        return Block(device, memory_type(device, UNIFIED, properties.memoryTypeBits), size, source)

    def finish(self, allocations: Iterable[object]) -> None:
        """Waits for a command on shared memory, since the host may read or write that as soon as the call returns."""
        self.settle()
        if not self.shared.keys().isdisjoint(allocations):
            self._queue.wait_for_all()

    def settle(self) -> None:
        while self.returned:
            allocation = self.returned.pop()
            self.shared[allocation] -= 1
            if not self.shared[allocation]:
                del self.shared[allocation]
                if allocation in self._owners:
                    self._queue.after(allocation.used, functools.partial(self._destroy, allocation))

    def _destroy(self, allocation: Allocation) -> None:
        allocation.block.destroy()
        del self._owners[allocation]

    def close(self) -> None:
        for allocation in list(self._owners):
            self._destroy(allocation)
