"""A logical device: the handle that every other object is made from, and whether it still works."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from spvkit.base.errors import DeviceError
from spvkit.vulkan import features
from spvkit.vulkan.adapters import Adapter
from spvkit.vulkan.binding import Handle, chain, check, extension_names, query, result_name, struct, vk
from spvkit.vulkan.instance import instance

HOST_MEMORY = "VK_EXT_external_memory_host"
_NO_ROOM = ("VK_ERROR_OUT_OF_DEVICE_MEMORY", "VK_ERROR_OUT_OF_HOST_MEMORY", "VK_ERROR_TOO_MANY_OBJECTS")


class OutOfMemoryError(DeviceError, MemoryError):
    """The driver has no room for something. Nothing else has changed."""


@dataclass(slots=True)
class Stats:
    """Counts since the context was made."""

    dispatches: int = 0
    replayed: int = 0
    """Those of the dispatches that ran from a recording."""
    barriers: int = 0
    """Those that a hazard called for; the one that closes each submission is not counted."""
    submissions: int = 0
    device_allocations: int = 0
    """Calls of vkAllocateMemory that succeeded."""


class Device:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.stats = Stats()
        self.failure: str | None = None
        """Once set, every use raises it."""
        self._instance = instance()
        target = adapter.target
        self._properties = query(vk.vkGetPhysicalDeviceProperties, "VkPhysicalDeviceProperties", adapter.handle)
        self.limits = self._properties.limits
        self.live_blocks = 0
        offered = extension_names(vk.vkEnumerateDeviceExtensionProperties, adapter.handle, vk.ffi.NULL)
        self.extensions = sorted({*target.extensions, *offered & {HOST_MEMORY}})
        """The target's, and those that mean nothing to a module."""
        self.has_addresses = "bufferDeviceAddress" in target.features
        requests = features.request(target.vulkan_version, target.extensions, target.features)
        queue = struct("VkDeviceQueueCreateInfo", queueFamilyIndex=adapter.queue_family, pQueuePriorities=[1.0])
        info = struct(
            "VkDeviceCreateInfo",
            pNext=chain(requests),
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=self.extensions,
        )
        handle = vk.ffi.new("VkDevice*")
        check(vk.vkCreateDevice(adapter.handle, info, vk.ffi.NULL, handle), f"open {adapter.name}")
        self.handle = handle[0]
        self._instance.open_devices += 1

    def require_working(self) -> None:
        if self.failure:
            raise DeviceError(self.failure)

    def check(self, result: int, action: str) -> None:
        if result < 0:
            if result == vk.VK_ERROR_DEVICE_LOST:
                self.fail(result, action)
            if (name := result_name(result)) in _NO_ROOM:
                raise OutOfMemoryError(f"out of memory on {self.adapter.name}: could not {action} ({name})")
            check(result, f"{action} on {self.adapter.name}")

    def fail(self, result: int, action: str) -> NoReturn:
        """For errors after which nobody knows what has run, or what the arrays hold."""
        self.failure = (
            f"the device {self.adapter.name} is lost, with every array on it (could not {action}: "
            f"{result_name(result)}); a kernel may have run too long or out of bounds. Start the program again"
        )
        raise DeviceError(self.failure)

    def create(self, kind: str, **fields: object) -> Handle:
        """Calls vkCreate<kind> with a Vk<kind>CreateInfo of these fields."""
        info = struct(f"Vk{kind}CreateInfo", **fields)
        handle = vk.ffi.new(f"Vk{kind}*")
        self.check(getattr(vk, f"vkCreate{kind}")(self.handle, info, vk.ffi.NULL, handle), f"create a Vk{kind}")
        return handle[0]

    def function(self, name: str) -> Callable[..., int]:
        """One of an extension, which the loader does not export."""
        found: Callable[..., int] = vk.ffi.cast(f"PFN_{name}", vk.vkGetDeviceProcAddr(self.handle, name.encode()))
        return found

    def destroy(self, kind: str, handle: Handle) -> None:
        getattr(vk, f"vkDestroy{kind}")(self.handle, handle, vk.ffi.NULL)

    def close(self) -> None:
        vk.vkDestroyDevice(self.handle, vk.ffi.NULL)
        self._instance.open_devices -= 1
