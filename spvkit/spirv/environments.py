"""The sets of rules that SPIRV-Tools can hold a module to, by spirv-val's names for them."""

from __future__ import annotations

from typing import NamedTuple

NEWEST_VERSION = (1, 6)

ENVIRONMENTS = (
    *(f"spv1.{minor}" for minor in range(NEWEST_VERSION[1] + 1)),
    *(f"vulkan{version}" for version in ("1.0", "1.1", "1.1spv1.4", "1.2", "1.3", "1.4")),
    *(f"opencl{version}{profile}" for version in ("1.2", "2.0", "2.1", "2.2") for profile in ("", "embedded")),
    *(f"opengl{version}" for version in ("4.0", "4.1", "4.2", "4.3", "4.5")),
)


class Relaxation(NamedTuple):
    flag: str
    """As spirv-val spells it."""
    switch: str
    """As the library's spvValidatorOptionsSet... functions spell it."""


RELAXATIONS = {
    "scalarBlockLayout": Relaxation("--scalar-block-layout", "ScalarBlockLayout"),
    "uniformBufferStandardLayout": Relaxation("--uniform-buffer-standard-layout", "UniformBufferStandardLayout"),
    "workgroupMemoryExplicitLayoutScalarBlockLayout": Relaxation(
        "--workgroup-scalar-block-layout", "WorkgroupScalarBlockLayout"
    ),
    "maintenance4": Relaxation("--allow-localsizeid", "AllowLocalSizeId"),
}
"""The Vulkan features that loosen a rule."""


def universal(version: tuple[int, int]) -> str:
    """The rules of the SPIR-V specification alone, for the nearest version that exists."""
    return "spv{}.{}".format(*max((1, 0), min(version, NEWEST_VERSION)))
