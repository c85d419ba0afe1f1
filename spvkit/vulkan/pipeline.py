"""Compute pipelines, and the layouts that they share."""

from __future__ import annotations

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from spvkit.base.collector import collector_paused
from spvkit.base.errors import DeviceError
from spvkit.base.target import DESCRIPTOR_TYPES, limited_as
from spvkit.vulkan.adapters import Adapter
from spvkit.vulkan.batch import LoopPaces, Pace
from spvkit.vulkan.binding import Handle, Struct, listing, struct, text, vk
from spvkit.vulkan.device import Device


class Binding(NamedTuple):
    set: int
    binding: int
    written: bool
    kind: str = "storage_buffer"
    """A storage texel buffer holds words, and covers its whole block."""
    addressed: bool = False
    """Whether its `location` follows the other push constants."""
    ordered: bool = True
    """Whether launches that share it need a barrier between them."""
    element: int = 0
    """In an array of descriptors, each of which is a Binding."""


class Layout:
    """What a pipeline expects to be bound. Pipelines that expect the same share one, and so share descriptor sets."""

    def __init__(self, device: Device, bindings: tuple[Binding, ...], push_bytes: int) -> None:
        self.bindings = bindings
        self.set_count = max((binding.set for binding in bindings), default=-1) + 1
        self._device = device
        self._require_within_limits(push_bytes)
        # A set that the module skips still needs a layout: an empty one.
        self.set_layouts = vk.ffi.new("VkDescriptorSetLayout[]", [self._set_layout(n) for n in range(self.set_count)])
        ranges = [struct("VkPushConstantRange", stageFlags=vk.VK_SHADER_STAGE_COMPUTE_BIT, size=push_bytes)]
        self.handle = device.create(
            "PipelineLayout", pSetLayouts=list(self.set_layouts), pPushConstantRanges=ranges if push_bytes else []
        )

    def _require_within_limits(self, push_bytes: int) -> None:
        adapter, limits = self._device.adapter, self._device.adapter.target.descriptor_limits
        counts = Counter(kind for binding in self.bindings for kind in limited_as(binding.kind))
        for needed, limit, what in (
            (self.set_count, adapter.target.max_descriptor_sets, "descriptor sets"),
            *((counts[kind], most, f"{kind.replace('_', ' ')}s") for kind, most in limits.items()),
            (push_bytes, adapter.target.max_push_constant_bytes, "bytes of push constants"),
        ):
            if needed > limit:
                raise DeviceError(f"the kernel needs {needed} {what}, and {adapter.name} has {limit}")
        if len({(*binding[:2], binding.element) for binding in self.bindings}) < len(self.bindings):
            raise DeviceError("two buffers of the kernel have the same set and binding")
        if push_bytes % 4:
            raise DeviceError(f"push constants come in whole words, not as {push_bytes} bytes")

    def _set_layout(self, number: int) -> Handle:
        counts = Counter((binding.binding, binding.kind) for binding in self.bindings if binding.set == number)
        entries = [
            struct(
                "VkDescriptorSetLayoutBinding",
                binding=binding,
                descriptorType=DESCRIPTOR_TYPES[kind],
                descriptorCount=count,
                stageFlags=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            )
            for (binding, kind), count in counts.items()
        ]
        return self._device.create("DescriptorSetLayout", pBindings=entries)

    def destroy(self) -> None:
        self._device.destroy("PipelineLayout", self.handle)
        for set_layout in self.set_layouts:
            self._device.destroy("DescriptorSetLayout", set_layout)


class Pipeline:
    __slots__ = ("__del__", "handle", "is_divisible", "layout", "loop_paces", "name", "pace")

    def __init__(self, device: Device, handle: Handle, layout: Layout, source: Source, dropped: list[Handle]) -> None:
        self.name = source.entry_point
        self.is_divisible = not source.reads_grid_size
        self.pace = Pace(device, max(len(source.code) / _PLAIN_BYTES, 1), source.guesses_work)
        self.loop_paces = None if source.loop_bounds is None else LoopPaces(device, source.loop_bounds)
        """If it has these, they stand in for `pace`."""
        self.handle = handle
        self.layout = layout
        # This may run on any thread, even inside the context's lock, so it only leaves a note.
        self.__del__: Callable[[], object] = functools.partial(dropped.append, handle)

    def named(self, name: str) -> Pipeline:
        """The same under another name in profiles. The copy destroys nothing, and keeps this one alive."""
        other = object.__new__(Pipeline)
        other.__del__, other.name = functools.partial(id, self), name
        for slot in "handle", "is_divisible", "layout", "loop_paces", "pace":
            setattr(other, slot, getattr(self, slot))
        return other


class Source(NamedTuple):
    """What a pipeline is made from."""

    code: bytes
    """Valid SPIR-V. Unless `robust`, it must keep within its buffers by itself."""
    entry_point: str
    bindings: Sequence[Binding]
    push_bytes: int
    constants: Mapping[int, bytes] | None = None
    robust: bool = False
    guesses_work: bool = False
    """Its launches may take far longer than their `work` says."""
    loop_bounds: Sequence[int] | None = None
    """If it has loops whose work is not counted, the offsets of the integer push constants that may bound them."""
    uses_subgroups: bool = False
    workgroup_width: int = 1
    reads_grid_size: bool = False
    """Then a launch cannot be divided: each piece would see its own size."""

    @property
    def interface(self) -> tuple[tuple[Binding, ...], int]:
        return tuple(self.bindings), self.push_bytes


CAPTURE_FLAGS = 0x40 | 0x80
"""Of VkPipelineCreateFlagBits: keep the statistics, and the internal representations."""
_BYTES_WORTH_THREADS = 32 << 10
_PLAIN_BYTES = 8 << 10
"""An element operation of a longer module may be so many times slower, as an emulated type's or a function's is."""


class Pipelines:
    """Makes a device's pipelines, and owns them and their layouts."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._layouts: dict[tuple[tuple[Binding, ...], int], Layout] = {}
        self.live: list[Handle] = []
        self.dropped: list[Handle] = []
        """Live pipelines that Python no longer refers to, though work in flight may."""

    def create(self, sources: Sequence[Source]) -> list[Pipeline]:
        """Vulkan lets threads compile at once, and the driver's part runs without the interpreter's lock."""
        for source in sources:
            self._layout(source)
        if len(sources) < 2 or sum(len(source.code) for source in sources) < _BYTES_WORTH_THREADS:
            return list(map(self._compile, sources))
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            longest_first = sorted(enumerate(sources), key=lambda pair: -len(pair[1].code))
            # A finalizer that ran in one of these threads could wait for the device's lock, which this one holds.
            with collector_paused():
                started = {at: pool.submit(self._compile, source) for at, source in longest_first}
                return [started[at].result() for at in range(len(sources))]
        finally:
            pool.shutdown(cancel_futures=True)

    def inspect(self, source: Source) -> Inspection:
        device = self._device
        if "pipelineExecutableInfo" not in device.adapter.target.features:
            raise DeviceError(
                f"{device.adapter.name} does not tell what it made of a module: "
                "it lacks VK_KHR_pipeline_executable_properties"
            )
        pipeline = self._compile(source, CAPTURE_FLAGS)
        return inspect(device, pipeline.handle)

    def _layout(self, source: Source) -> Layout:
        if source.interface not in self._layouts:
            self._layouts[source.interface] = Layout(self._device, *source.interface)
        return self._layouts[source.interface]

    def _compile(self, source: Source, flags: int = 0) -> Pipeline:
        device, layout = self._device, self._layout(source)
        words = vk.ffi.new("uint32_t[]", len(source.code) // 4)
        vk.ffi.memmove(words, source.code, vk.ffi.sizeof(words))
        module = device.create("ShaderModule", codeSize=vk.ffi.sizeof(words), pCode=words)
        stage = struct(
            "VkPipelineShaderStageCreateInfo",
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=source.entry_point,
            pSpecializationInfo=_specialization(source.constants) if source.constants else vk.ffi.NULL,
            **_subgroup_request(device.adapter, source),
        )
        can_skip_checks = "pipelineRobustness" in device.adapter.target.features
        robustness = _without_bounds_checks() if can_skip_checks and not source.robust else vk.ffi.NULL
        flags |= vk.VK_PIPELINE_CREATE_DISPATCH_BASE_BIT
        info = struct("VkComputePipelineCreateInfo", pNext=robustness, flags=flags, stage=stage, layout=layout.handle)
        handle = vk.ffi.new("VkPipeline*")
        try:
            result = vk.vkCreateComputePipelines(device.handle, vk.ffi.NULL, 1, info, vk.ffi.NULL, handle)
        finally:
            device.destroy("ShaderModule", module)
        device.check(result, f"compile the kernel {source.entry_point!r}")
        self.live.append(handle[0])
        return Pipeline(device, handle[0], layout, source, self.dropped)

    def destroy(self, handle: Handle) -> None:
        self.live.remove(handle)
        self._device.destroy("Pipeline", handle)

    def close(self) -> None:
        for handle in list(self.live):
            self.destroy(handle)
        for layout in self._layouts.values():
            layout.destroy()


def _subgroup_request(adapter: Adapter, source: Source) -> dict[str, object]:
    """The fields of a stage that hold it to the target's subgroups. The driver is free where none are used."""
    target, fields = adapter.target, dict[str, object]()
    if source.uses_subgroups and adapter.limits.pins_subgroups:
        fields["pNext"] = struct(
            "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=target.subgroup_size
        )
    can_fill = "computeFullSubgroups" in target.features and target.has_whole_subgroups(source.workgroup_width)
    if source.uses_subgroups and can_fill:
        fields["flags"] = vk.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
    return fields


def _specialization(constants: Mapping[int, bytes]) -> Struct:
    # Each value gets an aligned slot, since drivers read it in place.
    slots = [value.ljust(8, b"\0") for value in constants.values()]
    offsets = itertools.accumulate(map(len, slots), initial=0)
    entries = [
        struct("VkSpecializationMapEntry", constantID=identifier, offset=offset, size=len(value))
        for (identifier, value), offset in zip(constants.items(), offsets, strict=False)
    ]
    data = b"".join(slots)
    return struct("VkSpecializationInfo", pMapEntries=entries, dataSize=len(data), pData=vk.ffi.new("char[]", data))


def _without_bounds_checks() -> Struct:
    disabled = vk.VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT
    # SwiftShader keeps all its checks while any of the three asks for them, even vertex inputs in a compute pipeline.
    kinds = dict.fromkeys(("storageBuffers", "uniformBuffers", "vertexInputs"), disabled)
    return struct("VkPipelineRobustnessCreateInfoEXT", **kinds)


class Inspection(NamedTuple):
    """What a driver made of a pipeline."""

    statistics: dict[str, bool | int | float]
    """By the driver's own names."""
    machine_code: str
    """Empty if the driver shows none."""


def inspect(device: Device, pipeline: Handle) -> Inspection:
    """For a compute pipeline that was made with CAPTURE_FLAGS, which has one executable."""
    info = struct("VkPipelineExecutableInfoKHR", pipeline=pipeline)
    query = device.function("vkGetPipelineExecutableStatisticsKHR")
    figures = listing(query, "VkPipelineExecutableStatisticKHR", device.handle, info)
    return Inspection({text(figure.name): _value(figure) for figure in figures}, _machine_code(device, info))


def _value(figure: Any) -> bool | int | float:
    value = figure.value
    number: bool | int | float = (bool(value.b32), value.i64, value.u64, value.f64)[figure.format]
    return number


def _machine_code(device: Device, info: Any) -> str:
    query = device.function("vkGetPipelineExecutableInternalRepresentationsKHR")
    forms = listing(query, "VkPipelineExecutableInternalRepresentationKHR", device.handle, info)
    rooms = [vk.ffi.new("char[]", form.dataSize + 1) for form in forms]
    for form, room in zip(forms, rooms, strict=True):
        form.pData = room
    device.check(query(device.handle, info, vk.ffi.new("uint32_t*", len(forms)), forms), "read the machine code")
    # Drivers list them in the order of compilation, so the last is the nearest to the machine.
    texts = [text(room) for form, room in zip(forms, rooms, strict=True) if form.isText]
    return texts[-1] if texts else ""
