"""Convolution, as a contraction of the weights with a view of the input's windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import spvkit as sk
from spvkit.api import tracing
from spvkit.api.array import Array
from spvkit.api.jit import fused
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.nn.operands import batched, for_each_rank, per_axis, per_channel, result_type, widened
from spvkit.nn.windows import Padding, padded, reach, regrouped, windows
from spvkit.tensor.primitives import CONTRACT
from spvkit.tensor.shapes import as_integer, checked_size


@fused("x", "w", "bias")
def convolve(
    x: Any, w: Any, bias: Any, stride: Sequence[int], padding: Padding, dilation: Sequence[int], groups: int
) -> Array:
    """x is (N, C, ...) and w is (O, C / groups, ...), with any number of spatial axes."""
    x, w, dtype = tracing.traced(x), tracing.traced(w), result_type(x, w, bias)
    _check_weight(x, w, groups)
    (batch, channels), (outputs, own_channels, *size) = x.shape[:2], w.shape
    if channels != own_channels * groups:
        raise ShapeError(
            f"a weight of shape {w.shape} with groups={groups} takes {own_channels * groups} channels, "
            f"but the input, of shape {x.shape}, has {channels}"
        )
    patches, rank = windows(widened(x, dtype), size, stride, padding, dilation), len(size)
    shape = checked_size((batch, outputs, *patches.shape[2 : 2 + rank]))
    patches = sk.permute_dims(patches, (0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)))
    depth, wide = own_channels * prod(size), widened(w, dtype)
    filters = regrouped(
        wide.viewed(wide.layout.broadcast((batch, *w.shape))), (batch * groups, outputs // groups, depth)
    )
    columns = regrouped(patches, (batch * groups, depth, prod(shape[2:])))
    y = tracing.wrap(tracing.apply(CONTRACT, tracing.tensor(filters), tracing.tensor(columns))).reshape(shape)
    return sk.astype(y if bias is None else y + per_channel(bias, y, "bias"), dtype, copy=False)


@fused("x", "w", "bias")
def convolve_transposed(
    x: Any,
    w: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Padding,
    output_padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Array:
    """w is (C, O / groups, ...). This is a convolution of the spread input with the mirrored weights."""
    x, w = tracing.traced(x), tracing.traced(w)
    _check_weight(x, w, groups)
    channels, own_outputs, *size = w.shape
    if channels != x.shape[1]:
        raise ShapeError(f"a weight of shape {w.shape} takes {channels} channels, not those of an input of {x.shape}")
    swapped = sk.swapaxes(w.reshape(groups, channels // groups, own_outputs, *size), 1, 2)
    mirrored = sk.flip(swapped, tuple(range(3, swapped.ndim))).reshape(groups * own_outputs, channels // groups, *size)
    margins = [
        (reach(taps, gap) - 1 - before, reach(taps, gap) - 1 - after + extra)
        for taps, gap, (before, after), extra in zip(size, dilation, padding, output_padding, strict=True)
    ]
    spread = padded(x, margins, spread=stride)
    if any(length < reach(taps, gap) for length, taps, gap in zip(spread.shape[2:], size, dilation, strict=True)):
        raise ShapeError(f"the padding {tuple(padding)} leaves no output of an input of shape {x.shape}")
    return convolve(spread, mirrored, bias, [1] * len(size), [(0, 0)] * len(size), dilation, groups)


def _check_weight(x: Array, w: Array, groups: int) -> None:
    if w.ndim != x.ndim or w.ndim < 2 or 0 in w.shape[2:]:
        raise ShapeError(f"the weight needs two axes of channels and {x.ndim - 2} of taps, but has the shape {w.shape}")
    if as_integer(groups, "groups") < 1 or w.shape[0] % groups:
        raise BadValueError(f"groups must be a positive divisor of the weight's first axis, {w.shape[0]}, not {groups}")


def _named_padding(name: str, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Padding:
    if name not in ("same", "valid"):
        raise BadValueError(f'padding must be integers, "same" or "valid", not {name!r}')
    if name == "same" and set(stride) != {1}:
        raise BadValueError(f'padding="same" needs a stride of 1, not {tuple(stride)}')
    totals = [(reach(taps, gap) - 1) * (name == "same") for taps, gap in zip(size, dilation, strict=False)]
    return [(total // 2, total - total // 2) for total in totals]


def _conv(rank: int) -> Callable[..., Array]:
    def conv(
        x: Any, /, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
    ) -> Array:
        """x is (N, C, ...) or (C, ...), and weight is (O, C / groups, ...)."""
        x, restore = batched(x, rank)
        stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        if isinstance(padding, str):
            pairs = _named_padding(padding, tracing.traced(weight).shape[2:], stride, dilation)
        else:
            pairs = [(amount, amount) for amount in per_axis(padding, rank, "padding", 0)]
        return restore(convolve(x, weight, bias, stride, pairs, dilation, groups))

    return conv


def _conv_transpose(rank: int) -> Callable[..., Array]:
    def conv_transpose(
        x: Any,
        /,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Array:
        """x is (N, C, ...) or (C, ...), and weight is (C, O / groups, ...)."""
        x, restore = batched(x, rank)
        stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        extra = per_axis(output_padding, rank, "output_padding", 0)
        if any(amount >= max(step, gap) for amount, step, gap in zip(extra, stride, dilation, strict=True)):
            raise BadValueError(f"output_padding {extra} must be less than the stride {stride} or the dilation")
        pairs = [(amount, amount) for amount in per_axis(padding, rank, "padding", 0)]
        return restore(convolve_transposed(x, weight, bias, stride, pairs, extra, dilation, groups))

    return conv_transpose


conv1d, conv2d, conv3d = for_each_rank("conv", _conv, "x", "weight", "bias")
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(
    "conv_transpose", _conv_transpose, "x", "weight", "bias"
)
