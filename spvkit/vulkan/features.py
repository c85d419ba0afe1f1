"""The features and extensions that compute modules use; spvkit enables each one that a device offers."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from spvkit.vulkan.binding import Handle, Struct, chain, field_types, listing, struct, vk
from spvkit.vulkan.instance import instance

Version = tuple[int, int]


class _Group(NamedTuple):
    struct: str
    """The struct's name without "VkPhysicalDevice"."""
    extension: str
    core: Version | None
    features: str


_CORE_FEATURES = (
    "imageCubeArray",
    "robustBufferAccess",
    "samplerAnisotropy",
    "shaderImageGatherExtended",
    "shaderSampledImageArrayDynamicIndexing",
    "shaderStorageImageArrayDynamicIndexing",
    "shaderStorageImageExtendedFormats",
    "shaderStorageImageReadWithoutFormat",
    "shaderStorageImageWriteWithoutFormat",
    "shaderFloat64",
    "shaderInt16",
    "shaderInt64",
    "shaderStorageBufferArrayDynamicIndexing",
    "shaderUniformBufferArrayDynamicIndexing",
)

MATRIX2 = "cooperativeMatrixReductions", "cooperativeMatrixConversions", "cooperativeMatrixPerElementOperations"
"""What tiles can use of VK_NV_cooperative_matrix2."""

# fmt: off
_GROUPS = (
    _Group("16BitStorageFeatures", "VK_KHR_16bit_storage", (1, 1),
           "storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16"),
    _Group("VariablePointersFeatures", "VK_KHR_variable_pointers", (1, 1),
           "variablePointersStorageBuffer variablePointers"),
    _Group("8BitStorageFeatures", "VK_KHR_8bit_storage", (1, 2),
           "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8"),
    _Group("ShaderFloat16Int8Features", "VK_KHR_shader_float16_int8", (1, 2), "shaderFloat16 shaderInt8"),
    _Group("ShaderAtomicInt64Features", "VK_KHR_shader_atomic_int64", (1, 2),
           "shaderBufferInt64Atomics shaderSharedInt64Atomics"),
    _Group("ScalarBlockLayoutFeatures", "VK_EXT_scalar_block_layout", (1, 2), "scalarBlockLayout"),
    _Group("UniformBufferStandardLayoutFeatures", "VK_KHR_uniform_buffer_standard_layout", (1, 2),
           "uniformBufferStandardLayout"),
    _Group("ShaderSubgroupExtendedTypesFeatures", "VK_KHR_shader_subgroup_extended_types", (1, 2),
           "shaderSubgroupExtendedTypes"),
    _Group("VulkanMemoryModelFeatures", "VK_KHR_vulkan_memory_model", (1, 2),
           "vulkanMemoryModel vulkanMemoryModelDeviceScope vulkanMemoryModelAvailabilityVisibilityChains"),
    _Group("Vulkan12Features", "", (1, 2), "subgroupBroadcastDynamicId bufferDeviceAddress"),
    _Group("ImageRobustnessFeatures", "VK_EXT_image_robustness", (1, 3), "robustImageAccess"),
    _Group("Maintenance4Features", "VK_KHR_maintenance4", (1, 3), "maintenance4"),
    _Group("SubgroupSizeControlFeatures", "VK_EXT_subgroup_size_control", (1, 3),
           "subgroupSizeControl computeFullSubgroups"),
    _Group("ShaderIntegerDotProductFeatures", "VK_KHR_shader_integer_dot_product", (1, 3), "shaderIntegerDotProduct"),
    _Group("ZeroInitializeWorkgroupMemoryFeatures", "VK_KHR_zero_initialize_workgroup_memory", (1, 3),
           "shaderZeroInitializeWorkgroupMemory"),
    _Group("ShaderAtomicFloatFeaturesEXT", "VK_EXT_shader_atomic_float", None,
           "shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd shaderBufferFloat64Atomics "
           "shaderBufferFloat64AtomicAdd shaderSharedFloat32Atomics shaderSharedFloat32AtomicAdd "
           "shaderSharedFloat64Atomics shaderSharedFloat64AtomicAdd"),
    _Group("ShaderAtomicFloat2FeaturesEXT", "VK_EXT_shader_atomic_float2", None,
           "shaderBufferFloat16Atomics shaderBufferFloat16AtomicAdd shaderBufferFloat16AtomicMinMax "
           "shaderBufferFloat32AtomicMinMax shaderBufferFloat64AtomicMinMax shaderSharedFloat16Atomics "
           "shaderSharedFloat16AtomicAdd shaderSharedFloat16AtomicMinMax shaderSharedFloat32AtomicMinMax "
           "shaderSharedFloat64AtomicMinMax"),
    _Group("WorkgroupMemoryExplicitLayoutFeaturesKHR", "VK_KHR_workgroup_memory_explicit_layout", None,
           "workgroupMemoryExplicitLayout workgroupMemoryExplicitLayoutScalarBlockLayout "
           "workgroupMemoryExplicitLayout8BitAccess workgroupMemoryExplicitLayout16BitAccess"),
    _Group("ShaderSubgroupUniformControlFlowFeaturesKHR", "VK_KHR_shader_subgroup_uniform_control_flow", None,
           "shaderSubgroupUniformControlFlow"),
    _Group("ShaderMaximalReconvergenceFeaturesKHR", "VK_KHR_shader_maximal_reconvergence", None,
           "shaderMaximalReconvergence"),
    _Group("ShaderFloatControls2FeaturesKHR", "VK_KHR_shader_float_controls2", None, "shaderFloatControls2"),
    _Group("PipelineExecutablePropertiesFeaturesKHR", "VK_KHR_pipeline_executable_properties", None,
           "pipelineExecutableInfo"),
    _Group("CooperativeMatrixFeaturesKHR", "VK_KHR_cooperative_matrix", None, "cooperativeMatrix"),
    _Group("CooperativeMatrix2FeaturesNV", "VK_NV_cooperative_matrix2", None, " ".join(MATRIX2)),
    _Group("ShaderBfloat16FeaturesKHR", "VK_KHR_shader_bfloat16", None,
           "shaderBFloat16Type shaderBFloat16CooperativeMatrix"),
    _Group("PipelineRobustnessFeaturesEXT", "VK_EXT_pipeline_robustness", None, "pipelineRobustness"),
    _Group("Robustness2FeaturesEXT", "VK_EXT_robustness2", None, "robustBufferAccess2"),
)
# fmt: on

_EXTENSIONS = {group.extension for group in _GROUPS} | {
    "VK_KHR_portability_subset",  # A device that offers it must be created with it.
    "VK_KHR_shader_float_controls",
    "VK_KHR_shader_non_semantic_info",
    "VK_KHR_storage_buffer_storage_class",
}

# A feature is left off when the device lacks its companion.
_COMPANIONS = {
    # Alone, the memory model would forbid the Device scope that ordinary atomics use.
    "vulkanMemoryModel": "vulkanMemoryModelDeviceScope",
    "vulkanMemoryModelAvailabilityVisibilityChains": "vulkanMemoryModelDeviceScope",
    # Exact bounds checks are worth having only if spvkit's own pipelines can opt out of their cost.
    "robustBufferAccess2": "pipelineRobustness",
}


_BFLOAT16 = 1000141000
"""Both its VkStructureType and its VkComponentTypeKHR."""

# The binding's headers are older than these structs. None has more than 12 flags, so one such struct serves for all.
_NEWER_STRUCTS = {
    "VkPhysicalDeviceShaderBfloat16FeaturesKHR": (
        _BFLOAT16,
        ("shaderBFloat16Type", "shaderBFloat16DotProduct", "shaderBFloat16CooperativeMatrix"),
    ),
    "VkPhysicalDeviceCooperativeMatrix2FeaturesNV": (
        1000593000,
        ("cooperativeMatrixWorkgroupScope", "cooperativeMatrixFlexibleDimensions", *MATRIX2),
    ),
    "VkPhysicalDeviceShaderMaximalReconvergenceFeaturesKHR": (1000434000, ("shaderMaximalReconvergence",)),
    "VkPhysicalDeviceShaderFloatControls2FeaturesKHR": (1000528000, ("shaderFloatControls2",)),
}
_STAND_IN = "VkPhysicalDeviceShaderAtomicFloatFeaturesEXT"
_STAND_IN_POSITIONS = {feature: at for _, own in _NEWER_STRUCTS.values() for at, feature in enumerate(own, 2)}
"""The flags follow sType and pNext."""

_MATRIX_TYPES = {
    "float16": (0, 1, "shaderFloat16"),
    "bfloat16": (_BFLOAT16, 1, "shaderBFloat16Type shaderBFloat16CooperativeMatrix"),
    "int8": (3, 5, "shaderInt8"),
    "uint8": (7, 9, "shaderInt8"),
}
"""The VkComponentTypeKHR of the factors and of the accumulator, and the features that a module with them needs."""


def _field(feature: str) -> str:
    return list(field_types(_STAND_IN))[_STAND_IN_POSITIONS[feature]] if feature in _STAND_IN_POSITIONS else feature


def _flags(name: str, enabled: Collection[str] = ()) -> Struct:
    """A struct of features, with those of `enabled` that it has set."""
    if name not in _NEWER_STRUCTS:
        return struct(name, **{field: 1 for field in field_types(name) if field in enabled})
    kind, features = _NEWER_STRUCTS[name]
    return struct(_STAND_IN, sType=kind, **{_field(each): 1 for each in features if each in enabled})


def wanted_extensions(offered: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(_EXTENSIONS.intersection(offered)))


def _structs(version: Version, extensions: Collection[str]) -> dict[str, list[str]]:
    """The structs that this device understands, each with the features that spvkit wants from it."""
    wanted: dict[str, list[str]] = {}
    for group in _GROUPS:
        if group.core is not None and group.core <= version:
            # From 1.2 on, each version gathers its features in one struct, which may not be mixed with the old ones.
            name = "Vulkan{}{}Features".format(*group.core) if version >= (1, 2) else group.struct
        elif group.extension in extensions:
            name = group.struct
        else:
            continue
        wanted.setdefault(f"VkPhysicalDevice{name}", []).extend(group.features.split())
    return wanted


def wanted_features(physical_device: Handle, version: Version, extensions: Collection[str]) -> tuple[str, ...]:
    wanted = _structs(version, extensions)
    core = struct("VkPhysicalDeviceFeatures2")
    answers = [_flags(name) for name in wanted]
    vk.vkGetPhysicalDeviceFeatures2(physical_device, chain([core, *answers]))
    offered = {name for name in _CORE_FEATURES if getattr(core.features, name)}
    for answer, names in zip(answers, wanted.values(), strict=True):
        offered.update(name for name in names if getattr(answer, _field(name)))
    return tuple(sorted(name for name in offered if _COMPANIONS.get(name, name) in offered))


def cooperative_matrices(
    handle: Handle, version: Version, features: Collection[str]
) -> tuple[tuple[str, tuple[int, int, int]], ...]:
    """See `Target.cooperative_matrices`."""
    if version < (1, 3) or not {"cooperativeMatrix", "vulkanMemoryModel"} <= set(features):
        return ()
    name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query = vk.ffi.cast(f"PFN_{name}", vk.vkGetInstanceProcAddr(instance().handle, name.encode()))
    offered = listing(query, "VkCooperativeMatrixPropertiesKHR", handle)
    found = []
    for dtype, (factors, accumulator, needed) in _MATRIX_TYPES.items():
        wanted = factors, factors, accumulator, accumulator, vk.VK_SCOPE_SUBGROUP_KHR, False
        shapes = [
            (m.MSize, m.NSize, m.KSize)
            for m in offered
            if (m.AType, m.BType, m.CType, m.ResultType, m.scope, m.saturatingAccumulation) == wanted
        ]
        # With these sizes, every block of a packed array has the alignment that a load needs.
        shapes = [shape for shape in shapes if set(shape) <= {8, 16, 32}]
        if shapes and set(needed.split()) <= set(features):
            found.append((dtype, max(shapes)))
    return tuple(found)


def request(version: Version, extensions: Collection[str], features: Collection[str]) -> list[Struct]:
    """The structs that enable `features`, to be chained to VkDeviceCreateInfo."""
    core = struct("VkPhysicalDeviceFeatures2", features=_flags("VkPhysicalDeviceFeatures", features))
    return [core, *(_flags(name, features) for name in _structs(version, extensions))]
