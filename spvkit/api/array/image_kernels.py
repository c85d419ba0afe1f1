"""An image's transfers as kernels. A jitted function is made of launches, so it cannot hold a copy or a blit."""

# The annotations of these kernels are evaluated where their types are known.
from functools import cache
from typing import Any, cast

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.images import Dimension, Format

Const: Any = sl.Const


def _kernel(dimension: Dimension) -> Any:
    return sk.kernel(workgroup_size=(8, 8) if dimension.rank > 1 else 64, bounds="zero")


@sl.func
def _this_texel(axes: int) -> Any:
    return tuple(sl.global_id(axis) for axis in range(axes))


@cache
def copy_kernel(format: Format, dimension: Dimension) -> Any:
    """Between an image and an array with an axis of channels. The format is not packed, signed-normalized or sRGB."""
    Storage: Any = cast(Any, sl.Image)[format.name, dimension.name]
    order, axes = tuple(map("rgba".index, format.channels)), dimension.indices
    stored, sampled = format.stored, format.sampled
    one = stored.greatest if format.encoding == "unorm" else 0

    def copy_texels(image: Storage, array: Any, to_image: Const) -> None:
        position = _this_texel(axes)
        element = array[position[::-1]]
        if to_image:
            texel = [sampled(element[order.index(channel)]) for channel in range(len(order))]
            image[position] = [part / one if one else part for part in texel]
        else:
            texel = image[position]
            for at, channel in enumerate(order):
                element[at] = stored(sl.round(texel[channel] * one) if one else texel[channel])

    return _kernel(dimension)(copy_texels)


@cache
def mip_kernel(format: Format, dimension: Dimension) -> Any:
    """Fills a level from the one before, as a blit does: integers by the nearest texel, floats by a filter."""
    Source: Any = cast(Any, sl.Texture)[dimension.name, format.sampled]
    Storage: Any = cast(Any, sl.Image)[format.name, dimension.name]
    axes, rank, blends = dimension.indices, dimension.rank, format.sampled.is_float

    def generate_mip(source: Source, linear: Any, out: Storage) -> None:
        position = _this_texel(axes)
        large, small = [image.size if axes > 1 else (image.size,) for image in (source, out)]
        if blends:
            centre = tuple((position[axis] + 0.5) / small[axis] for axis in range(rank))
            out[position] = source.sample(linear, centre + position[rank:])
        else:
            nearest = tuple((2 * position[axis] + 1) * large[axis] // (2 * small[axis]) for axis in range(rank))
            out[position] = source[nearest + position[rank:]]

    return _kernel(dimension)(generate_mip)
