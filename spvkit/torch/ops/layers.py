"""Whole layers that PyTorch fuses on accelerators and has no decomposition for, written in its own functions."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional

from spvkit.torch.table import MissingOpError, decomposition


@decomposition("_native_multi_head_attention")
def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    embed_dim: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    proj_weight: Any,
    proj_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """A mask of type 1 is for each sequence's keys."""
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    if mask is not None:
        mask = mask if mask.is_floating_point() else torch.where(mask, -math.inf, 0)
        mask = (mask[:, None, None] if mask_type == 1 else mask).to(q.dtype)
    if need_weights:
        scores = q @ k.mT * q.shape[-1] ** -0.5
        weights = (scores if mask is None else scores + mask).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        mixed, weights = torch.ops.spvkit.attention(q, k, v, mask, False, None), None
    return functional.linear(mixed.transpose(1, 2).flatten(2), proj_weight, proj_bias), weights


@decomposition("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Any, embed_dim: int, heads: int, *rest: Any) -> Any:
    projections, (use_gelu, norm_first, eps), norms, feed = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        return torch._native_multi_head_attention(
            x, x, x, embed_dim, heads, *projections, mask, False, True, mask_type
        )[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *feed[:2])), *feed[2:])

    for layer, affine in ((attend, norms[:2]), (feed_forward, norms[2:])):
        options = (embed_dim,), *affine, eps
        x = (
            x + layer(functional.layer_norm(x, *options))
            if norm_first
            else functional.layer_norm(x + layer(x), *options)
        )
    return x


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


@decomposition("_thnn_fused_lstm_cell")
def _lstm_cell(input_gates: Any, hidden_gates: Any, cx: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    """The last result is for the backward pass."""
    i, f, g, o = (_biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cy = f * cx + i * g
    return o * cy.tanh(), cy, torch.cat([i, f, g, o], 1)


@decomposition("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(grad_hy: Any, grad_cy: Any, cx: Any, cy: Any, workspace: Any, has_bias: bool) -> Any:
    grad_hy, grad_cy = (torch.zeros_like(cx) if grad is None else grad for grad in (grad_hy, grad_cy))
    (i, f, g, o), squashed = workspace.chunk(4, 1), cy.tanh()
    grad_c = grad_cy + grad_hy * o * (1 - squashed**2)
    parts = (
        grad_c * g * i * (1 - i),
        grad_c * cx * f * (1 - f),
        grad_c * i * (1 - g**2),
        grad_hy * squashed * o * (1 - o),
    )
    grad_gates = torch.cat(parts, 1)
    return grad_gates, grad_c * f, grad_gates.sum(0) if has_bias else None


@decomposition("_thnn_fused_gru_cell")
def _gru_cell(input_gates: Any, hidden_gates: Any, hx: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    given, hidden = _biased(input_gates, input_bias).chunk(3, 1), _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset, update = (given[0] + hidden[0]).sigmoid(), (given[1] + hidden[1]).sigmoid()
    new = (given[2] + reset * hidden[2]).tanh()
    return new + update * (hx - new), torch.cat([reset, update, new, hx, hidden[2]], 1)


@decomposition("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(grad: Any, workspace: Any, has_bias: bool) -> Any:
    reset, update, new, hx, hidden = workspace.chunk(5, 1)
    grad_new = grad * (1 - update) * (1 - new**2)
    shared = grad_new * hidden * reset * (1 - reset), grad * (hx - new) * update * (1 - update)
    gates = torch.cat([*shared, grad_new], 1), torch.cat([*shared, grad_new * reset], 1)
    return *gates, grad * update, *(each.sum(0) if has_bias else None for each in gates)


@decomposition("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    weight: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """With each index's bag, each bag's size, and for the maximum, the row that gave each element."""
    count, indices = offsets.shape[0] - include_last_offset, indices.long()
    is_in_order = (offsets[:-1] <= offsets[1:]).all() & (offsets <= indices.shape[0]).all()
    torch._assert_async(is_in_order, "offsets must not decrease, or be greater than the input's length")
    bags = torch.searchsorted(offsets.long(), torch.arange(indices.shape[0], device=indices.device), right=True) - 1
    # What belongs to no bag goes to one more, which is dropped.
    targets = torch.where(indices == padding_idx, count, bags)
    rows = weight.index_select(0, indices)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    sizes = indices.new_zeros(count + 1).index_add(0, targets, torch.ones_like(indices))[:count]
    spread, zeros = targets[:, None].expand(rows.shape), rows.new_zeros(count + 1, rows.shape[1])
    result = zeros.scatter_reduce(0, spread, rows, ("sum", "mean", "amax")[mode], include_self=False)
    winners = torch.where(rows == result[targets], indices[:, None], -1)
    chosen = zeros.long().scatter_reduce(0, spread, winners, "amax")[:count] if mode == 2 else sizes.clone()
    return result[:count].clone(), bags.to(offsets.dtype), sizes.to(offsets.dtype), chosen.to(offsets.dtype)


@decomposition("_embedding_bag_backward")
def _embedding_bag_backward(
    grad: Any,
    indices: Any,
    offsets: Any,
    bags: Any,
    sizes: Any,
    chosen: Any,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Any,
    padding_idx: int = -1,
) -> Any:
    if sparse or scale_grad_by_freq:
        raise MissingOpError("aten._embedding_bag_backward", " with sparse or scale_grad_by_freq")
    zeros = grad.new_zeros(num_weights, grad.shape[1])
    if mode == 2:
        return zeros.scatter_add(0, chosen.long(), torch.where(sizes[:, None] > 0, grad, 0))
    rows = functional.pad(grad / sizes.clamp(min=1)[:, None] if mode == 1 else grad, (0, 0, 0, 1))[bags]
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    return zeros.index_add(0, indices, torch.where((indices == padding_idx)[:, None], 0, rows))


@decomposition("_embedding_bag_per_sample_weights_backward")
def _sample_weights_backward(
    grad: Any, weight: Any, indices: Any, offsets: Any, bags: Any, mode: int, padding_idx: int = -1
) -> Any:
    products = (functional.pad(grad, (0, 0, 0, 1))[bags] * weight[indices]).sum(1)
    return torch.where(indices == padding_idx, 0, products)
