"""The rules of the composites of neural networks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.ranges import iota
from spvkit.ir.types import Shape
from spvkit.nn.dot_attention import attend
from spvkit.nn.windows import reach
from spvkit.transforms.registry import (
    Arrays,
    Linear,
    Tangents,
    apply,
    batch_rule,
    is_shared,
    jvp_rule,
    merged,
    scaled,
    summed,
    surrogate_rule,
    transpose_rule,
)
from spvkit.transforms.rules.reductions import bilinear

_LEAST_QUERIES, _MOST_SCORES, _LEAST_BLOCKS = 64, 1 << 19, 4
"""Attention's derivative takes a block of queries at a time. The first of these bounds goes before the others."""


@jvp_rule("nn.sigmoid")
def _sigmoid(x: Arrays, t: Tangents, y: Arrays) -> Array:
    return scaled(t[0], y[0] * (1 - y[0]))


@jvp_rule("nn.softmax")
def _softmax(x: Arrays, t: Tangents, y: Arrays, axis: int) -> Any:
    weighted = scaled(t[0], y[0])
    return weighted - y[0] * sk.sum(weighted, axis, keepdims=True)


@jvp_rule("nn.log_softmax")
def _log_softmax(x: Arrays, t: Tangents, y: Arrays, axis: int) -> Any:
    return t[0] - sk.sum(scaled(t[0], sk.exp(y[0])), axis, keepdims=True)


def _norm(name: str, x: Arrays, t: Tangents, y: Arrays) -> Any:
    (rows, eps), (of_rows, of_eps), (unit,), centers = x, t, y, name != "nn.rms_norm"
    mean = partial(sk.mean, axis=(0, *range(2, rows.ndim)) if name == "nn.batch_norm" else -1, keepdims=True)
    factor = sk.rsqrt(mean(sk.square(rows - mean(rows) if centers else rows)) + eps)
    if of_rows is not None:
        of_rows = factor * (of_rows - summed(unit * mean(unit * of_rows), mean(of_rows) if centers else None))
    return summed(of_rows, None if of_eps is None else -0.5 * factor * factor * unit * of_eps)


def _batched_norm(name: str, rows: Array, eps: Array) -> Any:
    return apply(name, rows, eps[0, ...] if is_shared(eps) else eps[:, *[None] * (rows.ndim - eps.ndim)])


for _name in "nn.layer_norm", "nn.rms_norm", "nn.batch_norm":
    jvp_rule(_name)(partial(_norm, _name))
for _name in "nn.layer_norm", "nn.rms_norm":
    batch_rule(_name)(partial(_batched_norm, _name))
for _name in "nn.softmax", "nn.log_softmax":
    batch_rule(_name)(lambda x, axis, name=_name: apply(name, x, axis=axis + 1))
batch_rule("nn.sigmoid")(partial(apply, "nn.sigmoid"))


def _input_cotangent(
    cotangent: Array, w: Array, shape: Shape, stride: Shape, before: Shape, dilation: Shape, groups: int
) -> Any:
    spans = list(map(reach, w.shape[2:], dilation))
    after = _trailing(map(reach, cotangent.shape[2:], stride), spans, shape, before)
    common = {"stride": stride, "dilation": dilation, "groups": groups}
    if set(stride) != {1}:
        return apply("nn.conv_transpose", cotangent, w, before=before, after=after, **common)
    # With no stride it is a plain convolution, whose products need not be stored.
    flipped = sk.swapaxes(sk.flip(w, tuple(range(2, w.ndim))).reshape(groups, -1, *w.shape[1:]), 1, 2)
    before, after = (
        tuple(span - 1 - width for span, width in zip(spans, side, strict=True)) for side in (before, after)
    )
    return apply("nn.conv", cotangent, merged(flipped), before=before, after=after, **common)


def _weight_cotangent(
    x: Array, cotangent: Array, shape: Shape, stride: Shape, before: Shape, dilation: Shape, groups: int
) -> Array:
    """The input's convolution with the cotangent, in which the batch and the channels have changed places."""
    after = _trailing(map(reach, cotangent.shape[2:], stride), map(reach, shape[2:], dilation), x.shape, before)
    images = sk.swapaxes(x.reshape(x.shape[0], groups, -1, *x.shape[2:]), 0, 2).reshape(shape[1], -1, *x.shape[2:])
    window = {"stride": dilation, "dilation": stride, "before": before, "after": after}
    return sk.swapaxes(apply("nn.conv", images, sk.swapaxes(cotangent, 0, 1), groups=groups, **window), 0, 1)


def _trailing(outputs: Any, windows: Any, shape: Shape, before: Shape) -> Shape:
    """The padding after an input of this shape with which the last window just fits. Both reaches are given."""
    return tuple(
        a + b - 1 - length - first for a, b, length, first in zip(outputs, windows, shape[2:], before, strict=True)
    )


@transpose_rule("nn.conv")
def _conv(cotangent: Array, x: Any, w: Any, after: Shape, **window: Any) -> Any:
    if isinstance(x, Linear) and isinstance(w, Linear):
        return NotImplemented
    if 0 in x.shape:
        return None
    if isinstance(x, Linear):
        return x.add(_input_cotangent(cotangent, w, x.shape, **window))
    return w.add(_weight_cotangent(x, cotangent, w.shape, **window))


@transpose_rule("nn.conv_transpose")
def _conv_transpose(cotangent: Array, x: Any, w: Any, after: Shape, **window: Any) -> Any:
    if isinstance(x, Linear) and isinstance(w, Linear):
        return NotImplemented
    if 0 in x.shape:
        return None
    if isinstance(x, Linear):
        return x.add(apply("nn.conv", cotangent, w, after=after, **window))
    return w.add(_weight_cotangent(cotangent, x, w.shape, **window))


def _batched_conv(name: str, x: Array, w: Array, groups: int, **window: Any) -> Any:
    """Examples with weights of their own are more groups."""
    size, batch, channels, *lengths = x.shape
    if is_shared(w):
        y = apply(name, merged(x), w[0], groups=groups, **window)
        return y.reshape(size, batch, *y.shape[1:])
    if not size:
        return NotImplemented
    y = apply(
        name, sk.swapaxes(x, 0, 1).reshape(batch, size * channels, *lengths), merged(w), groups=size * groups, **window
    )
    return sk.swapaxes(y.reshape(batch, size, y.shape[1] // size, *y.shape[2:]), 0, 1)


for _name in "nn.conv", "nn.conv_transpose":
    bilinear(_name)
    batch_rule(_name)(partial(_batched_conv, _name))


@surrogate_rule("nn.attention")
def _by_blocks(q: Array, k: Array, v: Array, scale: Array, *masking: Array, is_causal: bool, **flags: Any) -> Array:
    """A backward pass computes each block's scores again, so it never holds more than those."""
    batch, heads, length, _ = q.shape
    size = max(min(_MOST_SCORES // (batch * heads * k.shape[2]), length // _LEAST_BLOCKS), _LEAST_QUERIES)
    blocks = length // size if length >= 2 * size else 0
    # The first half of causal queries sees only half of the keys.
    edges = [edge for edge, _ in groupby((0, blocks // 2 * size * is_causal, blocks * size, length))]
    positions, parts = iota(length).reshape(1, 1, -1, 1), []
    for start, stop in pairwise(edges):
        seen = slice(stop if is_causal else None)
        keys, values, masks = k[:, :, seen], v[:, :, seen], [mask[..., seen] for mask in masking[:1]]
        by_query = [x[:, :, start:stop] for x in (positions, q, *(mask for mask in masks if mask.shape[2] > 1))]
        shared = keys, values, scale, (*masks, *masking[1:])
        parts.append(_in_blocks(partial(_block, *shared, is_causal, flags), by_query, size))
    return sk.concat(parts, 2)


def _block(
    k: Array,
    v: Array,
    scale: Array,
    masking: Arrays,
    is_causal: bool,
    flags: Any,
    places: Array,
    q: Array,
    *mask: Array,
) -> Array:
    return attend(q, k, v, scale, (*mask, *masking[len(mask) :]), places[0, 0] if is_causal else None, **flags)


def _in_blocks(block: Callable[..., Array], by_query: Arrays, size: int) -> Any:
    """Fewer queries than make two whole blocks are one."""
    if by_query[0].shape[2] < 2 * size:
        return sk.checkpoint(block)(*by_query)
    stacks = [sk.moveaxis(x.reshape(*x.shape[:2], -1, size, x.shape[3]), 2, 0) for x in by_query]
    _, rows = sk.scan(lambda _, row: (None, block(*row)), None, stacks)
    return sk.moveaxis(rows, 0, 2).reshape(*rows.shape[1:3], -1, rows.shape[4])


@batch_rule("nn.attention")
def _batched_attention(q: Array, k: Array, v: Array, scale: Array, *masking: Array, **flags: Any) -> Any:
    if not all(map(is_shared, (scale, *masking[1:]))):
        return NotImplemented

    def joined(x: Array) -> Array:
        return x[0] if is_shared(x) and x.shape[1] == 1 else merged(sk.broadcast_to(x, (*q.shape[:2], *x.shape[2:])))

    operands = (
        merged(q),
        joined(k),
        joined(v),
        scale[0, ...],
        *map(joined, masking[:1]),
        *(x[0, ...] for x in masking[1:]),
    )
    return apply("nn.attention", *operands, **flags).reshape(*q.shape[:-1], v.shape[-1])
