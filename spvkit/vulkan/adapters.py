"""The devices that Vulkan offers, described as Targets, and the choice among them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spvkit.base.errors import DeviceError
from spvkit.base.target import REGISTERS, SUBGROUP_OPERATIONS, VENDORS, DeviceKind, Target, float_controls
from spvkit.vulkan import binding, features
from spvkit.vulkan.binding import Handle, Struct, device_properties, listing, text, unpack_version, vk
from spvkit.vulkan.instance import instance, no_device

_KINDS: dict[int, DeviceKind] = {1: "integrated", 2: "discrete", 3: "virtual", 4: "software"}
_FAMILIES = {
    **dict.fromkeys((1, 2), "amd"),
    3: "radv",
    4: "nvidia",
    **dict.fromkeys((5, 6), "intel"),
    8: "qualcomm",
    9: "arm",
    10: "swiftshader",
    13: "lavapipe",
    14: "moltenvk",
    18: "turnip",
    19: "v3dv",
    20: "panvk",
    24: "nvk",
    26: "honeykrisp",
    28: "kosmickrisp",
}
"""By VkDriverId."""
_LAVAPIPE_LOOP_ITERATIONS = 65535
_FIRST_SOUND_LAVAPIPE = (26, 1, 6)
"""The oldest that was seen to run a long loop. Somewhat older ones may do so too, but a wrong guess is silent."""
_MOST_LANES_BY_ADDRESS = 16
"""With the 32 that LP_NATIVE_VECTOR_WIDTH can ask for, such loads give wrong results."""

_NARROW_SUBGROUPS = {"intel": 16, "qualcomm": 64}
"""These share one register file among a subgroup's lanes, so their default size would halve each lane's part."""
_COMPUTE_STAGE = 0x20
_ONE_SUBGROUP_SIZE = ("swiftshader", "lavapipe", "nvidia")
_UNIT_COUNTS = {
    "VK_AMD_shader_core_properties2": ("ShaderCoreProperties2AMD", "activeComputeUnitCount"),
    "VK_NV_shader_sm_builtins": ("ShaderSMBuiltinsPropertiesNV", "shaderSMCount"),
    "VK_ARM_shader_core_builtins": ("ShaderCoreBuiltinsPropertiesARM", "shaderCoreCount"),
}


class Limits(NamedTuple):
    """Limits that matter to this package but not to the compiler."""

    max_allocation_bytes: int
    pins_subgroups: bool = False
    """Whether a pipeline must ask for the target's subgroup size."""


@dataclass(frozen=True)
class Adapter:
    index: int
    name: str
    kind: DeviceKind
    driver_version: str
    target: Target
    limits: Limits
    handle: Handle
    queue_family: int


class Survey(NamedTuple):
    adapters: list[Adapter]
    left_out: list[str]
    """A reason for each device or driver that cannot be used."""


def adapters() -> list[Adapter]:
    """Every usable device, in the loader's order; a DeviceError says why when there is none."""
    found, left_out = survey()
    if not found:
        raise no_device(left_out or ["the drivers offer no device"])
    return list(found)


def choose(adapters: Sequence[Adapter], wanted: str | None) -> Adapter:
    """The best of the adapters that `wanted` names: by index, or else by part of the name or driver, in any case."""
    wanted = (wanted or "").strip().casefold()
    matches = [adapter for adapter in adapters if str(adapter.index) == wanted]
    # A short number is an index even when it is too large: "1" must not pick "llvmpipe (LLVM 15)". "4090" is a name.
    if not matches and not re.fullmatch(r"-?\d\d?", wanted):
        matches = [adapter for adapter in adapters if wanted in f"{adapter.name}\n{adapter.target.driver}".casefold()]
    if not matches:
        choices = [f"  {adapter.index}: {adapter.name}" for adapter in adapters]
        raise DeviceError("\n".join([f"no device matches {wanted!r}; the devices are:", *choices]))
    return min(matches, key=_preference)


def _preference(adapter: Adapter) -> tuple[int, bool]:
    order = ("discrete", "integrated", "virtual", "other", "software")
    return order.index(adapter.kind), adapter.target.driver != "swiftshader"


@functools.cache
def survey() -> Survey:
    found = Survey([], list(instance().problems))
    count = vk.ffi.new("uint32_t*")
    # Loaders answer with an error, not with an empty list, when their drivers find no hardware.
    if vk.vkEnumeratePhysicalDevices(instance().handle, count, vk.ffi.NULL) == vk.VK_ERROR_INITIALIZATION_FAILED:
        return found
    for handle in listing(vk.vkEnumeratePhysicalDevices, "VkPhysicalDevice", instance().handle):
        properties = binding.query(vk.vkGetPhysicalDeviceProperties, "VkPhysicalDeviceProperties", handle)
        name, (major, minor, _) = text(properties.deviceName), unpack_version(properties.apiVersion)
        if (major, minor) < (1, 1):
            found.left_out.append(f"{name} has Vulkan {major}.{minor}, and spvkit needs 1.1")
        elif (family := _compute_family(handle)) is None:
            found.left_out.append(f"{name} has no compute queue")
        else:
            version = min((major, minor), instance().version)
            found.adapters.append(_describe(len(found.adapters), handle, properties, version, family))
    return found


def _compute_family(handle: Handle) -> int | None:
    families = listing(vk.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", handle)
    return next((index for index, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT), None)


def _describe(index: int, handle: Handle, properties: Struct, version: tuple[int, int], queue_family: int) -> Adapter:
    offered = binding.extension_names(vk.vkEnumerateDeviceExtensionProperties, handle, vk.ffi.NULL)
    extensions = features.wanted_extensions(offered)
    driver = device_properties(handle, "DriverProperties", version >= (1, 2) or "VK_KHR_driver_properties" in offered)
    family = _FAMILIES.get(driver.driverID, "")
    packed_version = "{}.{}.{}".format(*unpack_version(properties.driverVersion))
    driver_version = text(driver.driverInfo) or packed_version
    subgroup = device_properties(handle, "SubgroupProperties")
    # With a wider LP_NATIVE_VECTOR_WIDTH, lavapipe still offers its matrices but crashes on them.
    has_unsound_matrices = family == "lavapipe" and subgroup.subgroupSize != 8
    limits = properties.limits
    enabled = features.wanted_features(handle, version, extensions)
    has_float_controls = version >= (1, 2) or "VK_KHR_shader_float_controls" in extensions
    controls = device_properties(handle, "FloatControlsProperties", has_float_controls)
    enabled = tuple(sorted((*enabled, *float_controls(functools.partial(getattr, controls), enabled))))
    # Mesa's drivers for Apple's GPUs give Mesa's id.
    vendor = "apple" if family in ("honeykrisp", "kosmickrisp") else VENDORS.get(properties.vendorID, "")
    has_control = {"subgroupSizeControl", "computeFullSubgroups"} <= set(enabled)
    control = device_properties(handle, "SubgroupSizeControlProperties") if has_control else None
    lanes = subgroups(subgroup.subgroupSize, control, vendor, family)
    target = Target(
        name=text(properties.deviceName),
        vulkan_version=version,
        kind=_KINDS.get(properties.deviceType, "other"),
        vendor=vendor,
        compute_units=compute_units(handle, offered),
        registers=REGISTERS.get(vendor, Target("").registers),
        driver=family,
        driver_version=_mesa_version(driver_version),
        features=enabled,
        extensions=extensions,
        subgroup_size=lanes.size,
        subgroup_operations=tuple(
            name for bit, name in enumerate(SUBGROUP_OPERATIONS) if subgroup.supportedOperations >> bit & 1
        ),
        max_workgroup_size=tuple(limits.maxComputeWorkGroupSize),
        max_workgroup_invocations=min(limits.maxComputeWorkGroupInvocations, lanes.most_invocations),
        max_groups=tuple(limits.maxComputeWorkGroupCount),
        max_shared_bytes=limits.maxComputeSharedMemorySize,
        max_push_constant_bytes=limits.maxPushConstantsSize,
        max_storage_buffers=min(limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers),
        max_uniform_buffers=min(limits.maxPerStageDescriptorUniformBuffers, limits.maxDescriptorSetUniformBuffers),
        max_sampled_images=min(limits.maxPerStageDescriptorSampledImages, limits.maxDescriptorSetSampledImages),
        max_storage_images=min(limits.maxPerStageDescriptorStorageImages, limits.maxDescriptorSetStorageImages),
        max_samplers=min(limits.maxPerStageDescriptorSamplers, limits.maxDescriptorSetSamplers),
        max_uniform_bytes=limits.maxUniformBufferRange,
        max_descriptor_sets=limits.maxBoundDescriptorSets,
        max_binding_bytes=limits.maxStorageBufferRange,
        binding_alignment=max(limits.minStorageBufferOffsetAlignment, limits.minUniformBufferOffsetAlignment, 16),
        max_loop_iterations=max_loop_iterations(family, driver_version),
        keeps_subnormals=family == "lavapipe" and _mesa_version(driver_version)[:1] == (22,),
        miscounts_partial_subgroups=_is_old_lavapipe(family, driver_version),
        loads_by_address=family == "lavapipe"
        and "bufferDeviceAddress" in enabled
        and _mesa_version(driver_version) >= _FIRST_SOUND_LAVAPIPE
        and subgroup.subgroupSize <= _MOST_LANES_BY_ADDRESS,
        cooperative_matrices=() if has_unsound_matrices else features.cooperative_matrices(handle, version, enabled),
        uses_cooperative_matrix2=os.environ.get("SPVKIT_COOPERATIVE_MATRIX2", "") not in ("", "0")
        and set(features.MATRIX2) <= set(enabled),
        rounds_as_ieee=family in ("swiftshader", "lavapipe"),
    )
    target = _as_worst_case(target, os.environ.get("SPVKIT_WORST_CASE", ""))
    largest = device_properties(handle, "Maintenance3Properties").maxMemoryAllocationSize
    if family == "swiftshader":  # It pads each buffer, and counts that.
        largest -= 256
    maintenance4 = device_properties(handle, "Maintenance4Properties", "maintenance4" in target.features)
    own_limits = Limits(min(largest, maintenance4.maxBufferSize or largest), lanes.is_pinned)
    if target.page_bytes > own_limits.max_allocation_bytes:  # A page lies in one allocation.
        target = target._replace(max_binding_bytes=own_limits.max_allocation_bytes)
    part = min(1 << own_limits.max_allocation_bytes.bit_length() - 1, 1 << 30)
    target = target._replace(part_bytes=max(part, target.page_bytes))
    return Adapter(index, target.name, target.kind, driver_version, target, own_limits, handle, queue_family)


def _as_worst_case(target: Target, level: str) -> Target:
    """Only a software driver's instructions are exact enough to be made worse by a known amount."""
    return target.as_worst_case(level) if level not in ("", "0") and target.rounds_as_ieee else target


def max_loop_iterations(family: str, driver_version: str) -> int | None:
    """lavapipe used to guard against endless shaders by leaving their loops."""
    return _LAVAPIPE_LOOP_ITERATIONS if _is_old_lavapipe(family, driver_version) else None


def _is_old_lavapipe(family: str, driver_version: str) -> bool:
    """An unreadable version is suspect."""
    return family == "lavapipe" and _mesa_version(driver_version) < _FIRST_SOUND_LAVAPIPE


def _mesa_version(driver_version: str) -> tuple[int, ...]:
    mesa = re.search(r"Mesa (\d+)\.(\d+)\.(\d+)", driver_version)
    return tuple(map(int, mesa.groups())) if mesa else ()


def compute_units(handle: Handle, offered: Collection[str]) -> int | None:
    for extension, (name, field) in _UNIT_COUNTS.items():
        if extension in offered:
            return int(getattr(device_properties(handle, name), field)) or None
    return None


class Subgroups(NamedTuple):
    size: int | None
    """That of every pipeline with subgroup operations, if it can be made certain and the subgroups full."""
    is_pinned: bool = False
    """Whether a pipeline must ask for that size."""
    most_invocations: int = 1 << 31
    """In a workgroup, at that size."""


def subgroups(default: int, control: Struct | None, vendor: str, driver: str) -> Subgroups:
    """`control` is the VkPhysicalDeviceSubgroupSizeControlProperties of a device that has both of its features."""
    if control is None:
        return Subgroups(default if driver in _ONE_SUBGROUP_SIZE else None)
    if control.minSubgroupSize == control.maxSubgroupSize:
        return Subgroups(default)
    if control.requiredSubgroupSizeStages & _COMPUTE_STAGE:
        size = min(max(_NARROW_SUBGROUPS.get(vendor, default), control.minSubgroupSize), control.maxSubgroupSize)
        return Subgroups(size, True, size * control.maxComputeWorkgroupSubgroups)
    # MoltenVK can pin nothing, and its least size is a guess. Apple's own GPUs have the one size that it reports.
    return Subgroups(default if (vendor, driver) == ("apple", "moltenvk") else None)
