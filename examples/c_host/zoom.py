"""The kernel that zoom.c runs. Its comment has the commands."""

from typing import Annotated

import numpy as np

import spvkit as sk
from spvkit import lang as sl

RGBA8 = "rgba8_unorm"
Camera = np.dtype([("zoom", "f4"), ("centre", "f4", 2), ("grade", "f4", (3, 3))])


@sk.kernel(workgroup_size=(8, 8))
def zoom(
    source: sl.Texture[2],
    sampler: sl.Sampler,
    out: sl.Image[RGBA8, 2],
    camera: Annotated[sl.Uniform[Camera], sl.binding(3, set=1)],
    opacity: Annotated[float, sl.offset(16)],
):
    p = sl.ivec2(sl.global_id(0), sl.global_id(1))
    uv = (sl.vec2(p) + 0.5) / sl.vec2(out.size)
    colour = source.sample(sampler, camera.centre + (uv - camera.centre) / camera.zoom)
    out[p] = sl.vec4(camera.grade @ colour.rgb, opacity)
