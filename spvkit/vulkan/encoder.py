"""Writes the state of launches into a command buffer, leaving out what is set already."""

from __future__ import annotations

from spvkit.vulkan.batch import barrier_arguments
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
