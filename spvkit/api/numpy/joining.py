"""Joining arrays, which copies each into its place, and splitting them, which gives views."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_arrays, as_viewable, empty, is_sequence
from spvkit.api.numpy.definition import takes_out
from spvkit.api.numpy.dtype_functions import result_type
from spvkit.api.numpy.manipulation import as_axis, atleast_1d, atleast_2d, atleast_3d, expand_dims, moveaxis, sliced
from spvkit.base.dtypes import as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.tensor.movement import CONCAT
from spvkit.tensor.shapes import as_integer, as_integers, as_shape
from spvkit.tensor.trace import active_trace


def _parts(arrays: Any) -> list[Array]:
    if not isinstance(arrays, list | tuple | Array | np.ndarray):
        raise ArgumentError(f"the arrays to join must be in a list or tuple, not {type(arrays).__name__}")
    if not len(arrays):
        raise BadValueError("at least one array is needed to join")
    return as_arrays(*arrays)


@takes_out
def concat(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Array:
    """Joins along an existing axis. With `axis=None`, the arrays are flattened first."""
    parts = [part.ravel() if axis is None else part for part in _parts(arrays)]
    first = parts[0]
    axis = as_axis(0 if axis is None else axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if part.ndim != first.ndim or (part.shape[:axis], part.shape[axis + 1 :]) != (before, after):
            raise ShapeError(f"the shapes {first.shape} and {part.shape} cannot be joined along axis {axis}")
    bounds = list(accumulate((part.shape[axis] for part in parts), initial=0))
    shape, dtype = as_shape((*before, bounds[-1], *after)), result_type(*parts) if dtype is None else dtype
    if active_trace():
        return tracing.wrap(tracing.apply(CONCAT, *(tracing.tensor(x, as_dtype(dtype)) for x in parts), axis=axis))
    # At once, each part is copied by a kernel that is cached, whatever the others are.
    result = empty(shape, dtype, device=first.device)
    for part, (start, stop) in zip(parts, pairwise(bounds), strict=True):
        sliced(result, axis, start, stop)[...] = part
    return result


@takes_out
def stack(arrays: Any, /, axis: int = 0, *, dtype: Any = None) -> Array:
    """Joins along a new axis."""
    parts = _parts(arrays)
    if others := [part.shape for part in parts if part.shape != parts[0].shape]:
        raise ShapeError(f"only arrays of one shape can be stacked, not {parts[0].shape} and {others[0]}")
    return concat([expand_dims(part, as_integer(axis, "the axis")) for part in parts], axis, dtype=dtype)


def hstack(arrays: Any, /) -> Array:
    parts = [atleast_1d(part) for part in _parts(arrays)]
    return concat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(arrays: Any, /) -> Array:
    return concat([atleast_2d(part) for part in _parts(arrays)])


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
        bounds = [0, *as_integers(where.tolist() if isinstance(where, Array) else where, "a place to split at"), length]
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
