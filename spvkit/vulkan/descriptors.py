"""Descriptor sets, written once for each layout and tuple of resources."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from spvkit.base.errors import DeviceError
from spvkit.base.target import DESCRIPTOR_TYPES
from spvkit.vulkan.binding import Handle, struct, vk
from spvkit.vulkan.device import Device
from spvkit.vulkan.memory import Tracked
from spvkit.vulkan.pipeline import Layout

if TYPE_CHECKING:
    from spvkit.vulkan.images import Images

Buffers: TypeAlias = tuple[tuple[Any, Any, Any], ...]
"""What each binding gets.

A buffer is an allocation, a byte offset and a byte size. An image is an ImageMemory, an ImageView and, in a combined
descriptor, a sampler. A sampler is an encoded SamplerState, and by itself has two zeros after it.
"""

POOL_SETS = 512
MAX_POOLS = 16
_POOL_DESCRIPTORS = 8 * POOL_SETS


class Bound:
    """Descriptor sets, and what a dispatch with them touches."""

    __slots__ = ("locations", "reads", "set_count", "sets", "writes")

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self.set_count = layout.set_count
        self.sets = vk.ffi.new("VkDescriptorSet[]", layout.set_count)
        self.reads: list[Tracked] = []
        self.writes: list[Tracked] = []
        self.locations = b""
        for binding, (allocation, offset, _) in zip(layout.bindings, buffers, strict=True):
            if binding.ordered and binding.kind != "sampler":
                (self.writes if binding.written else self.reads).append(allocation)
            if binding.addressed:
                self.locations += allocation.location(offset)


class _Writer:
    """The structs that allocate and write one layout's sets, with all filled in that never changes."""

    def __init__(self, layout: Layout) -> None:
        self.allocate_info = struct(
            "VkDescriptorSetAllocateInfo", descriptorSetCount=layout.set_count, pSetLayouts=layout.set_layouts
        )
        self.ranges = vk.ffi.new("VkDescriptorBufferInfo[]", len(layout.bindings))
        self.images = vk.ffi.new("VkDescriptorImageInfo[]", len(layout.bindings))
        self.writes: Any = vk.ffi.new("VkWriteDescriptorSet[]", len(layout.bindings))
        for index, binding in enumerate(layout.bindings):
            write = struct(
                "VkWriteDescriptorSet",
                dstBinding=binding.binding,
                dstArrayElement=binding.element,
                descriptorCount=1,
                descriptorType=DESCRIPTOR_TYPES[binding.kind],
                pImageInfo=self.images + index,
                pBufferInfo=self.ranges + index,
            )
            self.writes[index] = write[0]


class Descriptors:
    """A cache that starts afresh when it is full.

    An Allocation never moves, and is never handed out again once its block has taken it back, so an entry is
    right for as long as anybody can ask for it.
    """

    def __init__(self, device: Device, images: Images, when_unused: Callable[[Callable[[], None]], None]) -> None:
        self._device = device
        self._images = images
        self._when_unused = when_unused
        self.cached: dict[tuple[Layout, Buffers], Bound] = {}
        self._writers: dict[Layout, _Writer] = {}
        self._pools: list[Handle] = []
        self._sets_left = self._descriptors_left = 0
        self._kinds = {kind for kind in DESCRIPTOR_TYPES if kind.endswith("buffer")}
        """Those that a new pool has room for. An image's descriptor is large, so its kind waits until it is used."""

    def write(self, layout: Layout, buffers: Buffers) -> Bound:
        bound = Bound(layout, buffers)
        if buffers:
            self._fill(bound, layout, buffers)
        self.cached[layout, buffers] = bound
        return bound

    def _fill(self, bound: Bound, layout: Layout, buffers: Buffers) -> None:
        device, target = self._device, self._device.adapter.target
        if layout not in self._writers:
            if not self._kinds.issuperset(kinds := {binding.kind for binding in layout.bindings}):
                self._kinds, self._sets_left = self._kinds | kinds, 0
            self._writers[layout] = _Writer(layout)
        writer = self._writers[layout]
        writer.allocate_info.descriptorPool = self._pool_with_room(layout.set_count, len(buffers))
        device.check(vk.vkAllocateDescriptorSets(device.handle, writer.allocate_info, bound.sets), "bind buffers")
        for index, (allocation, offset, nbytes) in enumerate(buffers):
            binding = layout.bindings[index]
            writer.writes[index].dstSet = bound.sets[binding.set]
            if not binding.kind.endswith("buffer"):
                writer.images[index] = self._images.descriptor(binding.kind, allocation, offset, nbytes)
                continue
            allocation.require_range(offset, nbytes)
            if binding.kind == "uniform_buffer":
                # A uniform block has a fixed size within this limit, so the rest of a longer buffer is out of reach.
                nbytes = min(nbytes, target.max_uniform_bytes)
            if offset % target.binding_alignment or not 0 < nbytes <= target.max_binding_bytes:
                raise DeviceError(
                    f"cannot bind {nbytes:,} bytes at offset {offset:,}: {target.name} binds 1 to "
                    f"{target.max_binding_bytes:,} bytes at a multiple of {target.binding_alignment}"
                )
            writer.ranges[index] = (allocation.block.buffer, allocation.offset + offset, nbytes)
            if binding.kind == "storage_texel_buffer":
                writer.writes[index].pTexelBufferView = allocation.block.texel_view()
        vk.vkUpdateDescriptorSets(device.handle, len(buffers), writer.writes, 0, vk.ffi.NULL)

    def _pool_with_room(self, sets: int, descriptors: int) -> Handle:
        if sets > self._sets_left or descriptors > self._descriptors_left:
            if len(self._pools) == MAX_POOLS:
                self.cached.clear()
                full, self._pools = self._pools, []
                self._when_unused(functools.partial(self._destroy, full))
            capacity = max(_POOL_DESCRIPTORS, descriptors)
            kinds = sorted(DESCRIPTOR_TYPES[kind] for kind in self._kinds)
            sizes = [struct("VkDescriptorPoolSize", type=kind, descriptorCount=capacity) for kind in kinds]
            pool = self._device.create("DescriptorPool", maxSets=POOL_SETS, pPoolSizes=sizes)
            self._pools.append(pool)
            self._sets_left, self._descriptors_left = POOL_SETS, capacity
        self._sets_left -= sets
        self._descriptors_left -= descriptors
        return self._pools[-1]

    def _destroy(self, pools: list[Handle]) -> None:
        for pool in pools:
            self._device.destroy("DescriptorPool", pool)

    def close(self) -> None:
        self._destroy(self._pools)
