"""Resize, one axis at a time. Which elements each output reads, and with what weights, follows from the shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple, cast

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import working_type
from spvkit.base.errors import BadValueError
from spvkit.ir.lengths import is_zero, varies
from spvkit.nn.resampling import filter_weight
from spvkit.onnx.ops.indexing import take
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import Host, Value, along, converted, on_device
from spvkit.tensor.shapes import as_axes, as_shape, require_int32


class _Axis(NamedTuple):
    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0


def _half_pixel(x: Host, axis: _Axis) -> Host:
    return (x + 0.5) / axis.scale - 0.5


def _centred(x: Host, axis: _Axis) -> Host:
    scale = x.dtype.type(axis.scale)
    offset = axis.old / 2 * (1 - axis.new / (scale * axis.old))
    return cast(Host, (offset + (x.astype(np.float64) + 0.5) / scale - 0.5).astype(x.dtype))


def _cropped(x: Host, axis: _Axis) -> Host:
    span = (axis.end - axis.start) * (axis.old - 1)
    return axis.start * (axis.old - 1) + (x * span / (axis.new - 1) if axis.new > 1 else x + span / 2)


_COORDINATES: dict[str, Callable[[Host, _Axis], Host]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _centred,
    "pytorch_half_pixel": lambda x, a: _half_pixel(x, a) if a.new > 1 else x,
    "align_corners": lambda x, a: x * (a.old - 1) / max(a.new - 1, 1),
    "asymmetric": lambda x, a: x / a.scale,
    "tf_half_pixel_for_nn": lambda x, a: (x + 0.5) / a.scale,
    "tf_crop_and_resize": _cropped,
}
_TIE = 1e-6
"""A coordinate so near to halfway counts as a tie, as in onnxruntime: its scale was rounded."""
_ROUNDINGS: dict[str, Callable[[Host, _Axis], Host]] = {
    "round_prefer_floor": lambda x, _: np.floor(x) + (x % 1 > 0.5 + _TIE),
    "round_prefer_ceil": lambda x, _: np.floor(x) + (x % 1 >= 0.5 - _TIE),
    "floor": lambda x, _: np.floor(x),
    "ceil": lambda x, _: np.ceil(x),
    "simple": lambda x, axis: np.ceil(x) if axis.scale < 1 else np.floor(x),
}
_REPEATING = {
    *(("asymmetric", rounding) for rounding in ("floor", "simple")),
    *product(("half_pixel", "pytorch_half_pixel"), ("round_prefer_floor", "round_prefer_ceil")),
}
"""With these, a whole scale repeats each element. That needs no table, and so no length's value."""


def _whole_factors(lengths: Sequence[int], scales: Sequence[float] | None, sizes: Sequence[int] | None) -> list[int]:
    """Or none, if one is not whole."""
    if sizes and not scales and all(lengths):
        pairs = zip(sizes, lengths, strict=True)
        scales = [size // old if is_zero(size % old) and not varies(size // old) else 0 for size, old in pairs]
    elif sizes or not scales:
        return []
    return list(map(int, scales)) if all(scale >= 1 and scale % 1 == 0 for scale in scales) else []


def _axes(
    lengths: Sequence[int], scales: Sequence[float] | None, sizes: Sequence[int] | None, policy: str
) -> list[_Axis]:
    if bool(scales) == bool(sizes):
        raise BadValueError("it needs either scales or sizes")
    if sizes:
        scales = [size / length for size, length in zip(sizes, lengths, strict=True)]
        if pick := chosen({"stretch": None, "not_larger": min, "not_smaller": max}, policy, "the policy"):
            scales = [pick(scales)] * len(lengths)
            sizes = [int(scales[0] * length + 0.5) for length in lengths]
    else:
        # In float32, as onnxruntime has it: 10 times 0.7 is then 7.
        sizes = [int(np.float32(scale) * length) for scale, length in zip(scales or (), lengths, strict=True)]
    for length in (*lengths, *sizes):
        require_int32(length, "an axis")
    return list(map(_Axis, lengths, as_shape(sizes), scales or ()))


def _filtered(x: Array, at: int, taps: Host, weights: Host) -> Array:
    near = take(x, on_device(taps.astype(np.int32)), at)
    shares = (weights / weights.sum(1, keepdims=True)).astype(x.dtype)
    return sk.sum(near * on_device(shares.reshape(shares.shape + (1,) * (x.ndim - 1 - at))), at + 1)


@op("Resize", since=11)
def resize(
    x: Array,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    source = chosen(_COORDINATES, coordinate_transformation_mode, "the coordinate transformation")
    support, dtype, resized = (
        chosen({"nearest": 0, "linear": 1, "cubic": 2}, mode, "the mode"),
        x.dtype,
        as_axes(axes, x.ndim),
    )
    lengths = [x.shape[at] for at in resized]
    may_repeat = not support and (coordinate_transformation_mode, nearest_mode) in _REPEATING
    if may_repeat and keep_aspect_ratio_policy == "stretch" and (factors := _whole_factors(lengths, scales, sizes)):
        for at, factor in zip(resized, factors, strict=True):
            x = x if factor == 1 else sk.repeat(x, factor, at)
        return x
    plans = _axes(lengths, scales, sizes, keep_aspect_ratio_policy)
    if roi and source is _cropped:
        plans = [axis._replace(start=roi[at], end=roi[len(plans) + at]) for at, axis in enumerate(plans)]
    x = converted(x, working_type(dtype)) if support else x
    for at, axis in zip(resized, plans, strict=True):
        if axis == _Axis(axis.old, axis.old, 1.0):
            continue
        # Which neighbour is nearest can turn on the last bit, so that is worked out as onnxruntime does.
        centres = source(np.arange(axis.new, dtype=np.float64 if support else np.float32), axis)
        if support:
            stretch = min(axis.scale, 1.0) if antialias else 1.0
            radius = math.ceil(support / stretch)
            taps = np.floor(centres)[:, None] + np.arange(1 - radius, radius + 1)
            counts = (taps >= 0) & (taps < axis.old) | (not exclude_outside)
            weights = filter_weight(abs(taps - centres[:, None]) * stretch, support, a=cubic_coeff_a)
            x = _filtered(x, at, taps, weights * counts)
        else:
            nearest = chosen(_ROUNDINGS, nearest_mode, "the nearest_mode")(centres, axis)
            x = take(x, on_device(nearest.astype(np.int32)), at)
        if source is _cropped:
            is_outside = on_device(along((centres < 0) | (centres > axis.old - 1), at, x.ndim))
            x = sk.where(is_outside, x.dtype.python_type(extrapolation_value), x)
    return sk.astype(sk.round(x), dtype, saturate=True) if support and dtype.is_integer else converted(x, dtype)


@op("Resize", "Upsample")
def upsample(x: Array, scales: list[float], *, mode: str = "nearest") -> Value:
    mode = "linear" if mode == "bilinear" else mode
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="simple")
