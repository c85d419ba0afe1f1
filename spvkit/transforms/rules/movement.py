"""The rules of the ops that move elements to places that are known. All are linear."""

from __future__ import annotations

from itertools import accumulate as running_sums
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.rearranging import padded
from spvkit.api.numpy.scattering import scatter
from spvkit.ir.lengths import typical
from spvkit.ir.types import Shape
from spvkit.nn.windows import along, taps_reaching
from spvkit.tensor.layout import Layout, strided
from spvkit.tensor.movement import BROADCAST, CONCAT, FLIP, PAD, PERMUTE, RESHAPE, SLICE, UPDATE_SLICE
from spvkit.tensor.primitives import UPDATE, VIEW
from spvkit.transforms.registry import Linear, accumulate, apply, batch_rule, is_shared, transpose_rule


def sum_to(x: Array, shape: Shape) -> Array:
    """Over the axes along which this shape is broadcast to it."""
    own = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(x.ndim) if own[axis] != x.shape[axis])
    return (sk.sum(x, axes) if axes else x).reshape(shape)


@transpose_rule(RESHAPE)
def _reshape(cotangent: Array, x: Linear, shape: Shape) -> None:
    x.add(apply(RESHAPE, cotangent, shape=x.shape))


@transpose_rule(PERMUTE)
def _permute(cotangent: Array, x: Linear, axes: tuple[int, ...]) -> None:
    x.add(apply(PERMUTE, cotangent, axes=tuple(map(axes.index, range(len(axes))))))


@transpose_rule(BROADCAST)
def _broadcast(cotangent: Array, x: Linear, shape: Shape) -> None:
    x.add(sum_to(cotangent, x.shape))


@transpose_rule(FLIP)
def _flip(cotangent: Array, x: Linear, axes: tuple[int, ...]) -> None:
    x.add(apply(FLIP, cotangent, axes=axes))


@transpose_rule(SLICE)
def _slice(cotangent: Array, x: Linear, **bounds: Shape) -> None:
    """Padding fuses, as the terms of a stencil should. But it costs the whole array, so a small part is written."""
    if set(bounds["step"]) == {1} and 2 * typical(cotangent.size) > typical(prod(x.shape)):
        widths = zip(bounds["start"], bounds["stop"], x.shape, strict=True)
        x.add(padded(cotangent, [(start, length - stop) for start, stop, length in widths], 0))
    else:
        total = x.total
        x.total = apply(UPDATE_SLICE, total, apply(SLICE, total, **bounds) + cotangent, **bounds)


@transpose_rule(UPDATE_SLICE)
def _update_slice(cotangent: Array, base: Any, value: Any, **bounds: Shape) -> None:
    accumulate(value, apply(SLICE, cotangent, **bounds))
    accumulate(base, apply(UPDATE_SLICE, cotangent, sk.zeros(value.shape, value.dtype), **bounds))


@transpose_rule(PAD)
def _pad(cotangent: Array, x: Any, fill: Any, before: Shape, after: Shape) -> None:
    widths = [(-first, -last) for first, last in zip(before, after, strict=True)]
    is_inside = min(before + after, default=0) >= 0
    inner = tuple(slice(first, first + length) for first, length in zip(before, x.shape, strict=True))
    accumulate(x, cotangent[*inner, ...] if is_inside else padded(cotangent, widths, 0))
    if isinstance(fill, Linear):
        is_fill = apply(PAD, sk.zeros(x.shape, sk.bool), True, before=before, after=after)
        fill.add(sk.sum(sk.where(is_fill, cotangent, 0)))


@transpose_rule(CONCAT)
def _concat(cotangent: Array, *parts: Any, axis: int) -> None:
    edges = pairwise(running_sums((part.shape[axis] for part in parts), initial=0))
    for part, bounds in zip(parts, edges, strict=True):
        accumulate(part, cotangent[*[slice(None)] * axis, slice(*bounds)])


@transpose_rule(UPDATE)
def _update(cotangent: Array, base: Any, value: Any, **layout: Any) -> None:
    accumulate(value, apply(VIEW, cotangent, **layout))
    accumulate(base, apply(UPDATE, cotangent, sk.zeros(value.shape, value.dtype), **layout))


@transpose_rule(VIEW)
def _view(cotangent: Array, x: Linear, **given: Any) -> None:
    layout = Layout(**given).without_repeats()
    cotangent = sum_to(cotangent, layout.shape)
    if _is_injective(layout):
        total, place = x.total, layout._asdict()
        x.total = apply(UPDATE, total, apply(VIEW, total, **place) + cotangent, **place)
    elif windows := _windows(layout, x.shape):
        x.add(_overlap_add(cotangent, x.shape, windows))
    else:
        addresses = sum(map(sk.multiply, open_grid(layout.shape), layout.strides), layout.offset)
        x.total = scatter(x.total.reshape(-1), [addresses], cotangent, "add").reshape(x.shape)


def _is_injective(layout: Layout) -> bool:
    """Whether each axis steps over all that those with shorter strides reach."""
    reach = 0
    for stride, length in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if length > 1 and stride <= reach:
            return False
        reach += (length - 1) * stride
    return True


_Windows = list[tuple[int, list[tuple[int, int]]]]
"""For each axis of a source: where the view starts, and its one or two axes that run along there, with their steps."""


def _windows(layout: Layout, shape: Shape) -> _Windows | None:
    units = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    found: _Windows = [(int(start), []) for start in np.unravel_index(layout.offset, shape)]
    for axis, stride in enumerate(layout.strides):
        at = next((at for at, unit in enumerate(units) if unit <= stride), None)
        if stride and (at is None or stride % units[at]):
            return None
        if at is not None:
            found[at][1].append((axis, stride // units[at]))
    ends = (start + sum((layout.shape[axis] - 1) * step for axis, step in axes) for start, axes in found)
    return found if all(map(int.__lt__, ends, shape)) and all(len(axes) <= 2 for _, axes in found) else None


def _overlap_add(cotangent: Array, shape: Shape, windows: _Windows) -> Array:
    """Each element gathers from the windows that hold it, so no two invocations write to one place."""
    rank = len(shape) + sum(len(axes) == 2 for _, axes in windows)
    indices, meets, added = [sk.zeros((), sk.int32)] * cotangent.ndim, [], iter(range(len(shape), rank))
    for at, (start, axes) in enumerate(windows):
        place = along(at, rank, shape[at]) - start if start else along(at, rank, shape[at])
        if len(axes) == 2:
            (taps, gap), (outputs, step) = sorted(axes, key=lambda pair: cotangent.shape[pair[0]])
            sizes = cotangent.shape[taps], cotangent.shape[outputs]
            indices[taps], indices[outputs], holds = taps_reaching(place, next(added), *sizes, step, gap)
            meets.append(holds)
        elif axes and cotangent.shape[axes[0][0]] == shape[at]:
            indices[axes[0][0]] = place
        elif axes:
            ((axis, step),) = axes
            indices[axis] = place // step
            meets.append((place >= 0) & (place % step == 0) & (indices[axis] < cotangent.shape[axis]))
        elif shape[at] > 1:
            meets.append(place == 0)
    terms = gather(cotangent, *indices)
    for holds in meets:
        terms = sk.where(holds, terms, 0)
    return sk.sum(terms, tuple(range(len(shape), rank)))


@batch_rule(RESHAPE)
def _batched_reshape(x: Array, shape: Shape) -> Any:
    return apply(RESHAPE, x, shape=(x.shape[0], *shape))


@batch_rule(PERMUTE)
def _batched_permute(x: Array, axes: tuple[int, ...]) -> Any:
    return apply(PERMUTE, x, axes=(0, *(axis + 1 for axis in axes)))


@batch_rule(BROADCAST)
def _batched_broadcast(x: Array, shape: Shape) -> Any:
    return apply(BROADCAST, x[:, *[None] * (len(shape) + 1 - x.ndim)], shape=(x.shape[0], *shape))


@batch_rule(FLIP)
def _batched_flip(x: Array, axes: tuple[int, ...]) -> Any:
    return apply(FLIP, x, axes=tuple(axis + 1 for axis in axes))


@batch_rule(SLICE, UPDATE_SLICE)
def _batched_slice(x: Array, *value: Array, start: Shape, stop: Shape, step: Shape) -> Any:
    return apply(
        UPDATE_SLICE if value else SLICE, x, *value, start=(0, *start), stop=(x.shape[0], *stop), step=(1, *step)
    )


@batch_rule(PAD)
def _batched_pad(x: Array, fill: Array, before: Shape, after: Shape) -> Any:
    widths = {"before": (0, *before), "after": (0, *after)}
    if is_shared(fill):
        return apply(PAD, x, fill[0, ...], **widths)
    is_fill = apply(PAD, sk.zeros((1, *x.shape[1:]), sk.bool), True, **widths)
    return sk.where(is_fill, fill[:, *[None] * len(before)], apply(PAD, x, sk.zeros((), x.dtype), **widths))


@batch_rule(CONCAT)
def _batched_concat(*parts: Array, axis: int) -> Any:
    return apply(CONCAT, *parts, axis=axis + 1)


@batch_rule(VIEW, UPDATE)
def _batched_view(x: Array, *value: Array, shape: Shape, strides: tuple[int, ...], offset: int) -> Any:
    layout = strided((x.shape[0], *shape), (prod(x.shape[1:]), *strides), offset)
    return apply(UPDATE if value else VIEW, x, *value, **layout._asdict())
