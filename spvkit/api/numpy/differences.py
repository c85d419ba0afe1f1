"""Differences between neighbours."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_arrays, as_viewable, is_sequence
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import statistic_type, working_type
from spvkit.api.numpy.manipulation import as_axis, sliced
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import BadValueError, ShapeError, UnsupportedError
from spvkit.tensor.shapes import as_axes, as_integer


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    array = as_viewable(x)
    axis = as_axis(axis, array.ndim)
    if as_integer(n, "n") < 0:
        raise BadValueError(f"the order of a difference cannot be negative: {n}")
    if n and (prepend is not None or append is not None):
        array = sk.concat([_slab(part, array, axis) for part in (prepend, array, append) if part is not None], axis)
    for _ in range(min(n, array.shape[axis])):
        later, earlier = sliced(array, axis, 1, None), sliced(array, axis, None, -1)
        array = later != earlier if array.dtype.is_bool else later - earlier
    return array


def _slab(part: Any, array: Array, axis: int) -> Any:
    if is_sequence(part):
        return part
    shape = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
    return sk.full(shape, part, sk.result_type(array, tracing.as_python_number(part)), device=array.device)


def gradient(x: Any, /, *spacings: Any, axis: Any = None) -> Any:
    """Central differences, one-sided at the ends; a tuple for several axes. A spacing is one number."""
    (array,) = as_arrays(x)
    axes = as_axes(axis, array.ndim)
    if len(spacings) not in (0, 1, len(axes)) or any(is_sequence(s) for s in spacings):
        raise UnsupportedError("gradient takes one number as the spacing, or one for each axis")
    if any(array.shape[at] < 2 for at in axes):
        raise ShapeError(f"a gradient needs at least two elements along each axis, and the shape is {array.shape}")
    slopes = tuple(_slope(array, spacings[n % len(spacings)] if spacings else 1, at) for n, at in enumerate(axes))
    return slopes[0] if len(slopes) == 1 else slopes


@fused("x", "spacing")
def _slope(x: Array, spacing: Any, axis: int) -> Array:
    padded = sk.pad(sk.astype(x, working_type(x.dtype)), [(int(at == axis),) * 2 for at in range(x.ndim)], "edge")
    place = iota(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    rise = sliced(padded, axis, 2, None) - sliced(padded, axis, None, -2)
    slope = sk.where((place == 0) | (place == place.size - 1), rise, rise / 2) / spacing
    return sk.astype(slope, sk.result_type(statistic_type(x.dtype), spacing))
