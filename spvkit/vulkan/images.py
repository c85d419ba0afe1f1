"""Images, their views, and samplers.

An image moves to the GENERAL layout when it is made, and stays there. Every access is legal in that layout, even of two
levels in one dispatch, so the queue's barriers order an image's accesses as they do a buffer's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from spvkit.base.errors import DeviceError
from spvkit.base.images import DIMENSIONS, Dimension, Format, ImageView, SamplerState
from spvkit.vulkan.binding import Handle, Struct, listing, query, struct, vk
from spvkit.vulkan.device import Device, OutOfMemoryError
from spvkit.vulkan.memory import DEVICE_LOCAL, Allocation, pick_type
from spvkit.vulkan.queue import Queue

GENERAL = 1
_COLOR = 1
_NO_LOD_CLAMP = 1000.0


class ImageShape(NamedTuple):
    format: Format
    dimension: Dimension
    extent: tuple[int, int, int]
    layers: int
    """A cube has six."""
    levels: int

    def extent_at(self, level: int) -> tuple[int, int, int]:
        x, y, z = (max(length >> level, 1) for length in self.extent)
        return x, y, z


class ImageMemory:
    """One VkImage in memory of its own. `used` and `written` are the queue's epochs, as for an Allocation."""

    free: Callable[[], None]
    """It takes no lock and runs no Python, so it can be a finalizer."""

    def __init__(self, shape: ImageShape, features: int, can_store: bool) -> None:
        self.shape = shape
        self.features = features
        """Its format's VkFormatFeatureFlags."""
        self.can_store = can_store
        self.can_filter = bool(features & vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_FILTER_LINEAR_BIT)
        self.handle = self.memory = vk.ffi.NULL
        self.views: dict[tuple[ImageView, bool], Handle] = {}
        self.used = self.written = 0

    def require_range(self, offset: int, nbytes: int) -> None:
        raise DeviceError(
            "an image cannot be used as an array, nor be carried by sk.cond or a loop; only kernels take one"
        )


def _vulkan_format(format: Format) -> int:
    return int(getattr(vk, f"VK_FORMAT_{format.vulkan}"))


class Images:
    """Makes a device's images and samplers, and owns them."""

    def __init__(self, device: Device, queue: Queue) -> None:
        self._device = device
        self._queue = queue
        self._live: set[ImageMemory] = set()
        self._dropped: list[ImageMemory] = []
        """Those that Python no longer refers to, though work in flight may."""
        self._samplers: dict[int, Handle] = {}

    def create(self, shape: ImageShape) -> ImageMemory:
        """Its texels are undefined."""
        self.destroy_dropped()
        device, format = self._device, shape.format
        features = self._features(format)
        if not features & vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT:
            raise DeviceError(f"{device.adapter.name} has no images of the format {format.name}")
        if shape.dimension.is_cube and shape.dimension.is_array:
            self._require_feature("imageCubeArray", "an array of cubes")
        can_store = bool(self._features(format.without_srgb) & vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT)
        # A driver may refuse the view through which an sRGB image is stored to, and still sample such an image.
        can_store = can_store and self._limits(shape, True) is not None
        self._require_within(shape, self._limits(shape, can_store))
        image = ImageMemory(shape, features, can_store)
        try:
            sizes = {"extent": shape.extent, "mipLevels": shape.levels, "arrayLayers": shape.layers, "samples": 1}
            image.handle = device.create("Image", **_settings(shape, can_store), **sizes)
            self._back(image)
            self._queue.record((), (image,), 0, partial(_make_general, image))
        except BaseException:
            self._destroy(image)
            raise
        self._live.add(image)
        image.free = partial(self._dropped.append, image)
        return image

    def _features(self, format: Format) -> int:
        handle = self._device.adapter.handle
        found = query(vk.vkGetPhysicalDeviceFormatProperties, "VkFormatProperties", handle, _vulkan_format(format))
        return int(found.optimalTilingFeatures)

    def _limits(self, shape: ImageShape, can_store: bool) -> Struct | None:
        settings, limits = _settings(shape, can_store), struct("VkImageFormatProperties")
        arguments = (settings[name] for name in ("format", "imageType", "tiling", "usage", "flags"))
        failed = vk.vkGetPhysicalDeviceImageFormatProperties(self._device.adapter.handle, *arguments, limits)
        return None if failed else limits

    def _require_within(self, shape: ImageShape, limits: Struct | None) -> None:
        name, kind = self._device.adapter.name, f"{shape.dimension.name} images of the format {shape.format.name}"
        if limits is None:
            raise DeviceError(f"{name} has no {kind}")
        extent, rank = limits.maxExtent, shape.dimension.rank
        size, most = shape.extent[:rank], (extent.width, extent.height, extent.depth)[:rank]
        if any(map(int.__gt__, size, most)):
            raise DeviceError(f"{name} allows {kind} up to the size {most}, not {size}")
        if shape.layers > limits.maxArrayLayers:
            raise DeviceError(f"{name} allows {kind} up to {limits.maxArrayLayers} layers, not {shape.layers}")

    def _require_feature(self, feature: str, user: str) -> None:
        if feature not in (target := self._device.adapter.target).features:
            raise DeviceError(f"{user} needs the feature {feature}, which {target.name} lacks")

    def _back(self, image: ImageMemory) -> None:
        device, adapter = self._device, self._device.adapter
        needs = query(vk.vkGetImageMemoryRequirements, "VkMemoryRequirements", device.handle, image.handle)
        if needs.size > (most := adapter.limits.max_allocation_bytes):
            raise OutOfMemoryError(f"cannot allocate {needs.size:,} bytes: {adapter.name} allows {most:,} at once")
        if device.live_blocks >= device.limits.maxMemoryAllocationCount:
            raise OutOfMemoryError(f"{adapter.name} allows no more than {device.live_blocks:,} blocks of memory")
        memory = query(vk.vkGetPhysicalDeviceMemoryProperties, "VkPhysicalDeviceMemoryProperties", adapter.handle)
        flags = [entry.propertyFlags for entry in memory.memoryTypes[0 : memory.memoryTypeCount]]
        number = pick_type(flags, needs.memoryTypeBits, (DEVICE_LOCAL, 0))
        info, handle = struct("VkMemoryAllocateInfo", allocationSize=needs.size), vk.ffi.new("VkDeviceMemory*")
        info.memoryTypeIndex = number
        device.check(vk.vkAllocateMemory(device.handle, info, vk.ffi.NULL, handle), f"allocate {needs.size:,} bytes")
        image.memory = handle[0]
        device.live_blocks += 1
        device.stats.device_allocations += 1
        device.check(vk.vkBindImageMemory(device.handle, image.handle, image.memory, 0), "bind memory")

    def descriptor(self, kind: str, resource: Any, view: ImageView, sampler: int) -> tuple[Handle, Handle, int]:
        """The members of a VkDescriptorImageInfo, from an entry of `Buffers`."""
        if kind == "sampler":
            return self._sampler(resource), vk.ffi.NULL, 0
        if not isinstance(resource, ImageMemory):
            raise DeviceError("an array cannot be used as an image; sk.image(array) copies it to one")
        combined = self._sampler(sampler) if kind == "combined_image_sampler" else vk.ffi.NULL
        return combined, self._view(resource, view, kind == "storage_image"), GENERAL

    def _view(self, image: ImageMemory, view: ImageView, is_storage: bool) -> Handle:
        if (view, is_storage) not in image.views:
            format = image.shape.format.without_srgb if is_storage else image.shape.format
            usage = vk.VK_IMAGE_USAGE_STORAGE_BIT if is_storage else vk.VK_IMAGE_USAGE_SAMPLED_BIT
            image.views[view, is_storage] = self._device.create(
                "ImageView",
                pNext=struct("VkImageViewUsageCreateInfo", usage=usage),
                image=image.handle,
                viewType=list(DIMENSIONS).index(view.dimension),
                format=_vulkan_format(format),
                subresourceRange=(_COLOR, view.first_level, view.levels, 0, image.shape.layers),
            )
        return image.views[view, is_storage]

    def _sampler(self, word: int) -> Handle:
        if word not in self._samplers:
            state, limits = SamplerState.decoded(word), self._device.limits
            if state.anisotropy:
                self._require_feature("samplerAnisotropy", "a sampler with anisotropy")
            self._samplers[word] = self._device.create(
                "Sampler",
                magFilter=state.filter,
                minFilter=state.filter,
                mipmapMode=state.mip_filter,
                addressModeU=state.address_x,
                addressModeV=state.address_y,
                addressModeW=state.address_z,
                anisotropyEnable=state.anisotropy > 0,
                maxAnisotropy=min(state.anisotropy + 1, limits.maxSamplerAnisotropy),
                maxLod=_NO_LOD_CLAMP,
                borderColor=2 * state.border + state.is_for_integers,
            )
        return self._samplers[word]

    def copy(self, image: ImageMemory, level: int, buffer: Allocation, offset: int, to_image: bool) -> None:
        """Between one level, with all its layers, and row-major texels."""
        shape, extent = image.shape, image.shape.extent_at(level)
        nbytes = prod(extent) * shape.layers * sum(shape.format.bits) // 8
        buffer.require_range(offset, nbytes)
        region = struct(
            "VkBufferImageCopy",
            bufferOffset=buffer.offset + offset,
            imageSubresource=(_COLOR, level, 0, shape.layers),
            imageExtent=extent,
        )

        def copy(commands: Handle) -> None:
            if to_image:
                vk.vkCmdCopyBufferToImage(commands, buffer.block.buffer, image.handle, GENERAL, 1, region)
            else:
                vk.vkCmdCopyImageToBuffer(commands, image.handle, GENERAL, buffer.block.buffer, 1, region)

        self._queue.record([buffer if to_image else image], [image if to_image else buffer], nbytes // 4, copy)

    def generate_levels(self, image: ImageMemory, first: int, count: int) -> None:
        """Fills each level after the first from the one before it."""
        adapter, shape = self._device.adapter, image.shape
        families = listing(vk.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", adapter.handle)
        blits = vk.VK_FORMAT_FEATURE_BLIT_SRC_BIT | vk.VK_FORMAT_FEATURE_BLIT_DST_BIT
        can_filter = image.can_filter or shape.format.sampled.is_integer
        has_graphics = families[adapter.queue_family].queueFlags & vk.VK_QUEUE_GRAPHICS_BIT
        if not (has_graphics and can_filter and image.features & blits == blits):
            raise DeviceError(f"{adapter.name} cannot blit the format {shape.format.name}, so it cannot make its mips")
        for level in range(first + 1, first + count):
            sides = [
                ((_COLOR, each, 0, shape.layers), [(0, 0, 0), shape.extent_at(each)]) for each in (level - 1, level)
            ]
            region = vk.ffi.new("VkImageBlit*", (*sides[0], *sides[1]))
            self._queue.record((), (image,), prod(shape.extent_at(level - 1)), partial(_blit, image, region))

    def destroy_dropped(self) -> None:
        while self._dropped:
            image = self._dropped.pop()
            self._live.remove(image)
            self._queue.after(image.used, partial(self._destroy, image))

    def _destroy(self, image: ImageMemory) -> None:
        for view in image.views.values():
            self._device.destroy("ImageView", view)
        self._device.destroy("Image", image.handle)
        self._device.live_blocks -= bool(image.memory)
        vk.vkFreeMemory(self._device.handle, image.memory, vk.ffi.NULL)

    def close(self) -> None:
        for image in self._live:
            self._destroy(image)
        for sampler in self._samplers.values():
            self._device.destroy("Sampler", sampler)


def _settings(shape: ImageShape, can_store: bool) -> dict[str, int]:
    """The fields of VkImageCreateInfo that its limits depend on."""
    has_other_view = can_store and shape.format.encoding == "srgb"
    return {
        "format": _vulkan_format(shape.format),
        "imageType": shape.dimension.rank - 1,
        "tiling": vk.VK_IMAGE_TILING_OPTIMAL,
        "usage": vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT
        | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
        | vk.VK_IMAGE_USAGE_SAMPLED_BIT
        | vk.VK_IMAGE_USAGE_STORAGE_BIT * can_store,
        "flags": vk.VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT * shape.dimension.is_cube
        | (vk.VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT | vk.VK_IMAGE_CREATE_EXTENDED_USAGE_BIT) * has_other_view,
    }


def _make_general(image: ImageMemory, commands: Handle) -> None:
    ignored = 2**32 - 1
    barrier = struct(
        "VkImageMemoryBarrier",
        dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
        newLayout=GENERAL,
        srcQueueFamilyIndex=ignored,
        dstQueueFamilyIndex=ignored,
        image=image.handle,
        subresourceRange=(_COLOR, 0, image.shape.levels, 0, image.shape.layers),
    )
    later, null = vk.VK_PIPELINE_STAGE_TRANSFER_BIT | vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.ffi.NULL
    vk.vkCmdPipelineBarrier(commands, vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, later, 0, 0, null, 0, null, 1, barrier)


def _blit(image: ImageMemory, region: Struct, commands: Handle) -> None:
    filter = vk.VK_FILTER_NEAREST if image.shape.format.sampled.is_integer else vk.VK_FILTER_LINEAR
    vk.vkCmdBlitImage(commands, image.handle, GENERAL, image.handle, GENERAL, 1, region, filter)
