"""One submission: its command buffer and fence, and how much it may hold.

Systems reset a GPU that spends about two seconds on one submission. So each command takes a share of its batch, by an
estimate of its work. Where that estimate is only a guess, the share is learned from how long earlier batches took.
"""

from __future__ import annotations

from spvkit.vulkan.binding import struct, vk
from spvkit.vulkan.device import Device

MAX_COMMANDS = 256
LEAST_SHARE = 1 / MAX_COMMANDS
AIM_SECONDS = 0.1
_GREATEST_GROWTH = 4


class Pace:
    """The share of a batch that each launch of one pipeline takes, besides that of its estimated work."""

    __slots__ = ("share",)

    def __init__(self, share: float = 1.0) -> None:
        self.share = share


ESTIMATED = Pace(LEAST_SHARE)
"""For pipelines whose launches state their work. It never changes."""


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
        self.between_commands = self.commands, *_barrier_arguments(0, 0)
        host_access = vk.VK_ACCESS_HOST_READ_BIT | vk.VK_ACCESS_HOST_WRITE_BIT
        self.before_the_host = self.commands, *_barrier_arguments(vk.VK_PIPELINE_STAGE_HOST_BIT, host_access)
        self.last_epoch = 0
        self.paces: set[Pace] = set()
        """Those that learn from this batch."""
        self.guessed_launches = 0
        self.submitted_at = 0.0
        self.was_slow = False
        """Whether the host has waited long for it. If not, it may have ended well before the host looked."""

    def learn(self, now: float, previous_end: float) -> None:
        """Call it when the batch is found to have run."""
        seconds = now - (max(self.submitted_at, previous_end) if self.was_slow else self.submitted_at)
        seen = seconds / AIM_SECONDS / max(self.guessed_launches, 1)
        for pace in self.paces:
            greatest = 1.0 if self.was_slow else pace.share
            pace.share = min(max(seen, pace.share / _GREATEST_GROWTH, LEAST_SHARE), greatest)


def _barrier_arguments(more_stages: int, more_access: int) -> tuple[object, ...]:
    """For vkCmdPipelineBarrier: all earlier shaders and transfers come before all later ones."""
    stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
    writes = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
    reads = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_UNIFORM_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
    memory = struct("VkMemoryBarrier", srcAccessMask=writes, dstAccessMask=reads | writes | more_access)
    return stages, stages | more_stages, 0, 1, memory, 0, vk.ffi.NULL, 0, vk.ffi.NULL
