"""What a device lacks for a module: the checks that a validator cannot make, as it knows no device."""

from __future__ import annotations

import math
from collections.abc import Iterator

from spvkit.base.target import Target
from spvkit.spirv.enablers import capability_enablers, extension_enablers
from spvkit.spirv.reflection import Choices, EntryPoint, Reflection, Variable
from spvkit.spirv.text import printable

_SOFTWARE_LOCAL_BYTES = 96 << 10
"""Vulkan states no limit, but SwiftShader ends the process when four invocations' variables outgrow its stack."""


def problems(
    reflection: Reflection, target: Target, entry_point: str | None = None, constants: Choices | None = None
) -> list[str]:
    """One sentence for each unmet need; of every entry point, unless one is named."""
    reflection = reflection.specialize(constants)
    found = [*_version(reflection, target), *_features(reflection, target)]
    for entry in reflection.entry_points if entry_point is None else [reflection.entry_point(entry_point)]:
        for need, limit in _limits(entry, reflection.variables_of(entry), target):
            found.append(f"{printable(entry.name)} needs {need}, but {target.name} allows {limit}")
    return found


def _version(reflection: Reflection, target: Target) -> Iterator[str]:
    newest = max(target.spirv_version, (1, 4) if "VK_KHR_spirv_1_4" in target.extensions else (1, 0))
    if reflection.version > newest:
        yield "the module is SPIR-V {}.{}, but {} takes at most {}.{}".format(*reflection.version, target.name, *newest)


def offered_by(target: Target) -> set[str]:
    """In the words of `enablers`."""
    offered = {*target.features, *target.extensions}
    offered.update(f"subgroup:{operations}" for operations in target.subgroup_operations)
    offered.update(f"vulkan1.{minor}" for minor in range(target.vulkan_version[1] + 1))
    return offered


def feature_needs(reflection: Reflection) -> dict[str, list[str]]:
    """Each thing that the module asks for, with its enablers."""
    needs = {f"capability {name}": capability_enablers(name) for name in reflection.capabilities}
    needs |= {f"extension {name}": extension_enablers(name) for name in reflection.extensions}
    for name in reflection.instruction_sets:
        if name != "GLSL.std.450" and not name.startswith("NonSemantic."):
            # Vulkan's other sets come with an extension of the same name.
            needs[f"instruction set {name}"] = extension_enablers(name) if name.startswith("SPV_") else []
    if any("LocalSizeId" in entry.modes for entry in reflection.entry_points):
        needs["execution mode LocalSizeId"] = ["maintenance4", "vulkan1.3"]
    if {"Float16", "DenormPreserve"} <= set(reflection.capabilities):
        needs["float16 with DenormPreserve"] = ["shaderDenormPreserveFloat16"]
    return needs


def _features(reflection: Reflection, target: Target) -> Iterator[str]:
    offered = offered_by(target)
    for need, enablers in feature_needs(reflection).items():
        if not enablers:
            yield printable(f"{need} is not one that spvkit knows for Vulkan, so {target.name} cannot take it")
        elif offered.isdisjoint(enablers):
            choices = " or ".join(map(_spelled, enablers))
            yield printable(f"{need} needs {choices}, which is not enabled on {target.name}")


def _spelled(enabler: str) -> str:
    if enabler.startswith("subgroup:"):
        return f"{enabler.removeprefix('subgroup:')} subgroup operations"
    if enabler.startswith("vulkan1."):
        return f"Vulkan {enabler.removeprefix('vulkan')}"
    return enabler if enabler.startswith("VK_") else f"the feature {enabler}"


def _limits(entry: EntryPoint, variables: tuple[Variable, ...], target: Target) -> Iterator[tuple[str, str]]:
    """Each need that is past a limit, with the limit."""
    # Mesh and task stages have limits of their own, which a Target does not hold.
    if entry.model == "GLCompute":
        size = [1 if length is None else length for length in entry.workgroup_size or (1, 1, 1)]
        if not all(1 <= length <= most for length, most in zip(size, target.max_workgroup_size, strict=True)):
            yield "a workgroup of {}x{}x{}".format(*size), "1x1x1 to {}x{}x{}".format(*target.max_workgroup_size)
        elif math.prod(size) > target.max_workgroup_invocations:
            yield f"{math.prod(size)} invocations in a workgroup", str(target.max_workgroup_invocations)
        if entry.shared_bytes > target.max_shared_bytes:
            yield f"{entry.shared_bytes} bytes of shared memory", str(target.max_shared_bytes)
    if target.kind == "software" and entry.local_bytes > _SOFTWARE_LOCAL_BYTES:
        yield f"{entry.local_bytes} bytes of local variables", str(_SOFTWARE_LOCAL_BYTES)
    if entry.push_constant_bytes > target.max_push_constant_bytes:
        yield f"{entry.push_constant_bytes} bytes of push constants", str(target.max_push_constant_bytes)
    for kind, most in ("storage", target.max_storage_buffers), ("uniform", target.max_uniform_buffers):
        # Variables on one binding are views of one descriptor.
        counts = {(v.set, v.binding): v.descriptor_count or 1 for v in variables if v.descriptor == f"{kind}_buffer"}
        if (count := sum(counts.values())) > most:
            yield f"{count} {kind} buffers", str(most)
    if (count := max((v.set + 1 for v in variables if v.set is not None), default=0)) > target.max_descriptor_sets:
        yield f"{count} descriptor sets", str(target.max_descriptor_sets)
    largest = {"storage_buffer": target.max_binding_bytes, "uniform_buffer": target.max_uniform_bytes}
    for buffer in sorted(variables, key=lambda variable: (variable.set or 0, variable.binding or 0)):
        if buffer.descriptor in largest and (buffer.size or 0) > (most := largest[buffer.descriptor]):
            yield f"{buffer.size} bytes at set {buffer.set}, binding {buffer.binding}", str(most)
