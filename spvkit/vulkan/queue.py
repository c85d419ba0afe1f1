"""Recording and submitting commands, with barriers only between those that conflict.

Time is counted in epochs: the stretch of commands between two barriers. Each allocation remembers the epochs of its
last use and last write, so a command conflicts with an earlier one exactly when it finds the current epoch there.
Every submission ends with a barrier, which shows its writes to the host and ends the epoch. So the same two numbers
also say which submission the host must wait for.

Ctrl-C can arrive after any call. State is therefore stored before the call that it describes, or after one that
is harmless to repeat.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, prod
from time import perf_counter
from typing import Any

from spvkit.vulkan.batch import LEAST_SHARE, Batch, Grid, Indirect, Pace, box
from spvkit.vulkan.binding import Handle, struct, vk
from spvkit.vulkan.descriptors import Bound
from spvkit.vulkan.device import Device, OutOfMemoryError
from spvkit.vulkan.encoder import Encoder
from spvkit.vulkan.memory import Allocation, Tracked
from spvkit.vulkan.pipeline import Pipeline
from spvkit.vulkan.recording import Recording

RING = 4
"""With this many batches in flight, a command that needs another waits for the oldest."""
_RING_FOR_UPLOADS = 16
"""An upload waits only at this many."""
_LONGEST_TRANSFER = 256 << 20
"""In bytes. Even a slow device moves them well inside its watchdog's time."""
_WAIT_SLICE_NS = 50_000_000
_POLL_SECONDS = 300e-6
"""Little work ends sooner than a sleeping thread wakes."""
_FIRST_ROOM = 1 / 4
"""An idle device gets a short batch, to work on while the next is recorded."""


@dataclass(slots=True)
class _LongLaunch:
    pipeline: Pipeline
    bound: Bound
    push: bytes
    pace: Pace
    groups: Grid
    work: int
    done: int = 0
    """The workgroups that have been recorded."""


class Queue:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._stats = device.stats
        handle = vk.ffi.new("VkQueue*")
        vk.vkGetDeviceQueue(device.handle, device.adapter.queue_family, 0, handle)
        self._handle = handle[0]
        self._batches = [Batch(device) for _ in range(_RING_FOR_UPLOADS)]
        self._encoders = [Encoder(batch.commands) for batch in self._batches]
        self._submitted = self._retired = 0
        """Counts of batches; batch n is at n % _RING_FOR_UPLOADS."""
        self._epoch = 1
        self._finished = 0
        """The device is known to be done with this epoch and all before it."""
        self._launched = 0
        """The epoch of the last launch."""
        self._deferred: list[tuple[int, Callable[[], None]]] = []
        self.interrupted = False
        """Whether the user gave up the last wait."""
        self.unfinished: _LongLaunch | None = None
        """One that Ctrl-C cut short. It must be finished before all else, or its arrays would be half written."""

        self._batch, self._encoder = self._batches[0], self._encoders[0]
        self._commands: Handle = None
        """The command buffer being recorded, if any."""
        self._transfer_work = Pace(device).batch_work
        is_software = device.adapter.kind == "software"
        self._least_piece = 2 * (os.cpu_count() or 1) if is_software else device.adapter.target.busy_groups
        self._room = 0.0
        """The share of the batch that is left. Without any, it is worth starting."""
        self._overdraft = 0.0
        """How far the room may fall below zero before the batch is too long for the watchdog."""
        self._is_timing = False
        """Then a launch is not submitted before the timestamp that follows it."""
        self._busy_until = 0.0
        """The last batch to retire ended no sooner than this."""

        self._begin_info = struct("VkCommandBufferBeginInfo", flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._region = struct("VkBufferCopy")
        self._dispatch = vk.vkCmdDispatch
        self._pipeline_barrier = vk.vkCmdPipelineBarrier

    def dispatch(self, pipeline: Pipeline, bound: Bound, push: bytes, groups: Any, work: int) -> None:
        """`groups` is a Grid, or is Indirect with UNKNOWN_WORK."""
        pace = pipeline.loop_paces.of(push) if pipeline.loop_paces else pipeline.pace
        if work > pace.batch_work:
            if type(groups) is Indirect:
                return self._dispatch_indirect(pipeline, bound, push, groups, pace)
            self.unfinished = _LongLaunch(pipeline, bound, push, pace, groups, work)
            return self.finish(self.unfinished)
        x, y, z = groups
        self._dispatch(self._bind(pipeline, bound, push, pace), x, y, z)
        self._stats.dispatches += 1
        self._room -= pace.share + work / pace.batch_work
        if self._room <= 0 and not self._is_timing:
            self.submit()
        return None

    def _dispatch_indirect(self, pipeline: Pipeline, bound: Bound, push: bytes, grid: Indirect, pace: Pace) -> None:
        """It cannot be divided."""
        self._bind(pipeline, bound, push, pace)
        self._encoder.barrier_for_grids()
        grid.allocation.used = self._epoch
        self._encoder.dispatch_indirect(grid)
        self._stats.dispatches += 1
        self._room -= pace.share
        if self._room <= 0 and not self._is_timing:
            self.submit()

    def record(
        self, reads: Sequence[Tracked], writes: Sequence[Tracked], work: int, command: Callable[[Handle], object]
    ) -> None:
        """Any other command, which is given the command buffer."""
        command(self._access(reads, writes))
        self._spend(work)

    def replay(self, recording: Recording, is_last: bool) -> bool:
        """It counts as one command. False if its launches have turned out too slow for one batch.

        Unless it `is_last`, the rest of a call follows sooner than a submission could start, and joins it if it fits.
        """
        if (load := recording.load) > 1:
            return False
        commands = self._access(recording.reads, recording.writes)
        self._launched = self._epoch
        if recording.guessed:
            self._batch.paces.update(recording.guessed)
            self._batch.guessed_launches += sum(recording.guessed.values())
        worth = recording.work / self._transfer_work
        self._room -= LEAST_SHARE + load + worth
        self._overdraft += worth
        self._encoder.forget()
        vk.vkCmdExecuteCommands(commands, 1, recording.commands)
        stats, count = self._stats, len(recording.launches)
        stats.dispatches += count
        stats.replayed += count
        stats.barriers += recording.barriers
        if self._room <= (0 if is_last else -self._overdraft):
            self.submit()
        return True

    def finish(self, launch: _LongLaunch) -> None:
        """Workgroups may run in any order, so in pieces too. Each ends a batch, whose time sizes the later ones."""
        pace, count, dispatch = launch.pace, prod(launch.groups), vk.vkCmdDispatchBase
        least = self._least_piece if launch.pipeline.is_divisible else count
        while launch.done < count:
            try:
                commands = self._bind(launch.pipeline, launch.bound, launch.push, pace)
            except OutOfMemoryError:
                # The caller tries the whole launch again, which is right only if none of it has run.
                self.unfinished = None
                if launch.done:
                    self._device.fail(vk.VK_ERROR_OUT_OF_HOST_MEMORY, "go on with a launch")
                raise
            # A piece in whole waves of workgroups leaves no unit idle at its end.
            fitting = count * pace.capacity / launch.work
            most = count if fitting >= count else max(int(fitting) // least, 1) * least
            corner, size = box(launch.groups, launch.done, most)
            length, arguments = prod(size), (commands, *corner, *size)
            self._batch.timed, self._room = (pace, launch.work * length / count, length < count), -inf
            launch.done += length
            dispatch(*arguments)
            if launch.done < count or not self._is_timing:
                self.submit()
        self.unfinished = None
        self._stats.dispatches += 1

    def _bind(self, pipeline: Pipeline, bound: Bound, push: bytes, pace: Pace) -> Handle:
        """The command buffer, made ready for a launch."""
        commands = self._access(bound.reads, bound.writes)
        self._launched = self._epoch
        self._encoder.bind(pipeline, bound, push)
        if pace.is_guessed:
            self._batch.paces.add(pace)
            self._batch.guessed_launches += 1
        return commands

    def between_timestamps(self, pool: Handle, first_query: int, record: Callable[[], None]) -> None:
        """What `record` adds runs by itself, with two timestamps around it."""
        commands, last_stage = self._access((), ()), vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        vk.vkCmdResetQueryPool(commands, pool, first_query, 2)
        self._encoder.barrier()
        vk.vkCmdWriteTimestamp(commands, last_stage, pool, first_query)
        self._is_timing = True
        try:
            record()
        finally:
            self._is_timing = False
        vk.vkCmdWriteTimestamp(self._access((), ()), last_stage, pool, first_query + 1)
        self._spend(0)

    def copy(self, source: Allocation, source_offset: int, target: Allocation, target_offset: int, nbytes: int) -> None:
        for start in range(0, nbytes, _LONGEST_TRANSFER):
            commands, size = self._access((source,), (target,)), min(nbytes - start, _LONGEST_TRANSFER)
            self._region[0] = (source.offset + source_offset + start, target.offset + target_offset + start, size)
            vk.vkCmdCopyBuffer(commands, source.block.buffer, target.block.buffer, 1, self._region)
            self._spend(size // 4)

    def upload(self, staged: Allocation, position: int, target: Allocation, offset: int, nbytes: int) -> None:
        """A short copy that neither waits for the device nor hurries to start it."""
        if self._commands is None:
            self._begin(_RING_FOR_UPLOADS)
        commands = self._access((staged,), (target,))
        self._region[0] = (staged.offset + position, target.offset + offset, nbytes)
        vk.vkCmdCopyBuffer(commands, staged.block.buffer, target.block.buffer, 1, self._region)
        self._room -= nbytes / _LONGEST_TRANSFER
        self._spend(0)

    def keep_busy(self) -> bool:
        """Submits unless the device has launches to work on, and none waits here. Tells whether any are unfinished."""
        has_launches = not self.has_finished(self._launched)
        if not has_launches or self._launched > self._last_submitted:
            self.submit()
        return has_launches

    def fill(self, target: Allocation, offset: int, nbytes: int, word: int) -> None:
        """`offset` and `nbytes` are multiples of 4."""
        for start in range(0, nbytes, _LONGEST_TRANSFER):
            commands, size = self._access((), (target,)), min(nbytes - start, _LONGEST_TRANSFER)
            vk.vkCmdFillBuffer(commands, target.block.buffer, target.offset + offset + start, size, word)
            self._spend(size // 4)

    def _access(self, reads: Sequence[Tracked], writes: Sequence[Tracked]) -> Handle:
        """The command buffer, made ready for a command that reads and writes these."""
        epoch, conflict = self._epoch, False
        if self._commands is None:
            self._begin()
        else:
            for allocation in writes:
                if allocation.used == epoch:
                    conflict = True
                    break
            # A recording may read hundreds of weights.
            for allocation in () if conflict else reads:
                if allocation.written == epoch:
                    conflict = True
        if conflict:
            self._encoder.barrier()
            self._stats.barriers += 1
            self._epoch = epoch = epoch + 1
        for allocation in reads:
            allocation.used = epoch
        for allocation in writes:
            allocation.used = allocation.written = epoch
        return self._commands

    def _spend(self, work: int) -> None:
        self._room -= LEAST_SHARE + work / self._transfer_work
        if self._room <= 0:
            self.submit()

    def _begin(self, ring: int = RING) -> None:
        if self._submitted - self._retired >= ring:
            self.wait(self._batches[(self._submitted - ring) % _RING_FOR_UPLOADS].last_epoch)
        device, batch = self._device, self._batches[at := self._submitted % _RING_FOR_UPLOADS]
        device.check(vk.vkResetFences(device.handle, 1, batch.fences), "reset a fence")
        device.check(vk.vkResetCommandPool(device.handle, batch.pool, 0), "reset a command buffer")
        device.check(vk.vkBeginCommandBuffer(batch.commands, self._begin_info), "begin a command buffer")
        room = _FIRST_ROOM if self._submitted == self._retired else 1.0
        self._batch, self._encoder, self._commands, self._room = batch, self._encoders[at], batch.commands, room
        self._overdraft = 1 - room
        batch.guessed_launches, batch.was_slow, batch.timed = 0, False, None
        batch.paces.clear()

    def submit(self) -> None:
        """Starts the device on what has been recorded."""
        if self._commands is None:
            return
        batch, end, queue_submit = self._batch, vk.vkEndCommandBuffer, vk.vkQueueSubmit
        batch.submitted_at = perf_counter()
        self._pipeline_barrier(*batch.before_the_host)
        self._encoder.forget()
        self._commands = None
        batch.last_epoch = self._epoch
        self._epoch += 1
        self._submitted += 1
        self._stats.submissions += 1
        result = 0
        try:
            result = end(batch.commands)
        finally:
            # The batch already counts as in flight, so even Ctrl-C must not keep it from the device.
            result = result or queue_submit(self._handle, 1, batch.submit_info, batch.fence)
        if result:
            self._device.fail(result, "submit work")

    @property
    def latest(self) -> int:
        """The epoch of the last command recorded."""
        return self._epoch - (self._commands is None)

    @property
    def is_idle(self) -> bool:
        return self.latest <= self._finished and not self.unfinished

    @property
    def _last_submitted(self) -> int:
        return self._batches[(self._submitted - 1) % _RING_FOR_UPLOADS].last_epoch

    def has_finished(self, epoch: int) -> bool:
        while epoch > self._finished and self._retired < self._submitted and self._retire_oldest(0):
            pass
        return epoch <= self._finished

    def wait(self, epoch: int) -> None:
        """Returns once the device is done with `epoch`. Between slices of waiting, Python can raise Ctrl-C."""
        if epoch <= self._finished:
            return
        sleeps_from = 0.0
        if epoch > self._last_submitted:
            # Much work would have been submitted already, and polling would take a core from it.
            self.submit()
            sleeps_from = perf_counter() + _POLL_SECONDS
        self.interrupted = True
        while epoch > self._finished:
            self._retire_oldest(0 if perf_counter() < sleeps_from else _WAIT_SLICE_NS)
        self.interrupted = False

    def wait_for_all(self) -> None:
        self.wait(self.latest)

    def wait_if_driver_would(self) -> None:
        """lavapipe compiles only between submissions, and Ctrl-C could not end that wait inside the driver."""
        if self._device.adapter.target.driver == "lavapipe":
            self.wait(self._last_submitted)

    def _retire_oldest(self, timeout_ns: int) -> bool:
        batch, asked_at = self._batches[self._retired % _RING_FOR_UPLOADS], perf_counter()
        result = vk.vkWaitForFences(self._device.handle, 1, batch.fences, 1, timeout_ns)
        if result == vk.VK_TIMEOUT:
            batch.was_slow |= timeout_ns > 0
            return False
        if result:
            self._device.fail(result, "wait for work")
        self._finished = batch.last_epoch
        self._retired += 1
        now = perf_counter()
        if batch.paces or batch.timed:
            batch.learn(now, self._busy_until)
        # Only a host that was waiting saw when it ended.
        if batch.was_slow or now - asked_at > _POLL_SECONDS:
            self._busy_until = now
        if self._deferred:
            due = [action for epoch, action in self._deferred if epoch <= self._finished]
            self._deferred = [entry for entry in self._deferred if entry[0] > self._finished]
            for action in due:
                action()
        return True

    def after(self, epoch: int, action: Callable[[], None]) -> None:
        """Calls `action` once the device is known to be done with `epoch`."""
        if epoch <= self._finished:
            action()
        else:
            self._deferred.append((epoch, action))

    def drain(self, patiently: bool) -> bool:
        """Waits for submitted work only, as nobody will read the rest. False if it is better left running."""
        if patiently:
            self.wait(self._last_submitted)
        while self._retired < self._submitted and self._retire_oldest(10 * _WAIT_SLICE_NS):
            pass
        return self._retired == self._submitted

    def close(self) -> None:
        for batch in self._batches:
            self._device.destroy("CommandPool", batch.pool)
            self._device.destroy("Fence", batch.fence)
        for _, action in self._deferred:
            action()
