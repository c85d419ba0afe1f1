"""Reads and writes through an array's layout, as movement ops.

An array is a layout over storage, in a trace as on the device. The ops are worked out from the layout, so they are the
same however a view was made, and whether it was made inside the trace or passed in. A write replays them backwards.
Layouts that no slice describes, such as overlapping windows, stay the strided `view` and `update`.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

from spvkit.ir.builder import Builder
from spvkit.ir.core import Value
from spvkit.ir.lengths import common_divisor, nonempty, value_of
from spvkit.ir.types import Shape
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.movement import BROADCAST, FLIP, PERMUTE, RESHAPE, SLICE, UPDATE_SLICE
from spvkit.tensor.primitives import EMPTY, SPLAT, UPDATE, VIEW, tensor_of


class _Moves(NamedTuple):
    """In order: reshape, permute, slice, and flip. A last reshape then splits, adds and drops axes."""

    shape: Shape
    axes: tuple[int, ...]
    bounds: dict[str, tuple[int, ...]]
    sliced: Shape
    flipped: tuple[int, ...]


def read(builder: Builder, source: Value, layout: Layout) -> Value:
    shape = tensor_of(source).shape
    if source.op and source.op.definition is SPLAT:
        return builder(SPLAT, *source.op.operands, shape=layout.shape)
    if not layout.size:
        return builder(EMPTY, dtype=source.dtype, shape=layout.shape)
    distinct = layout.without_repeats()
    if not (moves := _moves(shape, distinct)):
        return builder(VIEW, source, **layout._asdict())
    value = _permute(builder, reshape(builder, source, moves.shape), moves.axes)
    if tensor_of(value).shape != moves.sliced:
        value = builder(SLICE, value, **moves.bounds)
    value = builder(FLIP, value, axes=moves.flipped) if moves.flipped else value
    own = tensor_of(value).shape
    if (1,) * (len(layout.shape) - len(own)) + own != distinct.shape or distinct is layout:
        value = reshape(builder, value, distinct.shape)
    return value if distinct is layout else builder(BROADCAST, value, shape=layout.shape)


def write(builder: Builder, base: Value, layout: Layout, value: Value) -> Value:
    """A copy of the base with the value in place of that view."""
    shape = tensor_of(base).shape
    if layout.repeats_elements or not (moves := _moves(shape, layout)):
        return builder(UPDATE, base, value, **layout._asdict())
    moved = _permute(builder, reshape(builder, base, moves.shape), moves.axes)
    value = reshape(builder, value, moves.sliced)
    value = builder(FLIP, value, axes=moves.flipped) if moves.flipped else value
    return _restore(builder, builder(UPDATE_SLICE, moved, value, **moves.bounds), moves, shape)


def undo(builder: Builder, shape: Shape, layout: Layout, value: Value) -> Value:
    """The tensor of this shape whose view is the value. The layout must be a permutation of all its elements."""
    moves = _moves(shape, layout)
    assert moves
    return _restore(builder, reshape(builder, value, moves.sliced), moves, shape)


def reshape(builder: Builder, source: Value, shape: Shape) -> Value:
    if tensor_of(source).shape != shape and source.op and source.op.definition is RESHAPE:
        (source,) = source.op.operands
    return source if tensor_of(source).shape == shape else builder(RESHAPE, source, shape=shape)


def _permute(builder: Builder, source: Value, axes: tuple[int, ...]) -> Value:
    return source if list(axes) == sorted(axes) else builder(PERMUTE, source, axes=axes)


def _restore(builder: Builder, moved: Value, moves: _Moves, shape: Shape) -> Value:
    """Reverses the permutation and the first reshape."""
    inverse = tuple(map(moves.axes.index, range(len(moves.axes))))
    return reshape(builder, _permute(builder, moved, inverse), shape)


@lru_cache(maxsize=4096)
def _moves(shape: Shape, layout: Layout) -> _Moves | None:
    """The source's own shape is tried first, then the one whose rows are the longest that the strides allow."""
    with nonempty((*layout.shape, *shape)):
        if layout.is_all_of(prod(shape)):
            return _within(shape, contiguous(shape))
        for view in layout, layout.merged():
            strides = sorted(filter(None, map(abs, view.strides)), key=value_of, reverse=True)
            rows = pairwise((*accumulate(strides, common_divisor, initial=prod(shape)), 1))
            lengths = [outer // inner for outer, inner in rows]
            if moves := _within(shape, view) or _within(tuple(n for n in lengths if n not in (0, 1)), view):
                return moves
    return None


def _within(shape: Shape, view: Layout) -> _Moves | None:
    """If each axis of the view runs along one axis of this shape."""
    units = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    start = [view.span[0] // unit % length for unit, length in zip(units, shape, strict=True)]
    lengths, step, used, flipped = [1] * len(shape), [1] * len(shape), [], set()
    for length, stride in zip(view.shape, view.strides, strict=True):
        if length not in (0, 1):
            axis = next(at for at, unit in enumerate(units) if value_of(unit) <= value_of(abs(stride)))
            step[axis], rest = divmod(abs(stride), units[axis])
            room = shape[axis] - start[axis] - (length - 1) * step[axis]
            if rest or axis in used or value_of(room) <= 0 or room <= 0:
                return None
            lengths[axis] = length
            used.append(axis)
            flipped |= {axis} if stride < 0 else set()
    # The axes of which one element is taken keep their places.
    order = iter(used)
    axes = tuple(next(order) if axis in used else axis for axis in range(len(shape)))
    stop = [first + (length - 1) * apart + 1 for first, length, apart in zip(start, lengths, step, strict=True)]
    first, end, apart, sliced = (tuple(each[axis] for axis in axes) for each in (start, stop, step, lengths))
    bounds = {"start": first, "stop": end, "step": apart}
    return _Moves(shape, axes, bounds, sliced, tuple(at for at, axis in enumerate(axes) if axis in flipped))
