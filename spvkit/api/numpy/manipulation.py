"""Functions that rearrange an array. Each gives a view and costs no kernel, but for a reshape that must copy."""

from __future__ import annotations

from typing import Any

from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_viewable, as_viewables
from spvkit.api.numpy.elementwise import copy as copied
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.tensor import shapes
from spvkit.tensor.layout import contiguous, strided
from spvkit.tensor.shapes import as_axes, as_integer, as_integers, as_shape, reshape_target


def as_axis(axis: Any, rank: int) -> int:
    return as_axes(as_integer(axis, "an axis"), rank)[0]


def sliced(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    array = as_viewable(x)
    shape = reshape_target(array.shape, shape)
    layout = None if copy else array.layout.reshaped(shape)
    if layout is None and copy is False:
        raise BadValueError(f"copy=False was given, but this view cannot take the shape {shape} without a copy")
    return copied(array).viewed(contiguous(shape)) if layout is None else array.viewed(layout)


def ravel(x: Any, /) -> Array:
    array = as_viewable(x)
    return reshape(array, -1, copy=None if array.layout.is_contiguous else True)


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
        raise BadValueError(f"rot90 turns in the plane of two axes, not {axes}")
    for _ in range(as_integer(k, "k") % 4):
        array = swapaxes(flip(array, plane[1]), *plane)
    return array


def atleast_1d(x: Any, /) -> Array:
    array = as_viewable(x)
    return array if array.ndim else array[None]


def atleast_2d(x: Any, /) -> Array:
    array = atleast_1d(x)
    return array if array.ndim > 1 else array[None]


def atleast_3d(x: Any, /) -> Array:
    array = atleast_2d(x)
    return array if array.ndim > 2 else array[..., None]
