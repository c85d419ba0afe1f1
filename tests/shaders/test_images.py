"""Images and samplers: on the device and in the checker, against NumPy and SciPy."""

# ruff: noqa: B023, F722, F821 (a format in an annotation is no forward reference)

import io
import pickle
from typing import Annotated

import numpy as np
import pytest
from PIL import Image as Pillow
from scipy import ndimage

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.errors import DTypeError, ShapeError
from spvkit.base.images import FORMATS

pytestmark = pytest.mark.device

Camera = np.dtype([("eye", "f4", 3), ("zoom", "f4")])
RGBA = "rgba32_float"
LINEAR, NEAREST = sk.Sampler(), sk.Sampler("nearest")


def noise(*shape):
    return np.random.default_rng(len(shape)).random(shape, np.float32)


def both(kernel, *arguments, out, **grid):
    """What the checker and then the device leave in the parameter named `out`."""
    checked = kernel.check(*arguments, out, **grid)["out"]
    kernel(*arguments, out, **grid)
    return checked, np.asarray(out)


def to_linear(encoded):
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


@sk.kernel(workgroup_size=(8, 8))
def zoom(
    source: sl.Texture[2],
    sampler: sl.Sampler,
    camera: Annotated[sl.Uniform[Camera], sl.binding(3, set=1)],
    out: sl.Image["rgba8_unorm", 2],
):
    p = sl.ivec2(sl.global_id(0), sl.global_id(1))
    out[p] = source.sample(sampler, (sl.vec2(p) + 0.5) / sl.vec2(out.size) / camera.zoom)


def zoomed(pixels, factor):
    places = (np.indices(pixels.shape[:2]) + 0.5) / factor - 0.5
    return np.stack(
        [ndimage.map_coordinates(c * 1.0, places, order=1, mode="nearest") for c in pixels.transpose(2, 0, 1)], -1
    )


PIXELS = (noise(13, 21, 4) * 256).astype(np.uint8)


def test_a_texture_a_sampler_a_uniform_and_an_image():
    camera = np.array(((0, 0, 0), 2), Camera)
    for found in both(zoom, sk.image(PIXELS), LINEAR, camera, out=sk.image(0 * PIXELS), threads=(21, 13)):
        np.testing.assert_allclose(found, zoomed(PIXELS, 2), atol=1.5)


def test_every_format_keeps_its_bits():
    lacking = []
    for name, format in FORMATS.items():
        shape = (3, 5, format.width)[: 2 + (format.width > 1)]
        bits = np.random.default_rng(0).integers(0, 120, np.prod(shape) * format.stored.itemsize, np.uint8)
        pixels = bits.view(format.stored).reshape(shape)
        try:
            made = sk.image(pixels, name)
        except sk.DeviceError as error:
            lacking.append(name)
            assert name in str(error)
            continue
        assert (made.shape, made.size, made.dtype) == (shape, (5, 3), pixels.dtype)
        np.testing.assert_array_equal(np.asarray(made), pixels)
    assert set(lacking) <= {"r8_srgb"}


@sk.kernel(workgroup_size=4)
def fetch(source: sl.Texture[1], out: sl.Buffer[sl.vec4]):
    out[sl.global_id(0)] = source[sl.global_id(0)]


@pytest.mark.parametrize("name", [name for name, f in FORMATS.items() if f.sampled.is_float and name != "r8_srgb"])
def test_floats_become_the_format_and_are_read_back(name):
    channels, values = FORMATS[name].channels, np.round(noise(8, 4) * 3) / 3
    expected = np.tile(np.float32([0, 0, 0, 1]), (8, 1))
    order = ["rgba".index(channel) for channel in channels]
    expected[:, order] = values[:, : len(order)]
    if name.endswith("srgb"):
        expected[:, :3] = to_linear(expected[:, :3])
    source = sk.image(values[:, : len(order)].squeeze(), name)
    for found in both(fetch, source, out=sk.zeros((8, 4)), threads=8):
        np.testing.assert_allclose(found, expected, atol=0.021 if name == "rg11b10_float" else 0.005)


@pytest.mark.parametrize(
    "name", ["rgba8_srgb", "rg16_snorm", "r16_float", "rgb10a2_unorm", "rgba8_sint", "bgra8_unorm"]
)
def test_what_is_stored_is_read_back(name):
    format = FORMATS[name]

    @sk.kernel(workgroup_size=8)
    def store(values: sl.Buffer[sl.Vector[format.sampled, 4]], out: sl.Image[name, 1]):
        out[sl.global_id(0)] = values[sl.global_id(0)]

    count = len(format.channels)
    values = np.round(noise(8, 4) * 3) / 3 if format.sampled.is_float else np.arange(-16, 16).reshape(8, 4)
    given = values.copy()
    if name.endswith("srgb"):
        given[:, :3] = to_linear(values[:, :3])
    expected = np.asarray(sk.image(values[:, ["rgba".index(c) for c in format.channels]].squeeze(), name))
    out = sk.image(np.zeros((8, count), np.float32).squeeze(), name)
    for found in both(store, given.astype(format.sampled), out=out, threads=8):
        np.testing.assert_allclose(found, expected, atol=1 if name == "rg16_snorm" else 1e-3)


def sampling(dimension, count):
    @sk.kernel
    def sample(
        source: sl.Texture[dimension],
        sampler,
        at: sl.Buffer[sl.Vector[float, count]],
        level: float,
        out: sl.Buffer[sl.vec4],
    ):
        out[sl.global_id(0)] = source.sample(sampler, at[sl.global_id(0)], level)

    return sample


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_filters_and_address_modes(rank):
    pixels, sample = noise(*(5, 4, 7)[:rank], 4), sampling(rank, rank)
    source, size = sk.image(pixels, RGBA), np.array(pixels.shape[:-1])
    places = np.random.default_rng(1).integers(-40, 60, (64, rank)) / 4 + 1 / 16
    modes = {"clamp": "nearest", "repeat": "grid-wrap", "mirror": "reflect", "border": "grid-constant"}
    for address, mode in modes.items():
        for order, filter in enumerate(["nearest", "linear"]):
            expected = [
                ndimage.map_coordinates(pixels[..., c], places.T - 0.5, order=order, mode=mode, cval=1)
                for c in range(4)
            ]
            sampler, at = sk.Sampler(filter, address, border="white"), np.float32(places / size)[:, ::-1]
            for found in both(sample, source, sampler, at, 0.0, out=sk.zeros((64, 4)), threads=64):
                np.testing.assert_allclose(found.T, expected, atol=0.01, err_msg=f"{address}, {filter}")


def test_layers_and_mip_levels():
    pixels = noise(3, 4, 8, 4)
    source = sk.image(pixels, RGBA, layers=True, levels="all")
    assert (source.levels, source.size, source.level(-1).shape) == (4, (8, 4, 3), (3, 1, 1, 4))
    half = pixels.reshape(3, 2, 2, 4, 2, 4).mean((2, 4))
    np.testing.assert_allclose(np.asarray(source.level(1)), half, atol=1e-3)
    at = np.float32([(0.5, 0.5, layer) for layer in (0, 1.2, 7)])
    quarter, whole = pixels[:, :, 2:6].mean((1, 2)), pixels.mean((1, 2))
    middle = half[:, :, 1:3].mean((1, 2))
    sample = sampling("2d_array", 3)
    for level, expected in (1, middle), (1.5, (quarter + whole) / 2), (9, whole):
        for found in both(sample, source, LINEAR, at, level, out=sk.zeros((3, 4)), threads=3):
            np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize("layers", [False, True])
def test_cubes(layers):
    pixels = noise(*[2] * layers, 6, 4, 4, 4)
    source, sample = sk.image(pixels, RGBA, cube=True, layers=layers), sampling("cube" + "_array" * layers, 3 + layers)
    axes = np.float32([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)])
    at = np.c_[np.r_[axes, noise(200, 3) - 0.5], np.ones((206, layers * 1))].astype(np.float32)
    checked, found = both(sample, source, LINEAR, at, 0.0, out=sk.zeros((206, 4)), threads=206)
    np.testing.assert_allclose(found[:6], (pixels[1] if layers else pixels)[:, 1:3, 1:3].mean((1, 2)), atol=0.01)
    # A driver may approximate the texel past a corner.
    assert np.quantile(abs(found - checked).max(1), 0.9) < 0.02


def test_gather_load_and_sizes():
    @sk.kernel(workgroup_size=1)
    def look(source: sl.Texture[2, sk.int32], sampler: sl.Sampler, out: sl.Buffer[sl.ivec4]):
        out[0] = source.gather(sampler, (0.5, 0.5))
        out[1] = source.load((1, 0), 1)
        out[2] = sl.ivec4(source.size, source.size_at(2).x, source.levels)
        out[3] = sl.load(source, (-1, 0), 7)

    source = sk.image(np.arange(32, dtype=np.int32).reshape(4, 8), levels=3)
    source.level(1).write([[5, -6, 7, 8], [1, 2, 3, 4]])
    expected = [[19, 20, 12, 11], [-6, 0, 0, 1], [8, 4, 2, 3], [7] * 4]
    for found in both(look, source, NEAREST, out=sk.zeros((4, 4), sk.int32), groups=1):
        assert found.tolist() == expected
    look.compile().kernel()(source, NEAREST, out := sk.zeros((4, 4), sk.int32), groups=1)
    assert out.tolist() == expected
    with pytest.raises(sk.DeviceError, match=r"source is sampled with a filter, .* lacks for the format r32_sint"):
        look(source, LINEAR, out, groups=1)


@sk.kernel(workgroup_size=(4, 4))
def halve(source: sl.Texture[2], sampler: sl.Sampler, out: sl.Image["r32_float", 2]):
    p = sl.ivec2(sl.global_id(0), sl.global_id(1))
    out[p] = source.sample(sampler, (sl.vec2(p) + 0.5) / sl.vec2(out.size)).r


def pyramid(chain):
    for level in range(1, chain.levels):
        halve(chain.level(level - 1), sk.Sampler("linear"), chain.level(level), threads=chain.level(level).size)
    return chain


def test_a_chain_of_levels_under_jit_as_an_argument_and_captured():
    state = {}
    jitted, capturing = sk.jit(pyramid), sk.jit(lambda: pyramid(state["chain"]).levels)
    for turn, run in enumerate([pyramid, *[jitted] * 4, *[lambda _: capturing()] * 4]):
        pixels = noise(32, 32) + turn
        if turn % 4 == 1 or not turn:
            state["chain"] = sk.image(np.zeros_like(pixels), levels="all")
        state["chain"].write(pixels)
        run(state["chain"])
        np.testing.assert_allclose(np.asarray(state["chain"].level(-1)), [[pixels.mean()]], rtol=1e-3)


def test_uniforms_and_samplers_change_between_jitted_calls():
    @sk.jit
    def run(source, sampler, out, factor):
        zoom(source, sampler, {"eye": (0, 0, 0), "zoom": factor}, out, threads=out.size)
        return out

    source, out = sk.image(PIXELS), sk.image(0 * PIXELS)
    for factor in 2.0, 4.0:
        np.testing.assert_allclose(np.asarray(run(source, LINEAR, out, factor)), zoomed(PIXELS, factor), atol=1.5)
    np.testing.assert_array_equal(np.asarray(run(source, NEAREST, out, 2.0))[::2, ::2], PIXELS[:7, :11])
    camera = np.zeros((), Camera)
    by_value = sk.jit(lambda given: zoom(source, LINEAR, given, out, threads=out.size))
    for launch in (
        sk.jit(lambda: zoom(source, LINEAR, camera, out, threads=out.size)),
        lambda: by_value(camera),
        lambda: by_value(camera[()]),
    ):
        for camera["zoom"] in 2, 4, 2:
            launch()
            np.testing.assert_allclose(np.asarray(out), zoomed(PIXELS, camera["zoom"]), atol=1.5)
        camera = np.array(((0, 0, 0), 8), Camera)
        launch()
        np.testing.assert_allclose(np.asarray(out), zoomed(PIXELS, 8), atol=1.5)


def test_what_jit_and_programs_cannot_do_says_so(tmp_path):
    source, out = sk.image(PIXELS), sk.image(0 * PIXELS)
    packed = sk.image(PIXELS, "rgb10a2_unorm")
    for function in lambda: sk.image(PIXELS), lambda: out.copy(), lambda: sk.asarray(packed):
        with pytest.raises(sk.CompileError, match=r"cannot be made inside a jitted function|all the bits of rgb10a2"):
            sk.jit(function)()
    with pytest.raises(sk.CompileError, match="traced value"):
        sk.jit(lambda: np.asarray(source))()
    program = sk.jit(lambda a, b: zoom(a, LINEAR, ((0, 0, 0), 1), b, threads=b.size)).compile(source, out)
    program(source, out)
    np.testing.assert_allclose(np.asarray(out), PIXELS, atol=1)
    for keep in pickle.dumps, lambda program: program.save(tmp_path / "saved"):
        with pytest.raises(sk.CompileError, match="cannot be saved or pickled: zoom takes an image"):
            keep(program)


def test_atomics_on_an_image():
    @sk.kernel
    def splat(at: sl.Buffer[sl.ivec2], out: sl.Image["r32_uint", 2]):
        sl.atomic_add(out, at[sl.global_id(0)], 1)
        sl.atomic_compare_exchange(out, (3, 3), 0, 9)

    at = np.random.default_rng(0).integers(0, 3, (100, 2), np.int32)
    expected = np.zeros((4, 4))
    np.add.at(expected, tuple(at.T[::-1]), 1)
    expected[3, 3] = 9
    for found in both(splat, at, out=sk.image(np.zeros((4, 4), np.uint32)), threads=100):
        np.testing.assert_array_equal(found, expected)


def test_bad_indices_and_races():
    @sk.kernel(workgroup_size=8)
    def shift(by: int, waits: sl.Const, out: sl.Image["r32_float", 1]):
        value = out[(sl.global_id(0) + 1) % 8 + by]
        if waits:
            sl.barrier()
        out[sl.global_id(0)] = value

    for found in both(shift, 0, True, out=sk.image(np.arange(8.0)), groups=1):
        assert found.tolist() == [1, 2, 3, 4, 5, 6, 7, 0]
    out = sk.image(np.arange(8.0))
    with pytest.raises(sk.KernelError, match=r"data race on out: .* writes out\[0\]"):
        shift.check(0, False, out, groups=1)
    for run in shift.check, lambda *given, **grid: (shift(*given, **grid), np.asarray(out)):
        with pytest.raises(IndexError, match="bad index 8 in a read of out, whose length is 8, in invocation 6"):
            run(1, True, out, groups=1)
    with pytest.raises(sk.KernelError, match="data race"):
        halve.check(same := sk.image(noise(8, 8)), LINEAR, same, threads=(8, 8))
    halve.check((chain := sk.image(noise(8, 8), levels=2)).level(0), LINEAR, chain.level(1), threads=(4, 4))


def test_one_image_as_two_parameters():
    @sk.kernel(workgroup_size=1)
    def echo(same: sl.Image["r32_sint", 1], out: sl.Image["r32_sint", 1]):
        before = same[0].r
        out[0] = 5
        out[1] = before + same[0].r

    for launch in echo, sk.jit(echo.__call__, static_argnames="groups"), echo.compile().kernel():
        launch(out := sk.image([1, 0], "r32_sint"), out, groups=1)
        assert np.asarray(out).tolist() == [5, 6]


def test_images_beside_an_array_of_several_bindings(open_device):
    device = open_device(target=sk.default_device().target._replace(max_binding_bytes=1 << 17))
    source, at = sk.image(pixels := noise(4, 4), RGBA, device=device), np.tile(np.float32([[0.3], [0.9]]), (10_000, 1))

    def run(out):
        sample(source, NEAREST, at, 0.0, out, threads=sk.asarray([20_000], device=device))

    sample = sampling(1, 1)
    for launch in run, sk.jit(run):
        launch(out := sk.zeros((20_000, 4), device=device))
        np.testing.assert_array_equal(out, np.tile(pixels[[1, 3]], (10_000, 1)))


def test_arrays_pillow_notebooks_and_pickles():
    on_device = sk.asarray(PIXELS)
    np.testing.assert_array_equal(sk.asarray(sk.image(on_device[1:, ::-1])), PIXELS[1:, ::-1])
    np.testing.assert_array_equal(np.asarray(sk.image(on_device / 255, "rgba8_unorm")), PIXELS)
    np.testing.assert_allclose(np.asarray(sk.image(PIXELS, "rgba16_float")), PIXELS / 255, atol=1e-3)
    assert sk.image(noise(6, 4, 4), cube=True).format == "r32_float"
    photo = Pillow.fromarray(PIXELS[..., :3])
    for name in None, "bgra8_srgb", RGBA:
        made = sk.image(photo, name, levels=2)
        for shown in made.to_pillow(), Pillow.open(io.BytesIO(made._repr_png_())):
            assert shown.tobytes() == photo.convert("RGBA").tobytes()
    assert sk.image(photo.convert("L")).to_pillow().tobytes() == photo.convert("L").tobytes()
    made.level(1).write(noise(6, 10, 4))
    copy, sampler = pickle.loads(pickle.dumps((made, sk.Sampler("nearest", ("repeat", "mirror")))))
    np.testing.assert_array_equal(np.asarray(copy.level(1)), noise(6, 10, 4))
    assert sampler == sk.Sampler("nearest", ("repeat", "mirror")) != NEAREST


def test_dropped_images_give_their_memory_back():
    counts = []
    for _ in range(3):
        for _ in range(20):
            fetch(sk.image(noise(8, 4), RGBA), sk.empty((8, 4)), threads=8)
        sk.synchronize()
        counts.append(sk.default_device().context._device.live_blocks)
    assert counts[-1] <= counts[0] + 1


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: sk.image(PIXELS, "rgba8"), ValueError, "no image format 'rgba8'; the nearest are .*rgba8_"),
        (lambda: sk.image(PIXELS, "rg8_unorm"), ShapeError, "need a last axis of 2"),
        (lambda: sk.image(PIXELS[:0]), ShapeError, "none is empty"),
        (lambda: sk.image(PIXELS, cube=True), ShapeError, "6 square faces"),
        (lambda: sk.image(PIXELS, levels=6), ValueError, "from 1 to 5"),
        (lambda: sk.image([[300]], "r8_uint"), OverflowError, "past what r8_uint holds"),
        (lambda: sk.image(np.zeros((1, 70_000), np.uint8)), sk.DeviceError, "2d images of the format r8_unorm up to"),
        (lambda: sk.image(PIXELS).write(PIXELS[1:]), ShapeError, "has the shape"),
        (lambda: sk.Sampler(address="wrap"), ValueError, "address is one of 'repeat'"),
        (lambda: fetch(PIXELS, sk.empty((8, 4)), threads=8), TypeError, "source must be an sk.Image.*sk.image"),
        (lambda: fetch(sk.image(PIXELS), sk.empty((8, 4)), threads=8), ShapeError, "must be a 1d image, not a 2d"),
        (lambda: fetch(sk.image([1], "r8_uint"), sk.empty((8, 4)), threads=8), DTypeError, "r8_uint gives uint32"),
        (lambda: halve(i := sk.image(PIXELS), LINEAR, i, groups=1), DTypeError, "of r32_float, not of rgba8_unorm"),
        (lambda: halve(i := sk.image(noise(2, 2)), None, i, groups=1), TypeError, "sampler must be an sk.Sampler"),
    ],
)
def test_mistakes_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_feature_that_the_device_lacks_is_named(open_device):
    target = sk.default_device().target
    lacking = "imageCubeArray", "samplerAnisotropy", "bufferDeviceAddress"
    features = tuple(name for name in target.features if name not in lacking)
    device = open_device(target=target._replace(features=features, loads_by_address=False))
    with pytest.raises(sk.DeviceError, match="imageCubeArray"):
        sk.image(noise(1, 6, 2, 2, 4), cube=True, layers=True, device=device)
    with pytest.raises(sk.DeviceError, match="samplerAnisotropy"):
        halve(i := sk.image(noise(2, 2), device=device), sk.Sampler(anisotropy=4), i.copy(), groups=1)
    with pytest.raises(sk.DeviceError, match="bufferDeviceAddress"):
        print(sk.asarray([1], device=device).address)


def test_gradients_choose_the_level():
    @sk.kernel(workgroup_size=4)
    def run(flat: sl.Texture["2d_array"], cube: sl.Texture["cube"], sampler: sl.Sampler, out: sl.Buffer[float, 2]):
        i = sl.global_id(0)
        step = float(1 << i) / 16
        out[i, 0] = flat.sample(sampler, (0.5, 0.5, 1), gradients=(sl.vec2(0, step), (step / 8, 0))).r
        out[i, 1] = cube.sample(sampler, (0, -2, 0), gradients=((4 * step, 0, 0), (0, 0, step))).r

    flat = sk.image(np.zeros((2, 16, 32), np.float32), layers=True, levels=4)
    cube = sk.image(np.zeros((6, 16, 16), np.float32), cube=True, levels=4)
    for image in flat, cube:
        for level in range(4):
            image.level(level).write(np.full(image.level(level).shape, level, np.float32))
    for found in both(run, flat, cube, LINEAR, out=sk.zeros((4, 2)), threads=4):
        np.testing.assert_allclose(found, [[0, 0], [1, 1], [2, 2], [3, 3]], atol=0.1)


def test_offsets_count_texels_of_the_level_and_stores_may_pass_an_edge():
    @sk.kernel(workgroup_size=1)
    def run(source: sl.Texture[2], line: sl.Texture[1], sampler: sl.Sampler, out: sl.Image[RGBA, 1]):
        out[0] = source.sample(sampler, (0.5 / 8, 0.5 / 4), offset=(-1, 2))
        out[1] = source.sample(sampler, (0.5 / 4, 0.5 / 2), 1, offset=sl.ivec2(2, 1))
        out[2] = source.gather(sampler, (1 / 8, 1 / 4), 1, offset=(3, 1))
        for at in range(3, 6):
            sl.store(out, at, line.sample(sampler, 0.5 / 8, offset=7))
        sl.store(out, 0, 0, mask=source.levels > 2)

    source, sampler = sk.image(pixels := noise(4, 8, 4), levels=2), sk.Sampler("nearest", "repeat")
    expected = [pixels[2, 7], np.asarray(source.level(1))[1, 2], pixels[[2, 2, 1, 1], [3, 4, 4, 3], 1], pixels[0, 7]]
    line, out = sk.image(pixels[0], RGBA), sk.image(np.zeros((4, 4)), RGBA)
    for found in both(run, source, line, sampler, out=out, groups=1):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"offset": (8, 0)}, "2 integers from -8 to 7"),
        ({"offset": 1}, "2 integers from -8 to 7"),
        ({"gradients": (1.0, 1.0)}, "with 2 floats in each"),
        ({"gradients": ((1, 0), (0, 1)), "level": 1}, "either a level"),
    ],
)
def test_a_bad_option_of_a_sample_is_named(options, text):
    level, gradients, offset = options.get("level"), options.get("gradients"), options.get("offset", ())

    @sk.kernel
    def run(source: sl.Texture[2], sampler: sl.Sampler, out: sl.Buffer[sl.vec4]):
        out[0] = source.sample(sampler, (0, 0), level, gradients=gradients, offset=offset)

    with pytest.raises(sk.CompileError, match=text):
        run.compile()


@pytest.mark.parametrize(
    ("name", "shape", "kind"),
    [
        ("rgba8_srgb", (6, 10, 3), {}),
        ("rg16_float", (4, 6, 5, 2), {}),
        ("r16_unorm", (2, 9), {"layers": True}),
        ("r32_sint", (12,), {}),
        ("rgba8_unorm", (6, 4, 4, 4), {"cube": True}),
    ],
)
def test_transfers_and_mips_under_jit_are_as_outside(name, shape, kind):
    def run(image, pixels):
        image.write(pixels)
        image.generate_mips()
        return sk.asarray(image), sk.asarray(image.level(1))

    jitted, stored = sk.jit(run), FORMATS[name].stored.dtype
    for seed in range(2):
        pixels = np.random.default_rng(seed).integers(0, 256, shape).astype(stored)
        ours, plain = (sk.image(0 * pixels, name, levels=2, **kind) for _ in range(2))
        found, expected = jitted(ours, sk.asarray(pixels) if seed else pixels), run(plain, pixels)
        np.testing.assert_array_equal(found[0], expected[0], strict=True)
        np.testing.assert_array_equal(np.asarray(ours), expected[0])
        if name == "r32_sint":
            assert (np.asarray(found[1])[:, None] == pixels.reshape(-1, 2)).any(1).all()
        else:
            np.testing.assert_allclose(np.asarray(found[1], float), np.asarray(expected[1], float), atol=2)


def test_deep_gray_pillow_images_keep_their_values():
    for gray, name in (np.uint16([[40_000, 300]]), "rgba16_unorm"), (np.float32([[0.5, 0.25]]), RGBA):
        found = np.asarray(sk.image(Pillow.fromarray(gray), name))
        np.testing.assert_array_equal(found[..., :3], np.stack([gray] * 3, -1))
    big_endian = Pillow.frombytes("I;16B", (1, 1), b"\1\2")
    assert np.asarray(sk.image(big_endian, levels=np.int64(1))).tolist() == [[258]]
