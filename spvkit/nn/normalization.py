"""Normalization layers. Variances are sums of squared deviations, so a large mean costs no accuracy."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.definition import fused
from spvkit.base import dtypes
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.nn.operands import per_channel, real_result_type, shaped, widened
from spvkit.tensor.shapes import as_integer, as_integers, as_length


def unit_rows(rows: Array, eps: Any, centers: bool = True) -> Array:
    return (_layer_normed if centers else _rms_normed)(rows, tracing.wrap(tracing.tensor(eps, rows.dtype)))


@composite("nn.layer_norm")
def _layer_normed(rows: Array, eps: Array) -> Array:
    """Over the last axis, with no weight or bias."""
    return _rms_normed(rows - sk.mean(rows, -1, keepdims=True), eps)


@composite("nn.rms_norm")
def _rms_normed(rows: Array, eps: Array) -> Array:
    return rows * sk.rsqrt(sk.mean(rows * rows, -1, keepdims=True) + eps)


def _moments(x: Array) -> tuple[Array, Array]:
    """The mean and the variance of each channel of (N, C, ...)."""
    axes = (0, *range(2, x.ndim))
    mean = sk.mean(x, axes, keepdims=True)
    return mean[0], sk.mean(sk.square(x - mean), axes, keepdims=True)[0]


@composite("nn.batch_norm")
def _batch_normed(x: Array, eps: Array) -> Array:
    mean, variance = _moments(x)
    return (x - mean) * sk.rsqrt(variance + eps)


def _affine(y: Array, weight: Any, bias: Any, fit: Callable[[Any, str], Array]) -> Array:
    y = y if weight is None else y * fit(weight, "weight")
    return y if bias is None else y + fit(bias, "bias")


def _over_last_axes(x: Any, normalized_shape: Any, weight: Any, bias: Any, eps: Any, centers: bool) -> Array:
    x, dtype = tracing.traced(x), real_result_type(x, weight, bias)
    shape = x.shape[-1:] if normalized_shape is None else as_integers(normalized_shape, "normalized_shape", as_length)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"normalized_shape must be one or more of the last axes of {x.shape}, not {shape}")
    rows = widened(x, dtype).reshape(*x.shape[: -len(shape)], prod(shape))
    y = unit_rows(rows, eps, centers).reshape(x.shape)
    return sk.astype(_affine(y, weight, bias, lambda operand, what: shaped(operand, shape, what)), dtype, copy=False)


@fused("x", "weight", "bias")
def layer_norm(
    x: Any, /, normalized_shape: Any = None, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Array:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over the last axes.

    `normalized_shape` gives their lengths. The default is the last axis alone.
    """
    return _over_last_axes(x, normalized_shape, weight, bias, eps, centers=True)


@fused("x", "weight")
def rms_norm(x: Any, /, normalized_shape: Any = None, weight: Any = None, eps: float | None = None) -> Array:
    """`x / sqrt(mean(x**2) + eps) * weight`, over the last axes, as in `layer_norm`.

    The default `eps` is 2⁻²³, or 2⁻⁵² for float64.
    """
    if eps is None:
        eps = 2.0 ** (-52 if real_result_type(x, weight) is dtypes.float64 else -23)
    return _over_last_axes(x, normalized_shape, weight, None, eps, centers=False)


def _with_channels(x: Any) -> Array:
    array = tracing.traced(x)
    if array.ndim < 2:
        raise ShapeError(f"the input must be (N, C, ...), but has the shape {array.shape}")
    return array


@fused("x", "weight", "bias")
def group_norm(x: Any, /, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over each of a sample's `num_groups` groups of channels."""
    x, dtype = _with_channels(x), real_result_type(x, weight, bias)
    if as_integer(num_groups, "num_groups") < 1 or x.shape[1] % num_groups:
        raise BadValueError(f"num_groups must be a positive divisor of the {x.shape[1]} channels, not {num_groups}")
    y = unit_rows(widened(x, dtype).reshape(x.shape[0], num_groups, prod(x.shape[1:]) // num_groups), eps).reshape(
        x.shape
    )
    return sk.astype(_affine(y, weight, bias, lambda operand, what: per_channel(operand, x, what)), dtype, copy=False)


@fused("x", "running_mean", "running_var", "weight", "bias")
def batch_norm(
    x: Any,
    /,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """`(x - running_mean) / sqrt(running_var + eps) * weight + bias`, for each channel.

    With `training` it uses the batch's own statistics, and moves the running ones towards them by `momentum`, in place,
    unless they are None.
    """
    x, dtype = _with_channels(x), real_result_type(x, weight, bias)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ArgumentError("give both running_mean and running_var; with training=True, both may be None")
    given = {} if running_mean is None else {"running_mean": running_mean, "running_var": running_var}
    if training:
        given = {what: tracing.writable(operand) for what, operand in given.items()}
    wide, running = widened(x, dtype), [per_channel(operand, x, what) for what, operand in given.items()]
    if training:
        count = x.shape[0] * prod(x.shape[2:])
        if count < 2:
            raise ShapeError(f"training needs more than one value for each channel, but the input is {x.shape}")
        mean, variance = _moments(wide)
        for old, new in zip(running, (mean, variance * (count / (count - 1))), strict=False):
            old[...] = old * (1 - momentum) + new * momentum
        y = _batch_normed(wide, tracing.wrap(tracing.tensor(eps, wide.dtype)))
    else:
        mean, variance = (widened(statistic, dtype) for statistic in running)
        y = (wide - mean) * sk.rsqrt(variance + eps)
    return sk.astype(_affine(y, weight, bias, lambda operand, what: per_channel(operand, x, what)), dtype, copy=False)
