import pytest
from spirv.samples import assembled, compute

from spvkit.base.target import Target
from spvkit.spirv.reflection import reflect
from spvkit.spirv.requirements import problems

SMALL = Target("Small GPU")
RECENT = SMALL._replace(vulkan_version=(1, 3))


@pytest.mark.parametrize(
    ("options", "need", "remedy"),
    [
        ({"version": "1.4"}, "SPIR-V 1.4, but Small GPU takes at most 1.3", {"extensions": ("VK_KHR_spirv_1_4",)}),
        ({"head": "OpCapability Int64"}, "Int64 needs the feature shaderInt64", {"features": ("shaderInt64",)}),
        ({"head": "OpCapability GroupNonUniformVote"}, "vote subgroup operations", {"subgroup_operations": ("vote",)}),
        ({"head": 'OpExtension "SPV_KHR_8bit_storage"'}, "Vulkan 1.2 or VK_KHR_8bit", {"vulkan_version": (1, 2)}),
        ({"head": 'OpExtension "SPV_KHR_ray_query"'}, "VK_KHR_ray_query", {"extensions": ("VK_KHR_ray_query",)}),
        ({"modes": "LocalSize 1 1 65"}, "a workgroup of 1x1x65", {"max_workgroup_size": (128, 128, 65)}),
        ({"modes": "LocalSize 16 16 1"}, "256 invocations", {"max_workgroup_invocations": 256}),
    ],
)
def test_a_need_is_named_until_the_device_meets_it(options, need, remedy):
    reflection = reflect(compute(**options))
    (problem,) = problems(reflection, SMALL)
    assert need in problem
    assert "Small GPU" in problem
    assert problems(reflection, SMALL._replace(**remedy)) == []


def test_opencl_never_runs():
    assert any(
        "capability Kernel" in problem for problem in problems(reflect(assembled("opencl_spaces.spvasm")), RECENT)
    )


def test_an_instruction_set_that_vulkan_lacks():
    imports = [f'%{at + 900} = OpExtInstImport "{name}"' for at, name in enumerate(("GLSL.std.450", "DebugInfo"))]
    (problem,) = problems(reflect(compute(head="\n".join(imports))), RECENT)
    assert problem.startswith("instruction set DebugInfo is not one")


def test_local_variables_that_would_overflow_a_software_driver_s_stack():
    reflection = reflect(
        compute(
            declarations="""%length = OpConstant %uint 20000
                %array = OpTypeArray %float %length
                %private = OpTypePointer Private %array
                %local = OpTypePointer Function %array
                %used = OpVariable %private Private
                %unused = OpVariable %private Private""",
            body="%copy = OpVariable %local Function\nOpCopyMemory %copy %used",
        )
    )
    assert problems(reflection, RECENT) == []
    assert "needs 160000 bytes of local variables" in problems(reflection, RECENT._replace(kind="software"))[0]


def test_limits_count_only_what_is_used(shader):
    reflection = reflect(shader("layouts.comp"))
    exact = RECENT._replace(max_shared_bytes=144, max_push_constant_bytes=12, max_storage_buffers=2)
    assert problems(reflection, exact) == []
    tight = RECENT._replace(max_shared_bytes=143, max_push_constant_bytes=8, max_storage_buffers=1, max_binding_bytes=8)
    tight = tight._replace(max_uniform_buffers=0, max_descriptor_sets=1, max_uniform_bytes=159)
    assert problems(reflection, tight) == [
        "main needs 144 bytes of shared memory, but Small GPU allows 143",
        "main needs 12 bytes of push constants, but Small GPU allows 8",
        "main needs 2 storage buffers, but Small GPU allows 1",
        "main needs 1 uniform buffers, but Small GPU allows 0",
        "main needs 2 descriptor sets, but Small GPU allows 1",
        "main needs 16 bytes at set 0, binding 1, but Small GPU allows 8",
        "main needs 160 bytes at set 1, binding 0, but Small GPU allows 159",
    ]


def test_the_chosen_entry_point_and_constants_count():
    reflection = reflect(assembled("two_entry_points.spvasm"))
    assert problems(reflection, RECENT, "fill", {"width": 5000}) == []
    assert problems(reflection, RECENT, "copy", {"width": 5000}) == [
        "copy needs a workgroup of 5000x1x1, but Small GPU allows 1x1x1 to 128x128x64",
        "copy needs 20000 bytes of shared memory, but Small GPU allows 16384",
    ]
    with pytest.raises(ValueError, match="give an array the length 0"):
        problems(reflection, RECENT, "copy", {7: 0})
