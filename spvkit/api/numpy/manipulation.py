"""Array manipulation. Joining copies, as a reshape may; the rest gives views and costs no kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.numpy.creation import (
    as_array,
    as_arrays,
    as_viewable,
    as_viewables,
    empty,
    is_column_major,
    is_sequence,
)
from spvkit.api.numpy.definition import moves_elements, takes_out
from spvkit.api.numpy.dtype_functions import result_type
from spvkit.api.numpy.elementwise import copy as copied
from spvkit.base.dtypes import as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.tensor import shapes
from spvkit.tensor.layout import contiguous, strided
from spvkit.tensor.movement import CONCAT
from spvkit.tensor.shapes import as_axes, as_integer, as_integers, as_shape, reshape_target
from spvkit.tensor.trace import active_trace


def as_axis(axis: Any, rank: int) -> int:
    return as_axes(as_integer(axis, "an axis"), rank)[0]


def sliced(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def shape(x: Any, /) -> tuple[int, ...]:
    return x.shape if isinstance(x, Array | np.ndarray) else as_array(x).shape


def ndim(x: Any, /) -> int:
    return len(shape(x))


def size(x: Any, /, axis: int | None = None) -> int:
    return math.prod(shape(x)) if axis is None else len(sk.moveaxis(x, axis, 0))


@moves_elements
def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    array = as_viewable(x)
    shape = reshape_target(array.shape, shape)
    if order != "C" and (is_column_major(order) or (order == "A" and isfortran(array))):
        return reshape(array.T, shape[::-1], copy=copy).T
    layout = None if copy else array.layout.reshaped(shape)
    if layout is None and copy is False:
        raise BadValueError(f"copy=False was given, but this view cannot take the shape {shape} without a copy")
    return copied(array).viewed(contiguous(shape)) if layout is None else array.viewed(layout)


def isfortran(x: Any, /) -> bool:
    return bool(x.flags.f_contiguous and not x.flags.c_contiguous)


@moves_elements
def ravel(x: Any, /, order: str = "C") -> Array:
    array = as_viewable(x)
    if order == "K":
        array = permute_dims(array, sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
    elif is_column_major(order) or (order == "A" and isfortran(array)):
        array = array.T
    return reshape(array, -1, copy=None if array.layout.is_contiguous else True)


@moves_elements
def permute_dims(x: Any, /, axes: Any) -> Array:
    array = as_viewable(x)
    if len(order := as_axes(axes, array.ndim)) != array.ndim:
        raise ShapeError(f"the axes {axes} do not name each axis of an array of shape {array.shape}")
    return array.viewed(array.layout.permuted(order))


def transpose(x: Any, /, axes: Any = None) -> Array:
    return as_viewable(x).T if axes is None else permute_dims(x, axes)


def matrix_transpose(x: Any, /) -> Array:
    return swapaxes(x, -2, -1)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Array:
    array = as_viewable(x)
    a, b = as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    return permute_dims(array, [{a: b, b: a}.get(axis, axis) for axis in range(array.ndim)])


def moveaxis(x: Any, /, source: Any, destination: Any) -> Array:
    array = as_viewable(x)
    sources, destinations = as_axes(source, array.ndim), as_axes(destination, array.ndim)
    if len(sources) != len(destinations):
        raise BadValueError("moveaxis needs as many destinations as sources")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in sources)
    return permute_dims(array, [moved[axis] if axis in moved else next(others) for axis in range(array.ndim)])


def rollaxis(x: Any, /, axis: int, start: int = 0) -> Array:
    """Moves the axis to before the one at `start`."""
    rank, start = ndim(x), as_integer(start, "start")
    axis, start = as_axis(axis, rank), rank if start == rank else as_axis(start, rank)
    return moveaxis(x, axis, start - (axis < start))


def expand_dims(x: Any, /, axis: Any = 0) -> Array:
    array = as_viewable(x)
    rank = array.ndim + len(as_integers(axis, "an axis"))
    added = as_axes(axis, rank)
    return array[(*(None if position in added else slice(None) for position in range(rank)), ...)]


def squeeze(x: Any, /, axis: Any = None) -> Array:
    array = as_viewable(x)
    removed = [at for at in as_axes(axis, array.ndim) if axis is not None or array.shape[at] == 1]
    if any(array.shape[at] != 1 for at in removed):
        raise ShapeError(f"only an axis of length 1 can be squeezed, and axis {axis} of {array.shape} is not one")
    return array[(*(0 if at in removed else slice(None) for at in range(array.ndim)), ...)]


def flip(x: Any, /, axis: Any = None) -> Array:
    array = as_viewable(x)
    flipped = as_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if at in flipped else 1) for at in range(array.ndim))]


@moves_elements
def broadcast_to(x: Any, /, shape: Any) -> Array:
    array = as_viewable(x)
    return array.viewed(array.layout.broadcast(as_shape(shape)))


def broadcast_shapes(*given: Any) -> tuple[int, ...]:
    return shapes.broadcast_shapes(map(as_shape, given))


def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    parts = as_viewables(*arrays)
    shape = shapes.broadcast_shapes(part.shape for part in parts)
    return tuple(broadcast_to(part, shape) for part in parts)


def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise BadValueError(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        line.reshape([line.size if at == axis else 1 for at in range(len(axes))])
        for line, axis in zip(as_viewables(*arrays), axes, strict=True)
    ]
    return tuple(copied(grid) if copy else grid for grid in (lines if sparse else broadcast_arrays(*lines)))


@moves_elements
def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The two axes go, and the diagonal becomes the last."""
    array, offset = moveaxis(x, (axis1, axis2), (-2, -1)), as_integer(offset, "the offset")
    shape, strides, start = array[..., max(-offset, 0) :, max(offset, 0) :].layout
    return array.viewed(strided((*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:])), start))


def fliplr(x: Any, /) -> Array:
    return flip(x, 1)


def flipud(x: Any, /) -> Array:
    return flip(x, 0)


def rot90(x: Any, /, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    array = as_viewable(x)
    if len(plane := as_axes(axes, array.ndim)) != 2:
        raise BadValueError(f"rot90 rotates in the plane of two axes, not {axes}")
    for _ in range(as_integer(k, "k") % 4):
        array = swapaxes(flip(array, plane[1]), *plane)
    return array


def _atleast(rank: int) -> Callable[..., Any]:
    def function(*arrays: Any) -> Any:
        views = list(map(as_viewable, arrays))
        for axes, key in enumerate([None, None, (..., None)][:rank]):
            views = [view if view.ndim > axes else view[key] for view in views]
        return views[0] if len(views) == 1 else tuple(views)

    function.__name__ = function.__qualname__ = f"atleast_{rank}d"
    return function


atleast_1d: Callable[..., Array] = _atleast(1)
atleast_2d: Callable[..., Array] = _atleast(2)
atleast_3d: Callable[..., Array] = _atleast(3)


def _parts(arrays: Any) -> list[Array]:
    if not isinstance(arrays, list | tuple | Array | StructArray | np.ndarray):
        raise ArgumentError(f"the arrays to join must be in a list or tuple, not {type(arrays).__name__}")
    if not len(arrays):
        raise BadValueError("at least one array is needed to join")
    return as_arrays(*arrays)


@takes_out
def concat(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: str = "unsafe") -> Array:
    """Joins along an existing axis. With `axis=None`, the arrays are flattened first."""
    parts = [part.ravel() if axis is None else part for part in _parts(arrays)]
    first = parts[0]
    axis = as_axis(0 if axis is None else axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if part.ndim != first.ndim or (part.shape[:axis], part.shape[axis + 1 :]) != (before, after):
            raise ShapeError(f"the shapes {first.shape} and {part.shape} cannot be joined along axis {axis}")
    if any(isinstance(part, StructArray) for part in parts):
        return cast(Array, StructArray.joined(parts, axis))
    bounds = list(accumulate((part.shape[axis] for part in parts), initial=0))
    shape, dtype = as_shape((*before, bounds[-1], *after)), result_type(*parts) if dtype is None else dtype
    if casting != "unsafe" and not all(sk.can_cast(part, dtype, casting) for part in parts):
        raise DTypeError(f"the arrays cannot all be cast to {dtype} by the rule {casting!r}")
    if active_trace():
        return tracing.wrap(tracing.apply(CONCAT, *(tracing.tensor(x, as_dtype(dtype)) for x in parts), axis=axis))
    # At once, each part is copied by a kernel that is cached, whatever the others are.
    result = empty(shape, dtype, device=first.device)
    for part, (start, stop) in zip(parts, pairwise(bounds), strict=True):
        sliced(result, axis, start, stop)[...] = part
    return result


concatenate = concat


@takes_out
def stack(arrays: Any, /, axis: int = 0, *, dtype: Any = None, casting: str = "unsafe") -> Array:
    """Joins along a new axis."""
    parts = _parts(arrays)
    if others := [part.shape for part in parts if part.shape != parts[0].shape]:
        raise ShapeError(f"only arrays of one shape can be stacked, not {parts[0].shape} and {others[0]}")
    return concat(
        [expand_dims(part, as_integer(axis, "the axis")) for part in parts], axis, dtype=dtype, casting=casting
    )


def hstack(arrays: Any, /, *, dtype: Any = None) -> Array:
    parts = [atleast_1d(part) for part in _parts(arrays)]
    return concat(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


def vstack(arrays: Any, /, *, dtype: Any = None) -> Array:
    return concat([atleast_2d(part) for part in _parts(arrays)], dtype=dtype)


def dstack(arrays: Any, /) -> Array:
    return concat([atleast_3d(part) for part in _parts(arrays)], 2)


def column_stack(arrays: Any, /) -> Array:
    return concat([part.reshape(-1, 1) if part.ndim < 2 else part for part in _parts(arrays)], 1)


def append(x: Any, /, values: Any, axis: int | None = None) -> Array:
    return concat([x, values], axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, as_integer(axis, "the axis"), 0))


def _split(x: Any, where: Any, axis: int, evenly: bool) -> list[Array]:
    array = as_viewable(x)
    axis = as_axis(axis, array.ndim)
    length = array.shape[axis]
    if is_sequence(where):
        bounds = [0, *as_integers(where, "a place to split at"), length]
    else:
        count = as_integer(where, "the number of sections")
        if count < 1 or (evenly and length % count):
            raise BadValueError(f"an axis of length {length} cannot be split into {count} equal sections")
        bounds = [section * (length // count) + min(section, length % count) for section in range(count + 1)]
    return [sliced(array, axis, start, stop) for start, stop in pairwise(bounds)]


def split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    return _split(x, indices_or_sections, axis, evenly=True)


def array_split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Like `split`, but where the sections cannot be equal, the first are one longer."""
    return _split(x, indices_or_sections, axis, evenly=False)


def hsplit(x: Any, /, indices_or_sections: Any) -> list[Array]:
    array = as_viewable(x)
    return split(array, indices_or_sections, int(array.ndim > 1))


def vsplit(x: Any, /, indices_or_sections: Any) -> list[Array]:
    return split(x, indices_or_sections)


def dsplit(x: Any, /, indices_or_sections: Any) -> list[Array]:
    return split(x, indices_or_sections, 2)
