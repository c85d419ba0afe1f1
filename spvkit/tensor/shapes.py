"""NumPy's rules for shapes, axes and basic indices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from itertools import count, zip_longest
from math import prod
from operator import mul
from typing import Any, cast

from spvkit.base.dtypes import DType, int32, int64
from spvkit.base.errors import ArgumentError, AxisError, BadValueError, Error, IndexingError, ShapeError
from spvkit.base.location import Location
from spvkit.ir.lengths import Length, is_one, is_universal, is_zero, maximum, minimum, value_of, varies
from spvkit.ir.types import Shape
from spvkit.tensor.layout import Layout, strided

MAX_INDEX = 2**31 - 1
"""Ids, addresses and lengths that vary are int32. A kernel over more elements runs in pieces."""
MAX_ELEMENTS = 2**38
MAX_RANK = 64
"""NumPy's limit, so that every array can be read."""


def as_integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except Error:
        raise
    except TypeError:
        raise ArgumentError(f"{what} must be an integer, not {type(value).__name__}") from None


def as_length(value: Any, what: str) -> int:
    """An integer that may vary."""
    if type(value) is Length and value.scope.is_open and varies(value.scope.substituted(value)):
        return cast(int, value)
    return as_integer(value, what)


def as_integers(value: Any, what: str, convert: Callable[[Any, str], int] = as_integer) -> tuple[int, ...]:
    """From one integer or a sequence of them."""
    if not isinstance(value, tuple | list | range):
        value = value.tolist() if getattr(value, "ndim", 0) == 1 else [value]
    return tuple(convert(item, what) for item in value)


def as_shape(value: Any) -> Shape:
    shape = as_integers(value, "a length in a shape", as_length)
    if any(length < 0 for length in shape):
        raise ShapeError(f"a shape cannot have a negative length: {shape}")
    return checked_size(shape)


def checked_size(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise ShapeError(f"an array has at most {MAX_RANK} axes, not {len(shape)}")
    if (size := prod(shape)) > MAX_INDEX or (is_zero(size) and any(n > MAX_INDEX for n in shape)):
        most, whose = (MAX_INDEX, " whose lengths vary") if varies(shape) else (MAX_ELEMENTS, "")
        if max(size, *shape) > most:
            raise ShapeError(f"the shape {shape} is too large: an array{whose} has at most {most:,} elements")
    return shape


def int32_size(shape: Shape) -> Shape:
    """`checked_size`, for code that numbers all the elements in int32."""
    require_int32(prod(checked_size(shape)))
    return shape


def index_type(count: int) -> DType:
    """For positions among so many elements, and for counts of them."""
    return int32 if value_of(count) <= MAX_INDEX else int64


def short_runs(count: int) -> list[slice]:
    """So many elements as runs that int32 can count, for a kernel to take one at a time. Nearly always one."""
    most = (MAX_INDEX + 1) // 2
    if index_type(count) is int32:
        return [slice(0, count)]
    return [slice(start, min(start + most, count)) for start in range(0, count, most)]


def require_int32(count: int, what: str = "this function", location: Location | None = None) -> None:
    """For code that numbers so many elements in int32."""
    if value_of(count) > MAX_INDEX:
        raise ShapeError(
            f"{what} would reach {count:,} elements, but its indices are int32, which count {MAX_INDEX:,}; "
            "give it a copy of a smaller part",
            location,
        )


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Counted from 0, in the order given. None stands for all."""
    given = range(rank) if axes is None else as_integers(axes, "an axis")
    for axis in given:
        if not -rank <= axis < rank:
            raise AxisError(f"axis {axis} is out of bounds for an array of rank {rank}")
    if len({axis % rank for axis in given}) < len(given):
        raise BadValueError(f"an axis is repeated in {given}")
    return tuple(axis % rank for axis in given)


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    shapes = list(shapes)
    lengths = [[n for n in axis if not is_one(n)] or [1] for axis in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(other != first for first, *others in lengths for other in others):
        raise ShapeError(f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
    return checked_size(tuple(choices[0] for choices in reversed(lengths)))


def reshape_target(old: Shape, wanted: Any) -> Shape:
    """The shape with its -1, if it has one, worked out."""
    shape = as_integers(wanted, "a length in a shape", as_length)
    known = prod(length for length in shape if length != -1)
    filled = tuple(prod(old) // known if length == -1 and known else length for length in shape)
    if shape.count(-1) > 1 or any(length < 0 for length in filled) or prod(filled) != prod(old):
        raise ShapeError(f"an array of shape {old} cannot be reshaped to {shape}")
    return checked_size(filled)


def indexed(layout: Layout, key: Any) -> Layout:
    """The view that integers, slices, None and an ellipsis select."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if len(parts) == len(layout.shape) and {int}.issuperset(map(type, parts)):
        positions = map(_position, parts, layout.shape, count())
        return Layout((), (), layout.offset + sum(map(mul, positions, layout.strides)))
    ellipses = [position for position, part in enumerate(parts) if part is Ellipsis]
    unnamed = len(layout.shape) - sum(part is not None and part is not Ellipsis for part in parts)
    if len(ellipses) > 1:
        raise IndexingError("an index can have only one ellipsis")
    if unnamed < 0:
        raise IndexingError(f"too many indices for an array of shape {layout.shape}")
    position = ellipses[0] if ellipses else len(parts)
    parts[position : position + 1] = [slice(None)] * unnamed
    axes = enumerate(zip(layout.shape, layout.strides, strict=True))
    shape, strides, offset = [], [], layout.offset
    for part in parts:
        axis, (length, stride) = (0, (1, 0)) if part is None else next(axes)
        start, *run = (0, 1, 1) if part is None else _select(part, length, axis)
        offset += stride * start
        if run:
            shape.append(run[0])
            strides.append(stride * run[1])
    return strided(checked_size(tuple(shape)), strides, offset)


def _select(part: Any, length: int, axis: int) -> tuple[int, ...]:
    """The first position; and for a slice, how many there are and the step."""
    if isinstance(part, slice):
        step = 1 if part.step is None else as_integer(part.step, "a bound of a slice")
        if step == 0:
            raise BadValueError("the step of a slice cannot be zero")
        if is_universal(length):
            return _select_without_comparing(part, length, step)
        low, high = (0, length) if step > 0 else (-1, length - 1)
        start = (low if step > 0 else high) if part.start is None else _clipped(part.start, length, low, high)
        stop = (high if step > 0 else low) if part.stop is None else _clipped(part.stop, length, low, high)
        return start, max(-((start - stop) // step), 0), step
    is_truth = isinstance(part, bool) or getattr(part, "dtype", None) == "bool"
    if is_truth or getattr(part, "ndim", 0) or not hasattr(part, "__index__"):
        raise IndexingError(f"an index must be an integer, a slice, None or an ellipsis, not {type(part).__name__}")
    return (_position(as_length(part, "an index"), length, axis),)


def _clipped(bound: Any, length: int, low: int, high: int) -> int:
    position = as_length(bound, "a bound of a slice")
    return min(position, high) if position >= 0 else max(position + length, low)


def _select_without_comparing(part: slice, length: int, step: int) -> tuple[int, int, int]:
    """Of a program's axis, which may be shorter than a fixed bound. A bound is clipped only where the slice runs."""
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def end(bound: Any, is_lower: bool) -> Any:
        if bound is None:
            return low if is_lower else high
        if type(position := as_length(bound, "a bound of a slice")) is not int:
            return _clipped(position, length, low, high)
        if is_lower:
            return position if position >= 0 else maximum(position + length, low)
        return minimum(position, high) if position >= 0 else position + length

    start, stop = end(part.start, step > 0), end(part.stop, step < 0)
    return start, -(-maximum(stop - start if step > 0 else start - stop, 0) // abs(step)), step


def _position(position: int, length: int, axis: int) -> int:
    if not -length <= position < length:
        raise IndexingError(f"index {position} is out of bounds for axis {axis}, whose length is {length}")
    return position if position >= 0 else position + length
