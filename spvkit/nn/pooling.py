"""Pooling, as reductions over a view of the input's windows."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, prod
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.base import dtypes
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.nn.operands import for_each_rank, per_axis, result_type, widened
from spvkit.nn.windows import Padding, along, reach, regrouped, windows
from spvkit.tensor.shapes import MAX_ELEMENTS, checked_size


class _Sliding(NamedTuple):
    """The arguments of `windows`."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Padding
    """With what ceil_mode adds at the end."""
    dilation: tuple[int, ...]


def _sliding(x: Array, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> _Sliding:
    rank = _spatial_rank(x)
    size, dilation = per_axis(kernel_size, rank, "kernel_size"), per_axis(dilation, rank, "dilation")
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    stride = size if is_default else per_axis(stride, rank, "stride")
    padding, pairs = per_axis(padding, rank, "padding", 0), []
    for length, taps, step, margin, gap in zip(x.shape[2:], size, stride, padding, dilation, strict=True):
        if margin > reach(taps, gap) // 2:
            raise BadValueError(f"the padding {padding} must be at most half of the window {size}")
        room = length + 2 * margin - reach(taps, gap)
        extra = -room % step
        # A last window that would start past the input is left out.
        pairs.append((margin, margin + extra * (bool(ceil_mode) and room + extra < margin + length)))
    return _Sliding(size, stride, pairs, dilation)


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
    greatest = sk.max(values, -1)
    maxima, count = sk.astype(greatest, dtype, copy=False), prod(x.shape[2:])
    if not return_indices:
        return maxima
    positions = _rows(patches(iota(count).reshape(1, 1, *x.shape[2:]), count))
    return maxima, sk.min(sk.where((values == greatest[..., None]) | (values != values), positions, count), -1)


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
    sliding = _sliding(x, kernel_size, stride, padding, dilation, ceil_mode)
    return _greatest(x, lambda a, fill: windows(a, *sliding, fill), return_indices)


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
    dtype, sliding = float_type(result_type(x)), _sliding(x, kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override == 0:
        raise BadValueError("divisor_override cannot be 0")
    total = sk.sum(_rows(windows(widened(x, dtype), *sliding)), -1)
    divisor = divisor_override or _counted(x, total, sliding, count_include_pad)
    return sk.astype(total / divisor, dtype, copy=False)


def _counted(x: Array, total: Array, sliding: _Sliding, includes_padding: bool) -> Any:
    """The elements of each window that its average counts. What ceil_mode adds never counts."""
    count: Any = 1
    for axis, (taps, step, (margin, after)) in enumerate(zip(*sliding[:3], strict=True), 2):
        border = margin * bool(includes_padding)
        if after == border:
            count = count * taps
        else:
            start = along(axis, x.ndim, total.shape[axis]) * step - margin
            count = count * (sk.minimum(start + taps, x.shape[axis] + border) - sk.maximum(start, -border))
    return count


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
        exact = dtypes.int32 if (length + 1) * count <= MAX_ELEMENTS else dtypes.int64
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
