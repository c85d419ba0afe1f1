"""Functions that rearrange an array. Each gives a view and costs no kernel, but for a reshape that must copy."""

from __future__ import annotations

from typing import Any

from spvkit.api.array import Array
from spvkit.api.creation import asarray
from spvkit.api.elementwise import copy as copied
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.tensor.layout import contiguous
from spvkit.tensor.shapes import as_axes, as_integer, as_integers, as_shape, reshape_target


def _array(x: Any) -> Array:
    return x if isinstance(x, Array) else asarray(x)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    array = _array(x)
    shape = reshape_target(array.shape, shape)
    layout = None if copy else array.layout.reshaped(shape)
    if layout is None and copy is False:
        raise BadValueError(f"copy=False was given, but this view cannot take the shape {shape} without a copy")
    return copied(array).viewed(contiguous(shape)) if layout is None else array.viewed(layout)


def ravel(x: Any, /) -> Array:
    return reshape(x, -1)


def permute_dims(x: Any, /, axes: Any) -> Array:
    array = _array(x)
    if len(order := as_axes(axes, array.ndim)) != array.ndim:
        raise ShapeError(f"the axes {axes} do not name each axis of an array of shape {array.shape}")
    return array.viewed(array.layout.permuted(order))


def transpose(x: Any, /, axes: Any = None) -> Array:
    return _array(x).T if axes is None else permute_dims(x, axes)


def matrix_transpose(x: Any, /) -> Array:
    return swapaxes(x, -2, -1)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Array:
    array = _array(x)
    (a,), (b,) = (as_axes(as_integer(axis, "an axis"), array.ndim) for axis in (axis1, axis2))
    return permute_dims(array, [{a: b, b: a}.get(axis, axis) for axis in range(array.ndim)])


def moveaxis(x: Any, /, source: Any, destination: Any) -> Array:
    array = _array(x)
    sources, destinations = as_axes(source, array.ndim), as_axes(destination, array.ndim)
    if len(sources) != len(destinations):
        raise BadValueError("moveaxis needs as many destinations as sources")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in sources)
    return permute_dims(array, [moved[axis] if axis in moved else next(others) for axis in range(array.ndim)])


def expand_dims(x: Any, /, axis: Any = 0) -> Array:
    array = _array(x)
    rank = array.ndim + len(as_integers(axis, "an axis"))
    added = as_axes(axis, rank)
    return array[tuple(None if position in added else slice(None) for position in range(rank))]


def squeeze(x: Any, /, axis: Any = None) -> Array:
    array = _array(x)
    removed = [at for at in as_axes(axis, array.ndim) if axis is not None or array.shape[at] == 1]
    if any(array.shape[at] != 1 for at in removed):
        raise ShapeError(f"only an axis of length 1 can be squeezed, and axis {axis} of {array.shape} is not one")
    return array[tuple(0 if at in removed else slice(None) for at in range(array.ndim))]


def flip(x: Any, /, axis: Any = None) -> Array:
    array = _array(x)
    flipped = as_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if at in flipped else 1) for at in range(array.ndim))]


def broadcast_to(x: Any, /, shape: Any) -> Array:
    array = _array(x)
    return array.viewed(array.layout.broadcast(as_shape(shape)))
