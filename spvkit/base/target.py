"""What a device can do, as data: the compiler sees a Target and never a driver."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from spvkit.base.errors import BadValueError

DeviceKind: TypeAlias = Literal["discrete", "integrated", "virtual", "software", "other"]

FLOAT_CONTROLS = ("DenormPreserve", "RoundingModeRTE", "SignedZeroInfNanPreserve")
"""The execution modes that together make a device's sums, products and conversions those of IEEE 754."""

_SPIRV_VERSIONS = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}


class Target(NamedTuple):
    """Features and limits. The defaults are what Vulkan 1.1 to 1.3 guarantee."""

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
    loads_by_address: bool = False
    """Set on a driver that reads far faster through device addresses, which only spvkit's own runtime passes."""
    rounds_as_ieee: bool = False
    """Set on a driver that is known to round float32 quotients, roots and conversions to the nearest, unasked."""
    worst_case: str = ""
    """For tests: "1" compiles float32 as bad as Vulkan allows, and "rounding" as on a device with no rounding modes."""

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
        return self._replace(features=features, loads_by_address=False, rounds_as_ieee=False, worst_case="")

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


NAMED = {f"vulkan{major}.{minor}": Target(f"vulkan{major}.{minor}", (major, minor)) for major, minor in _SPIRV_VERSIONS}


def named_target(name: str) -> Target:
    if name not in NAMED:
        raise BadValueError(f"unknown target {name!r}; the named targets are {', '.join(NAMED)}")
    return NAMED[name]
