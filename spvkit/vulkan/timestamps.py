"""The time that each launch takes on the device, from timestamp queries."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from spvkit.base.errors import DeviceError
from spvkit.vulkan.binding import Handle, listing, vk
from spvkit.vulkan.device import Device
from spvkit.vulkan.queue import Queue

_POOL_LAUNCHES = 256


class Timing(NamedTuple):
    name: str
    groups: tuple[int, int, int]
    device: int
    """The device's index."""
    start_ns: float
    """On the host's `perf_counter`, as if the device's first timed launch had started when it was recorded."""
    duration_ns: float


Listener = Callable[[Timing], None]
listeners: list[Listener] = []
"""While there is one, every launch on every device is timed."""


class _Launch(NamedTuple):
    name: str
    groups: tuple[int, int, int]
    recorded_ns: int
    listeners: tuple[Listener, ...]


class Timestamps:
    def __init__(self, device: Device, queue: Queue) -> None:
        self._device = device
        self._queue = queue
        families = listing(
            vk.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", device.adapter.handle
        )
        self._mask = (1 << families[device.adapter.queue_family].timestampValidBits) - 1
        self._pool: Handle = None
        self._launches: list[_Launch] = []
        """Those in the pool; each has two queries."""
        self._last_start: tuple[int, float] | None = None
        """In ticks, and on the host's clock."""

    def dispatch(self, name: str, groups: tuple[int, int, int], record: Callable[[], None]) -> None:
        if not self._mask:
            raise DeviceError(f"cannot profile: the queue of {self._device.adapter.name} has no timestamps")
        if len(self._launches) == _POOL_LAUNCHES:
            self.flush()
        if self._pool is None:
            kind = vk.VK_QUERY_TYPE_TIMESTAMP
            self._pool = self._device.create("QueryPool", queryType=kind, queryCount=2 * _POOL_LAUNCHES)
        self._queue.between_timestamps(self._pool, 2 * len(self._launches), record)
        self._launches.append(_Launch(name, groups, time.perf_counter_ns(), tuple(listeners)))

    def flush(self) -> None:
        """The listeners hear of every launch so far once the queue has run it."""
        if self._pool is not None:
            read = functools.partial(self._read, self._pool, self._launches)
            self._pool, self._launches = None, []
            self._queue.after(self._queue.latest, read)

    def _read(self, pool: Handle, launches: list[_Launch]) -> None:
        device = self._device
        try:
            if launches and not device.failure:
                ticks = vk.ffi.new("uint64_t[]", 2 * len(launches))
                flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
                result = vk.vkGetQueryPoolResults(device.handle, pool, 0, len(ticks), 8 * len(ticks), ticks, 8, flags)
                device.check(result, "read timestamps")
                for at, launch in enumerate(launches):
                    self._tell(launch, ticks[2 * at], ticks[2 * at + 1])
        finally:
            device.destroy("QueryPool", pool)

    def _tell(self, launch: _Launch, start: int, end: int) -> None:
        # A counter may have as few as 36 bits, so only differences between near neighbours mean anything.
        period, mask = self._device.limits.timestampPeriod, self._mask
        last_tick, last_ns = self._last_start or (start, launch.recorded_ns)
        start_ns = last_ns + (start - last_tick & mask) * period
        self._last_start = start, start_ns
        timing = Timing(launch.name, launch.groups, self._device.adapter.index, start_ns, (end - start & mask) * period)
        for listener in launch.listeners:
            listener(timing)
