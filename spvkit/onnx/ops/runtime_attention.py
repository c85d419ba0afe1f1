"""onnxruntime's attention ops, which its optimizers and its model builder write.

Queries, keys and values come as (batch, tokens, hidden), and are split into (batch, heads, tokens, features), which is
also the layout of a cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from math import inf
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ir.lengths import is_zero, may_be_empty
from spvkit.onnx.ops.indexing import rows, sequence_lengths
from spvkit.onnx.ops.normalization import rms_normalization
from spvkit.onnx.ops.runtime_quantized import matmul_integer_to_float
from spvkit.onnx.registry import op
from spvkit.onnx.values import Count, Value, along, converted, positions, widened

_FILTER = -10000.0
"""What is added to a masked score, unless the node says otherwise."""


def _split(x: Array, heads: int) -> Array:
    return sk.swapaxes(x.reshape(*x.shape[:2], heads, x.shape[2] // heads), 1, 2)


def _joined(x: Array) -> Array:
    return sk.swapaxes(x, 1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def _cut(x: Array, sizes: Sequence[int]) -> list[Array]:
    return list(sk.split(x, list(accumulate(sizes[:-1])), axis=-1))


def _forbidding(is_seen: Array, penalty: float = -inf) -> Array:
    return sk.where(is_seen, sk.zeros((), sk.float32), penalty)


def _attended(
    q: Array, k: Array, v: Array, biases: Sequence[Array | None], scale: float, softcap: float = 0, sinks: Any = None
) -> list[Array]:
    """The result, the scores and their softmax. A sink is one more score for each head, of a key with no value."""
    given = [widened(bias) for bias in biases if bias is not None]
    bias, keys = reduce(sk.add, given) if given else None, k.shape[2]
    if sinks is not None:
        k, v = (sk.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0)]) for x in (k, v))
        padded = 0 if bias is None else sk.pad(bias, [(0, 0), (0, 0), (0, 0), (0, 1)])
        bias = sk.where(positions(keys + 1, 3, 4) < keys, padded, along(widened(sinks), 1, 4))
    scale = scale or q.shape[3] ** -0.5

    def for_each_head(x: Array) -> Array:
        return sk.repeat(widened(x), q.shape[1] // x.shape[1], 1)

    # These cost nothing unless they are used.
    scores = widened(q) @ for_each_head(k).mT * scale
    scores = softcap * sk.tanh(scores / softcap) if softcap else scores
    scores = scores if bias is None else scores + bias
    weights = sk.nn.softmax(scores)
    y = weights @ for_each_head(v) if softcap else sk.nn.attention(q, k, v, bias, scale=scale, enable_gqa=True)
    return [converted(x, q.dtype) for x in (_joined(y), scores[..., :keys], weights[..., :keys])]


def _padding(mask: Array | None, scores: tuple[int, int, int], penalty: float) -> Array | None:
    """For scores that are (batch, queries, keys). A vector has each sequence's end, and maybe then its start."""
    if mask is None:
        return None
    (batch, queries, keys), key = scores, positions(scores[2], 3, 4)
    if mask.ndim == 1:
        if mask.shape[0] not in (batch, 2 * batch, 3 * batch + 2):
            raise ShapeError(f"a mask of {mask.shape[0]} numbers does not fit a batch of {batch}")
        is_seen = key < along(mask[:batch], 0, 4)
        return _forbidding(
            is_seen & (key >= along(mask[batch:], 0, 4)) if mask.shape[0] == 2 * batch else is_seen, penalty
        )
    mask = (
        mask[:, :, keys - queries : keys, :keys]
        if mask.ndim == 4
        else mask.reshape(mask.shape[0], 1, -1, mask.shape[-1])
    )
    return _forbidding(mask > 0, penalty)


def _causal(queries: int, keys: int, start: int) -> Array:
    return _forbidding(positions(keys, 3, 4) <= positions(queries, 2, 4) + start, float(sk.finfo(sk.float32).min))


def _extended(past: Array | None, new: Array, start: int | None) -> Array:
    """With a `start`, the cache has room to spare, and keeps its length."""
    if past is None:
        return new
    if start is None:
        return sk.concat([past, new], axis=2)
    if not 0 <= start <= past.shape[2] - new.shape[2]:
        raise BadValueError(f"a cache of {past.shape[2]} tokens has no room for {new.shape[2]} after {start}")
    return sk.concat([past[:, :, :start], new, past[:, :, start + new.shape[2] :]], axis=2)


@op("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    score_bias: Array | None = None,
    past_keys: Array | None = None,
    past_values: Array | None = None,
    past_length: int | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Array]:
    """Operands may be packed along a fourth axis. Keys and values that are split already have their bias."""
    parts = [x for x in (q, k, v) if x is not None]
    if (packed := parts[-1]).ndim == 5:
        parts[-1:] = [part.reshape(*packed.shape[:2], -1) for part in sk.unstack(packed, axis=3)]
    if bias is not None:
        width = parts[0].shape[2]
        biases = _cut(bias, [width, width, len(bias) - 2 * width])
        parts = [x + own if x.ndim == 3 else x for x, own in zip(parts, biases, strict=True)]
    q, k, v = (_split(x, num_heads) if x.ndim == 3 else x for x in parts)
    start = 0 if past_keys is None else past_keys.shape[2] if past_length is None else past_length
    queries, total = q.shape[2], start + k.shape[2]
    k, v = _extended(past_keys, k, past_length), _extended(past_values, v, past_length)
    causal = _causal(queries, total, start) if unidirectional and queries > 1 else None
    masks = _padding(mask, (q.shape[0], queries, total), mask_filter_value), score_bias, causal
    y, scores, _ = _attended(q, k[:, :, :total], v[:, :, :total], masks, scale)
    return [y, k, v, scores]


def _self_attention(
    mixed: Array,
    mask: Array | None,
    past: Array | None,
    score_bias: Array | None = None,
    past_length: int | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    past_present_share_buffer: int = 0,
    outputs: int,
    **attributes: Any,
) -> list[Array]:
    q, k, v = _cut(mixed, qkv_hidden_sizes or [mixed.shape[2] // 3] * 3)
    past_k, past_v = (None, None) if past is None else (past[0], past[1])
    length = past_length if past_present_share_buffer else None
    y, keys, values, _ = multi_head_attention(q, k, v, None, mask, score_bias, past_k, past_v, length, **attributes)
    return [y, sk.stack([keys, values])] if outputs > 1 else [y]


_SELF_ATTENTION: Any = {"forwards_to": [_self_attention, multi_head_attention], "do_rotary": (0,)}


@op("com.microsoft.Attention", **_SELF_ATTENTION)
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    score_bias: Array | None = None,
    past_length: int | None = None,
    *,
    outputs: int,
    **attributes: Any,
) -> list[Array]:
    mixed = x @ weights if bias is None else x @ weights + bias
    return _self_attention(mixed, mask, past, score_bias, past_length, outputs=outputs, **attributes)


@op("com.microsoft.QAttention", **_SELF_ATTENTION)
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Array | None = None,
    *,
    outputs: int,
    **attributes: Any,
) -> list[Array]:
    mixed = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(mixed, mask, past, outputs=outputs, **attributes)


def _rotated(x: Array, cos: Array, sin: Array, is_interleaved: int) -> Value:
    """Turns the first pairs of features by angles that are (batch, tokens, pairs)."""
    pairs, wide = cos.shape[-1], widened(x)
    turned, axis = wide[..., : 2 * pairs], -1 if is_interleaved else -2
    real, imaginary = sk.unstack(
        turned.reshape(*x.shape[:3], *((pairs, 2) if is_interleaved else (2, pairs))), axis=axis
    )
    cos, sin = cos[:, None], sin[:, None]
    turned = sk.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], axis=axis).reshape(turned.shape)
    return converted(sk.concat([turned, wide[..., 2 * pairs :]], axis=3), x.dtype)


def _rotated_heads(
    x: Array, cos: Array, sin: Array, *, interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0
) -> Value:
    if rotary_embedding_dim:
        cos, sin = (table[..., : rotary_embedding_dim // 2] for table in (cos, sin))
    if x.ndim == 4:
        return _rotated(x, cos, sin, interleaved)
    heads = num_heads if num_heads and rotary_embedding_dim else x.shape[2] // (2 * cos.shape[-1])
    return _joined(_rotated(_split(x, heads), cos, sin, interleaved))


_ROTARY: Any = {"forwards_to": [_rotated_heads], "is_packed_batching": (0, 1)}


@op("com.microsoft.RotaryEmbedding", **_ROTARY)
def rotary_embedding(x: Array, ids: Array, cos: Array, sin: Array, *, scale: float = 1, **layout: int) -> Value:
    """One position alone is the first token's. onnxruntime ignores the scale."""
    ids = ids if ids.ndim == 2 else ids.reshape(()) + positions(x.shape[-2], 1, 2)
    return _rotated_heads(x, rows(cos, ids), rows(sin, ids), **layout)


@op("com.microsoft.MRotaryEmbedding", **_ROTARY)
def multimodal_rotary_embedding(
    x: Array,
    ids: Array,
    cos: Array,
    sin: Array,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    scale: float = 1,
    **layout: int,
) -> Value:
    """Each pair turns by one of three positions: in time, height or width. They take runs of pairs, or take turns."""
    pair, (time, height, width) = positions(cos.shape[1], 2, 3), mrope_section
    if mrope_layout:
        is_height, is_width = (pair % 3 == 1) & (pair < 3 * height), (pair % 3 == 2) & (pair < 3 * width)
    else:
        is_height, is_width = pair >= time, pair >= time + height
    angles = [rows(table, ids) * scale for table in (cos, sin)]
    cos, sin = (sk.where(is_width, w, sk.where(is_height, h, t)) for t, h, w in angles)
    return _rotated_heads(x, cos, sin, **layout)


def _tokens(past: Array | None, evicted: Array, new: Array, start: Array, places: Array) -> Array:
    """Each sequence has the tokens of `past` from `evicted` on, the new ones from `start` on, and then zeros."""
    shape = *new.shape[:2], places.shape[2], new.shape[3]
    (batch, head, _, feature), found = open_grid(shape), sk.zeros(shape, new.dtype)
    for part, first, end in (new, start, start + new.shape[2]), (past, evicted, start):
        if part is not None and not is_zero(part.size):
            # A gather needs a token to read, even if none of it is kept.
            part = sk.pad(part, {2: (0, 1)}) if may_be_empty(part.shape[2:3]) else part
            own = gather(part, batch, head, sk.clip(places - first, 0, part.shape[2] - 1), feature)
            found = sk.where(places < end, own, found)
    return found


def _evicted(lengths: Array, room: int, window: int) -> Array:
    """A full cache drops all the tokens that the next one's window does not reach."""
    if not 0 < window <= room:
        raise BadValueError(f"a sliding cache of {room} tokens cannot hold a window of {window}")
    step = room - window + 1
    return (sk.maximum(lengths - room, 0) + step - 1) // step * step


@op("com.microsoft.GroupQueryAttention", k_quant_type=("NONE",), v_quant_type=("NONE",), kv_cache_bit_width=(0,))
def group_query_attention(
    q: Array,
    k: Array | None,
    v: Array | None,
    past_keys: Array | None,
    past_values: Array | None,
    last: Array,
    total: Count,
    cos: Array | None = None,
    sin: Array | None = None,
    position_ids: Array | None = None,
    score_bias: Array | None = None,
    sinks: Array | None = None,
    key_scale: Array | None = None,
    value_scale: Array | None = None,
    q_norm: Array | None = None,
    k_norm: Array | None = None,
    counts: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
) -> list[Array]:
    """`last` is where each sequence's last token is, and `total` the greatest length. Padding is on the right."""
    if k is None or v is None:
        features = q.shape[2] // (num_heads + 2 * kv_num_heads)
        q, k, v = _cut(q, [heads * features for heads in (num_heads, kv_num_heads, kv_num_heads)])
    q, k, v = _split(q, num_heads), _split(k, kv_num_heads), _split(v, kv_num_heads)
    queries, room = q.shape[2], 0 if past_keys is None else past_keys.shape[2]
    lengths = along(sequence_lengths(last + 1, total if sliding_window_cache else min(total, room + k.shape[2])), 0, 4)
    # Only a first prompt is padded, unless `counts` tells how many of its tokens are real.
    start = sk.maximum(lengths - (queries if counts is None else along(counts, 0, 4)), 0)
    place = start + positions(queries, 2, 4)
    if q_norm is not None and k_norm is not None:
        q = rms_normalization(q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = rms_normalization(k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise BadValueError("do_rotary needs the tables of cosines and sines")
        ids = sk.where(place < lengths, place, 1)[:, 0, :, 0] if position_ids is None else position_ids
        angles = rows(cos, ids), rows(sin, ids)
        q, k = (_rotated(x, *angles, rotary_interleaved) if x.size else x for x in (q, k))
    # With no new keys, the cache is another layer's, and is whole already.
    kept = start if k.size else lengths
    if sliding_window_cache:
        before, after = (_evicted(length, room, local_window_size) for length in (kept, lengths))
        key, cached = before + positions(min(total, room + queries), 2, 4), after + positions(room, 2, 4)
    else:
        before, key, cached = sk.zeros((), sk.int32), positions(total, 2, 4), positions(max(total, room), 2, 4)
    pairs = (past_keys, k), (past_values, v)
    present = [_tokens(past, before, new, kept, cached) for past, new in pairs]
    if sliding_window_cache:
        k, v = (_tokens(past, before, new, kept, key) for past, new in pairs)
    else:
        k, v = (x[:, :, :total] for x in present)
    is_seen = (key.mT < lengths) & (key.mT <= place) if causal else key.mT < lengths
    if local_window_size >= 0:
        is_seen = is_seen & (key.mT > sk.minimum(place, lengths - 1) - local_window_size)
    if score_bias is not None:
        score_bias = sk.take_along_axis(score_bias, sk.minimum(key.mT, total - 1), 3)
    sinks = sk.zeros(1, q.dtype) if sinks is None and smooth_softmax == 1 else sinks
    y, scores, weights = _attended(q, k, v, (_forbidding(is_seen), score_bias), scale, softcap, sinks)
    return [y, *present, weights if qk_output == 2 else scores]
