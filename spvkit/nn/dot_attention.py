"""Scaled dot-product attention."""

from __future__ import annotations

from math import prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.base.errors import BadValueError, DTypeError, ShapeError
from spvkit.base.target import Target
from spvkit.kernels.schedules.clusters import Cluster
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.nn.matrix_attention import attend_by_matrices, tiling_for
from spvkit.nn.online_softmax import attend
from spvkit.nn.operands import real_result_type
from spvkit.tensor.layout import Shape
from spvkit.tensor.shapes import broadcast_shapes

_LEAST_FOR_TILES = 1 << 22
_MAX_TURNS = 60_000
"""Of an invocation's loops in one launch: some drivers cut them short at 65,535."""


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
    """`softmax(query @ key.mT * scale + mask) @ value`, without storing the scores.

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
    mask = 0 if attn_mask is None else _by_heads(_mask(attn_mask, (*leading, length, count), dtype), leading)
    if not prod((*leading, length, count, outputs)):
        return sk.zeros((*leading, length, outputs), dtype=dtype)
    factor: Any = max(features, 1) ** -0.5 if scale is None else scale
    if dtype.bits == 64:
        factor = tracing.wrap(tracing.tensor(factor, dtype))
    # A large tile reuses its loads, but is much code: too much for little work, or with functions of 64 bits.
    is_large = dtype.bits < 64 and prod((*leading, length, count, features + outputs)) >= _LEAST_FOR_TILES
    target = tracing.current().target
    height, width = _tile(target, length) if is_large else (1, 4 if dtype.bits < 64 else 1)
    device = target and heuristics_for(target)
    sharing = device.cluster if is_large and device and not device.has_uniform_loads else Cluster()
    step = max(_MAX_TURNS // (features + outputs + 3), 1) * width
    rows = prod(leading[:-1]), prod(leading[-1:]), length
    out = sk.empty((*rows, outputs), dtype=dtype.accumulator)
    if tiling := tiling_for((q.dtype, k.dtype, v.dtype), features, outputs):
        inputs = *(_by_heads(x, leading) for x in (q, k, v)), out, mask
        attend_by_matrices(inputs, factor, tiling, attn_mask is not None, bool(is_causal))
        return sk.astype(out.reshape(*leading, length, outputs), dtype, copy=False)
    state = sk.empty((*rows, 2), dtype=dtype.accumulator) if count > step else 0
    arrays = *(_by_heads(x, leading) for x in (q, k, v)), out, mask, state
    options = attn_mask is not None, count > step, bool(is_causal)
    threads = -(-length // height), rows[1], rows[0]
    for first in range(0, min(count, length) if is_causal else count, step):
        attend(*arrays, factor, first, min(first + step, count), (height, width, *sharing), options, threads=threads)
    return sk.astype(out.reshape(*leading, length, outputs), dtype, copy=False)


scaled_dot_product_attention = attention


def _tile(target: Target | None, length: int) -> tuple[int, int]:
    """The queries and keys of an invocation. On a GPU each of their scores takes about four registers."""
    if target is None or target.kind == "software":
        return 4 if length >= 16 else 1, 16
    height = min(max(target.registers // 32, 1), 4) if length >= 16 else 1
    return height, 8 if target.registers >= 128 else 4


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
    if mask.ndim > len(scores) or any(n not in (1, m) for n, m in zip(mask.shape[::-1], scores[::-1], strict=False)):
        raise ShapeError(f"an attn_mask of shape {mask.shape} cannot be broadcast to the scores, which are {scores}")
    # A broadcast view is cut back to what it repeats, so that it is never stored in full.
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.layout.strides)]
    return mask if mask.dtype.is_bool or mask.dtype.bits <= 32 else sk.astype(mask, dtype.accumulator, copy=False)


def _by_heads(x: Array, leading: Shape) -> Array:
    """With four axes, of which the first is the whole batch or has length 1."""
    x = x[(None,) * (max(len(leading), 2) + 2 - x.ndim)]
    if prod(x.shape[:-3]) != 1:
        x = sk.broadcast_to(x, (*leading[:-1], *x.shape[-3:]))
    return x.reshape(prod(x.shape[:-3]), *x.shape[-3:])
