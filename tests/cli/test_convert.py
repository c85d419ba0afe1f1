import shutil
from pathlib import Path

import pytest
from spirv.samples import SHADERS, assembled, big_endian, compute

from spvkit.api.modules.module import Module

DATA = assembled("two_entry_points.spvasm")
TEXT = (SHADERS / "two_entry_points.spvasm").read_bytes()


@pytest.fixture
def cross(command, unavailable):
    if not shutil.which("spirv-cross"):
        unavailable("spirv-cross is not installed")
    return lambda data, *options: command("cross", "m.spv", *options, files={"m.spv": data})


@pytest.mark.parametrize(
    "text", [TEXT, b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"), TEXT.rstrip()], ids=["plain", "windows", "unended"]
)
def test_asm(command, text):
    assert command("asm", "mon texte é.spvasm", "-o", "m.spv", files={"mon texte é.spvasm": text}) == (0, "", "")
    assert Path("m.spv").read_bytes() == DATA


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"OpCapability Shader\nOpNope", "a:2:1: Invalid Opcode name 'OpNope'"),
        (b"\n; caf\xe9", "a:2: not UTF-8 text"),
        (TEXT.decode().encode("utf-16"), "a:1: not UTF-8 text"),
        (DATA, "a: this is a SPIR-V binary already"),
        ((SHADERS / "layouts.comp").read_bytes(), "a: not SPIR-V assembly: it is GLSL source"),
        (TEXT.replace(b"\n", b"\r"), "a: its lines end with CR alone"),
        (b"; only a comment\n", "a: there are no instructions"),
    ],
    ids=["opcode", "latin-1", "utf-16", "binary", "glsl", "cr", "empty"],
)
def test_asm_refuses_and_writes_nothing(command, text, message):
    status, _, err = command("asm", "a", "-o", "m.spv", files={"a": text})
    assert status == 1
    assert err.startswith(f"error: {message}")
    assert not Path("m.spv").exists()


def test_opt_removes_dead_code_but_keeps_the_interface(command):
    data = compute(
        notes="""OpDecorate %n SpecId 3
            OpDecorate %S Block
            OpMemberDecorate %S 0 Offset 0
            OpDecorate %unused DescriptorSet 0
            OpDecorate %unused Binding 5""",
        declarations="""%n = OpSpecConstant %uint 1
            %S = OpTypeStruct %uint
            %pointer = OpTypePointer StorageBuffer %S
            %unused = OpVariable %pointer StorageBuffer""",
        body="%dead = OpIAdd %uint %zero %zero",
    )
    assert command("opt", "m.spv", "-o", "m.spv", files={"m.spv": big_endian(data)}) == (0, "", "")
    module = Module.load("m.spv")
    assert "OpIAdd" not in module.disassemble()
    reflection = module.reflect()
    assert (reflection.version, reflection.variables[0].binding, reflection.spec_constants[0].id) == ((1, 3), 5, 3)


def test_opt_runs_named_passes(command):
    assert command("opt", "m.spv", "-Os", "--pass", "strip-debug", "-o", "o.spv", files={"m.spv": DATA}).status == 0
    assert "OpName" not in Module.load("o.spv").disassemble()
    status, _, err = command("opt", "m.spv", "--pass", "polish", "-o", "o.spv")
    assert status == 1
    assert "--polish" in err


@pytest.mark.parametrize("name", ["opt", "cross"])
def test_an_invalid_module_reaches_no_program(command, name):
    status, _, err = command(name, "m.spv", "-o", "out", files={"m.spv": compute(body="OpReturn")})
    assert status == 1
    assert "m.spv: invalid for spv1.3 at word" in err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), "local_size_x = 3"),
        (("--std", "310es"), "#version 310 es"),
        (("--to", "hlsl"), "[numthreads(3, 1, 1)]"),
        (("--to", "msl", "--std", "2.1"), "kernel void main0("),
    ],
)
def test_cross(cross, options, expected):
    assert expected in cross(compute(modes="LocalSize 3 1 1"), *options).out


def test_cross_takes_the_language_from_the_suffix(cross):
    assert cross(DATA, "--entry", "fill", "-o", "fill.metal") == (0, "", "")
    assert "kernel void fill(" in Path("fill.metal").read_text()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, (), "choose an entry point; the module has fill, copy"),
        (DATA, ("--to", "hlsl", "--std", "460"), "'460' is not a version of HLSL"),
        (assembled("opencl_spaces.spvasm"), (), "m.spv: it is an OpenCL kernel"),
        (assembled("work_graph.spvasm"), (), "m.spv: spirv-cross failed"),
    ],
    ids=["entry", "version", "opencl", "unsupported"],
)
def test_cross_says_why_not(cross, data, options, message):
    status, out, err = cross(data, *options)
    assert (status, out) == (1, "")
    assert message in err
