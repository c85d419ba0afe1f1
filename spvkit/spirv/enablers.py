"""What enables each SPIR-V capability and extension on Vulkan, per the specification's SPIR-V environment appendix.

An entry lists alternatives, any one of which is enough: a feature, a device extension, a core version ("vulkan1.2"),
or a class of subgroup operations ("subgroup:vote"). A Target has only some of the float-control properties, so
most of their capabilities ask only for the version or extension that brings them.
"""

from __future__ import annotations

import re


def capability_enablers(capability: str) -> list[str]:
    """Empty for a capability that no Vulkan device has, such as Kernel."""
    return _CAPABILITIES.get(capability, "").split()


def extension_enablers(extension: str) -> list[str]:
    """Most extensions have a Vulkan counterpart of the same name; the table holds the rest."""
    return _EXTENSIONS.get(extension, "").split() or ["VK_" + extension.removeprefix("SPV_")]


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
