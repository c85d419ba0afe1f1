"""What an engine sees of an exported kernel: places, names, a C host, and other shading languages."""

# ruff: noqa: F722, F821 (a format in an annotation is no forward reference)
import pickle
import shutil
import subprocess
import sys
from typing import Annotated

import c_hosts
import cloudpickle
import numpy as np
import pytest
from scipy import ndimage

import spvkit as sk
from spvkit import lang as sl
from spvkit.ir.parser import parse_function
from spvkit.spirv.programs import cross_compile
from spvkit.vulkan import validation

Light = np.dtype([("power", "f4"), ("colour", "f4", 3)])
Frame = np.dtype([("time", "f4"), ("view", "f4", (4, 4)), ("lights", Light, 2), ("weights", "f4", 5), ("on", "?")])
Particle = np.dtype({"names": ["position", "velocity"], "formats": ["3f4", "3f4"], "offsets": [0, 16], "itemsize": 48})
Packed = np.dtype([("position", "f4", 3), ("age", "i4"), ("mass", "f4")])


def placed(is_edited):
    @sk.kernel
    def shade(
        particles: Annotated[sl.Buffer[Particle], sl.binding(0)],
        sky: sl.Texture["cube"],
        frame: Annotated[sl.Uniform[Frame], sl.binding(2, set=3)],
        sampler: Annotated[sl.Sampler, sl.binding(2)],
        out: sl.Image["rgba16_float", "2d_array"],
        packed: sl.Buffer[Packed],
        table: sl.Buffer[float, 2],
        tint: Annotated[sl.vec3, sl.offset(16)],
        gain: float,
        count: Annotated[int, sl.offset(0)],
    ):
        i = sl.global_id(0)
        direction = frame.view @ sl.vec4(particles[i].position, 1)
        out[i, 0, count] = sky.sample(sampler, direction.xyz) * frame.lights[i % 2].power * frame.weights[i % 5]
        if is_edited:
            packed[i].position = tint * gain * table[i, 1] * sky.size.x * sky.levels
            sl.atomic_add(packed.age, i, 1)
            print(len(table))

    return shade


def interface(module):
    variables = [v for v in module.reflect().variables if v.storage_class != "Input" and v.name != "spvkit.report"]
    push = next(v for v in variables if v.storage_class == "PushConstant")
    offsets = {m.name: m.offset for m in push.members if not m.name.startswith("report.")}
    return {v.name: (v.set, v.binding, v.descriptor) for v in variables if v is not push}, offsets


def test_places_follow_from_the_signature_alone():
    bindings, offsets = interface(placed(False).compile(target="vulkan1.1"))
    assert bindings == {
        "particles": (0, 0, "storage_buffer"),
        "sky": (0, 1, "sampled_image"),
        "frame": (3, 2, "uniform_buffer"),
        "sampler": (0, 2, "sampler"),
        "out": (0, 3, "storage_image"),
        "packed": (0, 4, "storage_buffer"),
        "table": (0, 5, "storage_buffer"),
    }
    own = {"count": 0, "tint[0]": 16, "tint[1]": 20, "tint[2]": 24, "gain": 28}
    hidden = "particles.shape0", "packed.shape0", "table.offset", "table.shape0", "table.shape1"
    assert offsets == own | dict(zip(hidden, range(32, 52, 4), strict=True))
    edited = pickle.loads(cloudpickle.dumps(placed(True)))
    assert interface(edited.compile(target="vulkan1.3")) == (bindings, offsets)
    assert str(parse_function(text := str(edited.lower()))) == text


def test_structs_keep_their_names_and_members():
    variables = {v.name: v for v in placed(True).compile(target="vulkan1.1").reflect().variables}

    def members(owner):
        return [(member.name, member.type, member.offset) for member in owner.members]

    assert variables["frame"].type == "Frame"
    assert members(variables["frame"]) == [
        ("time", "float32", 0),
        ("view", "mat4x4<float32>", 16),
        ("lights", "Light[2]", 80),
        ("weights", "float32[5]", 144),
        ("on", "uint32", 224),
    ]
    assert variables["frame"].members[1].row_major
    (particles,), (packed,) = variables["particles"].members, variables["packed"].members
    assert (particles.type, particles.array_stride, packed.type, packed.array_stride) == (
        "Particle[]",
        48,
        "Packed[]",
        20,
    )
    assert members(particles)[:2] == [("position", "vec3<float32>", 0), ("velocity", "vec3<float32>", 16)]
    assert members(packed) == [("position", "float32[3]", 0), ("age", "int32", 12), ("mass", "float32", 16)]


@pytest.mark.parametrize(("language", "version"), [("glsl", None), ("hlsl", "6.0"), ("msl", None)])
def test_exported_modules_cross_compile(language, version, tmp_path, unavailable):
    if not (shutil.which("spirv-cross") and shutil.which("glslangValidator")):
        unavailable("spirv-cross or glslangValidator is not installed")
    text = cross_compile(bytes(placed(True).compile(target="vulkan1.1")), language, version=version)
    assert all(name in text for name in ("Frame", "Light", "weights", "sky"))
    if language != "msl":
        (source := tmp_path / "shade.comp").write_text(text)
        is_hlsl = ["-D", "-e", "main"] * (language == "hlsl")
        subprocess.run(["glslangValidator", "-V", *is_hlsl, source, "-o", tmp_path / "again.spv"], check=True)


@pytest.mark.device
def test_a_c_program_runs_a_kernel_from_its_header(tmp_path, unavailable):
    def spvkit(*arguments):
        command = [sys.executable, "-m", "spvkit", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    spvkit("compile", f"{c_hosts.SOURCES / 'zoom.py'}:zoom", "--target", "vulkan1.1", "-o", "zoom.spv")
    (tmp_path / "zoom.h").write_bytes(spvkit("dump", "--header", "c", "zoom.spv"))
    command = [c_hosts.build("zoom", tmp_path, unavailable), "zoom.spv", "21", "13"]
    pixels = np.random.default_rng(0).integers(0, 256, (13, 21, 4), np.uint8)
    variables = c_hosts.environment(validates=bool(sk.default_device()) and validation.installed())
    done = subprocess.run(command, input=pixels.tobytes(), cwd=tmp_path, env=variables, capture_output=True, check=True)
    # The layer writes its messages to standard output.
    assert (len(done.stdout), done.stderr) == (pixels.nbytes, b""), done.stdout
    centre = np.reshape([0.25 * 13, 0.5 * 21], (2, 1, 1))
    places = centre + (np.indices((13, 21)) + 0.5 - centre) / 2 - 0.5
    expected = [ndimage.map_coordinates(pixels[..., channel] * 1.0, places, order=1) for channel in (2, 0, 1)]
    found = np.frombuffer(done.stdout, np.uint8).reshape(pixels.shape)
    np.testing.assert_allclose(found, np.stack([*expected, np.full((13, 21), 153)], -1), atol=1.5)


def with_annotations(a, b, body=None):
    def function(a, b):
        if body:
            body(a, b)

    function.__annotations__ = {"a": a, "b": b}
    return sk.kernel(function)


def assign(target, value):
    target[0] = value


FLOATS, SKEWED = sl.Buffer[float], np.dtype({"names": ["a", "b"], "formats": ["f4", "3f4"], "offsets": [0, 8]})


@pytest.mark.parametrize(
    ("a", "b", "body", "text"),
    [
        (Annotated[FLOATS, sl.binding(1)], Annotated[sl.Sampler, sl.binding(1)], None, "a and b both have set 0"),
        (Annotated[sl.vec2, sl.offset(4)], Annotated[int, sl.offset(8)], None, "a and b both take byte 8"),
        (Annotated[float, sl.binding(1)], int, None, "a has no binding"),
        (Annotated[FLOATS, sl.offset(0)], int, None, "a has no offset"),
        (Annotated[float, sl.offset(128)], int, None, "136 bytes of push constants, but vulkan1.1 allows 128"),
        (Annotated[FLOATS, sl.binding(0, set=4)], int, None, "5 descriptor sets, but vulkan1.1 allows 4"),
        (sl.Texture, int, None, "sl.Texture needs its type"),
        ("sl.Uniform[SKEWED]", int, None, "b is at byte 8, but std140 first allows it at 16"),
        (sl.Uniform[np.dtype([("a", "f4", 2000)])], int, None, "32000 bytes in a uniform block"),
        (sl.Uniform[Light], float, lambda a, b: sl.atomic_add(a, "power", b), "uniform block a is read-only"),
        (sl.Texture[1], float, assign, "the texture a is read-only"),
        (sl.Texture[2], sl.Sampler, lambda a, b: a.sample(b, sl.ivec2(1)), "floats from 0 to 1"),
        (sl.Texture[2], int, lambda a, b: a[b], "takes 2 integers"),
        (sl.Texture["cube_array"], int, None, "needs the feature imageCubeArray"),
        (sl.Image["rgba8_unorm", 1], sl.vec3, assign, "needs 4 values, not a vector of 3"),
        (sl.Image["bgra8_unorm", 1], float, assign, "shaderStorageImageWriteWithoutFormat, which vulkan1.1 lacks"),
        (sl.Pointer[float], float, assign, "bufferDeviceAddress, which vulkan1.1 lacks"),
        (sl.Pointer[float], int, lambda a, b: len(a), "a pointer has no length"),
    ],
)
def test_mistakes_are_named(a, b, body, text):
    with pytest.raises(sk.CompileError, match=text) as caught:
        with_annotations(a, b, body and sl.func(body)).compile(target="vulkan1.1")
    assert "test_interface.py" in str(caught.value)
