"""What a device lacks for a module: the checks that a validator cannot make, as it knows no device."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from spvkit.base.target import Target, limited_as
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
    """In the words of the tables below."""
    offered = {*target.features, *target.extensions}
    offered.update(f"subgroup:{operations}" for operations in target.subgroup_operations)
    offered.update(f"vulkan1.{minor}" for minor in range(target.vulkan_version[1] + 1))
    return offered


def feature_needs(reflection: Reflection) -> dict[str, list[str]]:
    """Each thing that the module asks for, with its enablers. What no Vulkan device has, such as Kernel, has none."""
    needs = {f"capability {name}": _CAPABILITIES.get(name, "").split() for name in reflection.capabilities}
    needs |= {f"extension {name}": _extension_enablers(name) for name in reflection.extensions}
    for name in reflection.instruction_sets:
        if name != "GLSL.std.450" and not name.startswith("NonSemantic."):
            # Vulkan's other sets come with an extension of the same name.
            needs[f"instruction set {name}"] = _extension_enablers(name) if name.startswith("SPV_") else []
    if any("LocalSizeId" in entry.modes for entry in reflection.entry_points):
        needs["execution mode LocalSizeId"] = ["maintenance4", "vulkan1.3"]
    if {"Float16", "DenormPreserve"} <= set(reflection.capabilities):
        needs["float16 with DenormPreserve"] = ["shaderDenormPreserveFloat16"]
    return needs


def _extension_enablers(extension: str) -> list[str]:
    """Most extensions have a Vulkan counterpart of the same name; the table holds the rest."""
    return _EXTENSIONS.get(extension, "").split() or ["VK_" + extension.removeprefix("SPV_")]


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
    for kind, most in target.descriptor_limits.items():
        # Variables on one binding are views of one descriptor.
        own = (variable for variable in variables if kind in limited_as(variable.descriptor or ""))
        if (count := sum({(v.set, v.binding): v.descriptor_count or 1 for v in own}.values())) > most:
            yield f"{count} {kind.replace('_', ' ')}s", str(most)
    if (count := max((v.set + 1 for v in variables if v.set is not None), default=0)) > target.max_descriptor_sets:
        yield f"{count} descriptor sets", str(target.max_descriptor_sets)
    largest = {"storage_buffer": target.max_binding_bytes, "uniform_buffer": target.max_uniform_bytes}
    for buffer in sorted(variables, key=lambda variable: (variable.set or 0, variable.binding or 0)):
        if buffer.descriptor in largest and (buffer.size or 0) > (most := largest[buffer.descriptor]):
            yield f"{buffer.size} bytes at set {buffer.set}, binding {buffer.binding}", str(most)


# What enables each capability and extension, per the Vulkan specification's SPIR-V environment appendix. An entry lists
# alternatives, any one of which is enough: a feature, a device extension, a core version ("vulkan1.2"), or a class of
# subgroup operations ("subgroup:vote"). A Target has only some of the float-control properties, so most of their
# capabilities ask only for the version or extension that brings them.

_IN_EVERY_VERSION = """
    DerivativeControl Image1D ImageBuffer ImageQuery InputAttachment Matrix Sampled1D SampledBuffer Shader
    StorageImageExtendedFormats
"""
_NAMESAKES = """
    ComputeDerivativeGroupLinearKHR ComputeDerivativeGroupQuadsKHR CooperativeMatrixBlockLoadsNV
    CooperativeMatrixConversionQCOM CooperativeMatrixConversionsNV CooperativeMatrixKHR CooperativeMatrixNV
    CooperativeMatrixPerElementOperationsNV CooperativeMatrixReductionsNV CooperativeMatrixTensorAddressingNV
    CooperativeVectorNV CooperativeVectorTrainingNV FragmentShaderPixelInterlockEXT FragmentShaderSampleInterlockEXT
    GeometryStreams ImageCubeArray ImageFootprintNV MultiViewport RayQueryKHR RayTracingMotionBlurNV
    RayTracingPositionFetchKHR RuntimeDescriptorArray SampleRateShading Shader64BitIndexingEXT ShaderSMBuiltinsNV
    StorageBuffer16BitAccess StorageBuffer8BitAccess StorageInputOutput16 StoragePushConstant16 StoragePushConstant8
    TextureBlockMatch2QCOM TextureBlockMatchQCOM TextureBoxFilterQCOM TextureSampleWeightedQCOM TileShadingQCOM
    TransformFeedback UniformAndStorageBuffer16BitAccess UniformAndStorageBuffer8BitAccess VariablePointers
    VariablePointersStorageBuffer VulkanMemoryModel VulkanMemoryModelDeviceScope
    WorkgroupMemoryExplicitLayout16BitAccessKHR WorkgroupMemoryExplicitLayout8BitAccessKHR
    WorkgroupMemoryExplicitLayoutKHR
"""
"""Each is enabled by the feature of its own name, without the vendor's tag: RayQueryKHR by rayQuery."""
_SHADER_NAMESAKES = """
    BFloat16CooperativeMatrixKHR BFloat16DotProductKHR BFloat16TypeKHR ClipDistance CoreBuiltinsARM CullDistance
    DemoteToHelperInvocation ExpectAssumeKHR Float64 Float8CooperativeMatrixEXT Float8EXT FloatControls2
    ImageGatherExtended InputAttachmentArrayDynamicIndexing InputAttachmentArrayNonUniformIndexing Int16 Int64 Int8
    IntegerFunctions2INTEL QuadControlKHR RawAccessChainsNV ReplicatedCompositesEXT SampledImageArrayDynamicIndexing
    SampledImageArrayNonUniformIndexing StorageBufferArrayDynamicIndexing StorageBufferArrayNonUniformIndexing
    StorageImageArrayDynamicIndexing StorageImageArrayNonUniformIndexing StorageImageMultisample
    StorageTensorArrayDynamicIndexingARM StorageTensorArrayNonUniformIndexingARM
    StorageTexelBufferArrayDynamicIndexing StorageTexelBufferArrayNonUniformIndexing TileImageColorReadAccessEXT
    TileImageDepthReadAccessEXT TileImageStencilReadAccessEXT UniformBufferArrayDynamicIndexing
    UniformBufferArrayNonUniformIndexing UniformTexelBufferArrayDynamicIndexing
    UniformTexelBufferArrayNonUniformIndexing UntypedPointersKHR
"""
"""The same, with a prefix: Int64 by shaderInt64."""


def _feature(capability: str, prefix: str = "") -> str:
    name = prefix + re.sub("(KHR|EXT|NV|ARM|AMD|QCOM|INTEL)$", "", capability)
    return name[0].lower() + name[1:]


_CAPABILITIES = {
    **dict.fromkeys(_IN_EVERY_VERSION.split(), "vulkan1.0"),
    **{name: _feature(name) for name in _NAMESAKES.split()},
    **{name: _feature(name, "shader") for name in _SHADER_NAMESAKES.split()},
    **{f"DotProduct{form}": "shaderIntegerDotProduct" for form in ("", "Input4x8Bit", "Input4x8BitPacked", "InputAll")},
    "AtomicFloat16AddEXT": "shaderBufferFloat16AtomicAdd shaderSharedFloat16AtomicAdd",
    "AtomicFloat16MinMaxEXT": "shaderBufferFloat16AtomicMinMax shaderSharedFloat16AtomicMinMax",
    "AtomicFloat16VectorNV": "shaderFloat16VectorAtomics",
    "AtomicFloat32AddEXT": "shaderBufferFloat32AtomicAdd shaderSharedFloat32AtomicAdd shaderImageFloat32AtomicAdd",
    "AtomicFloat32MinMaxEXT": "shaderBufferFloat32AtomicMinMax shaderSharedFloat32AtomicMinMax "
    "shaderImageFloat32AtomicMinMax",
    "AtomicFloat64AddEXT": "shaderBufferFloat64AtomicAdd shaderSharedFloat64AtomicAdd",
    "AtomicFloat64MinMaxEXT": "shaderBufferFloat64AtomicMinMax shaderSharedFloat64AtomicMinMax",
    "DenormFlushToZero": "vulkan1.2 VK_KHR_shader_float_controls",
    "DenormPreserve": "vulkan1.2 VK_KHR_shader_float_controls",
    "DeviceGroup": "vulkan1.1 VK_KHR_device_group",
    "DrawParameters": "shaderDrawParameters VK_KHR_shader_draw_parameters",
    "FMAKHR": "shaderFmaFloat16 shaderFmaFloat32 shaderFmaFloat64",
    "Float16": "shaderFloat16 VK_AMD_gpu_shader_half_float",
    "FragmentBarycentricKHR": "fragmentShaderBarycentric",
    "FragmentDensityEXT": "fragmentDensityMap shadingRateImage",
    "FragmentFullyCoveredEXT": "VK_EXT_conservative_rasterization",
    "FragmentMaskAMD": "VK_AMD_shader_fragment_mask",
    "FragmentShaderShadingRateInterlockEXT": "fragmentShaderShadingRateInterlock shadingRateImage",
    "FragmentShadingRateKHR": "pipelineFragmentShadingRate primitiveFragmentShadingRate attachmentFragmentShadingRate",
    "Geometry": "geometryShader",
    "GeometryPointSize": "shaderTessellationAndGeometryPointSize",
    "GeometryShaderPassthroughNV": "VK_NV_geometry_shader_passthrough",
    "GraphARM": "dataGraph",
    "GroupNonUniform": "subgroup:basic",
    "GroupNonUniformArithmetic": "subgroup:arithmetic",
    "GroupNonUniformBallot": "subgroup:ballot",
    "GroupNonUniformClustered": "subgroup:clustered",
    "GroupNonUniformPartitionedNV": "VK_NV_shader_subgroup_partitioned",
    "GroupNonUniformQuad": "subgroup:quad",
    "GroupNonUniformRotateKHR": "shaderSubgroupRotate",
    "GroupNonUniformShuffle": "subgroup:shuffle",
    "GroupNonUniformShuffleRelative": "subgroup:shuffle_relative",
    "GroupNonUniformVote": "subgroup:vote",
    "ImageGatherBiasLodAMD": "VK_AMD_texture_gather_bias_lod",
    "ImageMSArray": "shaderStorageImageMultisample",
    "ImageReadWriteLodAMD": "VK_AMD_shader_image_load_store_lod",
    "Int64Atomics": "shaderBufferInt64Atomics shaderSharedInt64Atomics shaderImageInt64Atomics",
    "Int64ImageEXT": "shaderImageInt64Atomics",
    "InterpolationFunction": "sampleRateShading",
    "MeshShadingEXT": "VK_EXT_mesh_shader",
    "MeshShadingNV": "VK_NV_mesh_shader",
    "MinLod": "shaderResourceMinLod",
    "MultiView": "multiview",
    "PerViewAttributesNV": "VK_NVX_multiview_per_view_attributes",
    "PhysicalStorageBufferAddresses": "bufferDeviceAddress",
    "RayCullMaskKHR": "rayTracingMaintenance1",
    "RayQueryPositionFetchKHR": "rayTracingPositionFetch",
    "RayTracingClusterAccelerationStructureNV": "clusterAccelerationStructure",
    "RayTracingKHR": "rayTracingPipeline",
    "RayTracingLinearSweptSpheresGeometryNV": "linearSweptSpheres",
    "RayTracingNV": "VK_NV_ray_tracing",
    "RayTracingSpheresGeometryNV": "spheres",
    "RayTraversalPrimitiveCullingKHR": "rayTraversalPrimitiveCulling rayQuery",
    "RoundingModeRTE": "vulkan1.2 VK_KHR_shader_float_controls",
    "RoundingModeRTZ": "vulkan1.2 VK_KHR_shader_float_controls",
    "SampleMaskOverrideCoverageNV": "VK_NV_sample_mask_override_coverage",
    "SampleMaskPostDepthCoverage": "VK_EXT_post_depth_coverage",
    "SampledCubeArray": "imageCubeArray",
    "ShaderClockKHR": "VK_KHR_shader_clock",
    "ShaderEnqueueAMDX": "shaderEnqueue",
    "ShaderInvocationReorderEXT": "VK_EXT_ray_tracing_invocation_reorder",
    "ShaderInvocationReorderNV": "VK_NV_ray_tracing_invocation_reorder",
    "ShaderLayer": "shaderOutputLayer",
    "ShaderNonUniform": "vulkan1.2 VK_EXT_descriptor_indexing",
    "ShaderViewportIndex": "shaderOutputViewportIndex",
    "ShaderViewportIndexLayerEXT": "VK_EXT_shader_viewport_index_layer VK_NV_viewport_array2",
    "ShaderViewportMaskNV": "VK_NV_viewport_array2",
    "SignedZeroInfNanPreserve": "shaderSignedZeroInfNanPreserveFloat32",
    "SparseResidency": "shaderResourceResidency",
    "StencilExportEXT": "VK_EXT_shader_stencil_export",
    "StorageImageReadWithoutFormat": "shaderStorageImageReadWithoutFormat vulkan1.3 VK_KHR_format_feature_flags2",
    "StorageImageWriteWithoutFormat": "shaderStorageImageWriteWithoutFormat vulkan1.3 VK_KHR_format_feature_flags2",
    "SubgroupBallotKHR": "VK_EXT_shader_subgroup_ballot",
    "SubgroupVoteKHR": "VK_EXT_shader_subgroup_vote",
    "TensorAddressingNV": "cooperativeMatrixTensorAddressing",
    "TensorsARM": "shaderTensorAccess",
    "Tessellation": "tessellationShader",
    "TessellationPointSize": "shaderTessellationAndGeometryPointSize",
}

_SHADER_EXTENSIONS = """
    SPV_ARM_core_builtins SPV_EXT_float8 SPV_EXT_long_vector SPV_EXT_ocp_microscaling_types
    SPV_EXT_replicated_composites SPV_EXT_split_barrier SPV_KHR_abort SPV_KHR_bfloat16 SPV_KHR_constant_data
    SPV_KHR_fma SPV_KHR_maximal_reconvergence SPV_KHR_quad_control SPV_KHR_relaxed_extended_instruction
    SPV_KHR_subgroup_uniform_control_flow SPV_KHR_untyped_pointers SPV_QCOM_multiple_wait_queues
    SPV_VALVE_mixed_float_dot_product
"""
"""The Vulkan counterpart of each has one more word: SPV_KHR_fma has VK_KHR_shader_fma."""

_EXTENSIONS = {
    **{name: re.sub("SPV_([A-Z]+)", r"VK_\1_shader", name) for name in _SHADER_EXTENSIONS.split()},
    "SPV_ARM_graph": "VK_ARM_data_graph",
    "SPV_EXT_demote_to_helper_invocation": "vulkan1.3 VK_EXT_shader_demote_to_helper_invocation",
    "SPV_EXT_descriptor_indexing": "vulkan1.2 VK_EXT_descriptor_indexing",
    "SPV_EXT_fragment_fully_covered": "VK_EXT_conservative_rasterization",
    "SPV_EXT_fragment_invocation_density": "VK_EXT_fragment_density_map",
    "SPV_EXT_opacity_micromap": "VK_EXT_opacity_micromap VK_KHR_opacity_micromap",
    "SPV_EXT_physical_storage_buffer": "VK_EXT_buffer_device_address",
    "SPV_EXT_shader_atomic_float16_add": "VK_EXT_shader_atomic_float2",
    "SPV_EXT_shader_atomic_float_add": "VK_EXT_shader_atomic_float",
    "SPV_EXT_shader_atomic_float_min_max": "VK_EXT_shader_atomic_float2",
    "SPV_EXT_shader_image_int64": "VK_EXT_shader_image_atomic_int64",
    "SPV_EXT_shader_invocation_reorder": "VK_EXT_ray_tracing_invocation_reorder",
    "SPV_EXT_shader_viewport_index_layer": "vulkan1.2 VK_EXT_shader_viewport_index_layer",
    "SPV_KHR_16bit_storage": "vulkan1.1 VK_KHR_16bit_storage",
    "SPV_KHR_8bit_storage": "vulkan1.2 VK_KHR_8bit_storage",
    "SPV_KHR_device_group": "vulkan1.1 VK_KHR_device_group",
    "SPV_KHR_expect_assume": "vulkan1.4 VK_KHR_shader_expect_assume",
    "SPV_KHR_float_controls": "vulkan1.2 VK_KHR_shader_float_controls",
    "SPV_KHR_float_controls2": "vulkan1.4 VK_KHR_shader_float_controls2",
    "SPV_KHR_integer_dot_product": "vulkan1.3 VK_KHR_shader_integer_dot_product",
    "SPV_KHR_multiview": "vulkan1.1 VK_KHR_multiview",
    "SPV_KHR_non_semantic_info": "vulkan1.3 VK_KHR_shader_non_semantic_info",
    "SPV_KHR_physical_storage_buffer": "vulkan1.2 VK_KHR_buffer_device_address",
    "SPV_KHR_post_depth_coverage": "VK_EXT_post_depth_coverage",
    "SPV_KHR_ray_cull_mask": "VK_KHR_ray_tracing_maintenance1",
    "SPV_KHR_ray_tracing": "VK_KHR_ray_tracing_pipeline",
    "SPV_KHR_shader_ballot": "VK_EXT_shader_subgroup_ballot",
    "SPV_KHR_shader_draw_parameters": "vulkan1.1 VK_KHR_shader_draw_parameters",
    "SPV_KHR_storage_buffer_storage_class": "vulkan1.1 VK_KHR_storage_buffer_storage_class",
    "SPV_KHR_subgroup_rotate": "vulkan1.4 VK_KHR_shader_subgroup_rotate",
    "SPV_KHR_subgroup_vote": "VK_EXT_shader_subgroup_vote",
    "SPV_KHR_terminate_invocation": "vulkan1.3 VK_KHR_shader_terminate_invocation",
    "SPV_KHR_variable_pointers": "vulkan1.1 VK_KHR_variable_pointers",
    "SPV_KHR_vulkan_memory_model": "vulkan1.2 VK_KHR_vulkan_memory_model",
    "SPV_NV_linear_swept_spheres": "VK_NV_ray_tracing_linear_swept_spheres",
    "SPV_NV_shader_atomic_fp16_vector": "VK_NV_shader_atomic_float16_vector",
    "SPV_NV_shader_invocation_reorder": "VK_NV_ray_tracing_invocation_reorder",
    "SPV_NV_shader_subgroup_partitioned": "VK_NV_shader_subgroup_partitioned VK_EXT_shader_subgroup_partitioned",
    "SPV_NV_shading_rate": "VK_NV_shading_rate_image",
    "SPV_NV_tensor_addressing": "VK_NV_cooperative_matrix2",
}
