"""All that the runtime needs from one device, behind one lock."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from spvkit.base.errors import DeviceError
from spvkit.vulkan import validation
from spvkit.vulkan.adapters import Adapter
from spvkit.vulkan.batch import Grid, Indirect
from spvkit.vulkan.binding import vk
from spvkit.vulkan.cubes import CubeBorders
from spvkit.vulkan.descriptors import Buffers, Descriptors
from spvkit.vulkan.device import Device, OutOfMemoryError
from spvkit.vulkan.heap import Heap
from spvkit.vulkan.host_memory import HostMemory
from spvkit.vulkan.images import ImageMemory, Images, ImageShape
from spvkit.vulkan.instance import FORKED
from spvkit.vulkan.memory import READBACK, Allocation, SplitAllocation, array_types, mapped_device_type
from spvkit.vulkan.pipeline import Inspection, Pipeline, Pipelines, Source
from spvkit.vulkan.queue import Queue
from spvkit.vulkan.recording import Launch, Recorder, Recording
from spvkit.vulkan.timestamps import Timestamps, listeners
from spvkit.vulkan.transfers import Transfers

__all__ = ["Allocation", "Context", "open_contexts"]

_Result = TypeVar("_Result")
open_contexts: set[Context] = set()


class Context:
    """Memory, pipelines and one queue. Commands take effect in the order of the calls, from any thread.

    Only `download` and `synchronize` wait for results, and commands on memory that is shared with the host. Other
    calls wait only when the device is far behind.
    """

    def __init__(self, adapter: Adapter, force_staging: bool = False) -> None:
        self.target = adapter.target
        # A finalizer or a signal handler can run inside the lock. It finds `_busy`, where it would else deadlock.
        self._lock = threading.RLock()
        self._busy = False
        self._device = device = Device(adapter)
        self.stats = device.stats
        self._queue = Queue(device)
        self.shares_host_memory = adapter.kind in ("software", "integrated") and not force_staging
        for_scalars = None if self.shares_host_memory else mapped_device_type(device)
        self._heap = Heap(device, self._queue, array_types(device, self.shares_host_memory), for_scalars)
        self.kept = self._heap.kept
        self._transfers = Transfers(device, self._queue, self._heap.spare_limit)
        self._host = HostMemory(device, self._queue)
        self._timestamps = Timestamps(device, self._queue)
        self._pipelines = Pipelines(device)
        self._images = Images(device, self._queue)
        self._descriptors = Descriptors(device, self._images, self._after_recorded_work)
        self._cubes = CubeBorders(device)
        self._recorder = Recorder(device, self._descriptors)
        open_contexts.add(self)
        atexit.register(self.close)

    def _locked(self, action: Callable[..., _Result], *arguments: Any, touches: Sequence[object] = ()) -> _Result:
        """An action that runs out of memory must be safe to repeat."""
        with self._lock:
            self._device.require_working()
            if self._busy:
                raise DeviceError(
                    "a finalizer or a signal handler cannot use a device while it interrupts another use of it"
                )
            try:
                self._busy = True
                if launch := self._queue.unfinished:
                    self._queue.finish(launch)
                try:
                    result = action(*arguments)
                except OutOfMemoryError:
                    # Arrays in unreachable cycles hold memory too.
                    gc.collect()
                    self._images.destroy_dropped()
                    self._heap.release_unused()
                    result = action(*arguments)
                if self._host.shared:
                    self._host.finish(touches)
                return result
            finally:
                self._busy = False

    def allocate(self, nbytes: int) -> Allocation:
        """At least `nbytes` rounded up to 16, and at least 16, aligned for binding. The contents are undefined.

        Past the device's limit it is a SplitAllocation, which transfers take as it is, and launches page by page.
        """
        return (not self._device.failure and self._heap.reuse(nbytes)) or self._locked(self._heap.allocate, nbytes)

    def release_unused(self) -> None:
        self._locked(self._heap.release_unused)

    def allocate_mapped(self, nbytes: int) -> Allocation:
        """Zeros in a block of their own, which the host reads without a command. It is never freed."""
        allocation = Allocation(self._locked(self._transfers.block, READBACK, nbytes), 0, nbytes)
        self.upload(allocation, 0, bytes(nbytes))
        return allocation

    def peek(self, mapped: Allocation, offset: int, after: Allocation | None = None) -> int:
        """The word as it is now, or once the work that uses `after` is done."""

        def peek() -> int:
            self._queue.wait(after.used if after else 0)
            return int(vk.ffi.cast("uint32_t*", mapped.address(offset))[0])

        return self._locked(peek)

    def take(self, mapped: Allocation) -> bytes:
        """Its bytes once all work is done. It is left as zeros, and no launch comes between."""

        def take() -> bytes:
            self._queue.wait_for_all()
            memory = vk.ffi.buffer(mapped.address(0), mapped.nbytes)
            taken, memory[:] = memory[:], bytes(mapped.nbytes)
            return bytes(taken)

        return self._locked(take)

    def mark_used(self, allocations: Iterable[Allocation]) -> None:
        """As if the last command had read them."""
        with self._lock:
            latest = self._queue.latest
            for allocation in allocations:
                allocation.used = latest

    @property
    def is_idle(self) -> bool:
        """Whether the device is known to be done with every command."""
        with self._lock:
            return self._queue.is_idle

    def lend(self, allocation: Allocation) -> int | None:
        """The host address, if it has one, once no work uses it. It is shared until a matching `release`."""
        is_whole = not isinstance(allocation, SplitAllocation)
        return self._locked(self._host.lend, allocation) if self.shares_host_memory and is_whole else None

    def adopt(self, address: int, nbytes: int, owner: object) -> Allocation | None:
        """Host memory as a shared allocation, if the device can use it in place. End with `release`, not `free`."""
        return self._locked(self._host.adopt, address, nbytes, owner) if self.shares_host_memory else None

    def release(self, allocation: Allocation) -> None:
        """Never blocks, so a finalizer may call it."""
        self._host.returned.append(allocation)
        if self._lock.acquire(blocking=False):
            try:
                if not (self._busy or self._device.failure or self._queue.unfinished):
                    self._locked(self._host.settle)
            finally:
                self._lock.release()

    def upload(self, allocation: Allocation, offset: int, data: Any) -> None:
        """`data` is any contiguous buffer; the caller may change it once this returns."""
        if isinstance(allocation, SplitAllocation):
            return _by_parts(self.upload, allocation, offset, data)
        return self._locked(self._transfers.upload, allocation, offset, data, touches=(allocation,))

    def download(self, allocation: Allocation, offset: int, out: Any) -> None:
        """Fills the contiguous buffer `out`, waiting for the work that writes the allocation."""
        if isinstance(allocation, SplitAllocation):
            return _by_parts(self.download, allocation, offset, out)
        return self._locked(self._download, allocation, offset, out)

    def _download(self, allocation: Allocation, offset: int, out: Any) -> None:
        self._transfers.download(allocation, offset, out)
        self._after_wait()

    def fill(self, allocation: Allocation, offset: int, nbytes: int, word: int) -> None:
        """Sets the range as if every 32-bit word of the allocation were set to the unsigned `word`."""
        if isinstance(allocation, SplitAllocation):
            for piece in allocation.pieces(offset, nbytes):
                self.fill(*piece, word)
        else:
            self._locked(self._transfers.fill, allocation, offset, nbytes, word, touches=(allocation,))

    def copy(self, source: Allocation, source_offset: int, target: Allocation, target_offset: int, nbytes: int) -> None:
        """The ranges may overlap. If the source is split, its range lies in one part."""
        if isinstance(source, SplitAllocation):
            ((source, source_offset, _),) = source.pieces(source_offset, nbytes)
        source.require_range(source_offset, nbytes)
        target.require_range(target_offset, nbytes)
        if source is target and abs(source_offset - target_offset) < nbytes:
            between = self.allocate(nbytes)
            self.copy(source, source_offset, between, 0, nbytes)
            self.copy(between, 0, target, target_offset, nbytes)
            between.free()
        elif nbytes:
            ends = source, source_offset, target, target_offset
            self._locked(self._transfers.copy, *ends, nbytes, touches=(source, target))

    def create_image(self, shape: ImageShape) -> ImageMemory:
        return self._locked(self._images.create, shape)

    def copy_texels(self, image: ImageMemory, level: int, buffer: Allocation, offset: int, to_image: bool) -> None:
        self._locked(self._images.copy, image, level, buffer, offset, to_image, touches=(buffer,))

    def generate_levels(self, image: ImageMemory, first: int, count: int) -> None:
        self._locked(self._images.generate_levels, image, first, count)

    def pipeline(self, *fields: Any, **named: Any) -> Pipeline:
        """From the fields of a Source."""
        return self.pipelines(Source(*fields, **named))[0]

    def pipelines(self, *sources: Source) -> list[Pipeline]:
        def create() -> list[Pipeline]:
            self._destroy_dropped()
            self._queue.wait_if_driver_would()
            return self._pipelines.create(sources)

        return self._locked(create)

    def inspect(self, source: Source) -> Inspection:
        return self._locked(self._pipelines.inspect, source)

    def dispatch(
        self, pipeline: Pipeline, buffers: Buffers, push: bytes, groups: Grid | Indirect, work: int = 0
    ) -> None:
        """Records a launch. `work`, a rough count of element operations, decides where submissions end."""
        with self._lock:
            # This is `_locked`, cut down to what the common launch needs.
            bound = self._descriptors.cached.get((pipeline.layout, buffers))
            is_held_up = self._busy or self._device.failure or self._queue.unfinished
            if bound and not (is_held_up or self._host.shared or listeners):
                try:
                    self._busy = True
                    return self._queue.dispatch(pipeline, bound, push, groups, work)
                except OutOfMemoryError:
                    pass
                finally:
                    self._busy = False
            touches = [buffer[0] for buffer in buffers] if self._host.shared else ()
            return self._locked(self._dispatch, pipeline, buffers, push, groups, work, touches=touches)

    def dispatch_reaching(self, others: Sequence[Allocation], *launch: Any) -> None:
        """`dispatch`, for a launch that may also read and write these allocations."""

        def dispatch() -> None:
            self._queue.record((), others, 0, id)
            try:
                self._dispatch(*launch)
            finally:
                for allocation in others:
                    allocation.used = allocation.written = self._queue.latest

        self._locked(dispatch, touches=[*others, *(buffer[0] for buffer in launch[1])])

    def dispatch_with_cubes(
        self, dispatch: Callable[..., None], pipeline: Pipeline, buffers: Buffers, *rest: Any
    ) -> None:
        """Has one of the methods above launch a pipeline that samples a cube on SwiftShader."""

        def update() -> None:
            layout, descriptors = pipeline.layout, self._descriptors
            bound = descriptors.cached.get((layout, buffers)) or descriptors.write(layout, buffers)
            self._queue.record(bound.reads, (), 0, functools.partial(self._cubes.update, layout, bound))

        with self._lock:
            self._locked(update)
            dispatch(pipeline, buffers, *rest)

    def _dispatch(self, pipeline: Pipeline, buffers: Buffers, push: bytes, groups: Grid | Indirect, work: int) -> None:
        descriptors, layout = self._descriptors, pipeline.layout
        bound = descriptors.cached.get((layout, buffers)) or descriptors.write(layout, buffers)
        record = functools.partial(self._queue.dispatch, pipeline, bound, push, groups, work)
        if listeners:
            self._timestamps.dispatch(pipeline.name, (0, 0, 0) if isinstance(groups, Indirect) else groups, record)
        else:
            record()

    def record(self, launches: Sequence[Launch]) -> list[Launch | Recording]:
        """Nothing runs. Gives recordings for `replay`, and between them the launches that are too long for one."""

        def record() -> list[Launch | Recording]:
            self._destroy_dropped()
            return self._recorder.record(launches)

        return self._locked(record)

    def replay(self, recording: Recording, is_last: bool) -> bool:
        """False if it can no longer run as it was recorded. Nothing has run then. See `Queue.replay`."""
        with self._lock:
            touches = recording.reads + recording.writes if self._host.shared else ()
            return self._locked(self._replay, recording, is_last, touches=touches)

    def _replay(self, recording: Recording, is_last: bool) -> bool:
        return not listeners and recording.is_bound_by(self._descriptors) and self._queue.replay(recording, is_last)

    def synchronize(self) -> None:
        self._locked(self._synchronize)

    def _synchronize(self) -> None:
        self._timestamps.flush()
        self._queue.wait_for_all()
        self._after_wait()

    def _after_wait(self) -> None:
        self._destroy_dropped()
        self._heap.trim()
        self._transfers.trim()
        validation.raise_messages()

    def _after_recorded_work(self, action: Callable[[], None]) -> None:
        self._queue.after(self._queue.latest, action)

    def _destroy_dropped(self) -> None:
        self._images.destroy_dropped()
        while self._recorder.dropped:
            self._after_recorded_work(functools.partial(self._recorder.free, self._recorder.dropped.pop()))
        while self._pipelines.dropped:
            self._after_recorded_work(functools.partial(self._pipelines.destroy, self._pipelines.dropped.pop()))

    @property
    def is_given_up(self) -> bool:
        """Whether Ctrl-C ended the last wait, or the program. The kernel that runs then may never end."""
        return self._queue.interrupted or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)

    def close(self) -> None:
        """Releases the device and all on it, even what is still referred to. Runs by itself at exit."""
        # Another thread may hold the lock while it waits for that endless kernel.
        if not self._lock.acquire(timeout=0.5 if self.is_given_up else -1):
            return
        try:
            if self in open_contexts:
                open_contexts.remove(self)
                atexit.unregister(self.close)
                self._close()
        finally:
            self._lock.release()

    def _close(self) -> None:
        idle = False
        # After a failure the driver may still be running work, so its objects are left to the system.
        with contextlib.suppress(DeviceError, KeyboardInterrupt):
            idle = not self._device.failure and self._queue.drain(patiently=not self.is_given_up)
        self._device.failure = self._device.failure or f"the device {self.target.name} has been closed"
        if not idle:
            return
        self._host.settle()
        # So is memory that another library's array still points to.
        if not self._host.is_lending:
            self._timestamps.flush()
            parts = self._queue, self._recorder, self._descriptors, self._pipelines, self._transfers, self._host
            for part in (self._cubes, *parts, self._images, self._heap, self._device):
                part.close()

    def _disown(self) -> None:
        self._device.failure = FORKED
        # A thread that did not come along may have held the old lock.
        self._lock = threading.RLock()


def _by_parts(move: Callable[[Allocation, int, Any], None], whole: SplitAllocation, offset: int, data: Any) -> None:
    rest = memoryview(data).cast("B")
    for part, start, size in whole.pieces(offset, len(rest)):
        move(part, start, rest[:size])
        rest = rest[size:]


def _disown_contexts() -> None:
    while open_contexts:
        open_contexts.pop()._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_contexts)
