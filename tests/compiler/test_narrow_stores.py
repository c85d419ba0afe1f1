"""A pixel whose channels are written one by one."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

Pixel = np.dtype([(name, "u1") for name in "rgba"])
Particle = np.dtype([("mass", "f4"), ("colour", "u1", 4), ("size", "f2", 2), ("flags", "u1", 4)])


@sk.kernel(workgroup_size=(4, 2), bounds="zero")
def channels(out):
    x, y = sl.global_id(0), sl.global_id(1)
    for channel in (2, 0, 1, 3):
        out[y, x, channel] = out.dtype(1 + channel + 4 * x + 16 * y)


@sk.kernel(workgroup_size=4)
def fields(pixels: sl.Buffer[Pixel], particles: sl.Buffer[Particle]):
    i = sl.global_id(0)
    pixels[i].a, pixels[i].r, pixels[i].g, pixels[i].b = 255, sk.uint8(i), 2, 3
    particles[i].colour = sl.Vector[sk.uint8, 4](i, 5, 6, 7)
    particles[i].size = 1.5, -2
    particles[i].flags.xyz = 9


def test_the_common_case_is_one_store():
    text = channels.compile(sk.ArraySpec((2, 4, 4), sk.uint8), target="roadmap2022").disassemble()
    assert text.count("OpStore") == 1
    text = fields.compile(target="roadmap2022").disassemble()
    assert (text.count("OpStore"), text.count("OpAtomicAnd")) == (3, 3)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_channels_at_any_offset_and_past_the_bounds(dtype):
    exported = channels.compile(sk.ArraySpec((2, 4, 4), dtype), target="vulkan1.1").kernel()
    y, x, channel = np.indices((2, 3, 4))
    for start, depth in (0, 4), (1, 4), (4, 3), (2, 5):
        expected = np.full(40, 99, dtype)
        expected[start:][: 6 * depth].reshape(2, 3, depth)[..., :4] = (1 + channel + 4 * x + 16 * y)[..., :depth]
        for launch in channels, exported:
            memory = sk.full(40, 99, dtype)
            launch(memory[start:][: 6 * depth].reshape(2, 3, depth), groups=1)
            np.testing.assert_array_equal(memory, expected)


@pytest.mark.device
def test_fields_keep_their_neighbours():
    for launch in fields, fields.compile(target="vulkan1.1").kernel():
        launch(pixels := np.ones(3, Pixel), particles := np.ones(3, Particle), threads=3)
        assert pixels.tolist() == [(i, 2, 3, 255) for i in range(3)]
        expected = np.array([(1, (i, 5, 6, 7), (1.5, -2), (9, 9, 9, 1)) for i in range(3)], Particle)
        np.testing.assert_array_equal(particles, expected)
