"""What a device can do, as data: the compiler sees a Target and never a driver."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple, TypeAlias

from spvkit.base.errors import BadValueError

DeviceKind: TypeAlias = Literal["discrete", "integrated", "virtual", "software", "other"]

FLOAT_CONTROLS = ("DenormPreserve", "RoundingModeRTE", "SignedZeroInfNanPreserve")
"""The execution modes that together make a device's sums, products and conversions those of IEEE 754."""

SUBGROUP_OPERATIONS = ("basic", "vote", "arithmetic", "ballot", "shuffle", "shuffle_relative", "clustered", "quad")
"""In the order of VkSubgroupFeatureFlagBits."""
_ALL_APART = 1
"""Of VkShaderFloatControlsIndependence. Before it comes "only float32 is apart", and after it "none is"."""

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
"""See `Target.registers`. Vulkan has no way to ask. Intel's and Qualcomm's are at spvkit's subgroup sizes."""

_SPIRV_VERSIONS = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}


DESCRIPTOR_TYPES = {
    "sampler": 0,
    "combined_image_sampler": 1,
    "sampled_image": 2,
    "storage_image": 3,
    "storage_texel_buffer": 5,
    "uniform_buffer": 6,
    "storage_buffer": 7,
}
"""Those that spvkit binds, with their VkDescriptorType."""


def limited_as(descriptor: str) -> tuple[str, ...]:
    """The keys of `Target.descriptor_limits` that it counts against."""
    return ("sampled_image", "sampler") if descriptor == "combined_image_sampler" else (descriptor,)


class _Fields(NamedTuple):
    """The defaults are what Vulkan 1.1 to 1.3 guarantee."""

    name: str
    vulkan_version: tuple[int, int] = (1, 1)
    """At most (1, 3), the newest version that spvkit uses."""
    kind: DeviceKind = "other"
    vendor: str = ""
    """Who made the GPU, such as "amd", "nvidia", "intel", "apple" or "qualcomm"; empty when unknown."""
    compute_units: int | None = None
    """AMD's compute units, NVIDIA's multiprocessors or Arm's cores, where the driver tells."""
    registers: int = 128
    """How many 32-bit values an invocation can hold before the driver spills them to memory."""
    driver: str = ""
    """A short family name, such as "swiftshader", "lavapipe" or "nvidia"; empty when unknown."""
    driver_version: tuple[int, ...] = ()
    """Mesa's version, on its drivers; otherwise empty."""
    features: tuple[str, ...] = ()
    """The enabled feature bits, sorted, by their names in the Vulkan specification ("shaderInt64").

    The properties that enable a SPIR-V capability are among them.
    """
    extensions: tuple[str, ...] = ()
    """The enabled device extensions, sorted."""
    subgroup_size: int | None = None
    """Pipelines are held to it, and to full subgroups where they can be. None where a device allows neither."""
    subgroup_operations: tuple[str, ...] = ("basic",)
    """Of basic, vote, arithmetic, ballot, shuffle, shuffle_relative, clustered and quad."""
    max_workgroup_size: tuple[int, int, int] = (128, 128, 64)
    max_workgroup_invocations: int = 128
    max_groups: tuple[int, int, int] = (65535, 65535, 65535)
    max_shared_bytes: int = 16384
    max_push_constant_bytes: int = 128
    max_storage_buffers: int = 4
    max_uniform_buffers: int = 12
    max_sampled_images: int = 16
    max_storage_images: int = 4
    max_samplers: int = 16
    max_uniform_bytes: int = 16384
    max_descriptor_sets: int = 4
    max_binding_bytes: int = 1 << 27
    binding_alignment: int = 256
    max_loop_iterations: int | None = None
    """Set on a driver that silently leaves an invocation's loops after this many iterations in all."""
    keeps_subnormals: bool = False
    """Set on a driver that is known to keep them in float64 without being asked."""
    miscounts_partial_subgroups: bool = False
    """Set on a driver whose subgroup ids are wrong unless the workgroup's first axis is whole subgroups."""
    cooperative_matrices: tuple[tuple[str, tuple[int, int, int]], ...] = ()
    """By the factors' type: the rows, columns and depth of a product that a subgroup accumulates in 32 bits."""
    uses_cooperative_matrix2: bool = False
    """Whether tiles stay in matrices through VK_NV_cooperative_matrix2. Only users set it: it has run on no card."""
    loads_by_address: bool = False
    """Set on a driver that reads far faster through device addresses, which only spvkit's own runtime passes."""
    part_bytes: int = 0
    """Set where spvkit's own runtime binds: the size of each allocation of an array that needs several."""
    rounds_as_ieee: bool = False
    """Set on a driver that is known to round float32 quotients, roots and conversions to the nearest, unasked."""
    worst_case: str = ""
    """For tests: "1" compiles float32 as bad as Vulkan allows, and "rounding" as on a device with no rounding modes."""


class Target(_Fields):
    """The features and limits that a module may use: a named tuple, such as `device.target`.

    The name is that of a Vulkan version or roadmap profile, or the path of a profile's JSON file, and keywords replace
    its fields. Any other name starts from what Vulkan 1.1 guarantees.
    """

    __slots__ = ()

    def __new__(cls, name: str | os.PathLike[str], *values: Any, **fields: Any) -> Target:
        known: dict[str, Any] = {"name": os.fspath(name)}
        if values:  # As from pickle: it is spelled out, and the name is only a label.
            return super().__new__(cls, os.fspath(name), *values, **fields)
        if isinstance(name, os.PathLike) or _is_profile(name):
            from spvkit.base.profiles import read_profile

            known = read_profile(os.fspath(name))
        elif name in NAMED:
            known = NAMED[name]._asdict()
        return super().__new__(cls, **known | fields)

    def as_worst_case(self, level: str) -> Target:
        if level not in ("1", "rounding"):
            raise BadValueError(f"SPVKIT_WORST_CASE is 0, 1 or rounding, not {level!r}")
        features = tuple(name for name in self.features if level == "1" or "RoundingModeRTE" not in name)
        return self._replace(features=features, rounds_as_ieee=False, worst_case=level)

    def portable(self) -> Target:
        """For modules that may be saved: any host can bind them, and they are right on any driver that takes them."""
        # A GPU keeps its rounding mode, which makes conversions cheap. A software driver's modules travel further.
        dropped = {"shaderFloatControls2", *["shaderRoundingModeRTEFloat32"] * (self.kind == "software")}
        features = tuple(name for name in self.features if name not in dropped)
        return self._replace(
            features=features, loads_by_address=False, part_bytes=0, rounds_as_ieee=False, worst_case=""
        )

    @property
    def descriptor_limits(self) -> dict[str, int]:
        """How many of each kind one kernel may have. A combined image sampler counts as both."""
        return {
            "storage_buffer": self.max_storage_buffers,
            "uniform_buffer": self.max_uniform_buffers,
            "sampled_image": self.max_sampled_images,
            "storage_image": self.max_storage_images,
            "sampler": self.max_samplers,
        }

    @property
    def page_bytes(self) -> int:
        """A longer array is bound in pages. It is a power of two, so that no element or vector lies across two."""
        return 1 << self.max_binding_bytes.bit_length() - 1

    @property
    def busy_groups(self) -> int:
        """About how many workgroups give every unit of the device work."""
        return 2 * self.compute_units if self.compute_units else 64 if self.kind == "integrated" else 256

    def has_whole_subgroups(self, width: int) -> bool:
        """Whether a workgroup whose first axis is this long is known to fill every subgroup."""
        return width % self.subgroup_size == 0 if self.subgroup_size else False

    def matrix_block(self, factors: str) -> tuple[int, int, int] | None:
        """Code for it is laid out by subgroups, so their size must be known."""
        return dict(self.cooperative_matrices).get(factors) if self.subgroup_size else None

    def has_float_control(self, mode: str, bits: int) -> bool:
        return f"shader{mode}Float{bits}" in self.features

    @property
    def has_exact_float16(self) -> bool:
        return all(self.has_float_control(mode, 16) for mode in FLOAT_CONTROLS)

    @property
    def has_exact_float64(self) -> bool:
        """But for subnormal numbers, which the library mends."""
        return all(self.has_float_control(mode, 64) for mode in FLOAT_CONTROLS if mode != "DenormPreserve")

    @property
    def spirv_version(self) -> tuple[int, int]:
        return _SPIRV_VERSIONS[self.vulkan_version]

    @property
    def environment(self) -> str:
        """The name that SPIRV-Tools has for this version's rules."""
        return "vulkan{}.{}".format(*self.vulkan_version)


def float_controls(read: Callable[[str], Any], features: Collection[str]) -> list[str]:
    """Those that a module can set for all the widths that must agree. It never sets float32's subnormals.

    `read` gives a member of VkPhysicalDeviceFloatControlsProperties.
    """
    had = {32} | {bits for bits in (16, 64) if f"shaderFloat{bits}" in features}
    independence = {
        "DenormPreserve": read("denormBehaviorIndependence"),
        "RoundingModeRTE": read("roundingModeIndependence"),
    }
    usable = []
    for mode in FLOAT_CONTROLS:
        widths = (16, 64) if mode == "DenormPreserve" else (16, 32, 64)
        offered = {bits for bits in widths if read(f"shader{mode}Float{bits}")}
        tied = (had - {32}, set(), had)[independence.get(mode, _ALL_APART)]
        usable += [f"shader{mode}Float{bits}" for bits in (offered if tied <= offered else offered - tied)]
    return usable


def _extended(base: Target, name: str, features: str, **fields: Any) -> Target:
    return base._replace(name=name, features=tuple(sorted({*base.features, *features.split()})), **fields)


def _named() -> dict[str, Target]:
    """Of what each requires, the part that spvkit's modules can use. Vulkan 1.4 has the SPIR-V of 1.3."""
    versions = [Target(f"vulkan{major}.{minor}", (major, minor)) for major, minor in _SPIRV_VERSIONS]
    narrow_integers = "shaderInt8 shaderInt16 storageBuffer8BitAccess storageBuffer16BitAccess"
    shared = _extended(
        versions[-1],
        "",
        "bufferDeviceAddress imageCubeArray scalarBlockLayout shaderStorageImageExtendedFormats "
        "shaderSignedZeroInfNanPreserveFloat16 shaderSignedZeroInfNanPreserveFloat32 shaderSubgroupExtendedTypes "
        "shaderIntegerDotProduct subgroupBroadcastDynamicId uniformBufferStandardLayout maintenance4",
        max_workgroup_size=(256, 256, 64),
        max_workgroup_invocations=256,
        max_uniform_buffers=15,
        max_uniform_bytes=65536,
    )
    latest = _extended(shared, "vulkan1.4", narrow_integers, max_push_constant_bytes=256, max_descriptor_sets=7)
    roadmap2022 = shared._replace(
        name="roadmap2022",
        subgroup_operations=tuple(name for name in SUBGROUP_OPERATIONS if name != "clustered"),
        max_storage_buffers=30,
        max_sampled_images=200,
        max_storage_images=16,
        max_samplers=64,
    )
    floats = "shaderFloat16 shaderRoundingModeRTEFloat16 shaderRoundingModeRTEFloat32"
    roadmap2024 = _extended(roadmap2022, "roadmap2024", f"{narrow_integers} {floats}", max_descriptor_sets=7)
    return {target.name: target for target in (*versions, latest, roadmap2022, roadmap2024)}


NAMED = _named()


def named_target(name: str) -> Target:
    if name not in NAMED and not _is_profile(name):
        raise BadValueError(f"unknown target {name!r}; give one of {', '.join(NAMED)}, or a profile's .json file")
    return Target(name)


def _is_profile(name: str) -> bool:
    return re.search(r"\.json(#.*)?$", name, re.IGNORECASE) is not None
