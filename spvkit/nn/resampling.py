"""Reading an image between its pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import known
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.nn.operands import per_axis, real_result_type, widened
from spvkit.nn.pooling import adaptive_avg_pool
from spvkit.nn.windows import along

_RADII = {"nearest": 0, **dict.fromkeys(("linear", "bilinear", "trilinear"), 1), "cubic": 2, "bicubic": 2}
"""How many pixels each filter reads on either side of a point."""
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_FAR = 2.0**24
"""Beyond any image, and still an int32."""

Edge = Callable[[Array, int], Array] | None
"""Brings an index inside an axis of some length. With None, what is outside is 0."""


def filter_weight(distance: Any, radius: int, is_near: Any = None, a: float = -0.75) -> Any:
    """The tent, or Keys' cubic convolution kernel, at distances that are not negative and may be NumPy's.

    A caller that knows that they are within the radius, and which are at most 1, gets the right slope at the knots.
    """
    d, xp = distance, np if isinstance(distance, np.ndarray) else sk
    if radius == 1:
        return 1 - d if is_near is not None else xp.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return xp.where(is_near, near, far) if is_near is not None else xp.where(d <= 1, near, xp.where(d < 2, far, 0))


def _taps(centre: Array, radius: int, axis: int) -> tuple[Array, Array]:
    """The pixels around each point and their weights, along an axis where the points have the length 1."""
    if not radius:
        return sk.astype(sk.round(centre), sk.int32), sk.ones((), centre.dtype)
    offset, start = along(axis, centre.ndim, 2 * radius) + (1 - radius), sk.floor(centre)
    beyond = sk.astype(offset, centre.dtype) - (centre - start)
    weights = filter_weight(sk.where(offset > 0, beyond, -beyond), radius, (offset == 0) | (offset == 1))
    return sk.astype(start, sk.int32) + offset, weights


def weighted_pixels(x: Array, planes: Sequence[Array], centres: Sequence[Array], mode: str, edge: Edge) -> Array:
    """Those around each point, along one further axis for each of the image's. `planes` index batch and channel."""
    if mode not in _RADII:
        raise BadValueError(f'the mode must be "nearest", "bilinear" or "bicubic", not {mode!r}')
    added, places, weight, is_inside = (..., *[None] * len(centres)), [], None, sk.ones((), sk.bool)
    for at, (centre, length) in enumerate(zip(centres, x.shape[2:], strict=True)):
        place, own = _taps(sk.clip(centre, -_FAR, _FAR)[added], _RADII[mode], centre.ndim + at)
        weight = None if mode == "nearest" else own if weight is None else own * weight
        is_inside = is_inside if edge else is_inside & (place >= 0) & (place < length)
        places.append(edge(place, length) if edge else place)
    pixels = gather(x, *(plane[added] for plane in planes), *places)
    return sk.where(is_inside, pixels if weight is None else pixels * weight, sk.zeros((), x.dtype))


def sampled(x: Array, planes: Sequence[Array], centres: Sequence[Array], mode: str, edge: Edge = None) -> Array:
    return sk.sum(weighted_pixels(x, planes, centres, mode, edge), tuple(range(-len(centres), 0)))


def clamped(place: Array, length: int) -> Array:
    return sk.clip(place, 0, length - 1)


def on_grid(x: Array, grid: Array, mode: str, padding_mode: str, align_corners: bool) -> Array:
    """`grid_sample`, in the type of the product of x and the grid's accumulator."""

    def reflected(place: Array, length: int) -> Array:
        # With aligned corners the mirror is at the outermost pixel's centre, and otherwise at its edge.
        period = max(2 * (length - align_corners), 1)
        return sk.minimum(place % period, period - (not align_corners) - place % period)

    edges: dict[str, Edge] = {"zeros": None, "border": clamped, "reflection": reflected}
    if padding_mode not in edges:
        raise BadValueError(f'the padding_mode must be "zeros", "border" or "reflection", not {padding_mode!r}')
    if x.ndim < 3 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2):
        raise ShapeError(
            f"an input of (N, C, ...) needs a grid of (N, ..., one for each of its spatial axes), not {x.shape} and "
            f"{grid.shape}"
        )
    centres = []
    for at, length in enumerate(x.shape[2:]):
        unit = widened(grid[:, None, ..., -1 - at], grid.dtype) + 1
        centres.append(unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2)
    return sampled(x, [along(at, x.ndim, x.shape[at]) for at in (0, 1)], centres, mode, edges[padding_mode])


@fused("x", "grid")
def grid_sample(
    x: Any, /, grid: Any, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Array:
    """x, (N, C, H, W) or (N, C, D, H, W), at the points of `grid`, whose last axis has x, y and z from -1 to 1.

    `mode` is "nearest", "bilinear" or "bicubic", and `padding_mode` is "zeros", "border" or "reflection".
    """
    dtype = real_result_type(x, grid)
    result = on_grid(widened(x, dtype), widened(grid, dtype), mode, padding_mode, bool(align_corners))
    return sk.astype(result, dtype, copy=False)


@fused("x")
def interpolate(
    x: Any,
    /,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """x, (N, C, ...), resized to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", or by the number of axes "linear", "bilinear", "bicubic" or
    "trilinear". `antialias` widens the filter of a bilinear or bicubic reduction.
    """
    x = tracing.traced(x)
    _check_mode(x, mode, align_corners, antialias)
    counts, factors = _new_lengths(x.shape[2:], size, scale_factor)
    if mode == "area":
        return adaptive_avg_pool(x, counts)
    dtype = real_result_type(x) if mode in _RANKS else x.dtype
    y = widened(x, dtype) if mode in _RANKS else sk.copy(x)
    for axis, (old, new, factor) in enumerate(zip(x.shape[2:], counts, factors, strict=True), 2):
        step = 1 / factor if factor and not recompute_scale_factor else old / new
        step = (old - 1) / max(new - 1, 1) * (new > 1) if align_corners else step
        if mode not in _RANKS:
            y = _nearest(y, axis, new, step, is_exact=mode == "nearest-exact")
        elif new != old or (mode == "bicubic" and step != 1):
            y = _filtered(y, axis, new, step, _RADII[mode], bool(align_corners), antialias)
    return sk.astype(y, dtype, copy=False)


def _check_mode(x: Array, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode not in (names := ("nearest", "nearest-exact", "area", *_RANKS)):
        raise BadValueError(f"the mode must be one of {', '.join(names)}, not {mode!r}")
    if x.ndim < 3 or _RANKS.get(mode, x.ndim - 2) != x.ndim - 2 or 0 in x.shape[2:]:
        axes = _RANKS.get(mode, "some")
        raise ShapeError(
            f"the mode {mode!r} takes (N, C, ...) with {axes} spatial axes that are not empty, not {x.shape}"
        )
    if (align_corners is not None and mode not in _RANKS) or (antialias and _RANKS.get(mode) != 2):
        raise BadValueError(f"the mode {mode!r} does not take {'antialias' if antialias else 'align_corners'}")


def _new_lengths(lengths: Sequence[int], size: Any, scale_factor: Any) -> tuple[Sequence[int], Sequence[float | None]]:
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate needs either size or scale_factor")
    if size is not None:
        return per_axis(size, len(lengths), "size"), [None] * len(lengths)
    given = scale_factor if isinstance(scale_factor, tuple | list) else [scale_factor] * len(lengths)
    factors = [float(known(factor)) for factor in given]
    if len(factors) != len(lengths) or not all(1 <= n * f < math.inf for n, f in zip(lengths, factors, strict=False)):
        raise BadValueError(
            f"scale_factor must leave each of the lengths {tuple(lengths)} at least 1, not {scale_factor}"
        )
    return [math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True)], factors


def _taken(x: Array, axis: int, places: Array) -> Array:
    """With the axes of the places, which are clamped, in place of this one."""
    grid = open_grid((*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))
    return gather(x, *grid[:axis], places[..., *[None] * (x.ndim - 1 - axis)], *grid[axis + places.ndim :])


def _nearest(x: Array, axis: int, count: int, step: float, is_exact: bool) -> Array:
    times, rest = divmod(count, x.shape[axis])
    if not rest and step == 1 / times:
        return sk.repeat(x, times, axis)
    # Which pixel is nearest can turn on the last bit, so this is in float32, as PyTorch has it.
    return _taken(x, axis, sk.astype((sk.astype(iota(count), sk.float32) + 0.5 * is_exact) * step, sk.int32))


def _filtered(x: Array, axis: int, count: int, step: float, radius: int, align_corners: bool, antialias: bool) -> Array:
    outputs = sk.astype(iota(count), x.dtype)[:, None]
    centres = outputs * step if align_corners and not antialias else (outputs + 0.5) * step - 0.5
    if antialias:
        stretch = max(step, 1)
        reach = math.ceil(radius * stretch)
        places = sk.astype(sk.floor(centres), sk.int32) + (iota(2 * reach) + (1 - reach))
        weights = filter_weight(abs(sk.astype(places, x.dtype) - centres) / stretch, radius, a=-0.5)
        weights = sk.where((places >= 0) & (places < x.shape[axis]), weights, 0)
        weights = weights / sk.sum(weights, 1, keepdims=True)
    else:
        places, weights = _taps(centres, radius, 1)
    return sk.sum(_taken(x, axis, places) * weights[..., *[None] * (x.ndim - 1 - axis)], axis + 1)
