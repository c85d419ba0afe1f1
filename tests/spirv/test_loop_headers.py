"""A loop whose header is also the merge block of the construct before it."""

import numpy as np
import pytest

import spvkit as sk
from spvkit.spirv.binary import read_whole
from spvkit.spirv.rewrite import for_driver
from spvkit.spirv.tools import assemble

# Each leaves for %head from %left with 3, or from %right with 20, by the first word of the buffer.
BEFORE = {
    "loop": """OpBranch %first
        %first = OpLabel
        OpLoopMerge %head %right None
        OpBranch %left
        %left = OpLabel
        OpBranchConditional %is_zero %head %right
        %right = OpLabel
        OpBranchConditional %is_zero %first %head""",
    "selection": """OpSelectionMerge %head None
        OpBranchConditional %is_zero %left %right
        %left = OpLabel
        OpBranch %head
        %right = OpLabel
        OpBranch %head""",
    "switch": """OpBranch %right
        %right = OpLabel
        OpSelectionMerge %head None
        OpSwitch %given %left 1 %head
        %left = OpLabel
        OpBranch %head""",
}
# Each doubles the value until it reaches 20.
LOOPS = {
    "one block": ("%head", "OpLoopMerge %end %head None"),
    "long continue": (
        "%latch",
        """OpLoopMerge %end %next None
        OpBranch %next
        %next = OpLabel
        OpBranch %latch
        %latch = OpLabel""",
    ),
}
MODULE = """; Version: 1.3
    OpCapability Shader
    OpMemoryModel Logical GLSL450
    OpEntryPoint GLCompute %main "main"
    OpExecutionMode %main LocalSize 1 1 1
    OpDecorate %Block Block
    OpMemberDecorate %Block 0 Offset 0
    OpDecorate %buffer DescriptorSet 0
    OpDecorate %buffer Binding 0
    %void = OpTypeVoid
    %bool = OpTypeBool
    %uint = OpTypeInt 32 0
    %Main = OpTypeFunction %void
    %Block = OpTypeStruct %uint
    %ToBlock = OpTypePointer StorageBuffer %Block
    %ToWord = OpTypePointer StorageBuffer %uint
    %zero = OpConstant %uint 0
    %three = OpConstant %uint 3
    %twenty = OpConstant %uint 20
    %buffer = OpVariable %ToBlock StorageBuffer
    %main = OpFunction %void None %Main
    %start = OpLabel
    %word = OpAccessChain %ToWord %buffer %zero
    %given = OpLoad %uint %word
    %is_zero = OpIEqual %bool %given %zero
    {before}
    %head = OpLabel
    %value = OpPhi %uint %three %left %doubled {latch} %twenty %right
    %doubled = OpIAdd %uint %value %value
    %again = OpULessThan %bool %doubled %twenty
    {loop}
    OpBranchConditional %again %head %end
    %end = OpLabel
    OpStore %word %doubled
    OpReturn
    OpFunctionEnd
"""


@pytest.fixture(params=[(before, loop) for before in BEFORE for loop in LOOPS], ids="-".join)
def code(request):
    before, loop = request.param
    return assemble(MODULE.format(before=BEFORE[before], latch=LOOPS[loop][0], loop=LOOPS[loop][1]))


def test_the_header_is_separated_and_the_module_stays_valid(code):
    sk.Module(plain := for_driver(code)).validate("vulkan1.1")
    assert [op.name for op in read_whole(plain).ops].count("OpPhi") == 2
    assert for_driver(plain) == plain


@pytest.mark.device
def test_it_runs(code):
    kernel = sk.Module(code).kernel()
    for given, expected in (0, 24), (1, 40):
        kernel(word := np.array([given], np.uint32), groups=1)
        assert word.tolist() == [expected]
