"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, DTypeError, ShapeError
from spvkit.ir.lengths import is_one, is_zero
from spvkit.ir.opdef import require
from spvkit.ir.types import Shape, TensorType, tensor_type
from spvkit.nn.activations import greatest
from spvkit.nn.operands import real_result_type
from spvkit.tensor.shapes import broadcast_shapes
from spvkit.tensor.transform_ops import STOP_GRADIENT


@fused("query", "key", "value", "attn_mask")
def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """`softmax(query @ key.mT * scale + mask) @ value`, without storing many scores.

    `query`, `key` and `value` are (..., L, E), (..., S, E) and (..., S, F), and the leading axes broadcast. `attn_mask`
    broadcasts to (..., L, S): one of bool is true where a query may see a key, and one of floats is added. With
    `is_causal`, query i sees only the keys up to i, with or without a mask. A query that sees no key gives zeros.
    `scale` defaults to `1 / sqrt(E)`. With `enable_gqa`, each head of the key and the value, on axis -3, serves a group
    of the query's heads. `dropout_p` must be 0.
    """
    q, k, v = map(tracing.traced, (query, key, value))
    dtype, leading = real_result_type(q, k, v), _leading_axes(q, k, v, enable_gqa)
    (length, features), (count, outputs) = q.shape[-2:], v.shape[-2:]
    if dropout_p != 0:
        raise BadValueError("attention has no dropout: dropout_p must be 0")
    masks = [] if attn_mask is None else [_by_heads(_mask(attn_mask, (*leading, length, count), dtype), leading)]
    if is_zero(prod((*leading, length, count, outputs))):
        return sk.zeros((*leading, length, outputs), dtype=dtype)
    factor = tracing.wrap(tracing.tensor(max(features, 1) ** -0.5 if scale is None else scale, dtype.accumulator))
    fills = [sk.full((), -inf, factor.dtype) for mask in masks if mask.dtype.is_bool]
    inputs = (_by_heads(x, leading) for x in (sk.broadcast_to(q, (*leading, length, features)), k, v))
    result = _attention(
        *inputs, factor, *masks, *fills, is_causal=bool(is_causal), zeroes_masked_rows=True, score_type=factor.dtype
    )
    return sk.astype(result.reshape(*leading, length, outputs), dtype, copy=False)


scaled_dot_product_attention = attention


def _result(q: TensorType, k: TensorType, v: TensorType, scale: TensorType, *masking: Any, **flags: Any) -> TensorType:
    (batch, heads, length, features), (_, _, count, _) = q.shape, k.shape
    require(k.shape[3] == features and v.shape[2:3] == (count,) and len(v.shape) == 4, "has lengths that differ")
    require(
        all((is_one(x.shape[0]) or x.shape[0] == batch) and not heads % x.shape[1] for x in (k, v)),
        "cannot share these heads",
    )
    require(not is_zero(q.size * v.shape[3]) or not features, "needs queries")
    for mask in masking[:1]:
        scores = batch, heads, length, count
        require(all(is_one(n) or n == m for n, m in zip(mask.shape, scores, strict=True)), "cannot broadcast its mask")
    fills = [scale] * sum(mask.element.is_bool for mask in masking[:1])
    require(scale.element.is_float and not scale.shape and list(masking[1:]) == fills, "needs single floats")
    return tensor_type(scale.element, (*q.shape[:3], v.shape[3]))


@composite("nn.attention", _result)
def _attention(
    q: Array,
    k: Array,
    v: Array,
    scale: Array,
    *masking: Array,
    is_causal: bool,
    zeroes_masked_rows: bool,
    score_type: DType,
) -> Array:
    """Of arrays that are (batch, heads, positions, features), in the scale's type. Groups of heads may share k and v.

    `masking` is nothing, a mask to add, or a mask of bool and the score that stands where it is false. A query that
    sees no key gives NaN, as softmax does, or zeros. The scores are rounded to `score_type` after each step.
    """
    return attend(
        q, k, v, scale, masking, iota(q.shape[2])[:, None] if is_causal else None, zeroes_masked_rows, score_type
    )


def attend(
    q: Array,
    k: Array,
    v: Array,
    scale: Array,
    masking: Sequence[Array],
    last_keys: Array | None,
    zeroes_masked_rows: bool,
    score_type: DType,
) -> Array:
    """With all its scores at once. `last_keys` is a column with the last key that each query sees."""
    heads = q.shape[1]
    q, k, v = (sk.astype(x, scale.dtype, copy=False) for x in (q, k, v))
    k, v = (x if x.shape[1] in (1, heads) else sk.repeat(x, heads // x.shape[1], 1) for x in (k, v))

    def rounded(scores: Array) -> Array:
        return sk.astype(sk.astype(scores, score_type), scale.dtype)

    scores = rounded(rounded(q @ k.mT) * scale)
    if masking:
        scores = sk.where(masking[0], scores, masking[1]) if masking[1:] else rounded(scores + masking[0])
    if last_keys is not None:
        scores = sk.where(last_keys >= iota(k.shape[2]), scores, -inf)
    if not zeroes_masked_rows:
        return sk.nn.softmax(scores) @ v
    peak = tracing.wrap(tracing.apply(STOP_GRADIENT, tracing.tensor(greatest(scores, -1))))
    powers = sk.exp(scores - sk.where(peak == -inf, 0, peak))
    total = sk.sum(powers, -1, keepdims=True)
    return powers / sk.where(total == 0, 1, total) @ v


def _leading_axes(q: Array, k: Array, v: Array, shares_heads: bool) -> Shape:
    shapes = f"the query {q.shape}, the key {k.shape} and the value {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(f"attention takes (..., L, E), (..., S, E) and (..., S, F), not {shapes}")
    others = [k.shape[:-2], v.shape[:-2]]
    if shares_heads:
        if min(q.ndim, k.ndim, v.ndim) < 3 or any(not other[-1] or q.shape[-3] % other[-1] for other in others):
            raise ShapeError(f"with enable_gqa, the heads of the key and value must divide the query's: {shapes}")
        others = [(*other[:-1], 1) for other in others]
    try:
        return broadcast_shapes([q.shape[:-2], *others])
    except ShapeError:
        hint = "" if shares_heads else "; for grouped heads, pass enable_gqa=True"
        raise ShapeError(f"the leading axes of {shapes} cannot be broadcast together{hint}") from None


def _mask(given: Any, scores: Shape, dtype: Any) -> Array:
    mask = tracing.traced(given)
    if not (mask.dtype.is_bool or mask.dtype.is_float):
        raise DTypeError(f"attn_mask must be of bool or of floats, not {mask.dtype}")
    if mask.ndim > len(scores) or any(
        not is_one(n) and n != m for n, m in zip(mask.shape[::-1], scores[::-1], strict=False)
    ):
        raise ShapeError(f"an attn_mask of shape {mask.shape} cannot be broadcast to the scores, which are {scores}")
    # A broadcast view is cut back to what it repeats, so that it is never stored in full.
    mask = mask.viewed(mask.layout.without_repeats())
    return mask if mask.dtype.is_bool or mask.dtype.bits <= 32 else sk.astype(mask, dtype.accumulator, copy=False)


def _by_heads(x: Array, leading: Shape) -> Array:
    """With four axes, of which the first is the whole batch or has length 1."""
    x = x[(None,) * (max(len(leading), 2) + 2 - x.ndim)]
    if not is_one(prod(x.shape[:-3])):
        x = sk.broadcast_to(x, (*leading[:-1], *x.shape[-3:]))
    return x.reshape(prod(x.shape[:-3]), *x.shape[-3:])
