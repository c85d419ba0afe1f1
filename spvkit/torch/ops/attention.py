"""`scaled_dot_product_attention`, which stays one op so that it reaches our composite."""

from __future__ import annotations

from typing import Any

import torch

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.torch.table import LIBRARY, rule, widened

_INPUTS = "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, bool is_causal, float? scale"
LIBRARY.define(f"attention({_INPUTS}) -> Tensor")
LIBRARY.define(f"attention_backward(Tensor grad_out, {_INPUTS}) -> (Tensor, Tensor, Tensor)")
LIBRARY.impl("attention", lambda q, k, v, *_: q.new_empty((*q.shape[:-1], v.shape[-1])), "Meta")
LIBRARY.impl("attention_backward", lambda grad, *rest: tuple(x.new_empty(x.shape) for x in rest[:3]), "Meta")


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _backward(ctx: Any, grad: torch.Tensor) -> Any:
    if torch.is_grad_enabled():
        raise RuntimeError("fused attention has no second derivative; use sdpa_kernel(SDPBackend.MATH)")
    return *torch.ops.spvkit.attention_backward(grad, *ctx.saved_tensors, *ctx.options), None, None, None


torch.library.register_autograd("spvkit::attention", _backward, setup_context=_save, lib=LIBRARY)


def choose(*arguments: Any, scale: float | None = None, enable_gqa: bool = False) -> Any:
    """Our op where it applies. PyTorch's written-out form takes the rest, and reports bad arguments."""
    q, k, v, mask, dropout, is_causal = arguments + (None, 0.0, False)[len(arguments) - 3 :]
    is_plain = not dropout and (mask is None or not (is_causal or mask.requires_grad))
    is_alike = q.ndim == k.ndim == v.ndim > 2 and q.dtype == k.dtype == v.dtype and k.shape[:-1] == v.shape[:-1]
    is_fused = torch.backends.cuda.flash_sdp_enabled() and not torch._C._are_functorch_transforms_active()
    is_alike = is_alike and q.numel() and v.numel() and q.shape[:-3] == k.shape[:-3]
    is_alike = is_alike and (q.shape[-3] == k.shape[-3] or (enable_gqa and q.shape[-3] % k.shape[-3] == 0))
    if is_fused and is_plain and is_alike:
        return torch.ops.spvkit.attention(q, k, v, mask, is_causal, scale)
    op, key = torch.ops.aten.scaled_dot_product_attention.default, torch._C.DispatchKey.CompositeImplicitAutograd
    return op._op_dk(key, *arguments, scale=scale, enable_gqa=enable_gqa)


@rule("spvkit::attention")
def _attention(query: Array, key: Array, value: Array, attn_mask: Any, is_causal: bool, scale: Any) -> Array:
    is_grouped = query.shape[-3] != key.shape[-3]
    return sk.nn.attention(query, key, value, attn_mask, 0.0, is_causal, scale, is_grouped)


@rule("spvkit::attention_backward _scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    grad_out: Array, query: Array, key: Array, value: Array, attn_mask: Any, is_causal: bool, scale: Any
) -> Any:
    _, pullback = sk.vjp(lambda q, k, v: _attention(q, k, v, attn_mask, is_causal, scale), query, key, value)
    return pullback(grad_out)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention_for_cpu(query: Array, key: Array, value: Array, attn_mask: Any, is_causal: bool, scale: Any) -> Any:
    """What a graph of CPU tensors has. Its second result is computed only if the graph uses it."""
    keys = sk.repeat(widened(key), query.shape[-3] // key.shape[-3], axis=-3)
    scores = widened(query) @ keys.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores if attn_mask is None else scores + attn_mask
    scores = sk.where(sk.tri(query.shape[-2], key.shape[-2], dtype=bool), scores, -sk.inf) if is_causal else scores
    return _attention(query, key, value, attn_mask, is_causal, scale), sk.special.logsumexp(scores, -1)
