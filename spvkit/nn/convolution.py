"""Convolution, as a contraction of the weights with a view of the input's windows."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import gather
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ir.lengths import typical
from spvkit.ir.types import Shape
from spvkit.nn.operands import for_each_rank, per_axis, per_channel, result_type, widened
from spvkit.nn.windows import Padding, along, reach, regrouped, taps_reaching, windows
from spvkit.tensor.primitives import CONTRACT
from spvkit.tensor.shapes import as_integer, as_integers, as_length, checked_size

_LEAST_PRODUCTS = 2**22
_LEAST_COLUMNS = 64


@fused("x", "w", "bias")
def convolve(
    x: Any, w: Any, bias: Any, stride: Sequence[int], padding: Padding, dilation: Sequence[int], groups: int
) -> Array:
    """x is (N, C, ...) and w is (O, C / groups, ...), with any number of spatial axes."""
    x, w, dtype = tracing.traced(x), tracing.traced(w), result_type(x, w, bias)
    _check_weight(x, w, groups)
    channels, own_channels = x.shape[1], w.shape[1]
    if channels != own_channels * groups:
        raise ShapeError(
            f"a weight of shape {w.shape} with groups={groups} takes {own_channels * groups} channels, "
            f"but the input, of shape {x.shape}, has {channels}"
        )
    y = _convolution(widened(x, dtype), widened(w, dtype), **_attributes(stride, padding, dilation, groups))
    return sk.astype(y if bias is None else y + per_channel(bias, y, "bias"), dtype, copy=False)


def _attributes(stride: Sequence[int], padding: Padding, dilation: Sequence[int], groups: int) -> dict[str, Any]:
    before, after = ([pair[side] for pair in padding] for side in range(2))
    given = {"stride": stride, "before": before, "after": after, "dilation": dilation}
    return {name: as_integers(numbers, name, as_length) for name, numbers in given.items()} | {
        "groups": as_integer(groups, "groups")
    }


@composite("nn.conv")
def _convolution(
    x: Array, w: Array, *, stride: Shape, before: Shape, after: Shape, dilation: Shape, groups: int
) -> Array:
    batch, (outputs, own_channels, *size) = x.shape[0], w.shape
    patches, rank = windows(x, size, stride, list(zip(before, after, strict=True)), dilation), len(size)
    shape = checked_size((batch, outputs, *patches.shape[2 : 2 + rank]))
    depth, pixels, taps, places = (
        own_channels * prod(size),
        prod(shape[2:]),
        range(2 + rank, 2 + 2 * rank),
        range(2, 2 + rank),
    )
    if typical(batch) > 1 and typical(pixels) < _LEAST_COLUMNS:
        # The images are small, as those of a weight's gradient are, so together they make the columns of one product.
        columns = regrouped(sk.permute_dims(patches, (1, *taps, 0, *places)), (groups, depth, batch * pixels))
        product = _contract(regrouped(w, (groups, outputs // groups, depth)), columns)
        return sk.swapaxes(product.reshape(outputs, batch, *shape[2:]), 0, 1)
    filters = regrouped(w.viewed(w.layout.broadcast((batch, *w.shape))), (batch * groups, outputs // groups, depth))
    columns = regrouped(sk.permute_dims(patches, (0, 1, *taps, *places)), (batch * groups, depth, pixels))
    return _contract(filters, columns).reshape(shape)


def _contract(a: Array, b: Array) -> Array:
    return tracing.wrap(tracing.apply(CONTRACT, tracing.tensor(a), tracing.tensor(b)))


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
    """w is (C, O / groups, ...)."""
    x, w, dtype = tracing.traced(x), tracing.traced(w), result_type(x, w, bias)
    _check_weight(x, w, groups)
    if x.shape[1] != len(w):
        raise ShapeError(f"a weight of shape {w.shape} takes {len(w)} channels, not those of an input of {x.shape}")
    padding = [(before, after - extra) for (before, after), extra in zip(padding, output_padding, strict=True)]
    y = _transposed(widened(x, dtype), widened(w, dtype), **_attributes(stride, padding, dilation, groups))
    return sk.astype(y if bias is None else y + per_channel(bias, y, "bias"), dtype, copy=False)


@composite("nn.conv_transpose")
def _transposed(
    x: Array, w: Array, *, stride: Shape, before: Shape, after: Shape, dilation: Shape, groups: int
) -> Array:
    """Each input is multiplied by each tap, and each output sums the products that reach it.

    No weight meets padding, which an infinite one would make NaN.
    """
    (batch, channels, *lengths), (_, own_outputs, *size) = x.shape, w.shape
    padding = tuple(zip(before, after, strict=True))
    counts = [
        (reach(length, step) if length else 0) + reach(taps, gap) - 1 - sum(ends)
        for length, step, taps, gap, ends in zip(lengths, stride, size, dilation, padding, strict=True)
    ]
    if any(count < 1 for count in counts):
        raise ShapeError(f"the padding {padding} leaves no output of an input of shape {x.shape}")
    shape = checked_size((batch, groups * own_outputs, *counts))
    columns = x.reshape(batch, groups, channels // groups, prod(lengths))
    filters = w.reshape(groups, channels // groups, own_outputs, prod(size))

    def some_outputs(start: int, stop: int) -> Array:
        rows = filters[:, :, start:stop].reshape(groups, channels // groups, -1).mT
        products = (rows @ columns).reshape(batch, groups, -1, *size, *lengths)
        for count, step, first, gap in zip(counts, stride, before, dilation, strict=True):
            products = _overlap_add(products, 3 + len(size), count, step, first, gap)
        return products

    if not (x.size and w.size):
        return sk.zeros(shape, x.dtype)
    # The products are stored, so where they far outnumber the outputs, a few channels go at a time.
    outputs, products = typical((prod(shape), batch * groups * prod(size) * prod(lengths)))
    width = max(max(4 * outputs, _LEAST_PRODUCTS) // products, 1)
    parts = [some_outputs(start, start + width) for start in range(0, own_outputs, width)]
    return sk.concat(parts, 2).reshape(shape)


def _overlap_add(products: Array, axis: int, count: int, step: int, before: int, gap: int) -> Array:
    """Sums away the taps of axis 3, and with them turns the inputs along `axis` into `count` outputs."""
    rank, size, length = products.ndim, products.shape[3], products.shape[axis]
    indices = [along(at, rank, n) for at, n in enumerate(products.shape)]
    indices[3], indices[axis], meets = taps_reaching(along(axis, rank, count) + before, 3, size, length, step, gap)
    return sk.sum(sk.where(meets, gather(products, *indices), 0), 3, products.dtype)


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


def conv(
    x: Any, /, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Array:
    """The cross-correlation of x, (N, C, ...) or (C, ...), with weight, (O, C / groups, ...), plus bias.

    `stride`, `padding` and `dilation` are one integer, or one for each spatial axis. `padding` may also be "valid",
    or "same" with a stride of 1.
    """
    rank = x.ndim - 2
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    if isinstance(padding, str):
        pairs = _named_padding(padding, tracing.traced(weight).shape[2:], stride, dilation)
    else:
        pairs = [(amount, amount) for amount in per_axis(padding, rank, "padding", 0)]
    return convolve(x, weight, bias, stride, pairs, dilation, groups)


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
    """The transposed convolution of x, (N, C, ...) or (C, ...), with weight, (C, O / groups, ...), plus bias."""
    rank = x.ndim - 2
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    extra = per_axis(output_padding, rank, "output_padding", 0)
    if any(amount >= max(step, gap) for amount, step, gap in zip(extra, stride, dilation, strict=True)):
        raise BadValueError(f"output_padding {extra} must be less than the stride {stride} or the dilation")
    pairs = [(amount, amount) for amount in per_axis(padding, rank, "padding", 0)]
    return convolve_transposed(x, weight, bias, stride, pairs, extra, dilation, groups)


conv1d, conv2d, conv3d = for_each_rank(conv, "weight", "bias")
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(conv_transpose, "weight", "bias")
