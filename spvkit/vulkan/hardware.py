"""What schedules need to know of the hardware behind a device: its maker, its size, its registers and its subgroups."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from spvkit.vulkan.binding import Handle, Struct, device_properties

VENDORS = {
    0x1002: "amd",
    0x1010: "imagination",
    0x106B: "apple",
    0x10DE: "nvidia",
    0x13B5: "arm",
    0x14E4: "broadcom",
    0x5143: "qualcomm",
    0x8086: "intel",
}
"""By PCI vendor id."""

REGISTERS = {"amd": 256, "nvidia": 255, "apple": 128, "qualcomm": 128, "intel": 64, "arm": 64, "broadcom": 32}
"""See `Target.registers`. Vulkan has no way to ask. Intel's and Qualcomm's are at the subgroup sizes below."""

_NARROW_SUBGROUPS = {"intel": 16, "qualcomm": 64}
"""These share one register file among a subgroup's lanes, so their default size would halve each lane's part."""
_COMPUTE_STAGE = 0x20
_ONE_SUBGROUP_SIZE = ("swiftshader", "lavapipe", "nvidia")
_UNIT_COUNTS = {
    "VK_AMD_shader_core_properties2": ("ShaderCoreProperties2AMD", "activeComputeUnitCount"),
    "VK_NV_shader_sm_builtins": ("ShaderSMBuiltinsPropertiesNV", "shaderSMCount"),
    "VK_ARM_shader_core_builtins": ("ShaderCoreBuiltinsPropertiesARM", "shaderCoreCount"),
}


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
