"""Writes the state of launches into a command buffer, leaving out what is set already."""

from __future__ import annotations

from spvkit.vulkan.batch import Indirect, barrier_arguments
from spvkit.vulkan.binding import Handle, vk
from spvkit.vulkan.descriptors import Bound
from spvkit.vulkan.pipeline import Pipeline

_COMPUTE_BIND_POINT = 1
_COMPUTE_SHADER = 0x20


class Encoder:
    __slots__ = ("_barrier", "_bound", "_pipeline", "_pushed", "commands")

    def __init__(self, commands: Handle) -> None:
        self.commands = commands
        self._barrier = commands, *barrier_arguments(0, 0)
        self.forget()

    def forget(self) -> None:
        """Nothing stays bound past the end of a command buffer, or of a secondary one inside it."""
        self._pipeline: Pipeline | None = None
        self._bound: Bound | None = None
        self._pushed = b""

    def bind(self, pipeline: Pipeline, bound: Bound, push: bytes) -> None:
        commands, layout = self.commands, pipeline.layout.handle
        if pipeline is not self._pipeline:
            self._pipeline, self._pushed = pipeline, b""
            vk.vkCmdBindPipeline(commands, _COMPUTE_BIND_POINT, pipeline.handle)
        if bound is not self._bound and bound.set_count:
            self._bound = bound
            vk.vkCmdBindDescriptorSets(
                commands, _COMPUTE_BIND_POINT, layout, 0, bound.set_count, bound.sets, 0, vk.ffi.NULL
            )
        if (push := push + bound.locations) and push != self._pushed:
            self._pushed = push
            vk.vkCmdPushConstants(commands, layout, _COMPUTE_SHADER, 0, len(push), push)

    def barrier(self) -> None:
        vk.vkCmdPipelineBarrier(*self._barrier)

    def barrier_for_grids(self) -> None:
        """The other barriers leave out the stage that reads a grid, which would slow them."""
        reads_grid = vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT, vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT
        vk.vkCmdPipelineBarrier(self.commands, *barrier_arguments(*reads_grid))

    def dispatch_indirect(self, grid: Indirect) -> None:
        vk.vkCmdDispatchIndirect(self.commands, grid.allocation.block.buffer, grid.allocation.offset + grid.offset)
