"""`Module.kernel()`, on glslang's modules and on spvkit's own."""

import shutil
import struct

import numpy as np
import pytest
from spirv.samples import assembled, big_endian, compiled, compute

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.target import named_target

pytestmark = pytest.mark.device

PUSH = {
    "count": 7,
    "ratio": 0.5,
    "colour": (1, 2, 3),
    "groups": True,
    "spans": [{"first": 4, "scale": [5, 6]}, (8, np.array([9.0, 10.0]))],
    "turn": [[11, 12], [13, 14]],
}
PARTICLE = np.dtype({"names": ["position", "velocity"], "formats": ["3f4", "3f4"], "offsets": [0, 16], "itemsize": 32})


@pytest.fixture(scope="module")
def glsl(unavailable):
    if not shutil.which("glslangValidator"):
        unavailable("glslangValidator is not installed")

    def build(source, *options):
        is_file = "\n" not in source and ";" not in source
        return sk.Module(compiled(source if is_file else f"#version 450\n{source}", *options))

    return build


@pytest.fixture(scope="module")
def axpy(glsl):
    return glsl("axpy.comp").kernel()


def floats(count):
    return np.arange(count, dtype=np.float32)


def test_sets_uniforms_structures_and_constants(glsl):
    kernel = glsl("layouts.comp").kernel(constants={0: 4, "GAIN": 2, "NEGATE": True, "TILE": 3})
    assert kernel.workgroup_size == (4, 2, 1)
    particles = np.zeros(8, PARTICLE)
    particles["position"], particles["velocity"] = floats(24).reshape(8, 3), 1
    frame = {"transform": 2 * np.eye(4), "skew": [[1, 2, 3], [10, 20, 30]], "weights": [0, 0, 3]}
    expected = np.zeros((8, 4), np.float32)
    expected[0::3, :3], expected[0::3, 3] = 2 * (particles["position"][0::3] - 2), 2
    expected[1::3] = 33, 66, 99, 1
    for spare in [], [floats(1)]:
        result = np.zeros((), [("count", "u4"), ("padding", "3u4"), ("values", "f4", (8, 4))])
        kernel(particles, result, *spare, frame, first=0, last=8, step=8, groups=1)
        assert result["count"] == 8
        np.testing.assert_array_equal(result["values"], expected)
    packed = np.zeros(8, [("position", "3f4"), ("velocity", "3f4")])
    with pytest.raises(TypeError, match=r"source .* every 32 bytes, but the array's take 24"):
        kernel(packed, result, frame, first=0, last=8, step=8, groups=1)
    with pytest.raises(ValueError, match=r"frame \(set 1, binding 0\) needs at least 160 bytes, but the array has 64"):
        kernel(particles, result, floats(16), first=0, last=8, step=8, groups=1)


def test_push_constants_of_every_shape(glsl):
    kernel, seen = glsl("arguments.comp").kernel(constants={"BIAS": -10}), np.zeros(9, np.float32)
    block = struct.pack("<4xif4x3fI" + "I4x2f" * 2 + "4f", 7, 0.5, 1, 2, 3, 1, 4, 5, 6, 8, 9, 10, 11, 13, 12, 14)
    by_name = {name: value for name, value in PUSH.items() if name != "groups"}
    for given in {"push": PUSH}, {"push": [*PUSH.values()]}, {"push": block}, {"push": {"groups": 1}, **by_name}:
        seen[:] = 0
        kernel(floats(5) + 1, seen=seen, groups=1, **given)
        assert seen.tolist() == [-3, 0.5, 3, 1, 8, 10, 12, 5, 1]


@pytest.mark.parametrize("length", [0, 1, 3, 65])
def test_a_shader_sees_the_exact_length(glsl, length):
    kernel, seen = glsl("arguments.comp").kernel(), np.zeros(9, np.float32)
    for given in floats(length), sk.asarray(floats(100))[:length], sk.asarray(floats(100))[3 : 3 + length]:
        kernel(given, seen, groups=1, push=PUSH)
        assert seen[7] == length


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"count": 2**31}, OverflowError, r"push\.count is 2147483648, which does not fit int32"),
        ({"count": 1.5}, TypeError, r"push\.count must be int32, not 1\.5"),
        ({"ratio": "1"}, TypeError, r"push\.ratio must be a number"),
        ({"colour": 1}, ValueError, r"push\.colour must be a sequence of length 3"),
        ({"turn": [[1, 2], [3]]}, ValueError, r"push\.turn\[1\] must be a sequence of length 2"),
        ({"spans": [(1, (2, 3)), {"first": 1}]}, TypeError, r"push\.spans\[1\] lacks a value for scale"),
        ({"spans": [(-1, (2, 3))] * 2}, OverflowError, r"spans\[0\]\.first is -1"),
        ({"color": 1}, TypeError, "has no member 'color'; it has count, ratio"),
    ],
)
def test_a_bad_push_constant_is_named(glsl, change, error, message):
    with pytest.raises(error, match=message) as caught:
        glsl("arguments.comp").kernel()(floats(1), floats(9), groups=1, push=PUSH | change)
    assert caught.value.location.file == __file__


@pytest.mark.parametrize(
    "encode", [bytes, big_endian, lambda module: compiled("axpy.comp", "--target-env", "spirv1.0", "-g0")]
)
def test_either_byte_order_and_a_nameless_buffer_block(glsl, encode):
    y = floats(8)
    sk.Module(encode(bytes(glsl("axpy.comp")))).kernel()(floats(8), y, push=[2], threads=8)
    np.testing.assert_array_equal(y, 3 * floats(8))


@pytest.mark.parametrize("key", [np.s_[:8], np.s_[3:11], np.s_[64:72], np.s_[5:21:2], np.s_[9:1:-1]])
@pytest.mark.parametrize("make", [np.array, sk.asarray, lambda host: host.astype(">f4")])
def test_views_are_read_and_written(axpy, make, key):
    x, y, expected = make(floats(80)), make(floats(80)), floats(80)
    axpy(x[key], y[key], a=2.0, groups=2)
    expected[key] *= 3
    np.testing.assert_array_equal(np.asarray(y), expected)


@pytest.mark.parametrize("make", [np.array, sk.asarray])
def test_one_array_behind_two_buffers(glsl, make):
    kernel = glsl(
        """layout(binding = 0) readonly buffer A { float a[]; }; layout(binding = 1) buffer B { float b[]; };
        void main() { b[1] = a[0]; b[0] = 5; b[2] = a[0]; }"""
    ).kernel()
    for start in 0, 1:
        x = make(floats(4) + 1)
        kernel(x[start:], x[start:], groups=1)
        assert x[start : start + 3].tolist() == [5, start + 1, 5]


@pytest.mark.parametrize("make", [np.array, sk.asarray])
def test_written_views_may_interleave_but_not_overlap(glsl, make):
    kernel = glsl(
        """layout(binding = 0) buffer A { float a; }; layout(binding = 1) buffer B { float b; };
        void main() { a = b = 9; }"""
    ).kernel()
    x = make(floats(4))
    kernel(x[::2], x[1::2], groups=1)
    assert x.tolist() == [9, 9, 2, 3]
    with pytest.raises(ValueError, match="overlaps another"):
        kernel(x[1:], x[::2], groups=1)


def test_only_what_the_code_writes_must_be_writable(axpy):
    y = floats(4)
    for ones in np.broadcast_to(np.float32(1), 4), sk.broadcast_to(sk.ones(1), (4,)):
        axpy(ones, y, a=1.0, groups=1)
        with pytest.raises(ValueError, match=r"buffer Y .* is written, but .*read-only"):
            axpy(y, ones, a=1.0, groups=1)
    np.testing.assert_array_equal(y, floats(4) + 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.dtype([("low", "u1"), ("high", "u1")]), np.dtype([("v", ">f4")])])
def test_any_host_array_travels_as_bytes(axpy, dtype):
    is_swapped = not np.dtype(dtype).isnative
    y = np.repeat((floats(4).astype(">f4") if is_swapped else floats(4)).view(dtype), 2)[::2]
    axpy(floats(4).tobytes(), y, a=2.0, groups=1)
    assert y.copy().view(">f4" if is_swapped else "f4").tolist() == [0, 3, 6, 9]


def test_an_overrun_touches_nothing_outside_the_array(axpy):
    y, neighbour = sk.zeros(1024), sk.zeros(1024)
    axpy(sk.ones(4096), y[:5], a=1.0, threads=4096)
    assert y[:5].tolist() == [1] * 5
    assert not np.asarray(y)[5:].any()
    assert not np.asarray(neighbour).any()


def test_hlsl_with_notes_for_reflection(glsl):
    source = """[[vk::binding(0)]] ByteAddressBuffer given;
        [[vk::binding(1)]] RWStructuredBuffer<float> kept;
        [[vk::binding(0, 1)]] cbuffer Settings { float least; };
        [numthreads(4, 1, 1)] void main(uint i : SV_GroupIndex) {
            if (asfloat(given.Load(4 * i)) > least) kept[i] = asfloat(given.Load(4 * i));
        }"""
    module = sk.Module(compiled(source, "--target-env", "spirv1.3", "-fhlsl_functionality1", "-D", "-e", "main"))
    assert "SPV_GOOGLE_hlsl_functionality1" in module.reflect().extensions
    kept = np.zeros(4, np.float32)
    module.kernel()(floats(4), kept, {"least": 2.5}, groups=1)
    assert kept.tolist() == [0, 0, 0, 3]


def test_entry_points_take_their_own_buffers():
    module, filled, copied = sk.Module(assembled("two_entry_points.spvasm")), sk.zeros(1, "u4"), np.zeros(1, np.int32)
    module.kernel("fill")(filled, groups=1)
    module.kernel("copy", {"width": 1})(filled, copied, groups=1)
    assert copied[0] == 8
    with pytest.raises(ValueError, match="choose an entry point; the module has fill, copy"):
        module.kernel()


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((floats(4),), {}, TypeError, r"main\(X, Y, a=\): it was given 1 buffer"),
        ((floats(4),) * 2, {"b": 1}, TypeError, "it has no argument 'b'"),
        ((floats(4), [1.0]), {}, TypeError, "must be an array, not list"),
        (
            (np.zeros(4), floats(4)),
            {},
            TypeError,
            r"X \(set 0, binding 0\) must be an array of float32, not of float64",
        ),
        ((np.zeros(4, object), floats(4)), {}, TypeError, "cannot hold Python objects"),
        ((floats(4),) * 2, {"push": [1]}, TypeError, "a is given twice"),
        ((floats(4),) * 2, {"groups": (1, 2**31 - 1)}, sk.DeviceError, "workgroups: .* allows"),
    ],
)
def test_wrong_arguments(axpy, arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        axpy(*arguments, **{"a": 1.0, "groups": 1} | keywords)


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"TILE": -4}, "give an array the length -7"),
        ({"TILE": 0.5}, "must be int32, not 0.5"),
        ({"TILE": 1, 1: 2}, "given twice"),
        ({"TYLE": 1}, "no specialization constant 'TYLE'"),
        ({0: 0}, r"workgroup size \(0, 2, 1\)"),
    ],
)
def test_constants_that_would_make_the_module_invalid(glsl, constants, message):
    with pytest.raises(sk.Error, match=message):
        glsl("layouts.comp").kernel(constants=constants)


TEXTURED = """
layout(local_size_x = 2) in;
layout(set = 0, binding = 1) uniform sampler2D combined[2];
layout(set = 1, binding = 0) uniform utexture3D counts;
layout(set = 1, binding = 5) uniform sampler nearest;
layout(set = 2, binding = 0, std140) uniform Grade { float gain; vec3 lift; } grade;
layout(set = 3, binding = 7, rgba16f) uniform image1D result;
void main() {
    int i = int(gl_GlobalInvocationID.x);
    vec4 sum = texture(combined[0], vec2(0.5)) + texelFetch(combined[1], ivec2(i, 0), 1);
    float count = texture(usampler3D(counts, nearest), vec3(0.5, 0.5, 2 * i)).r;
    imageStore(result, i, vec4(grade.gain * sum.rgb + grade.lift, count) + imageLoad(result, i));
}
"""


def test_images_samplers_and_several_sets(glsl):
    kernel, pixels = glsl(TEXTURED).kernel(), floats(32).reshape(2, 4, 4)
    picture, counts = sk.image(pixels, levels=2), sk.image(np.full((1, 1, 1, 1), 9, np.uint32))
    combined, nearest = [(picture, sk.Sampler())] * 2, sk.Sampler("nearest", "border", border="white")
    grade, result = {"gain": 2, "lift": (1, 2, 3)}, sk.image(np.zeros((2, 4)), "rgba16_float")
    kernel(combined, counts, nearest, grade, result, groups=1)
    kernel(combined, result=result, grade=grade, nearest=nearest, counts=counts, threads=sk.asarray([2]))
    unpadded = np.array([(2, (1, 2, 3))], [("gain", "f4"), ("lift", "f4", 3)])
    kernel(combined, counts, nearest, unpadded, result, groups=1)
    colours = 2 * (pixels[:, 1:3].mean((0, 1)) + pixels.reshape(2, 2, 2, 4).mean((0, 2)))[:, :3] + (1, 2, 3)
    np.testing.assert_allclose(np.asarray(result), 3 * np.c_[colours, [9, 1]], rtol=2e-3)
    for arguments, text in [
        (([picture] * 2, counts, nearest, grade, result), r"needs a pair: \(image, sampler\)"),
        ((combined[:1], counts, nearest, grade, result), "needs a list of 2"),
        ((combined, picture, nearest, grade, result), "counts .* must be a 3d image"),
        ((combined, counts, sk.Sampler(), grade, result), "counts .* is sampled with a filter"),
        ((combined, counts, nearest, grade, sk.image(pixels[0], "rgba8_unorm")), "must be an image of rgba16_float"),
        ((combined, counts, nearest, picture, result), "grade .* must be an array"),
    ]:
        with pytest.raises(sk.Error, match=text):
            kernel(*arguments, groups=1)


def test_a_sampler_is_matched_with_its_texture_through_calls(glsl):
    kernel = glsl("""
        layout(binding = 0) uniform utexture2D counts; layout(binding = 1) uniform texture2D picture;
        layout(binding = 2) uniform sampler first; layout(binding = 3) uniform sampler second;
        layout(binding = 4) buffer Out { float found[]; };
        float whole(utexture2D t, sampler s) { return textureLod(usampler2D(t, s), vec2(9), 0).x; }
        float outer(sampler s) { return whole(counts, s); }
        float real(sampler s) { return textureLod(sampler2D(picture, s), vec2(0.5), 0).x; }
        void main() { found[0] = outer(first) + real(second); }""").kernel()
    images, found = (sk.image(np.zeros((1, 1), np.uint32)), sk.image(np.float32([[2, 4]]))), floats(1)
    kernel(*images, sk.Sampler("nearest", "border", border="white"), sk.Sampler(), found, groups=1)
    assert found.tolist() == [4]
    with pytest.raises(sk.DeviceError, match=r"counts .* is sampled with a filter"):
        kernel(*images, sk.Sampler(), sk.Sampler(), found, groups=1)


def test_an_exported_kernel_needs_no_array_that_it_ignores():
    @sk.kernel
    def fill(ignored: sl.Buffer[float], x: sl.Buffer[float]):
        x[sl.global_id(0)] = 7

    fill.compile().kernel()(x := floats(2), groups=1)
    assert x.tolist() == [7, 7]


def test_buffer_references(glsl):
    node, nodes = np.dtype([("next", "u8"), ("value", "f4")], align=True), []
    for value in 1, 2, 4:
        nodes.append(sk.asarray(np.array([(nodes[-1].address if nodes else 0, value)], node)))
    kernel = glsl("linked_list.comp").kernel()
    kernel(head=nodes[-1], count=3, groups=1)
    assert np.asarray(nodes[-1])["value"] == 7
    with pytest.raises(ValueError, match="head is 0x40, which is not the address of an array"):
        kernel(head=64, count=3, groups=1)


def test_what_cannot_be_bound_is_named(glsl):
    picture = "layout(binding = 2, r32f) uniform imageBuffer picture;"
    with pytest.raises(sk.Error, match=r"picture \(set 0, binding 2\): it is a storage texel buffer"):
        glsl(picture + "void main() { imageStore(picture, 0, vec4(1)); }").kernel()
    with pytest.raises(sk.Error, match=r"shadow .* it is sampled<image2DDepth"):
        glsl("layout(binding = 0) uniform sampler2DShadow shadow; void main() { texture(shadow, vec3(0)); }").kernel()
    with pytest.raises(sk.Error, match="Fragment entry point"):
        glsl("textured.frag").kernel()
    x = floats(1)
    glsl(picture + "layout(binding = 0) buffer B { float b; }; void main() { b = 1; }").kernel()(x, groups=1)
    assert x[0] == 1


def test_nothing_invalid_or_too_large_reaches_the_driver(glsl):
    with pytest.raises(sk.InvalidModuleError, match="invalid for"):
        sk.Module(compute(body="%sum = OpIAdd %float %zero %zero")).kernel()
    with pytest.raises(sk.InvalidModuleError, match="invalid for vulkan"):
        sk.Module(compute(declarations="%p = OpTypePointer CrossWorkgroup %uint")).kernel()(groups=1)
    with pytest.raises(sk.DeviceError, match="needs a workgroup of 100000x1x1"):
        sk.Module(compute(modes="LocalSize 100000 1 1")).kernel()(groups=1)
    with pytest.raises(sk.DeviceError, match="descriptor sets"):
        glsl("layout(set = 60, binding = 0) buffer B { float b; }; void main() { b = 1; }").kernel()(
            floats(1), groups=1
        )


@sk.kernel
def transpose(scale: float, x: sl.Buffer[sk.float32, 2], out: sl.Buffer[sk.float32, 2], unread: sl.Buffer[sk.int32]):
    i, j = sl.global_id(0), sl.global_id(1)
    out[j, i] = scale * x[i, j] + len(unread)


@pytest.mark.parametrize("compiled_for_strides", [False, True])
@pytest.mark.parametrize("key", [np.s_[:3], np.s_[1:4], np.s_[4:1:-1, ::2]])
def test_a_saved_kernel_gets_its_layouts_from_the_arrays(tmp_path, key, compiled_for_strides):
    host = floats(35).reshape(5, 7)
    x, out, unread = sk.asarray(host)[key], sk.zeros((8, 3))[1 : 1 + host[key].shape[1]], np.zeros(100, np.int32)
    examples = (1.0, x.T, out, unread) if compiled_for_strides else ()
    transpose.compile(*examples, target="vulkan1.1").save(tmp_path / "k.spv")
    kernel = sk.Module.load(tmp_path / "k.spv").kernel()
    kernel(x, out, unread, scale=2, threads=x.shape)
    np.testing.assert_array_equal(np.asarray(out), 2 * host[key].T + 100)
    with pytest.raises(ValueError, match=r"buffer x .* must have rank 2"):
        kernel(x[0], out, unread, scale=2, groups=1)
    with pytest.raises(TypeError, match="must be an array of float32, not of int32"):
        kernel(unread.reshape(10, 10), out, unread, scale=2, groups=1)


def test_scalars_that_spill_to_a_buffer():
    module = transpose.compile(target=named_target("vulkan1.1")._replace(max_push_constant_bytes=8))
    assert "spilled.scalars" in [variable.name for variable in module.reflect().variables]
    out = np.zeros((3, 2), np.float32)
    module.kernel()(floats(6).reshape(2, 3), out, np.zeros(1, np.int32), scale=2, threads=(2, 3))
    np.testing.assert_array_equal(out, 2 * floats(6).reshape(2, 3).T + 1)


BODY = np.dtype([("mass", "f4"), ("at", "3f4")])


@sk.kernel(workgroup_size=2)
def push_bodies(
    v: sl.Vector[sk.float32, 3],
    unit: BODY,
    bodies: sl.Buffer[BODY],
    out: sl.Buffer[sl.Vector[sk.float32, 3]],
    early: sl.Buffer[sk.bool],
    n: sl.SpecConstant[int] = 4,
):
    i = sl.global_id(0)
    out[i] = v * unit.mass + unit.at + bodies[i].at
    early[i] = i < n
    print("body", i)


def test_a_saved_kernel_keeps_its_structs_vectors_constants_and_prints(capsys):
    kernel = push_bodies.compile().kernel(constants={"n": 1})
    bodies, out, early = np.ones(2, BODY), np.zeros((2, 3), np.float32), sk.zeros(5, sk.bool)
    scalars = {"v": (1, 2, 3), "unit": {"mass": 2, "at": [0, 0, 10]}, "groups": 1}
    kernel(bodies, out, early[1:3], **scalars)
    assert out.tolist() == [[3, 5, 17]] * 2
    assert early.tolist() == [False, True, False, False, False]
    assert capsys.readouterr().out == "body 0\nbody 1\n"
    with pytest.raises(ValueError, match=r"end in the extents \(3,\)"):
        kernel(bodies, out[:, :2], early, **scalars)
    with pytest.raises(TypeError, match="must be an array of structs of 16 bytes, not of uint32"):
        kernel(np.zeros(8, np.uint32), out, early, **scalars)
    with pytest.raises(TypeError, match="must be an array of bool, not of uint32"):
        kernel(bodies, out, np.zeros(2, np.uint32), **scalars)
