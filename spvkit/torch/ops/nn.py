"""The layers that `sk.nn` has. Their backward ops are its functions' own derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

import spvkit as sk
from spvkit import nn
from spvkit.api.array.array import Array
from spvkit.torch.table import MissingOpError, decomposition, rule, typed, widened

_Function = Callable[..., Any]


def _gradient(function: _Function, x: Array, grad: Array) -> Array:
    result, pullback = sk.vjp(function, widened(x))
    return pullback(typed(grad, result.dtype))[0]


def _each(values: Any, rank: int) -> tuple[int, ...]:
    """One value stands for every axis."""
    values = [values] if isinstance(values, int) else values
    return tuple(values) * (rank if len(values) == 1 else 1)


rule("_softmax")(lambda x, dim: nn.softmax(widened(sk.atleast_1d(x)), dim))
rule("_log_softmax")(lambda x, dim: nn.log_softmax(widened(sk.atleast_1d(x)), dim))


def _statistics(rows: Array, eps: float) -> tuple[Array, Array]:
    """The mean and the reciprocal of the deviation, which PyTorch saves for the backward pass."""
    return sk.mean(widened(rows), -1), sk.rsqrt(sk.var(widened(rows), -1) + eps)


@rule("native_layer_norm")
def _layer_norm(x: Array, normalized_shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    rows = x.reshape(*x.shape[: -len(normalized_shape)], math.prod(normalized_shape))
    return nn.layer_norm(x, tuple(normalized_shape), weight, bias, eps), *_statistics(rows, eps)


@rule("native_group_norm")
def _group_norm(x: Array, weight: Any, bias: Any, N: int, C: int, HxW: int, group: int, eps: float) -> Any:
    return nn.group_norm(x, group, weight, bias, eps), *_statistics(x.reshape(N, group, C // group * HxW), eps)


@rule("_weight_norm_interface_backward")
def _weight_norm_backward(x: Array, saved_v: Array, saved_g: Array, saved_norms: Array, dim: int) -> Any:
    grad, direction = widened(x), saved_v / saved_norms
    along = sk.sum(grad * direction, tuple(axis for axis in range(x.ndim) if axis != dim), keepdims=True)
    return saved_g / saved_norms * (grad - direction * along), along


@decomposition("native_batch_norm _native_batch_norm_legit.default")
def _batch_norm(x: torch.Tensor, *arguments: Any) -> Any:
    """As on the CPU, the statistics that are saved for the backward pass are empty outside training."""
    y, *saved = decomposition_table[torch.ops.aten.native_batch_norm.default](x, *arguments)
    return y, *(saved if arguments[4] else [each.new_empty(0) for each in saved])


@rule("convolution")
def _convolution(
    x: Array,
    weight: Array,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    if weight.dtype is not x.dtype:
        raise RuntimeError(f"Input type ({x.dtype}) and weight type ({weight.dtype}) should be the same")
    rank = weight.ndim - 2
    options = {"stride": _each(stride, rank), "padding": _each(padding, rank), "dilation": _each(dilation, rank)}
    if transposed:
        options["output_padding"] = _each(output_padding, rank)
    return getattr(nn, f"conv{'_transpose' * transposed}{rank}d")(x, weight, bias, groups=groups, **options)


@rule("convolution_backward")
def _convolution_backward(
    x: Array,
    input: Array,
    weight: Array,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    output_mask: Any,
) -> Any:
    options = None, stride, padding, dilation, transposed, output_padding, groups
    return (
        _gradient(lambda own: _convolution(typed(own, input.dtype), weight, *options), input, x)
        if output_mask[0]
        else None,
        _gradient(lambda own: _convolution(input, typed(own, weight.dtype), *options), weight, x)
        if output_mask[1]
        else None,
        sk.sum(widened(x), (0, *range(2, x.ndim))) if output_mask[2] else None,
    )


def _enter_pools(rank: int) -> None:
    def window(kernel_size: Any, stride: Any, padding: Any) -> Any:
        return _each(kernel_size, rank), _each(stride or kernel_size, rank), _each(padding, rank)

    @rule(f"avg_pool{rank}d")
    def average(
        x: Array,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: Any,
    ) -> Any:
        pool = getattr(nn, f"avg_pool{rank}d")
        return pool(x, *window(kernel_size, stride, padding), ceil_mode, count_include_pad, divisor_override)

    @rule(f"avg_pool{rank}d_backward")
    def average_backward(
        x: Array,
        y: Array,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: Any,
    ) -> Array:
        options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        return _gradient(lambda own: average(own, *options), y, x)

    @rule(f"max_pool{rank}d_with_indices")
    def maximum(x: Array, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
        pool, options = getattr(nn, f"max_pool{rank}d"), (*window(kernel_size, stride, padding), _each(dilation, rank))
        return pool(x, *options, ceil_mode), pool(x, *options, ceil_mode, True)[1]

    @rule(f"max_pool{rank}d_with_indices_backward adaptive_max_pool{rank}d_backward")
    def maximum_backward(x: Array, y: Array, indices: Array) -> Array:
        planes, plane = math.prod(y.shape[:-rank]), math.prod(y.shape[-rank:])
        shape = planes, math.prod(x.shape[-rank:])
        key = sk.arange(planes, dtype=sk.int32)[:, None], indices.reshape(shape)
        return sk.scatter_add(sk.zeros((planes, plane), widened(x).dtype), key, widened(x).reshape(shape))

    adaptive, adaptive_maximum = getattr(nn, f"adaptive_avg_pool{rank}d"), getattr(nn, f"adaptive_max_pool{rank}d")
    rule(f"_adaptive_avg_pool{rank}d")(lambda x, output_size: adaptive(x, tuple(output_size)))
    rule(f"_adaptive_avg_pool{rank}d_backward")(lambda x, y: _gradient(lambda a: adaptive(a, x.shape[-rank:]), y, x))
    rule(f"adaptive_max_pool{rank}d")(lambda x, output_size: adaptive_maximum(x, tuple(output_size), True))


def _enter_upsampling(name: str, mode: str, antialias: bool = False) -> None:
    def resized(x: Array, size: Any, align_corners: Any, scales: list[Any]) -> Array:
        factors = tuple(scale for scale in scales if scale)
        if factors and [int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=False)] != list(size):
            raise MissingOpError(f"aten.{name}", " with scales that do not give its size")
        return nn.interpolate(
            x, None if factors else tuple(size), factors or None, mode, align_corners, None, antialias
        )

    @rule(f"{name}.default")
    def forward(
        x: Array,
        output_size: Any,
        align_corners: Any = None,
        scales: Any = None,
        scales_d: Any = None,
        scales_h: Any = None,
        scales_w: Any = None,
    ) -> Array:
        return resized(x, output_size, align_corners, [scales, scales_d, scales_h, scales_w])

    @rule(f"{name}_backward")
    def backward(
        x: Array,
        output_size: Any,
        input_size: Any,
        align_corners: Any = None,
        scales: Any = None,
        scales_d: Any = None,
        scales_h: Any = None,
        scales_w: Any = None,
    ) -> Array:
        options = output_size, align_corners, [scales, scales_d, scales_h, scales_w]
        return _gradient(lambda own: resized(own, *options), sk.zeros(tuple(input_size), x.dtype), x)


def _enter_padding(rank: int) -> None:
    pad = getattr(torch.ops.aten, f"replication_pad{rank}d")

    @decomposition(f"replication_pad{rank}d_backward")
    def backward(grad: torch.Tensor, x: torch.Tensor, padding: Any) -> torch.Tensor:
        shape = x.shape[-rank:]
        sources = pad(torch.arange(math.prod(shape), device=x.device).view(1, *shape), padding).flatten()
        return x.new_zeros(x.shape).flatten(-rank).index_add(-1, sources, grad.flatten(-rank)).view(x.shape)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _enter_upsampling(f"upsample_nearest{_rank}d", "nearest")
    _enter_upsampling(f"_upsample_nearest_exact{_rank}d", "nearest-exact")
    _enter_upsampling(f"upsample_{_linear}{_rank}d", _linear)
    _enter_padding(_rank)
_enter_upsampling("upsample_bicubic2d", "bicubic")
_enter_upsampling("_upsample_bilinear2d_aa", "bilinear", antialias=True)
_enter_upsampling("_upsample_bicubic2d_aa", "bicubic", antialias=True)
_enter_pools(2)
_enter_pools(3)


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sample(x: Array, grid: Array, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Array:
    mode, padding = (
        ("bilinear", "nearest", "bicubic")[interpolation_mode],
        ("zeros", "border", "reflection")[padding_mode],
    )
    return nn.grid_sample(x, grid, mode, padding, align_corners)


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample_backward(
    x: Array, y: Array, grid: Array, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Any:
    options = interpolation_mode, padding_mode, align_corners
    return sk.vjp(lambda *own: _grid_sample(*own, *options), y, grid)[1](x)  # type: ignore[call-arg]


@rule("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(x: list[Array], found_inf: Array, inv_scale: Array) -> None:
    for grad in x:
        found_inf[...] = sk.where(sk.all(sk.isfinite(grad)), found_inf, 1)
        grad[...] = grad * inv_scale.reshape(())


@rule("_amp_update_scale_")
def _update_scale(
    x: Array,
    growth_tracker: Array,
    found_inf: Array,
    scale_growth_factor: float,
    scale_backoff_factor: float,
    growth_interval: int,
) -> Array:
    has_failed, successes, grown = found_inf.reshape(()) != 0, growth_tracker + 1, x * scale_growth_factor
    is_due = successes == growth_interval
    growth_tracker[...] = sk.where(has_failed | is_due, 0, successes)
    return sk.where(has_failed, x * scale_backoff_factor, sk.where(is_due & sk.isfinite(grown), grown, x))


@decomposition("fractional_max_pool2d_backward fractional_max_pool3d_backward")
def _fractional_max_pool_backward(grad: Any, x: Any, kernel_size: Any, output_size: Any, indices: Any) -> Any:
    first = -len(output_size)
    return (
        x.new_zeros(x.shape).flatten(first).scatter_add(-1, indices.flatten(first), grad.flatten(first)).view(x.shape)
    )


@rule("embedding_renorm_")
def _renormalize_rows(x: Array, indices: Array, max_norm: float, norm_type: float) -> Array:
    (is_used := sk.zeros(len(x), bool))[indices] = True
    norms = sk.linalg.vector_norm(widened(x), axis=1, keepdims=True, ord=norm_type)
    return sk.where(is_used[:, None] & (norms > max_norm), x * (max_norm / (norms + 1e-7)), x)


@rule("fractional_max_pool2d fractional_max_pool3d")
def _fractional_max_pool(x: Array, kernel_size: Any, output_size: Any, random_samples: Array) -> tuple[Array, Array]:
    """Graham's "Fractional max-pooling": each plane's samples shift its windows along each axis."""
    rank = random_samples.shape[-1]
    planes = x.reshape(math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:]))
    samples = random_samples.reshape(-1, rank)[: len(planes), :: -1 if rank == 2 else 1]
    places = sk.zeros((len(planes), 1, 1), sk.int32)
    for axis, (length, width, count) in enumerate(
        zip(x.shape[-rank:], _each(kernel_size, rank), _each(output_size, rank), strict=True)
    ):
        step, shift, steps = (
            (length - width) / max(count - 1, 1),
            samples[:, axis, None],
            sk.arange(count, dtype=sk.int32),
        )
        starts = typed((typed(steps, shift.dtype) + shift) * step, sk.int32) - typed(shift * step, sk.int32)
        window = sk.where(steps == count - 1, length - width, starts)[..., None] + sk.arange(width, dtype=sk.int32)
        places = places[:, :, None, :, None] * length + window[:, None, :, None, :]
        places = places.reshape(len(planes), places.shape[1] * count, places.shape[3] * width)
    values = sk.take_along_axis(planes[:, None], places)
    return sk.max(values, -1), sk.take_along_axis(places, sk.argmax(values, -1, keepdims=True))
