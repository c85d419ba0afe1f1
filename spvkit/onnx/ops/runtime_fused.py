"""Ops of onnxruntime's own domain, into which its optimizers fuse a layer and what follows it."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.onnx.ops.convolution import channels_first, conv, geometry, max_pool
from spvkit.onnx.ops.elementwise import ACTIVATIONS
from spvkit.onnx.ops.indexing import rows
from spvkit.onnx.ops.normalization import layer_normalization, rms_normalization
from spvkit.onnx.ops.quantized import dequantize
from spvkit.onnx.ops.reductions import gemm
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import Value, converted, positions, widened


def _activation(name: str) -> Any:
    return chosen(ACTIVATIONS, name.lower(), "the activation") if name else lambda x: x


@op("com.microsoft.FusedConv", forwards_to=[conv, geometry])
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    y = conv(x, w, bias, **attributes)
    function = _activation(activation)
    named = dict(zip(list(inspect.signature(function).parameters)[1:], activation_params, strict=False))
    return function(y if residual is None else y + residual, **named)


@op("com.microsoft.FusedGemm", forwards_to=[gemm])
def fused_gemm(
    *operands: Array,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    function = _activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    taken = {key: given[key] for key in inspect.signature(function).parameters if given.get(key) is not None}
    return function(gemm(*operands, **attributes)[0], **taken)


@op("com.microsoft.NhwcConv", forwards_to=[conv, geometry])
def conv_channels_last(x: Array, w: Array, bias: Array | None = None, **attributes: Any) -> Value:
    return channels_first(lambda x: conv(x, sk.moveaxis(w, -1, 1), bias, **attributes), True)(x)


@op("com.microsoft.NhwcMaxPool", forwards_to=[max_pool, geometry])
def max_pool_channels_last(x: Array, **attributes: Any) -> Value:
    return channels_first(lambda x: max_pool(x, outputs=1, **attributes)[0], True)(x)


@op("com.microsoft.BiasGelu")
def bias_gelu(x: Array, bias: Array) -> Array:
    return sk.nn.gelu(x + bias)


@op("com.microsoft.FastGelu")
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return sk.nn.gelu(x if bias is None else x + bias, approximate="tanh")


@op("com.microsoft.QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return x * sk.nn.sigmoid(x * alpha)


@op("com.microsoft.GemmFastGelu")
def gemm_fast_gelu(x: Array, w: Array, bias: Array | None = None) -> Array:
    return fast_gelu(x @ w, bias)


@op("com.microsoft.BiasSplitGelu")
def bias_split_gelu(x: Array, bias: Array) -> Array:
    values, gates = sk.split(x + bias, 2, axis=-1)
    return values * sk.nn.gelu(gates)


op("com.microsoft.BiasAdd")(lambda x, bias, skip: x + bias + skip)
op("com.microsoft.GatedAdd")(lambda x, y, gate: x + y * gate)


@op("com.microsoft.LinearAttentionGate")
def linear_attention_gate(a: Array, bias: Array, scale: Array, b: Array | None = None) -> list[Value]:
    return [converted(scale * sk.logaddexp(a + bias, 0.0), a.dtype), None if b is None else sk.nn.sigmoid(b)]


@op("com.microsoft.GatedRMSNorm", activation=("silu", "swish", "sigmoid"))
def gated_rms_norm(x: Array, scale: Array, gate: Array, *, activation: str = "silu", epsilon: float = 1e-5) -> Value:
    y = sk.nn.rms_norm(widened(x).reshape(-1, len(scale)), None, scale, epsilon).reshape(x.shape)
    return converted(y * (sk.nn.sigmoid if activation == "sigmoid" else sk.nn.silu)(widened(gate)), x.dtype)


@op("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = x + skip if bias is None else x + skip + bias
    return [*layer_normalization(total, scale, shift, epsilon=epsilon), total]


@op("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    """The second and third outputs are for training, and onnxruntime leaves them unset."""
    total = x + skip if bias is None else x + skip + bias
    return [rms_normalization(total, scale, epsilon=epsilon), None, None, total]


@op("com.microsoft.GroupNorm")
def group_norm(
    x: Array, scale: Array, shift: Array, *, activation: int, groups: int, channels_last: int = 1, epsilon: float = 1e-5
) -> Value:
    y = channels_first(lambda x: sk.nn.group_norm(widened(x), groups, scale, shift, epsilon), channels_last)(x)
    return converted(sk.nn.silu(y) if activation else y, x.dtype)


@op("com.microsoft.SkipGroupNorm", forwards_to=[group_norm], channels_last=(1,))
def skip_group_norm(
    x: Array, scale: Array, shift: Array, skip: Array, bias: Array | None = None, **attributes: Any
) -> list[Value]:
    total = x + (skip[:, None, None] if skip.ndim == 2 else skip)
    total = total if bias is None else total + bias
    return [group_norm(total, scale, shift, **attributes), total]


@op("com.microsoft.EmbedLayerNormalization", mask_index_type=(0, 1))
def embed_layer_normalization(
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    places: Array,
    segments: Array | None,
    scale: Array,
    shift: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    """The second output counts each sequence's tokens."""
    total = rows(words, ids) + rows(places, positions(ids.shape[1], 1, 2) if position_ids is None else position_ids)
    if segment_ids is not None and segments is not None:
        total = total + rows(segments, segment_ids)
    lengths = sk.zeros(ids.shape[0], sk.int32) if mask is None else sk.sum(mask == 1, 1, dtype=sk.int32)
    return [layer_normalization(total, scale, shift, epsilon=epsilon)[0], lengths, total]


@op("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Array, segment_ids: Array | None, *rest: Array, epsilon: float = 1e-12
) -> list[Value]:
    """Five tensors, the mask, and then the tensors' scales and their zero points."""
    triples = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    words, places, segments, scale, shift = (None if x is None else dequantize(x, *more) for x, *more in triples)
    operands: Any = ids, segment_ids, words, places, segments, scale, shift, rest[5]
    return embed_layer_normalization(*operands, epsilon=epsilon)
