"""Launches that are recorded once, in a secondary command buffer that any number of batches may run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from spvkit.vulkan.batch import SHORT, Grid, Indirect, Pace
from spvkit.vulkan.binding import Handle, struct, vk
from spvkit.vulkan.descriptors import Buffers, Descriptors
from spvkit.vulkan.device import Device
from spvkit.vulkan.encoder import Encoder
from spvkit.vulkan.memory import Tracked
from spvkit.vulkan.pipeline import Pipeline

_FILL = 1 / 2
"""The share of a batch that a new recording may take. Its launches can then get twice as slow before it is too long."""
_MORE_COMMANDS = 8


class Launch(NamedTuple):
    pipeline: Pipeline
    buffers: Buffers
    push: bytes
    groups: Grid | Indirect
    work: int
    """The most that it will have."""
    pace: Pace


def _shares(pace: Pace) -> float:
    """How many of its pace's shares a launch takes. A recorded one costs the host nothing, so a batch holds more."""
    return 1 if pace.is_guessed else 1 / _MORE_COMMANDS


def divided(launches: Sequence[Launch]) -> list[Launch | list[Launch]]:
    """Lists that each fit a recording. A long launch stays by itself, since the queue times it and may divide it."""
    parts: list[Launch | list[Launch]] = []
    room = 0.0
    for launch in launches:
        pace = launch.pace
        load = _shares(pace) * pace.share + launch.work / pace.capacity
        if launch.work > pace.capacity * SHORT or load > _FILL:
            parts.append(launch)
        elif parts and isinstance(last := parts[-1], list) and load <= room:
            last.append(launch)
            room -= load
        else:
            parts.append([launch])
            room = _FILL - load
    return parts


class Recording:
    """It owns no memory: it may be run only by one who holds all the allocations of its launches."""

    __slots__ = (
        "__del__",
        "_first",
        "_paces",
        "barriers",
        "commands",
        "guessed",
        "launches",
        "reads",
        "work",
        "writes",
    )

    def __init__(self, recorder: Recorder, launches: Sequence[Launch]) -> None:
        self.commands = recorder.allocate()
        # This may run on any thread, even inside the context's lock, so it only leaves a note.
        self.__del__: Callable[[], object] = partial(recorder.dropped.append, self.commands)
        self.launches = launches
        counts, works = Counter[Pace](), Counter[Pace]()
        for launch in launches:
            counts[pace := launch.pace] += 1
            works[pace] += launch.work
        self._paces = [(pace, count * _shares(pace), float(works[pace])) for pace, count in counts.items()]
        self.guessed = {pace: count for pace, count in counts.items() if pace.is_guessed}
        self.work = works.total()
        self._encode(recorder)

    def _encode(self, recorder: Recorder) -> None:
        device, descriptors, encoder = recorder.device, recorder.descriptors, Encoder(self.commands[0])
        keys = [(launch.pipeline.layout, launch.buffers) for launch in self.launches]
        bounds = [descriptors.cached.get(key) or descriptors.write(*key) for key in keys]
        self._first = keys[0], bounds[0]
        device.check(vk.vkBeginCommandBuffer(encoder.commands, recorder.begin_info), "begin a command buffer")
        # No launch of a recording writes its grids.
        if grids := {launch.groups.allocation for launch in self.launches if type(launch.groups) is Indirect}:
            encoder.barrier_for_grids()
        used, written, self.barriers = set[Tracked](), set[Tracked](), 0
        for launch, bound in zip(self.launches, bounds, strict=True):
            if not (written.isdisjoint(bound.reads) and used.isdisjoint(bound.writes)):
                encoder.barrier()
                used, written, self.barriers = set(), set(), self.barriers + 1
            used.update(bound.reads, bound.writes)
            written.update(bound.writes)
            encoder.bind(launch.pipeline, bound, launch.push)
            if isinstance(launch.groups, Indirect):
                encoder.dispatch_indirect(launch.groups)
            else:
                vk.vkCmdDispatch(encoder.commands, *launch.groups)
        device.check(vk.vkEndCommandBuffer(encoder.commands), "record launches")
        self.writes = list({allocation for bound in bounds for allocation in bound.writes})
        reads = {allocation for bound in bounds for allocation in bound.reads}
        self.reads = list(reads.union(grids).difference(self.writes))

    @property
    def load(self) -> float:
        """The share of a batch that it takes, by what is known now."""
        load = 0.0
        for pace, shares, work in self._paces:
            load += shares * pace.share + work / pace.capacity
        return load

    def is_bound_by(self, descriptors: Descriptors) -> bool:
        """The cache drops all its sets at once, so the oldest speaks for the others."""
        return descriptors.cached.get(self._first[0]) is self._first[1]


class Recorder:
    """Owns the command buffers of a device's recordings."""

    def __init__(self, device: Device, descriptors: Descriptors) -> None:
        self.device, self.descriptors = device, descriptors
        self._pool = device.create("CommandPool", queueFamilyIndex=device.adapter.queue_family)
        self.begin_info = struct(
            "VkCommandBufferBeginInfo",
            flags=vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT,
            pInheritanceInfo=struct("VkCommandBufferInheritanceInfo"),
        )
        self.dropped: list[Handle] = []
        """Pointers to the command buffers that Python no longer refers to, though work in flight may."""

    def record(self, launches: Sequence[Launch]) -> list[Launch | Recording]:
        return [Recording(self, part) if isinstance(part, list) else part for part in divided(launches)]

    def allocate(self) -> Handle:
        commands, level = vk.ffi.new("VkCommandBuffer*"), vk.VK_COMMAND_BUFFER_LEVEL_SECONDARY
        info = struct("VkCommandBufferAllocateInfo", commandPool=self._pool, level=level, commandBufferCount=1)
        self.device.check(vk.vkAllocateCommandBuffers(self.device.handle, info, commands), "allocate a command buffer")
        return commands

    def free(self, commands: Handle) -> None:
        vk.vkFreeCommandBuffers(self.device.handle, self._pool, 1, commands)

    def close(self) -> None:
        self.device.destroy("CommandPool", self._pool)
