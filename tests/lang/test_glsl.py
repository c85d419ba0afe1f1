"""GLSL's built-in functions, beside the same expressions compiled by glslang."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

COUNT = 64
RNG = np.random.default_rng(3)
FLOATS = RNG.uniform(-1.5, 1.5, (COUNT, 4, 4)).astype(np.float32)
WORDS = RNG.integers(0, 2**32, (COUNT, 2, 4), np.uint32) >> RNG.integers(0, 32, (COUNT, 2, 4), np.uint32) // 16 * 20
WORDS[:4, 0] = WORDS[2:6, 1] = [0, 1, 2**31, 2**32 - 1]

# Each is valid in both languages, once the names are in snake case. a to d are vec4, u and v uvec4, i and j ivec4.
REAL = """
radians(a); degrees(a); atan(a, b); exp2(a); inversesqrt(abs(a)); roundEven(a * 4); fract(a); mod(a * 9, b);
mod(a, 0.7); min(a, b); max(a, b.x); clamp(a, -0.5, 0.5); clamp(a, -abs(b), abs(c)); mix(a, b, c); mix(a, b, 0.25);
mix(a, b, lessThan(c, d)); step(a, b); step(0.5, a); smoothstep(-1.0, 1.0, a); smoothstep(a, a + 2, b);
ldexp(a, ivec4(b * 50)); vec4(length(a), length(a.x), distance(a.rgb, b.stp), dot(a.x, b.y)); normalize(a);
vec4(cross(a.xyz, b.xyz), normalize(a.x)); faceforward(a, b, c); reflect(a, normalize(b));
refract(normalize(a), normalize(b), abs(c.x) + 0.5);
vec4(reflect(a.x, 1.0), refract(0.5, -1.0, 0.5), mix(1.0, 3.0, a.x), 0);
vec4(determinant(m), determinant(mat3(m)), determinant(mat2(a)), determinant(mat4(2.0)));
vec4(inverse(mat2(a) + mat2(4.0))); inverse(m + mat4(6.0))[1]; vec4(inverse(mat3(m) + mat3(5.0))[2], 1);
outerProduct(a, b.xyz)[1];
transpose(m)[2]; matrixCompMult(m, mat4(b, c, d, a))[3]; mat4(mat2x3(a, b.xy))[1]; mat4(mat3x2(a.x))[2];
vec4(ivec2(a * 9), uvec2(abs(b) * 9)); vec4(bvec3(a.x, 0, 1), vec3(b).z); unpackUnorm4x8(u.x); unpackSnorm4x8(u.y);
vec4(unpackUnorm2x16(u.z), unpackSnorm2x16(u.w));
vec4(unpackHalf2x16(u.x & 0x3FFFBFFF | 0x10001000), unpackHalf2x16(packHalf2x16(floor(a.xy * 512) / 64)));
intBitsToFloat(floatBitsToInt(a) ^ 0x400000); uintBitsToFloat(floatBitsToUint(a) & 0x7FFFFFFF)
"""
WHOLE = """
packUnorm4x8(a); packSnorm4x8(a); packUnorm2x16(a.xy); packSnorm2x16(a.zw); packHalf2x16(floor(a.xy * 512));
lessThan(a, b); lessThanEqual(u, v); greaterThan(i, j); greaterThanEqual(a, a); equal(u, v); notEqual(i, j);
bvec2(any(lessThan(a, b)), all(lessThan(a, b))).xyxy; not(lessThan(a, b)); findLSB(u); findLSB(i); findMSB(u);
findMSB(i); bitCount(i); bitfieldReverse(u); bitfieldExtract(u, n, 16 - n); bitfieldExtract(i, 2 * n, 32 - 2 * n);
bitfieldExtract(i, 3, n); bitfieldInsert(u, v, n, 16); bitfieldInsert(i, j, 0, 2 * n); clamp(i, -5, 1000);
mix(u, v, lessThan(a, b))
"""
# These differ in form: GLSL has `out` parameters, and its matrices are made of columns.
PAIRS = {
    "modf(a * 3, x)": "modf(a * 3)[0]",
    "x": "modf(a * 3)[1]",
    "frexp(a * 1e20, k)": "frexp(a * 1e20)[0]",
    "k": "frexp(a * 1e20)[1]",
    "m * b": "b @ m",
    "b * m": "m @ b",
    "(m * mat4(b, c, d, a))[1]": "(mat4(b, c, d, a) @ m)[1]",
    "vec4(mat3x2(a, b.xy) * c.xyz, d.xy)": "vec4(c.xyz @ mat3x2(a, b.xy), d.xy)",
}
WHOLE_PAIRS = {
    "uaddCarry(u, v, w)": "uadd_carry(u, v)[0]",
    "w + 0": "uadd_carry(u, v)[1]",
    "usubBorrow(u, v, w)": "usub_borrow(u, v)[0]",
    "w": "usub_borrow(u, v)[1]",
    "(umulExtended(u, v, w, z), w ^ z)": "umul_extended(u, v)[0] ^ umul_extended(u, v)[1]",
    "(imulExtended(i, j, k, l), k ^ l)": "imul_extended(i, j)[0] ^ imul_extended(i, j)[1]",
}


def cases(shared, pairs):
    def snake(text):
        return re.sub(r"(?<=[a-z])[A-Z]+", lambda found: f"_{found[0].lower()}", text).replace("not(", "not_(")

    return {text.strip(): re.sub(r"0x_(\w)", r"0x\1", snake(text.strip())) for text in shared.split(";")} | pairs


REALS, WHOLES = cases(REAL, PAIRS), cases(WHOLE, WHOLE_PAIRS)
SHADER = """#version 460
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Floats { mat4 floats[]; };
layout(binding = 1) readonly buffer Words { uvec4 words[]; };
layout(binding = 2) buffer Reals { vec4 reals[]; };
layout(binding = 3) buffer Wholes { uvec4 wholes[]; };
void main() {
  int t = int(gl_GlobalInvocationID.x), n = t %% 17;
  mat4 m = floats[t]; vec4 a = m[0], b = m[1], c = m[2], d = m[3], x;
  uvec4 u = words[2 * t], v = words[2 * t + 1], w, z; ivec4 i = ivec4(u), j = ivec4(v), k, l;
%s
}"""
KERNEL = """import spvkit as sk
from spvkit.lang import *

@sk.kernel
def main(floats: Buffer[mat4], words: Buffer[uvec4, 2], reals: Buffer[vec4, 2], wholes: Buffer[uvec4, 2]):
    t = global_id(0)
    n, m, u, v = t %% 17, floats[t], words[t, 0], words[t, 1]
    (a, b, c, d), i, j = m, ivec4(u), ivec4(v)
%s
"""


def outputs():
    return np.zeros((len(REALS), COUNT, 4), np.float32), np.zeros((len(WHOLES), COUNT, 4), np.uint32)


def test_like_glslang(tmp_path, unavailable):
    if not shutil.which("glslangValidator"):
        unavailable("glslangValidator is not installed")
    kinds = ("reals", "vec4", REALS), ("wholes", "uvec4", WHOLES)
    rows = [(name, type, row, *pair) for name, type, table in kinds for row, pair in enumerate(table.items())]
    glsl = "\n".join(f"  {name}[{row * COUNT} + t] = {type}({text});" for name, type, row, text, _ in rows)
    python = "\n".join(f"    {name}[{row}, t] = {type}({text})" for name, type, row, _, text in rows)
    (tmp_path / "a.comp").write_text(SHADER % glsl)
    subprocess.run(["glslangValidator", "--quiet", "-V", "a.comp", "-o", "a.spv"], cwd=tmp_path, check=True)
    sk.Module.load(tmp_path / "a.spv").kernel()(FLOATS, WORDS, *(expected := outputs()), groups=1)

    (path := tmp_path / "a.py").write_text(KERNEL % python)
    exec(compile(path.read_text(), path, "exec"), names := {})
    names["main"](FLOATS, WORDS, *(on_device := outputs()), groups=1)
    checked = names["main"].check(FLOATS, WORDS, *outputs(), groups=1)
    for reals, wholes in (on_device, (checked["reals"], checked["wholes"])):
        close = np.isclose(reals, expected[0], rtol=1e-4, atol=1e-4).all((1, 2))
        equal = (wholes == expected[1]).all((1, 2))
        assert [text for text, is_right in zip([*REALS, *WHOLES], [*close, *equal], strict=True) if not is_right] == []


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_parts_of_floats_are_numpys(dtype):
    @sk.kernel
    def run(x, powers, out):
        i = sl.global_id(0)
        out[0, i], out[1, i] = sl.frexp(x[i])
        out[2, i], out[3, i] = sl.modf(x[i])
        out[4, i] = sl.ldexp(x[i], powers[i])

    limits = np.finfo(dtype)
    least = limits.smallest_normal if dtype is np.float32 else limits.smallest_subnormal * 3
    x = np.array([0, -0.0, 1, -2.75, np.inf, -np.inf, np.nan, limits.max, least, 1, 1], dtype)
    powers = np.int32([5, 5, -3, 4, -9, 9, 0, 5 - 2 * limits.maxexp + 5, 2 * limits.maxexp - 4, 2**31 - 1, -(2**31)])
    run(x, powers, out := np.zeros((5, len(x)), dtype), threads=len(x))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out, [*np.frexp(x), *np.modf(x), np.ldexp(x, powers)])


def test_fast_math_takes_single_instructions():
    @sk.kernel(fast_math=True, check_bounds=False)
    def run(x: sl.Buffer[sk.uint32]):
        x[sl.global_id(0)] = sk.uint32(sl.exp2(x[sl.global_id(0)]) + 0.5)

    text = run.compile(target="vulkan1.1").disassemble()
    assert all(name in text for name in ("OpConvertUToF", "Exp2", "OpConvertFToU")) and "OpSelect" not in text
    run(x := np.arange(64, dtype=np.uint32) % 32, groups=1)
    np.testing.assert_allclose(x, 2.0 ** (np.arange(64) % 32), rtol=1e-5)


def test_doubles_and_long_integers():
    @sk.kernel(workgroup_size=1)
    def run(x: sk.float64, n: sk.int64, words: sl.Buffer[sl.uvec2], out):
        words[0] = sl.unpack_double2x32(x)
        out[0] = sl.pack_double2x32(words[0] + sl.uvec2(1, 0))
        out[1] = sl.mix(sl.dvec2(x), sl.dvec2(1), 0.5).y
        out[2], out[3] = sl.find_msb(n), sl.find_lsb(n)

    run(0.1, -(3 << 40), words := np.zeros((1, 2), np.uint32), out := np.zeros(4), groups=1)
    assert words.view(np.float64) == 0.1
    assert out.tolist() == [np.nextafter(0.1, 1), 0.55, 41, 40]
