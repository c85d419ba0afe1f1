"""Pooling, as reductions over a view of the input's windows."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.base import dtypes
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.nn.operands import for_each_rank, per_axis, result_type, widened
from spvkit.nn.windows import Window, along, regrouped, windows
from spvkit.tensor.shapes import MAX_INDEX, checked_size


def _window(x: Array, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> Window:
    rank = _spatial_rank(x)
    size, dilation = per_axis(kernel_size, rank, "kernel_size"), per_axis(dilation, rank, "dilation")
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    stride = size if is_default else per_axis(stride, rank, "stride")
    margins = per_axis(padding, rank, "padding", 0)
    window = Window(size, stride, [(margin, margin) for margin in margins], dilation)
    if any(margin > reach // 2 for margin, reach in zip(margins, window.reach, strict=True)):
        raise BadValueError(f"the padding {margins} must be at most half of the window {size}")
    return window


def _spatial_rank(x: Array) -> int:
    if 0 in x.shape[2:]:
        raise ShapeError(f"there is nothing to pool in an input of shape {x.shape}")
    return x.ndim - 2


def _rows(patches: Array) -> Array:
    """(N, C, *out, *size), with each window as one last axis."""
    first = patches.ndim // 2 + 1
    return regrouped(patches, (*checked_size(patches.shape[:first]), prod(patches.shape[first:])))


def _greatest(x: Array, patches: Callable[[Array, Any], Array], return_indices: bool) -> Any:
    """`patches(array, fill)` gives the windows. An index counts the elements of a channel in row-major order."""
    dtype = result_type(x)
    values = _rows(patches(widened(x, dtype), dtype.least if dtype.is_integer else -inf))
    greatest = tracing.differentiated_as(sk.max(values, -1), lambda: _first_maximum(values))
    largest, count = sk.astype(greatest, dtype, copy=False), prod(x.shape[2:])
    if not return_indices:
        return largest
    positions = _rows(patches(iota(count).reshape(1, 1, *x.shape[2:]), count))
    return largest, sk.min(sk.where((values == greatest[..., None]) | (values != values), positions, count), -1)


def _first_maximum(values: Array) -> Array:
    """Of a window's equal maxima only one gets a derivative, as in JAX and PyTorch."""
    return sk.sum(sk.where(iota(values.shape[-1]) == sk.argmax(values, -1, keepdims=True), values, 0), -1)


def max_pool(
    x: Any,
    /,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, which is NaN if the window has one. `stride` defaults to `kernel_size`.

    `return_indices` adds the int32 position of each first maximum in its flattened channel.
    """
    return maxima(x, _window(x, kernel_size, stride, padding, dilation), ceil_mode, return_indices)


def maxima(x: Array, window: Window, ceil_mode: bool, return_indices: bool) -> Any:
    window = window.rounded_up(x.shape[2:]) if ceil_mode else window
    return _greatest(x, lambda a, fill: windows(a, *window, fill), return_indices)


def avg_pool(
    x: Any,
    /,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window. `stride` defaults to `kernel_size`."""
    if divisor_override == 0:
        raise BadValueError("divisor_override cannot be 0")
    return means(x, _window(x, kernel_size, stride, padding, 1), ceil_mode, count_include_pad, divisor_override)


def means(x: Array, window: Window, ceil_mode: bool, counts_padding: bool, divisor: int | None = None) -> Array:
    """The padding that ceil_mode adds never counts."""
    dtype, extended = float_type(result_type(x)), window.rounded_up(x.shape[2:]) if ceil_mode else window
    total = sk.sum(_rows(windows(widened(x, dtype), *extended)), -1)
    count: Any = 1
    for axis, (taps, step, (before, after), gap) in enumerate(zip(*window, strict=True), 2):
        # The elements that count lie from `low` to `high`.
        low, high = (-before, x.shape[axis] + after) if counts_padding else (0, x.shape[axis])
        if low == -before and x.shape[axis] + extended.padding[axis - 2][1] <= high:
            count = count * taps
        else:
            start = along(axis, x.ndim, total.shape[axis]) * step - before
            first, end = (sk.clip(-((start - bound) // gap), 0, taps) for bound in (low, high))
            count = count * (end - first)
    return sk.astype(total / (divisor or count), dtype, copy=False)


def _adaptive_windows(x: Array, output_size: Any, fill: Any) -> tuple[Array, Any]:
    """Windows as long as the longest, and the elements that belong to each."""
    rank, lengths = _spatial_rank(x), x.shape[2:]
    if isinstance(output_size, tuple | list) and len(output_size) == rank:
        output_size = [length if n is None else n for n, length in zip(output_size, lengths, strict=True)]
    counts = per_axis(output_size, rank, "output_size")
    if not any(length % count for length, count in zip(lengths, counts, strict=True)):
        size = [length // count for length, count in zip(lengths, counts, strict=True)]
        return windows(x, size, size, [(0, 0)] * rank, [1] * rank), prod(size)
    indices = [along(axis, 2 + 2 * rank, x.shape[axis]) for axis in (0, 1)]
    inside: Any = True
    elements: Any = 1
    for axis, (length, count) in enumerate(zip(lengths, counts, strict=True), 2):
        exact = dtypes.int32 if (length + 1) * count <= MAX_INDEX else dtypes.int64
        scaled = sk.astype(along(axis, 2 + 2 * rank, count), exact) * length
        start, stop = (sk.astype(edge // count, dtypes.int32) for edge in (scaled, scaled + (length + count - 1)))
        indices.append(start + along(axis + rank, 2 + 2 * rank, -(-(length + count - 1) // count)))
        inside, elements = inside & (indices[-1] < stop), elements * (stop - start)
    return sk.where(inside, gather(x, *indices), fill), elements.reshape(1, 1, *counts)


def adaptive_max_pool(x: Any, /, output_size: Any, return_indices: bool = False) -> Any:
    """`max_pool` with windows chosen to give `output_size`, in which None keeps an axis."""
    return _greatest(x, lambda a, fill: _adaptive_windows(a, output_size, fill)[0], return_indices)


def adaptive_avg_pool(x: Any, /, output_size: Any) -> Array:
    """`avg_pool` with windows chosen to give `output_size`, in which None keeps an axis."""
    dtype = float_type(result_type(x))
    patches, elements = _adaptive_windows(widened(x, dtype), output_size, 0)
    return sk.astype(sk.sum(_rows(patches), -1) / elements, dtype, copy=False)


max_pool1d, max_pool2d, max_pool3d = for_each_rank(max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank(avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(adaptive_avg_pool)
