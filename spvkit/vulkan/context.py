"""All that the runtime needs from one device, behind one lock."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spvkit.base.errors import DeviceError
from spvkit.vulkan import validation
from spvkit.vulkan.adapters import Adapter
from spvkit.vulkan.descriptors import Buffers, Descriptors
from spvkit.vulkan.device import Device
from spvkit.vulkan.heap import Heap
from spvkit.vulkan.instance import FORKED
from spvkit.vulkan.memory import PRIVATE, UNIFIED, Allocation, memory_type
from spvkit.vulkan.pipeline import Binding, Pipeline, Pipelines
from spvkit.vulkan.queue import Queue
from spvkit.vulkan.transfers import Transfers

__all__ = ["Allocation", "Context", "open_contexts"]

open_contexts: set[Context] = set()


class Context:
    """Memory, pipelines and one queue. Commands take effect in the order of the calls, from any thread.

    Only `download` and `synchronize` wait for results; other calls wait only when the device is far behind.
    """

    def __init__(self, adapter: Adapter, force_staging: bool = False) -> None:
        self.target = adapter.target
        self._lock = threading.Lock()
        self._device = device = Device(adapter)
        self.stats = device.stats
        self._queue = Queue(device)
        shares_host_memory = adapter.kind in ("software", "integrated") and not force_staging
        self._heap = Heap(device, self._queue, memory_type(device, UNIFIED if shares_host_memory else PRIVATE))
        self._transfers = Transfers(device, self._queue)
        self._pipelines = Pipelines(device)
        self._descriptors = Descriptors(device, self._after_recorded_work)
        open_contexts.add(self)
        atexit.register(self.close)

    def allocate(self, nbytes: int) -> Allocation:
        """At least `nbytes` rounded up to 16, and at least 16, aligned for binding. The contents are undefined."""
        if allocation := self._heap.reuse(nbytes):
            return allocation
        with self._lock:
            self._device.require_working()
            return self._heap.allocate(nbytes)

    def free(self, allocation: Allocation) -> None:
        """Takes no lock, so a finalizer may call it. Work in flight on the allocation is not disturbed."""
        self._heap.free(allocation)

    def upload(self, allocation: Allocation, offset: int, data: Any) -> None:
        """`data` is any contiguous buffer; the caller may change it once this returns."""
        with self._lock:
            self._device.require_working()
            self._transfers.upload(allocation, offset, data)

    def download(self, allocation: Allocation, offset: int, out: Any) -> None:
        """Fills the contiguous buffer `out`, waiting for the work that writes the allocation."""
        with self._lock:
            self._device.require_working()
            self._transfers.download(allocation, offset, out)
            self._after_wait()

    def fill(self, allocation: Allocation, offset: int, nbytes: int, word: int) -> None:
        """Sets the range as if every 32-bit word of the allocation were set to the unsigned `word`."""
        with self._lock:
            self._device.require_working()
            self._transfers.fill(allocation, offset, nbytes, word)

    def copy(self, source: Allocation, source_offset: int, target: Allocation, target_offset: int, nbytes: int) -> None:
        """The ranges may overlap."""
        source.require_range(source_offset, nbytes)
        target.require_range(target_offset, nbytes)
        if source is target and abs(source_offset - target_offset) < nbytes:
            between = self.allocate(nbytes)
            self.copy(source, source_offset, between, 0, nbytes)
            self.copy(between, 0, target, target_offset, nbytes)
            self.free(between)
        elif nbytes:
            with self._lock:
                self._device.require_working()
                self._queue.copy(source, source_offset, target, target_offset, nbytes)

    def pipeline(
        self,
        code: bytes,
        entry_point: str,
        bindings: Sequence[Binding],
        push_bytes: int,
        *,
        constants: Mapping[int, bytes] | None = None,
        robust: bool = False,
    ) -> Pipeline:
        """Compiles valid SPIR-V. Unless `robust`, the code must keep within its buffers by itself."""
        with self._lock:
            self._device.require_working()
            self._destroy_dropped_pipelines()
            return self._pipelines.create(code, entry_point, bindings, push_bytes, constants or {}, robust)

    def dispatch(
        self, pipeline: Pipeline, buffers: Buffers, push: bytes, groups: tuple[int, int, int], work: int = 0
    ) -> None:
        """Records a launch. `work`, a rough count of element operations, decides when the device is started."""
        with self._lock:
            if self._device.failure:
                self._device.require_working()
            descriptors, layout = self._descriptors, pipeline.layout
            bound = descriptors.cached.get((layout, buffers)) or descriptors.write(layout, buffers)
            self._queue.dispatch(pipeline, bound, push, groups, work)

    def synchronize(self) -> None:
        with self._lock:
            self._device.require_working()
            self._queue.wait_for_all()
            self._after_wait()

    def _after_wait(self) -> None:
        self._destroy_dropped_pipelines()
        self._heap.trim()
        validation.raise_messages()

    def _after_recorded_work(self, action: Callable[[], None]) -> None:
        self._queue.after(self._queue.latest, action)

    def _destroy_dropped_pipelines(self) -> None:
        while self._pipelines.dropped:
            self._after_recorded_work(functools.partial(self._pipelines.destroy, self._pipelines.dropped.pop()))

    def close(self) -> None:
        """Releases the device and all on it, even what is still referred to. Runs by itself at exit."""
        with self._lock:
            if self not in open_contexts:
                return
            open_contexts.remove(self)
            atexit.unregister(self.close)
            idle = False
            # After a failure the driver may still be running work, so its objects are left to the system.
            with contextlib.suppress(DeviceError, KeyboardInterrupt):
                idle = not self._device.failure and self._queue.drain()
            self._device.failure = self._device.failure or f"the device {self.target.name} has been closed"
            if idle:
                for part in (
                    self._queue,
                    self._descriptors,
                    self._pipelines,
                    self._transfers,
                    self._heap,
                    self._device,
                ):
                    part.close()

    def _disown(self) -> None:
        self._device.failure = FORKED
        # A thread that did not come along may have held the old lock.
        self._lock = threading.Lock()


def _disown_contexts() -> None:
    while open_contexts:
        open_contexts.pop()._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_contexts)
