"""Reads a Vulkan profile, the JSON that `vulkaninfo --json` and Khronos's profiles share, as the fields of a Target."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from spvkit.base.errors import BadValueError, FileError
from spvkit.base.target import REGISTERS, SUBGROUP_OPERATIONS, VENDORS, float_controls

_MAX_BYTES = 64 << 20
_LIMITS = {
    "max_workgroup_size": ("maxComputeWorkGroupSize",),
    "max_workgroup_invocations": ("maxComputeWorkGroupInvocations",),
    "max_groups": ("maxComputeWorkGroupCount",),
    "max_shared_bytes": ("maxComputeSharedMemorySize",),
    "max_push_constant_bytes": ("maxPushConstantsSize",),
    "max_storage_buffers": ("maxPerStageDescriptorStorageBuffers", "maxDescriptorSetStorageBuffers"),
    "max_uniform_buffers": ("maxPerStageDescriptorUniformBuffers", "maxDescriptorSetUniformBuffers"),
    "max_sampled_images": ("maxPerStageDescriptorSampledImages", "maxDescriptorSetSampledImages"),
    "max_storage_images": ("maxPerStageDescriptorStorageImages", "maxDescriptorSetStorageImages"),
    "max_samplers": ("maxPerStageDescriptorSamplers", "maxDescriptorSetSamplers"),
    "max_uniform_bytes": ("maxUniformBufferRange",),
    "max_descriptor_sets": ("maxBoundDescriptorSets",),
    "max_binding_bytes": ("maxStorageBufferRange",),
}
"""A field is the least of its limits, if the profile has the first."""
_KINDS = {"INTEGRATED_GPU": "integrated", "DISCRETE_GPU": "discrete", "VIRTUAL_GPU": "virtual", "CPU": "software"}
_INDEPENDENCE = tuple(f"VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_{name}" for name in ("32_BIT_ONLY", "ALL", "NONE"))


def read_profile(source: str) -> dict[str, Any]:
    """`source` is a path, with `#NAME` after it to choose among several profiles."""
    path, name = (source, "") if source.lower().endswith(".json") or "#" not in source else source.rsplit("#", 1)
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as problem:
        raise FileError(f"cannot read the profile {path}: {problem.strerror}") from None
    try:
        if len(data) > _MAX_BYTES:
            raise ValueError(f"it has more than {_MAX_BYTES >> 20} MiB")
        document = json.loads(data)
        names = [each for each in document["profiles"] if name in ("", each)]
        fields = _fields(document, *names) if len(names) == 1 else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as problem:
        cause = f"it lacks {problem}" if isinstance(problem, KeyError) else problem
        raise BadValueError(f"{path} is not a Vulkan profile, such as `vulkaninfo --json` writes: {cause}") from None
    if fields is None:
        raise BadValueError(f"write {path}#NAME, with one of its profiles: {list(document['profiles'])}")
    if fields["vulkan_version"] < (1, 1):
        raise BadValueError(f"the profile {path} is for Vulkan 1.0, and spvkit needs 1.1")
    return fields


def _capabilities(document: Any, name: str) -> list[Any]:
    """Those of the profile and of the ones that it builds on. A list of alternatives guarantees none of them."""
    profiles, names = document["profiles"], [name]
    for each in names:
        names += (base for base in profiles[each].get("profiles", ()) if base in profiles and base not in names)
    listed = (entry for each in reversed(names) for entry in profiles[each]["capabilities"])
    return [document["capabilities"][entry] for entry in listed if isinstance(entry, str)]


def _fields(document: Any, name: str) -> dict[str, Any]:
    features: set[str] = set()
    extensions: set[str] = set()
    # A member has the same name in every struct that holds it, but for those of subgroups.
    properties: dict[str, Any] = {}
    for capability in _capabilities(document, name):
        extensions.update(capability.get("extensions", {}).keys())
        for struct in capability.get("features", {}).values():
            features.update(feature for feature, is_on in struct.items() if is_on is True)
        for struct in capability.get("properties", {}).values():
            properties |= struct | struct.get("limits", {})
    major, minor = map(int, document["profiles"][name]["api-version"].split(".")[:2])
    operations = properties.get("subgroupSupportedOperations") or properties.get("supportedOperations", ())
    vendor = VENDORS.get(properties.get("vendorID", 0), "")
    fields: dict[str, Any] = {
        "name": str(properties.get("deviceName", name)),
        "vulkan_version": min((major, minor), (1, 3)),
        "kind": _KINDS.get(properties.get("deviceType", "").removeprefix("VK_PHYSICAL_DEVICE_TYPE_"), "other"),
        "vendor": vendor,
        "features": tuple(sorted(features.union(_float_controls(properties, features)))),
        "extensions": tuple(sorted(extensions)),
        "subgroup_operations": tuple(
            each
            for each in SUBGROUP_OPERATIONS
            if each == "basic" or f"VK_SUBGROUP_FEATURE_{each.upper()}_BIT" in operations
        ),
    }
    if vendor in REGISTERS:
        fields["registers"] = REGISTERS[vendor]
    # Any other size would have to be asked for by a host that spvkit does not know.
    if "deviceName" in properties and properties.get("minSubgroupSize", 0) == properties.get("maxSubgroupSize"):
        fields["subgroup_size"] = _limit(properties, "minSubgroupSize")
    for field, limits in _LIMITS.items():
        if limits[0] in properties:
            fields[field] = min(_limit(properties, limit) for limit in limits if limit in properties)
    return fields


def _limit(properties: dict[str, Any], name: str) -> Any:
    value, has_axes = properties[name], name in ("maxComputeWorkGroupSize", "maxComputeWorkGroupCount")
    numbers = value if has_axes and isinstance(value, list) else [value]
    if len(numbers) != (3 if has_axes else 1) or not all(type(number) is int and number > 0 for number in numbers):
        raise ValueError(f"{name} must be {'three positive integers' if has_axes else 'a positive integer'}")
    return tuple(numbers) if has_axes else value


def _float_controls(properties: dict[str, Any], features: set[str]) -> list[str]:
    known: dict[str, Any] = defaultdict(bool, properties)
    for name in ("denormBehaviorIndependence", "roundingModeIndependence"):
        # A profile that does not say has the last value, which ties all widths together.
        known[name] = _INDEPENDENCE.index(properties.get(name, _INDEPENDENCE[-1]))
    return float_controls(known.__getitem__, features)
