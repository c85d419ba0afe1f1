"""onnxruntime's mixture of experts: each token goes through the k small networks that its router scores highest."""

from __future__ import annotations

from math import inf
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.onnx.ops.indexing import take
from spvkit.onnx.ops.runtime_quantized import unpacked
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import Value, converted, positions, widened

_ACTIVATIONS: dict[str, Any] = {
    "relu": lambda x: sk.nn.relu(x),
    "gelu": lambda x: sk.nn.gelu(x, approximate="tanh"),
    "silu": lambda x: sk.nn.silu(x),
    "identity": lambda x: x,
}
_CHOICES: Any = {
    "activation_type": (*_ACTIVATIONS, "swiglu"),
    "swiglu_limit_after_activation": (0,),
    "use_sparse_mixer": (0,),
}


@op("com.microsoft.MoE", **_CHOICES)
def mixture(
    x: Array,
    scores: Array,
    up: Array,
    up_bias: Array | None,
    down: Array,
    down_bias: Array | None = None,
    gated: Array | None = None,
    gated_bias: Array | None = None,
    *,
    k: int = 1,
    activation_type: str = "relu",
    activation_alpha: float = 1,
    activation_beta: float = 0,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = inf,
) -> Value:
    """A few tokens read only their own experts' weights. Many go through every expert, and keep what they chose."""
    tokens, experts = widened(x).reshape(-1, x.shape[-1]), scores.shape[1]
    best, picks = sk.topk(widened(scores), k)
    shares = sk.nn.softmax(best) if normalize_routing_weights else sk.take_along_axis(sk.nn.softmax(scores), picks, 1)
    is_sparse = picks.size < experts

    def linear(h: Array, weights: Array, bias: Array | None) -> Value:
        own = (lambda table: take(table, picks.reshape(-1), 0)) if is_sparse else lambda table: table
        y = h @ widened(own(weights)).mT
        return y if bias is None else y + own(bias)[:, None]

    given = sk.repeat(tokens, k, 0)[:, None] if is_sparse else tokens
    hidden = linear(given, up, up_bias)
    second = None if gated is None else linear(given, gated, gated_bias)
    if activation_type == "swiglu":
        if second is None:
            hidden, second = sk.split(hidden, 2, -1) if swiglu_fusion == 2 else (hidden[..., ::2], hidden[..., 1::2])
        gate, second = sk.minimum(hidden, swiglu_limit), sk.clip(second, -swiglu_limit, swiglu_limit) + activation_beta
        hidden = gate * sk.nn.sigmoid(gate * activation_alpha)
    else:
        hidden = chosen(_ACTIVATIONS, activation_type, "the activation")(hidden)
    y = linear(hidden if second is None else hidden * second, down, down_bias)
    y = y.reshape(*picks.shape, y.shape[-1]) if is_sparse else y[picks, positions(picks.shape[0], 0, 2)]
    return converted(sk.sum(y * shares[..., None], 1).reshape(x.shape), x.dtype)


@op("com.microsoft.QMoE", forwards_to=[mixture], quant_type=("int",), weights_prepacked=(-1, 0), **_CHOICES)
def quantized_mixture(
    x: Array,
    scores: Array,
    *layers: Array,
    expert_weight_bits: int = 4,
    block_size: int = 0,
    accuracy_level: int = 0,
    **attributes: Any,
) -> Value:
    """Each of three layers has weights, scales and a bias. Their zero points come last."""
    given: list[Any] = [*layers, *[None] * (12 - len(layers))]
    bits, operands = expert_weight_bits, list[Any]()
    for weights, scales, bias, zeros in zip(given[0:9:3], given[1:9:3], given[2:9:3], given[9:], strict=True):
        if weights is not None:
            rows, length = weights.shape[:2], weights.shape[2] * 8 // bits
            lines = scales.shape[:-1], scales.shape[-1]
            zero = 1 << bits - 1 if zeros is None else unpacked(zeros, bits, *lines).reshape(*rows, -1, 1)
            scale = widened(scales).reshape(*rows, -1, 1)
            steps = unpacked(weights, bits, rows, length).reshape(*scale.shape[:3], -1)
            operands += [((steps - zero) * scale).reshape(*rows, length), bias]
    return mixture(x, scores, *operands, **attributes)
