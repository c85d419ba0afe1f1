"""One submission: its command buffer and fence, and how much it may hold.

Systems reset a GPU that spends too long on one submission: Android after 0.5 s. So each command takes a share of its
batch, by an estimate of its work, and a launch that would overfill one is divided. How much work a pipeline does in a
given time is learned from how long earlier batches took, starting from the worst.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from struct import Struct as Packer
from typing import NamedTuple, TypeAlias

from spvkit.base.cache import BoundedCache
from spvkit.vulkan.binding import struct, vk
from spvkit.vulkan.device import Device
from spvkit.vulkan.memory import Allocation

Grid: TypeAlias = tuple[int, int, int]


class Indirect(NamedTuple):
    """Where three words lie that stand for a launch's grid."""

    allocation: Allocation
    offset: int


UNKNOWN_WORK = 2**62
"""That of a launch on an Indirect grid."""
MAX_COMMANDS = 256
LEAST_SHARE = 1 / MAX_COMMANDS
AIM_SECONDS = 0.1
_GREATEST_GROWTH = 4
_UNBOUNDED = 2.0**32
SHORT = 1 / 8
"""A launch that takes less of AIM_SECONDS is not timed."""
# The element operations that take a device several times as long as a submission takes the host, and that the slowest
# device does in AIM_SECONDS.
_SOFTWARE_WORK = 1 << 20, 1 << 27
_GPU_WORK = 1 << 30, 1 << 32


class Pace:
    """How fast one pipeline's launches are."""

    __slots__ = ("_worth_starting", "batch_work", "capacity", "is_guessed", "share")

    def __init__(self, device: Device, slowness: float = 1.0, is_guessed: bool = False) -> None:
        """`slowness` is how much more than its work says a launch may take. `is_guessed` says that it has no bound."""
        self._worth_starting, capacity = _SOFTWARE_WORK if device.adapter.kind == "software" else _GPU_WORK
        self.is_guessed = is_guessed
        self.share = 1.0 if is_guessed else LEAST_SHARE
        """The share of a batch that each launch takes, besides that of its work."""
        self.expect(capacity / slowness)

    def expect(self, capacity: float) -> None:
        self.capacity = capacity
        """The work that takes AIM_SECONDS."""
        self.batch_work = min(self._worth_starting, capacity * SHORT)
        """The work that fills a batch. A launch with more is timed."""


class LoopPaces:
    """A pace for each order of size of the push constants that may bound a pipeline's loops.

    Nothing is known of a new one, so its first launch starts with the least piece.
    """

    def __init__(self, device: Device, offsets: Sequence[int]) -> None:
        gaps = (later - earlier - 4 for earlier, later in pairwise((-4, *sorted(offsets))))
        self._bounds = Packer("<" + "".join(f"{gap}xi" for gap in gaps)).unpack_from
        self._device = device
        self._paces: BoundedCache[tuple[int, ...], Pace] = BoundedCache(256)

    def of(self, push: bytes) -> Pace:
        sizes = tuple(map(int.bit_length, self._bounds(push)))
        return self._paces.get(sizes) or self._paces.keep(sizes, Pace(self._device, _UNBOUNDED, is_guessed=True))


class Batch:
    def __init__(self, device: Device) -> None:
        self.pool = device.create(
            "CommandPool", flags=vk.VK_COMMAND_POOL_CREATE_TRANSIENT_BIT, queueFamilyIndex=device.adapter.queue_family
        )
        commands = vk.ffi.new("VkCommandBuffer*")
        info = struct("VkCommandBufferAllocateInfo", commandPool=self.pool, commandBufferCount=1)
        device.check(vk.vkAllocateCommandBuffers(device.handle, info, commands), "allocate a command buffer")
        self.commands = commands[0]
        self.submit_info = struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=commands)
        self.fence = device.create("Fence")
        self.fences = vk.ffi.new("VkFence[]", [self.fence])
        # A recording has its own barrier for grids, but the validation layer does not apply it to earlier batches.
        stages = vk.VK_PIPELINE_STAGE_HOST_BIT | vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT
        access = vk.VK_ACCESS_HOST_READ_BIT | vk.VK_ACCESS_HOST_WRITE_BIT | vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT
        self.before_the_host = self.commands, *barrier_arguments(stages, access)
        self.last_epoch = 0
        self.paces: set[Pace] = set()
        """Those that learn their share from this batch."""
        self.guessed_launches = 0
        self.timed: tuple[Pace, float, bool] | None = None
        """The pace and the work of the long launch that ends it, and whether that is only a piece."""
        self.submitted_at = 0.0
        self.was_slow = False
        """Whether the host has waited long for it. If not, it may have ended well before the host looked."""

    def learn(self, now: float, previous_end: float) -> None:
        """Call it when the batch is found to have run. The one before it ended no sooner than `previous_end`."""
        taken = max(now - max(self.submitted_at, previous_end), 1e-6) / AIM_SECONDS
        for pace in self.paces:
            greatest = 1.0 if self.was_slow else pace.share
            seen = taken / max(self.guessed_launches, 1)
            pace.share = min(max(seen, pace.share / _GREATEST_GROWTH, LEAST_SHARE), greatest)
        if self.timed:
            pace, work, is_piece = self.timed
            # Later workgroups may have more to do, so a piece vouches only for one a few times its size.
            shown = work / max(taken, is_piece / _GREATEST_GROWTH)
            pace.expect(shown if self.was_slow else max(shown, pace.capacity))


def box(groups: Grid, first: int, most: int) -> tuple[Grid, Grid]:
    """The corner and size of the largest box of at most so many workgroups, from that one in the grid's order."""
    width, height, depth = groups
    (z, y), x = divmod(first // width, height), first % width
    if x or most < width:
        return (x, y, z), (min(most, width - x), 1, 1)
    if y or most < width * height:
        return (0, y, z), (width, min(most // width, height - y), 1)
    return (0, 0, z), (width, height, min(most // (width * height), depth - z))


def barrier_arguments(more_stages: int, more_access: int) -> tuple[object, ...]:
    """For vkCmdPipelineBarrier: all earlier shaders and transfers come before all later ones."""
    stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
    writes = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
    reads = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_UNIFORM_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
    memory = struct("VkMemoryBarrier", srcAccessMask=writes, dstAccessMask=reads | writes | more_access)
    return stages, stages | more_stages, 0, 1, memory, 0, vk.ffi.NULL, 0, vk.ffi.NULL
