"""Modules for tests: the assembly in shaders/, and small ones written in place."""

import functools
import subprocess
import tempfile
from array import array
from pathlib import Path

from spvkit.spirv.tools import assemble

SHADERS = Path(__file__).resolve().parents[2] / "shaders"
SHADER_NAMES = sorted(path.name for path in SHADERS.iterdir())


def assembled(name):
    return assemble((SHADERS / name).read_text(encoding="utf-8"))


@functools.cache
def compiled(name, *options):
    """A GLSL file in shaders/, or the lines of a compute shader. Any options go to glslang."""
    text = name if "\n" in name else None
    with tempfile.TemporaryDirectory() as folder:
        output, source = Path(folder, "module.spv"), ["--stdin", "-S", "comp"] if text else [name]
        command = ["glslangValidator", "-V", "--target-env", "vulkan1.2", *options, "-o", output, *source]
        subprocess.run(command, cwd=SHADERS, input=text, text=True, check=True)
        return output.read_bytes()


def compute(*, head="", modes="LocalSize 1 1 1", notes="", declarations="", body="", version="1.3"):
    """A compute module with the usual types declared; each argument is assembly for one of its sections."""
    return assemble(f"""; Version: {version}
        OpCapability Shader
        {head}
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main"
        {"OpExecutionModeId" if "%" in modes else "OpExecutionMode"} %main {modes}
        {notes}
        %void = OpTypeVoid
        %action = OpTypeFunction %void
        %bool = OpTypeBool
        %int = OpTypeInt 32 1
        %uint = OpTypeInt 32 0
        %float = OpTypeFloat 32
        %zero = OpConstant %uint 0
        {declarations}
        %main = OpFunction %void None %action
        %start = OpLabel
        {body}
        OpReturn
        OpFunctionEnd""")


def newer_than_the_grammar():
    """Has a capability, a type, a storage class and an instruction that no grammar will ever have."""
    return compute(
        head='OpCapability !60001\nOpExtension "SPV_TEST_future"',
        notes='OpName %900 "heap"\nOpDecorate %900 !60002 !7',
        declarations="""OpUnknown(60003, 2) !901
            %pointer = OpTypePointer !60004 %901
            %900 = OpVariable %pointer !60004""",
        body="OpUnknown(60005, 3) !900 !5",
    )


def big_endian(data):
    words = array("I", data)
    words.byteswap()
    return words.tobytes()


def with_word(data, offset, word):
    return data[: 4 * offset] + word.to_bytes(4, "little") + data[4 * offset + 4 :]


def raw_string(data):
    """Assembly for a string of any bytes."""
    return " ".join(f"!{word}" for word in array("I", data.ljust(len(data) // 4 * 4 + 4, b"\0")))
