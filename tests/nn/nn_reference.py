"""The layers of PyTorch's functional API, written plainly in NumPy."""

import math
from itertools import product

import numpy as np


def _each(value, rank):
    return np.broadcast_to(value, rank)


def _channels(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    rank, own = w.ndim - 2, len(w) // groups
    stride, spans = _each(stride, rank), (np.array(w.shape[2:]) - 1) * dilation
    pads = [(s // 2, s - s // 2) for s in spans] if padding == "same" else [(p, p) for p in _each(padding, rank)]
    x = np.pad(x, [(0, 0), (0, 0), *pads])
    shape = (np.array(x.shape[2:]) - spans - 1) // stride + 1
    y = np.zeros((len(x), len(w), *shape), x.dtype)
    for group, tap in product(range(groups), np.ndindex(w.shape[2:])):
        part = [
            slice(t, t + (n - 1) * s + 1, s) for t, n, s in zip(np.multiply(tap, dilation), shape, stride, strict=True)
        ]
        inputs, outputs = slice(group * w.shape[1], (group + 1) * w.shape[1]), slice(group * own, (group + 1) * own)
        y[:, outputs] += np.einsum("nc...,oc->no...", x[:, inputs, *part], w[outputs, :, *tap])
    return y if bias is None else y + _channels(bias, y)


def conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    rank, own, lengths = w.ndim - 2, len(w) // groups, np.array(x.shape[2:])
    stride = _each(stride, rank)
    shape = (lengths - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1 + output_padding
    y = np.zeros((len(x), w.shape[1] * groups, *shape))
    for group, tap in product(range(groups), np.ndindex(w.shape[2:])):
        part = [
            slice(t, t + (n - 1) * s + 1, s)
            for t, n, s in zip(np.multiply(tap, dilation), lengths, stride, strict=True)
        ]
        outputs, inputs = slice(group * w.shape[1], (group + 1) * w.shape[1]), slice(group * own, (group + 1) * own)
        y[:, outputs, *part] += np.einsum("nc...,co->no...", x[:, inputs], w[inputs, :, *tap])
    y = y[:, :, *(slice(p, n - p) for p, n in zip(_each(padding, rank), shape, strict=True))]
    return y if bias is None else y + _channels(bias, y)


def _positions(x, size, stride, padding, dilation, ceil_mode):
    """For each axis and each window, its positions inside the padded input."""
    settings = (_each(value, x.ndim - 2) for value in (size, stride or size, padding, dilation))
    axes = []
    for n, k, s, p, d in zip(x.shape[2:], *settings, strict=True):
        count = (math.ceil if ceil_mode else math.floor)((n + 2 * p - d * (k - 1) - 1) / s) + 1
        count -= ceil_mode and (count - 1) * s >= n + p
        axes.append([[at for at in range(i * s - p, i * s - p + k * d, d) if at < n + p] for i in range(count)])
    return axes


def _adaptive_positions(x, output_size):
    sizes = zip(x.shape[2:], _each(output_size, x.ndim - 2), strict=True)
    return [[range(i * n // (m or n), -(-(i + 1) * n // (m or n))) for i in range(m or n)] for n, m in sizes]


def _pool(x, axes, combine):
    """`combine` gets a window's elements, their positions in a channel, and its size with the padding."""
    results = []
    for window in product(*axes):
        places = [at for at in product(*window) if all(0 <= i < n for i, n in zip(at, x.shape[2:], strict=True))]
        flat = np.ravel_multi_index(np.transpose(places), x.shape[2:])
        results.append(combine(x.reshape(*x.shape[:2], -1)[..., flat], flat, math.prod(map(len, window))))
    return np.stack(results, -1).reshape(*x.shape[:2], *map(len, axes))


def _max_pool(x, axes, return_indices):
    greatest = _pool(x, axes, lambda values, flat, size: values.max(-1))
    return (
        (greatest, _pool(x, axes, lambda values, flat, size: flat[values.argmax(-1)])) if return_indices else greatest
    )


def max_pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
    return _max_pool(x, _positions(x, kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def avg_pool(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
    def average(values, flat, size):
        return values.sum(-1) / (divisor_override or (size if count_include_pad else len(flat)))

    return _pool(x, _positions(x, kernel_size, stride, padding, 1, ceil_mode), average)


def adaptive_max_pool(x, output_size, return_indices=False):
    return _max_pool(x, _adaptive_positions(x, output_size), return_indices)


def adaptive_avg_pool(x, output_size):
    return _pool(x, _adaptive_positions(x, output_size), lambda values, flat, size: values.mean(-1))


def _standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def layer_norm(x, normalized_shape, weight=1, bias=0, eps=1e-5):
    return _standardized(x, tuple(range(-len(normalized_shape), 0)), eps) * weight + bias


def rms_norm(x, normalized_shape, weight=1, eps=2.0**-23):
    return x / np.sqrt((x * x).mean(tuple(range(-len(normalized_shape), 0)), keepdims=True) + eps) * weight


def group_norm(x, num_groups, weight, bias, eps=1e-5):
    y = _standardized(x.reshape(len(x), num_groups, -1), -1, eps).reshape(x.shape)
    return y * _channels(weight, x) + _channels(bias, x)


def batch_norm(x, running_mean, running_var, weight, bias, training=False, eps=1e-5):
    if training:
        y = _standardized(x, (0, *range(2, x.ndim)), eps)
    else:
        y = (x - _channels(running_mean, x)) / np.sqrt(_channels(running_var, x) + eps)
    return y * _channels(weight, x) + _channels(bias, x)


def linear(x, weight, bias=0):
    return x @ weight.T + bias


def embedding(x, weight):
    return weight[x]


def scaled_dot_product_attention(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ np.swapaxes(k, -1, -2) * (scale or q.shape[-1] ** -0.5)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    powers = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e30))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1) @ v


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = {
    "relu6": lambda x: np.clip(x, 0, 6),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "logsigmoid": lambda x: np.log(_sigmoid(x)),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "silu": lambda x: x * _sigmoid(x),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "tanh": np.tanh,
    "glu": lambda x: x[: len(x) // 2] * _sigmoid(x[len(x) // 2 :]),
}
