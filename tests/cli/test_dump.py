import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from spirv.samples import assembled, compute, newer_than_the_grammar, raw_string

from spvkit.api.modules.module import Module
from spvkit.spirv import binary

DATA = assembled("two_entry_points.spvasm")
SUMMARY = """\
m.spv: SPIR-V 1.6, 944 bytes
  Generator     Khronos SPIR-V Tools Assembler, version 0
  Memory model  Logical, GLSL450
  Capabilities  Shader
  Storage       Workgroup, StorageBuffer

Entry points
  fill  GLCompute  workgroup 8 x 4 x 2
                   uses filled
  copy  GLCompute  workgroup 16 (SpecId 7) x 1 x 1, 64 bytes of shared memory
                   uses filled, copied, staging

Specialization constants
  width  uint32  SpecId 7, default 16

StorageBuffer
  filled   Words     set 0, binding 0, storage buffer, read-write
    .data  uint32[]  offset 0, stride 4
  copied   Words     set 0, binding 1, storage buffer, write-only
    .data  uint32[]  offset 0, stride 4

Workgroup
  staging  uint32[16]  64 bytes

Instructions (62)
"""
LOOP = compute(
    notes='OpName %main "a\\"b"\n%file = OpString "<k&amp;\\"\\\\N>.py"',
    declarations="%yes = OpConstantTrue %bool",
    body="""OpBranch %101
        %101 = OpLabel
        OpLoopMerge %104 %103 None
        OpBranchConditional %yes %102 %104
        %102 = OpLabel
        OpLine %file 7 1
        OpSwitch %zero %103 5 %104
        %103 = OpLabel
        OpBranch %101
        %104 = OpLabel""",
)


@pytest.fixture
def dump(command):
    return lambda data, *options: command("dump", *options, "m.spv", files={"m.spv": data})


def test_the_summary_then_the_disassembly(dump):
    summary, text = dump(DATA, "--summary").out, dump(DATA, "--asm").out
    assert summary.startswith(SUMMARY)
    assert re.search(r"\n  Memory +11  OpAccessChain 4, OpVariable 3", summary)
    assert text == Module(DATA).disassemble()
    assert dump(DATA) == (0, f"{summary}\n{text}", "")


def test_raw_id(dump):
    assert dump(DATA, "--asm", "--raw-id").out == Module(DATA).disassemble(raw_id=True)


def test_json_is_the_reflection(dump):
    assert json.loads(dump(DATA, "--json").out) == Module(DATA).reflect().to_dict()


def test_source(dump):
    assert '\n; <k&amp;"\\N>.py:7\n' in dump(LOOP, "--source").out


def test_the_graph_has_branches_and_structure(dump):
    assert re.findall(r'b(10\d) -> b(10\d) \[label="(\w*)"', dump(LOOP, "--cfg").out) == [
        ("101", "104", "merge"),
        ("101", "103", "continue"),
        ("101", "102", "true"),
        ("101", "104", "false"),
        ("102", "103", "default"),
        ("102", "104", "5"),
        ("103", "101", ""),
    ]


def test_graphviz_shows_a_modules_text_as_it_is(dump, unavailable):
    if not shutil.which("dot"):
        unavailable("Graphviz is not installed")
    graph = dump(LOOP, "--cfg", "--source").out.encode()
    picture = subprocess.run(["dot", "-Tsvg"], input=graph, capture_output=True, check=True).stdout
    assert '; <k&amp;"\\N>.py:7' in [element.text for element in ElementTree.fromstring(picture).iter()]


def test_a_damaged_file_shows_what_could_be_read(dump):
    offset = next(op.offset for op in binary.read(DATA).ops if op.name == "OpStore")
    damage = f"damaged at word {offset} (byte {4 * offset:#x}): OpStore takes 3 words, but the file has 1 left"
    status, out, err = dump(DATA[: 4 * offset + 4])
    assert (status, err) == (1, f"error: m.spv: {damage}\n")
    assert "set 0, binding 1" in out
    assert out.endswith(f"%filled %uint_0 %uint_0\n; {damage}\n")


def test_a_module_past_the_limits_can_still_be_listed(dump):
    data = compute(
        declarations="%s0 = OpTypeStruct\n" + "".join(f"%s{n + 1} = OpTypeStruct %s{n}\n" for n in range(300))
    )
    status, _, err = dump(data)
    assert status == 1
    assert "limit of 255; --asm lists it" in err
    assert dump(data, "--asm").out.count("OpTypeStruct") == 301


def test_a_newer_module_is_still_explained(dump):
    status, out, _ = dump(newer_than_the_grammar())
    assert status == 0
    assert "Capabilities  Shader, 60001" in out
    assert "Storage class 60004\n  heap" in out


@pytest.mark.parametrize("view", ["--summary", "--asm", "--json", "--cfg"])
def test_names_cannot_act_on_a_terminal(dump, view):
    name = raw_string("\x1b]0;title\x07\u009b\nforged".encode())
    data = compute(
        head=f"OpExtension {name}",
        notes=f"OpName %main {name}\nOpName %v {name}\nOpName %S {name}\nOpMemberName %S 0 {name}",
        declarations="%S = OpTypeStruct %uint\n%p = OpTypePointer Private %S\n%v = OpVariable %p Private",
    )
    status, out, _ = dump(data, view)
    assert status == 0
    assert out.replace("\n", "").isprintable()
    assert "\nforged" not in out
