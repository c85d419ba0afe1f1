"""`spvkit dump --header c`, checked by a C compiler."""

import shutil
import subprocess

import numpy as np
import pytest
from spirv.samples import SHADER_NAMES, assembled, compiled, compute, raw_string

import spvkit as sk


@pytest.fixture
def run_c(command, tmp_path, unavailable):
    """Builds and runs a `main` that includes the header of each module, twice. Gives what it writes."""
    for program in ("cc", "glslangValidator"):
        if not shutil.which(program):
            unavailable(f"{program} is not installed")

    def run(modules, body):
        for number, (name, code) in enumerate(modules.items()):
            status, header, errors = command("dump", "--header", "c", name, files={name: code})
            assert (status, errors) == (0, "") and header.isascii()
            (tmp_path / f"{number}.h").write_text(header)
        includes = "".join(f'#include "{number}.h"\n' * 2 for number in range(len(modules)))
        (tmp_path / "main.c").write_text(f"#include <stdio.h>\n{includes}int main(void) {{ {body} }}\n")
        options = "-std=gnu11", "-trigraphs", "-pedantic", "-Wall", "-Werror"
        subprocess.run(["cc", *options, "main.c"], cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout

    return run


def test_every_sample_has_a_header_and_they_go_together(run_c):
    modules = {f"{n}.spv": assembled(n) if n.endswith("asm") else compiled(n) for n in SHADER_NAMES}
    body = """printf("%s %d %d %d %zu", LAYOUTS_COMP_ENTRY_POINT, LAYOUTS_COMP_FRAME_SET, LAYOUTS_COMP_RESULT_BINDING,
        LAYOUTS_COMP_GAIN_CONSTANT_ID, sizeof(layouts_comp_Particle));"""
    assert run_c(modules, body) == b"main 1 1 2 32"


@pytest.mark.device
def test_a_shader_reads_what_c_wrote(run_c):
    code = compiled("""#version 450
        struct Light { vec3 at; float power; vec2 cone; };
        layout(binding = 0) uniform Scene { float a; mat3 m; layout(row_major) mat2x3 r; float w[2]; Light l[2]; };
        layout(binding = 1) buffer Out { float o[]; };
        void main() { o[0] = m[2][1]; o[1] = r[1][2]; o[2] = w[1]; o[3] = l[1].power; o[4] = l[1].cone.y; }
    """)
    body = """m_Scene s = {.m[2][1] = 1, .r[2][1] = 2, .w[1].value = 3, .l[1] = {.power = 4, .cone[1] = 5}};
        fwrite(&s, sizeof s, 1, stdout);"""
    sk.Module(code).kernel()(run_c({"m.spv": code}, body), out := np.zeros(5, np.float32), groups=1)
    assert out.tolist() == [1, 2, 3, 4, 5]


def test_names_stay_harmless_and_odd_layouts_keep_their_offsets(run_c):
    hostile = b'*/ "??/\n#error \\'
    names = [b"int", b"a.b", b"a_b", b"9", b"linux", b"uint32_t", b"_pad1", b"N1_SPV_H", "é".encode(), hostile]
    offsets = [0, 4, 8, 12, 16, 20, 28, 33, 40, 40]
    notes = [f"OpMemberName %block {at} {raw_string(name)}" for at, name in enumerate(names)]
    notes += [f"OpName {id} {raw_string(hostile)}" for id in ("%block", "%variable")]
    notes += [f"OpMemberDecorate %block {at} Offset {offset}" for at, offset in enumerate(offsets)]
    code = compute(
        head=f"OpEntryPoint GLCompute %main {raw_string(hostile)}",
        notes="\n".join([*notes, "OpDecorate %variable Binding 3"]),
        declarations=f"""%block = OpTypeStruct {"%float " * len(names)}
            %pointer = OpTypePointer Uniform %block
            %variable = OpVariable %pointer Uniform""",
    )
    body = 'printf("%s %d %zu", N1_ERROR_ENTRY_POINT, N1_ERROR_BINDING, offsetof(n1_error, a_b_2));'
    assert run_c({"1.spv": code}, body) == hostile + b" 3 8"


def test_a_damaged_module_has_no_header(command):
    status, out, _ = command("dump", "--header", "c", "m.spv", files={"m.spv": compute()[:-8]})
    assert (status, out) == (1, "")
