"""The devices that users hold."""

from __future__ import annotations

import os
import threading
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from spvkit.base.cache import BoundedCache
from spvkit.base.errors import ArgumentError
from spvkit.runtime.reports import Reports
from spvkit.vulkan.adapters import Adapter, adapters, choose
from spvkit.vulkan.context import Allocation, Context

if TYPE_CHECKING:
    from spvkit.runtime.executable import Executable
    from spvkit.runtime.storage import Storage

_lock = threading.RLock()
_devices: dict[int, Device] = {}


class Device:
    """One Vulkan device. It is opened on first use."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._opened: Context | None = None
        self._reports: Reports | None = None
        self.index = adapter.index
        self.name = adapter.name
        self.kind = adapter.kind
        self.driver_version = adapter.driver_version
        self.target = adapter.target
        self.executables: BoundedCache[Any, Executable] = BoundedCache(1024)
        self.addressed: WeakValueDictionary[int, Storage] = WeakValueDictionary()
        """By its first address, all whose address has been taken."""

    @cached_property
    def context(self) -> Context:
        with _lock:
            self._opened = self._opened or Context(
                self._adapter, os.environ.get("SPVKIT_FORCE_STAGING", "0") not in ("", "0")
            )
            return self._opened

    def synchronize(self) -> None:
        """Waits until the device has finished its work, and raises a kernel's fault if there was one."""
        self.context.synchronize()
        self.collect_reports()

    @cached_property
    def reports(self) -> Reports:
        context = self.context
        with _lock:
            self._reports = self._reports or Reports(context)
            return self._reports

    def collect_reports(self, read: Allocation | None = None) -> None:
        """Ends every wait: prints what kernels printed, and raises their first fault."""
        if self._reports:
            self._reports.collect(read)

    def __reduce__(self) -> tuple[Any, ...]:
        return _same_or_default, (self.index, self.name)

    def __repr__(self) -> str:
        return f"<spvkit.Device {self.index}: {self.name}>"


def _device(adapter: Adapter) -> Device:
    return _devices.get(adapter.index) or _devices.setdefault(adapter.index, Device(adapter))


def devices() -> list[Device]:
    """Every usable device."""
    return list(map(_device, adapters()))


@cache
def _chosen(wanted: str | None) -> Device:
    return _device(choose(adapters(), wanted))


def default_device() -> Device:
    """The one that SPVKIT_DEVICE names; else a discrete GPU, another GPU, SwiftShader or another software driver."""
    return _chosen(os.environ.get("SPVKIT_DEVICE") or None)


def _same_or_default(index: int, name: str) -> Device:
    """For a pickled device, which another machine may not have."""
    return next((each for each in devices() if (each.index, each.name) == (index, name)), None) or default_device()


def as_device(device: Any) -> Device:
    """From a Device, its index, a part of its name, or None for the default."""
    if isinstance(device, Device):
        return device
    if device is not None and type(device) not in (int, str):
        raise ArgumentError(f"device must be one of spvkit.devices(), an index or a name, not {type(device).__name__}")
    return default_device() if device is None else _chosen(str(device))


def synchronize() -> None:
    """Waits until every device has finished the work given to it."""
    opened = [device for device in list(_devices.values()) if device._opened]
    for device in opened:
        device.context.synchronize()
    for device in opened:
        device.collect_reports()
