"""Normalizations. Their statistics are kept in float32 at least."""

from __future__ import annotations

import math
from collections.abc import Sequence

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.manipulation import as_axis
from spvkit.nn.normalization import unit_rows
from spvkit.nn.windows import windows
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import Value, converted, rounds_once, widened


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    mean = sk.mean(x, axes, keepdims=True)
    return mean, sk.mean(sk.square(x - mean), axes, keepdims=True)


def _normalized(x: Array, axis: int, epsilon: float, centers: bool = True) -> Array:
    """Over all the axes from this one on."""
    return unit_rows(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), epsilon, centers).reshape(x.shape)


def _by_channel(vector: Array, x: Array) -> Value:
    return widened(vector).reshape(vector.shape + (1,) * (x.ndim - 1 - vector.ndim))


@op("BatchNormalization")
@rounds_once
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Array]:
    """With `spatial` off the parameters have more axes, which is all the difference at inference."""
    running = []
    if training_mode:
        batch = [moment.reshape(-1) for moment in _moments(x, (0, *range(2, x.ndim)))]
        for old, new in zip((mean, variance), batch, strict=True):
            running.append(converted(old * momentum + new * (1 - momentum), old.dtype))
        mean, variance = batch
    factor = _by_channel(scale, x) * sk.rsqrt(_by_channel(variance, x) + epsilon)
    return [x * factor + (_by_channel(bias, x) - _by_channel(mean, x) * factor), *running]


@op("InstanceNormalization")
@rounds_once
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Value:
    return _normalized(x, 2, epsilon) * _by_channel(scale, x) + _by_channel(bias, x)


@op("MeanVarianceNormalization")
@rounds_once
def mean_variance_normalization(x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    """The standard's function subtracts the squared mean from the mean square, which cancels."""
    mean, variance = _moments(x, tuple(axes))
    return (x - mean) / (sk.sqrt(variance) + epsilon)


@op("LayerNormalization")
@rounds_once
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Array]:
    scaled = _normalized(x, axis := as_axis(axis, x.ndim), epsilon) * scale
    mean, variance = _moments(x, tuple(range(axis, x.ndim)))
    statistics = (part.astype(element_type(stash_type)) for part in (mean, sk.rsqrt(variance + epsilon)))
    return [scaled if bias is None else scaled + bias, *statistics]


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    return converted(_normalized(widened(x), as_axis(axis, x.ndim), epsilon, centers=False) * scale, scale.dtype)


@op("LpNormalization")
@rounds_once
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    total = sk.sum(chosen({1: sk.abs, 2: sk.square}, p, "p")(x), axis, keepdims=True)
    return sk.where(total == 0, 0, x / (total if p == 1 else sk.sqrt(total)))


@op("LRN")
@rounds_once
def local_response(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    squares = sk.square(x).reshape(x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
    near = windows(squares, (size, 1), (1, 1), (((size - 1) // 2, size // 2), (0, 0)), (1, 1), 0.0)
    return x / (bias + alpha / size * near.sum((-2, -1)).reshape(x.shape)) ** beta
