"""Convolutions, and the geometry of sliding windows that pooling shares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.scattering import scatter
from spvkit.base.errors import BadValueError
from spvkit.nn.convolution import convolve, convolve_transposed
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import Value, converted, positions, widened

Ints: TypeAlias = Sequence[int] | None

_EXTRA_BEFORE = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}
"""Whether the odd element of an automatic padding goes at the start."""


class Geometry(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]

    @property
    def reach(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True)]

    def counts(self, lengths: Sequence[int]) -> list[int]:
        axes = zip(lengths, self.padding, self.reach, self.stride, strict=True)
        return [(length + sum(padding) - reach) // stride + 1 for length, padding, reach, stride in axes]


def geometry(
    lengths: Sequence[int],
    size: Sequence[int],
    strides: Ints = None,
    pads: Ints = None,
    dilations: Ints = None,
    auto_pad: str = "NOTSET",
    kernel_shape: Ints = None,
) -> Geometry:
    """`kernel_shape` only repeats the size of a convolution's weights."""
    rank = len(size)
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
    window = Geometry(tuple(size), tuple(strides or [1] * rank), padding, tuple(dilations or [1] * rank))
    if {len(lengths), *map(len, window)} != {rank} or min(*window.size, *window.stride, *window.dilation) < 1:
        raise BadValueError(f"its window needs a positive size, stride and dilation for each of {len(lengths)} axes")
    if (extra_before := chosen(_EXTRA_BEFORE, auto_pad, "the auto_pad")) is None:
        return window
    axes = zip(lengths, window.stride, window.reach, strict=True)
    totals = [max((-(-length // stride) - 1) * stride + reach - length, 0) for length, stride, reach in axes]
    return window._replace(padding=_halved(totals, extra_before))


def _halved(totals: Sequence[int], extra_before: int) -> tuple[tuple[int, int], ...]:
    return tuple(((total + extra_before) // 2, total - (total + extra_before) // 2) for total in totals)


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


def window_positions(
    window: Geometry, counts: Sequence[int], rank: int, count_axis: int, size_axis: int
) -> list[Array]:
    """For each axis of the image, where each element of each window lies."""
    axes = enumerate(zip(counts, *window, strict=True))
    return [
        positions(count, count_axis + at, rank) * stride + positions(size, size_axis + at, rank) * dilation - before
        for at, (count, size, stride, (before, _), dilation) in axes
    ]


@op("Col2Im", forwards_to=[geometry])
def columns_to_image(x: Array, image: list[int], block: list[int], **sliding: Any) -> Value:
    window = geometry(image, block, **sliding)
    batch, channels, counts = x.shape[0], x.shape[1] // math.prod(block), window.counts(image)
    columns = widened(x).reshape(batch, channels, *block, *counts)
    places = window_positions(window, counts, columns.ndim, 2 + len(block), 2)
    planes = positions(batch, 0, columns.ndim), positions(channels, 1, columns.ndim)
    blank = sk.zeros((batch, channels, *image), columns.dtype)
    return converted(scatter(blank, (*planes, *places), columns, "add"), x.dtype)
