"""Ops that read an image between its pixels, at places that are data."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.nn.resampling import clamped, on_grid, sampled, weighted_pixels
from spvkit.onnx.ops.convolution import geometry, window_positions
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import Value, along, checked, converted, known, positions, rounds_once, widened


@op("GridSample")
@rounds_once
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    return on_grid(x, grid, mode, padding_mode, bool(align_corners))


@op("DeformConv", forwards_to=[geometry])
@rounds_once
def deform_conv(
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **sliding: Any,
) -> Array:
    (batch, channels, *lengths), counts = x.shape, offsets.shape[2:]
    window = geometry(lengths, w.shape[2:], **sliding)
    # The axes are the batch, the group of offsets, the channel in it, the window's and the output's.
    rank, leading = 3 + 2 * len(lengths), (batch, offset_group, 1, *window.size)
    moves = sk.moveaxis(offsets.reshape(*leading, len(lengths), *counts), len(leading), 0)
    places = window_positions(window, counts, rank, len(leading), 3)
    each = channels // offset_group
    planes = positions(batch, 0, rank), positions(offset_group, 1, rank) * each + positions(each, 2, rank)
    columns = sampled(x, planes, [place + widened(move) for place, move in zip(places, moves, strict=True)], "linear")
    columns = columns if mask is None else columns * mask.reshape(*leading, *counts)
    product = widened(w).reshape(group, len(w) // group, -1) @ columns.reshape(batch, group, -1, math.prod(counts))
    y: Array = product.reshape(batch, len(w), *counts)
    return y if bias is None else y + along(bias, 1, y.ndim)


@fused("rois")
def _bins(rois: Array, counts: tuple[int, int], scale: float, is_half_pixel: bool) -> tuple[Array, Array, Array]:
    """For each region, as (y, x): its start and the size of a bin. Then the most pixels across any bin."""
    corners = widened(rois) * scale - 0.5 * is_half_pixel
    start, end = corners[:, 1::-1], corners[:, :1:-1]
    size = (end - start if is_half_pixel else sk.maximum(end - start, 1)) / sk.where(iota(2) == 0, *counts)
    return start, size, sk.max(sk.ceil(size), 0) if len(rois) else sk.ones(2)


@fused("x", "start", "size", "images")
def _pooled_regions(
    x: Array,
    start: Array,
    size: Array,
    images: Array,
    counts: tuple[int, int],
    most: tuple[int, int],
    ratio: int,
    mode: str,
) -> Value:
    # The axes are the region, the channel, the bin's row and column, and the sample's row and column in the bin.
    centres, is_sample, is_inside, samples = [], sk.ones((), sk.bool), sk.ones((), sk.bool), 1
    for at, length in enumerate(x.shape[2:]):
        step, sample = along(size[:, at], 0, 6), positions(most[at], 4 + at, 6)
        across: Value = ratio or sk.ceil(step)
        centre = along(start[:, at], 0, 6) + positions(counts[at], 2 + at, 6) * step + (sample + 0.5) * step / across
        is_sample, is_inside = is_sample & (sample < across), is_inside & (centre >= -1) & (centre <= length)
        centres.append(sk.clip(centre, 0, length - 1))
        samples = samples * across
    planes = along(converted(checked(images, len(x), 0, 0), sk.int32), 0, 6), positions(x.shape[1], 1, 6)
    terms = weighted_pixels(widened(x), planes, centres, "linear", clamped)
    if chosen({"avg": True, "max": False}, mode, "the mode"):
        shares = sk.where(is_sample & is_inside, sk.sum(terms, (-2, -1)) / samples, 0)
        return converted(sk.sum(shares, (-2, -1)), x.dtype)
    greatest = sk.max(sk.where(is_sample, sk.where(is_inside, sk.max(terms, (-2, -1)), 0), -math.inf), (-2, -1))
    return converted(sk.where(greatest == -math.inf, 0, greatest), x.dtype)


@op("RoiAlign", since=16)
def roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    counts = output_height, output_width
    start, size, widest = _bins(rois, counts, spatial_scale, coordinate_transformation_mode == "half_pixel")
    rows, columns = [sampling_ratio] * 2 if sampling_ratio else [max(int(n), 1) for n in known(widest)]
    return _pooled_regions(x, start, size, images, counts, (rows, columns), sampling_ratio, mode)


op("RoiAlign", since=10)(partial(roi_align, coordinate_transformation_mode="output_half_pixel"))


@op("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Array:
    scaled = widened(rois[:, 1:]) * spatial_scale
    corners = sk.trunc(scaled + sk.copysign(0.5, scaled))
    images = checked(converted(rois[:, 0], sk.int32), len(x), 0, 0)
    pooled = gather(x, along(images, 0, 4), *(positions(length, at + 1, 4) for at, length in enumerate(x.shape[1:])))
    for axis, count in zip((2, 3), pooled_shape, strict=True):
        start, end = (along(corners[:, first + 3 - axis], 0, 5) for first in (0, 2))
        step = sk.maximum(end - start + 1, 1) / count
        bins, pixels = positions(count, axis, 5), positions(x.shape[axis], axis + 1, 5)
        is_in_bin = (pixels >= sk.floor(bins * step) + start) & (pixels < sk.ceil((bins + 1) * step) + start)
        pooled = sk.max(sk.where(is_in_bin, sk.expand_dims(pooled, axis), -math.inf), axis + 1)
    return sk.where(pooled == -math.inf, 0, pooled)
