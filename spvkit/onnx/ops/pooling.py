"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.scattering import scatter
from spvkit.nn.windows import windows
from spvkit.onnx.ops.convolution import Geometry, geometry, window_positions
from spvkit.onnx.registry import op
from spvkit.onnx.values import Value, checked, positions, rounds_once


def _rounded_up(window: Geometry, lengths: Sequence[int], ceil_mode: int) -> Geometry:
    """With padding for one more window, if the last leaves elements over and the next starts inside the input."""
    if not ceil_mode:
        return window
    padding = []
    for length, (before, after), reach, stride in zip(
        lengths, window.padding, window.reach, window.stride, strict=True
    ):
        steps = -(-(length + before + after - reach) // stride)
        steps -= steps * stride >= length + before
        padding.append((before, max(steps * stride + reach - length - before, 0)))
    return window._replace(padding=tuple(padding))


def _window_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(2 - x.ndim, 0))


@op("MaxPool", forwards_to=[geometry])
def max_pool(
    x: Array, *, kernel_shape: list[int], ceil_mode: int = 0, storage_order: int = 0, outputs: int, **sliding: Any
) -> list[Array]:
    lengths, axes = x.shape[2:], _window_axes(x)
    window = _rounded_up(geometry(lengths, kernel_shape, **sliding), lengths, ceil_mode)
    patches = windows(x, *window, x.dtype.least)
    greatest = sk.max(patches, axes)
    if outputs == 1:
        return [greatest]
    places = window_positions(window, greatest.shape[2:], patches.ndim, 2, x.ndim)
    is_candidate = patches == sk.expand_dims(greatest, axes)
    number: Value = 0
    for place, length in zip(places, lengths, strict=True):
        is_candidate, number = is_candidate & (place >= 0) & (place < length), number * length + place
    first = sk.min(sk.where(is_candidate, number, math.prod(lengths) - 1), axes)
    if storage_order:
        digits = [first // math.prod(lengths[at + 1 :]) % length for at, length in enumerate(lengths)]
        first = reduce(sk.add, [digit * math.prod(lengths[:at]) for at, digit in enumerate(digits)])
    planes = positions(x.shape[0], 0, x.ndim) * x.shape[1] + positions(x.shape[1], 1, x.ndim)
    return [greatest, (planes * math.prod(lengths) + first).astype(sk.int64)]


@op("AveragePool", forwards_to=[geometry])
@rounds_once
def average_pool(
    x: Array, *, kernel_shape: list[int], ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any
) -> Value:
    lengths = x.shape[2:]
    declared = geometry(lengths, kernel_shape, **sliding)
    window = _rounded_up(declared, lengths, ceil_mode)
    totals = sk.sum(windows(x, *window, 0.0), _window_axes(x))
    count: Value = 1
    for at, (size, stride, (before, after), dilation) in enumerate(zip(*declared, strict=True)):
        # The elements that count lie from `low` to `high`, measured from the start of each window.
        start = positions(totals.shape[2 + at], 2 + at, x.ndim) * stride - before
        low, high = (-before, lengths[at] + after) if count_include_pad else (0, lengths[at])
        first, end = (sk.clip(-((start - bound) // dilation), 0, size) for bound in (low, high))
        count = count * (end - first if any(window.padding[at]) else size)
    return totals / count


@op("LpPool", forwards_to=[geometry])
@rounds_once
def lp_pool(x: Array, *, kernel_shape: list[int], ceil_mode: int = 0, p: int = 2, **sliding: Any) -> Array:
    window = _rounded_up(geometry(x.shape[2:], kernel_shape, **sliding), x.shape[2:], ceil_mode)
    return sk.sum(windows(sk.abs(x) ** p, *window, 0.0), _window_axes(x)) ** (1 / p)


@op("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return sk.mean(x, _window_axes(x), keepdims=True)


@op("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return sk.max(x, _window_axes(x), keepdims=True)


@op("GlobalLpPool")
@rounds_once
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return sk.sum(sk.abs(x) ** p, _window_axes(x), keepdims=True) ** (1 / p)


@op("MaxUnpool", forwards_to=[geometry])
def max_unpool(
    x: Array, indices: Array, shape: list[int] | None = None, *, kernel_shape: list[int], **sliding: Any
) -> Array:
    axes = zip(x.shape[2:], *geometry(x.shape[2:], kernel_shape, **sliding), strict=True)
    shape = shape or [*x.shape[:2], *((n - 1) * stride - sum(padding) + size for n, size, stride, padding, _ in axes)]
    return scatter(sk.zeros(math.prod(shape), x.dtype), (checked(indices, math.prod(shape), 0, 0),), x).reshape(shape)
