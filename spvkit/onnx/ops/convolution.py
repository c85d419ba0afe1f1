"""Convolutions and pooling, whose sliding windows have the same attributes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.scattering import scatter
from spvkit.base.errors import BadValueError
from spvkit.nn.convolution import convolve, convolve_transposed
from spvkit.nn.pooling import maxima, means
from spvkit.nn.windows import Window
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import Value, checked, converted, positions, rounds_once, widened

Ints: TypeAlias = Sequence[int] | None

_EXTRA_BEFORE = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}
"""Whether the odd element of an automatic padding goes at the start."""


def geometry(
    lengths: Sequence[int],
    size: Sequence[int],
    strides: Ints = None,
    pads: Ints = None,
    dilations: Ints = None,
    auto_pad: str = "NOTSET",
    kernel_shape: Ints = None,
) -> Window:
    """`kernel_shape` only repeats the size of a convolution's weights."""
    rank = len(size)
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
    window = Window(tuple(size), tuple(strides or [1] * rank), padding, tuple(dilations or [1] * rank))
    if {len(lengths), *map(len, window)} != {rank} or min(*window.size, *window.stride, *window.dilation) < 1:
        raise BadValueError(f"its window needs a positive size, stride and dilation for each of {len(lengths)} axes")
    if (extra_before := chosen(_EXTRA_BEFORE, auto_pad, "the auto_pad")) is None:
        return window
    axes = zip(lengths, window.stride, window.reach, strict=True)
    totals = [max((-(-length // stride) - 1) * stride + reach - length, 0) for length, stride, reach in axes]
    return window._replace(padding=_halved(totals, extra_before))


def _halved(totals: Sequence[int], extra_before: int) -> tuple[tuple[int, int], ...]:
    return tuple(((total + extra_before) // 2, total - (total + extra_before) // 2) for total in totals)


def channels_first(function: Callable[[Array], Value], channels_last: int) -> Callable[[Array], Value]:
    return (lambda x: sk.moveaxis(function(sk.moveaxis(x, -1, 1)), 1, -1)) if channels_last else function


@op("Conv", forwards_to=[geometry])
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **sliding: Any) -> Array:
    window = geometry(x.shape[2:], w.shape[2:], **sliding)
    return convolve(x, w, bias, window.stride, window.padding, window.dilation, group)


@op("ConvTranspose", forwards_to=[geometry])
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    output_padding: Ints = None,
    output_shape: Ints = None,
    **sliding: Any,
) -> Array:
    lengths, auto_pad = x.shape[2:], sliding.get("auto_pad", "NOTSET")
    window = geometry(lengths, w.shape[2:], **sliding)
    padding, extra = window.padding, tuple(output_padding or [0] * len(lengths))
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape or [length * stride for length, stride in zip(lengths, window.stride, strict=True)]
        axes = zip(lengths, window.stride, window.reach, extra, wanted[-len(lengths) :], strict=True)
        totals = [(length - 1) * stride + reach + more - goal for length, stride, reach, more, goal in axes]
        padding = _halved([max(total, 0) for total in totals], auto_pad != "SAME_UPPER")
        extra = tuple(more - min(total, 0) for more, total in zip(extra, totals, strict=True))
    return convolve_transposed(x, w, bias, window.stride, padding, extra, window.dilation, group)


def window_positions(window: Window, counts: Sequence[int], rank: int, count_axis: int, size_axis: int) -> list[Array]:
    """For each axis of the image, where each element of each window lies."""
    axes = enumerate(zip(counts, *window, strict=True))
    return [
        positions(count, count_axis + at, rank) * stride + positions(size, size_axis + at, rank) * dilation - before
        for at, (count, size, stride, (before, _), dilation) in axes
    ]


@op("Col2Im", forwards_to=[geometry])
def columns_to_image(x: Array, image: list[int], block: list[int], **sliding: Any) -> Value:
    window = geometry(image, block, **sliding)
    batch, channels = x.shape[0], x.shape[1] // math.prod(block)
    axes = zip(image, window.padding, window.reach, window.stride, strict=True)
    counts = [(length + sum(padding) - reach) // stride + 1 for length, padding, reach, stride in axes]
    columns = widened(x).reshape(batch, channels, *block, *counts)
    places = window_positions(window, counts, columns.ndim, 2 + len(block), 2)
    planes = positions(batch, 0, columns.ndim), positions(channels, 1, columns.ndim)
    blank = sk.zeros((batch, channels, *image), columns.dtype)
    return converted(scatter(blank, (*planes, *places), columns, "add"), x.dtype)


def _window_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(2 - x.ndim, 0))


@op("MaxPool", forwards_to=[geometry])
def max_pool(
    x: Array, *, kernel_shape: list[int], ceil_mode: int = 0, storage_order: int = 0, outputs: int, **sliding: Any
) -> list[Array]:
    lengths = x.shape[2:]
    pooled = maxima(x, geometry(lengths, kernel_shape, **sliding), bool(ceil_mode), return_indices=outputs > 1)
    if outputs == 1:
        return [pooled]
    greatest, first = pooled
    if storage_order:
        digits = [first // math.prod(lengths[at + 1 :]) % length for at, length in enumerate(lengths)]
        first = reduce(sk.add, [digit * math.prod(lengths[:at]) for at, digit in enumerate(digits)])
    planes = positions(x.shape[0], 0, x.ndim) * x.shape[1] + positions(x.shape[1], 1, x.ndim)
    return [greatest, (planes * math.prod(lengths) + first).astype(sk.int64)]


@op("AveragePool", forwards_to=[geometry])
def average_pool(
    x: Array, *, kernel_shape: list[int], ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any
) -> Array:
    return means(x, geometry(x.shape[2:], kernel_shape, **sliding), bool(ceil_mode), bool(count_include_pad))


@op("LpPool", forwards_to=[geometry])
@rounds_once
def lp_pool(x: Array, *, kernel_shape: list[int], ceil_mode: int = 0, p: int = 2, **sliding: Any) -> Array:
    window = geometry(x.shape[2:], kernel_shape, **sliding)
    return means(sk.abs(x) ** p, window, bool(ceil_mode), counts_padding=True, divisor=1) ** (1 / p)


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
