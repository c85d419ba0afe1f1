"""A device, and small shaders written in assembly so that these tests do not lean on the compiler."""

import os
import struct
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from spvkit.spirv.tools import assemble, validate
from spvkit.vulkan.adapters import adapters, choose
from spvkit.vulkan.context import Context
from spvkit.vulkan.pipeline import Binding

_MODULE = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" %ids
OpExecutionMode %main LocalSize 1 1 1
OpDecorate %ids BuiltIn GlobalInvocationId
OpDecorate %words ArrayStride 4
OpDecorate %Words Block
OpMemberDecorate %Words 0 Offset 0
OpDecorate %Word Block
OpMemberDecorate %Word 0 Offset 0
{decorations}
%void = OpTypeVoid
%function = OpTypeFunction %void
%bool = OpTypeBool
%uint = OpTypeInt 32 0
%uint3 = OpTypeVector %uint 3
%zero = OpConstant %uint 0
%one = OpConstant %uint 1
%words = OpTypeRuntimeArray %uint
%Words = OpTypeStruct %words
%Word = OpTypeStruct %uint
%Input = OpTypePointer Input %uint3
%Buffer = OpTypePointer StorageBuffer %Words
%Element = OpTypePointer StorageBuffer %uint
%Push = OpTypePointer PushConstant %Word
%Pushed = OpTypePointer PushConstant %uint
%ids = OpVariable %Input Input
{declarations}
%main = OpFunction %void None %function
%entry = OpLabel
%id = OpLoad %uint3 %ids
%i = OpCompositeExtract %uint %id 0
{body}
OpReturn
OpFunctionEnd
"""


def _shader(body="", declarations="", decorations="", **places):
    """Each keyword names a variable and gives its Binding; storage buffers are declared here."""
    for name, place in places.items():
        decorations += f"\nOpDecorate %{name} DescriptorSet {place.set}\nOpDecorate %{name} Binding {place.binding}"
        if place.kind == "storage_buffer":
            decorations += "" if place.written else f"\nOpDecorate %{name} NonWritable"
            declarations += f"\n%{name} = OpVariable %Buffer StorageBuffer"
    code = assemble(_MODULE.format(body=body, declarations=declarations, decorations=decorations), "vulkan1.1")
    validate(code, "vulkan1.1")
    return code


_SOURCE, _TARGET = Binding(0, 0, written=False), Binding(0, 1, written=True)
_PUSHED = "%push = OpVariable %Push PushConstant"
_LOAD_K = "%k_at = OpAccessChain %Pushed %push %zero\n%k = OpLoad %uint %k_at"

# target[i] = source[i] + k
_ADD = f"""{_LOAD_K}
%from = OpAccessChain %Element %source %zero %i
%to = OpAccessChain %Element %target %zero %i
%value = OpLoad %uint %from
%sum = OpIAdd %uint %value %k
OpStore %to %sum
"""

# x = k; n = 0; while x != 0: x = (x - 1) ^ source[0]; n += 1; then target[i] = n. No compiler can count its turns.
_COUNT = f"""{_LOAD_K}
%from = OpAccessChain %Element %source %zero %zero
%mask = OpLoad %uint %from
OpBranch %head
%head = OpLabel
%x = OpPhi %uint %k %entry %next_x %turn
%n = OpPhi %uint %zero %entry %next_n %turn
%more = OpINotEqual %bool %x %zero
OpLoopMerge %end %turn None
OpBranchConditional %more %turn %end
%turn = OpLabel
%less = OpISub %uint %x %one
%next_x = OpBitwiseXor %uint %less %mask
%next_n = OpIAdd %uint %n %one
OpBranch %head
%end = OpLabel
%to = OpAccessChain %Element %target %zero %i
OpStore %to %n
"""


class Bench:
    """A context, with the few moves that most tests make on arrays of uint32."""

    shader = staticmethod(_shader)

    def __init__(self, context):
        self.context = context
        self.adder = self.pipeline(_ADD)

    def pipeline(self, body=_ADD, **options):
        code = _shader(body, _PUSHED, source=_SOURCE, target=_TARGET)
        return self.context.pipeline(code, "main", [_SOURCE, _TARGET], 4, **options)

    def array(self, values):
        data = np.asarray(values, np.uint32)
        allocation = self.context.allocate(data.nbytes)
        self.context.upload(allocation, 0, data)
        return allocation

    def read(self, allocation, count=4):
        out = np.empty(count, np.uint32)
        self.context.download(allocation, 0, out)
        return out.tolist()

    def add(self, source, target, k, count=4, work=0, pipeline=None):
        buffers = ((source, 0, 4 * count), (target, 0, 4 * count))
        self.context.dispatch(pipeline or self.adder, buffers, struct.pack("I", k), (count, 1, 1), work)

    def count_turns(self, turns, mask=0, count=1, launches=1):
        """With a mask of 1, an odd number of turns never runs out."""
        source, target, pipeline = self.array([mask] * count), self.array([0] * count), self.pipeline(_COUNT)
        for _ in range(launches):
            self.add(source, target, turns, count, pipeline=pipeline)
        return target


def open_bench(force_staging=False):
    return Bench(Context(choose(adapters(), os.environ.get("SPVKIT_DEVICE")), force_staging))


@pytest.fixture(params=["direct", "staged"])
def bench(request):
    bench = open_bench(force_staging=request.param == "staged")
    bench.context._heap._scalar_type = None  # The tests' arrays are short, and would never be staged.
    yield bench
    bench.context.close()


@pytest.fixture
def discrete():
    bench = open_bench(force_staging=True)
    yield bench
    bench.context.close()


@pytest.fixture
def context(bench):
    return bench.context


@pytest.fixture
def run_script():
    """Runs code in a new process, where `open_bench` is defined."""

    def run(code, **variables):
        prologue = f"import runpy; open_bench = runpy.run_path({__file__!r})['open_bench']\n"
        command = [sys.executable, "-c", prologue + textwrap.dedent(code)]
        return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=120)

    return run
