"""Views with any strides."""

from __future__ import annotations

from typing import Any

from spvkit.api.array.array import Array, ReadOnlyArray, as_class
from spvkit.api.numpy.creation import as_viewable
from spvkit.api.numpy.manipulation import as_axis
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.tensor.layout import strided
from spvkit.tensor.shapes import as_integers, as_shape

__all__ = ["as_strided", "sliding_window_view"]


def as_strided(x: Any, shape: Any = None, strides: Any = None, writeable: bool = True) -> Array:
    """The view is read-only, and must stay between the array's first and last elements. Strides are in bytes."""
    array = as_viewable(x)
    shape = array.shape if shape is None else as_shape(shape)
    steps = array.strides if strides is None else as_integers(strides, "a stride")
    if len(steps) != len(shape) or any(step % array.itemsize for step in steps):
        raise BadValueError(
            f"the shape {shape} needs a multiple of {array.itemsize} as each axis's stride, not {steps}"
        )
    layout = strided(shape, [step // array.itemsize for step in steps], array.layout.offset)
    (first, end), (own_first, own_end) = layout.span, array.layout.span
    if layout.size and (first < own_first or end > own_end):
        raise BadValueError(f"a view of shape {shape} with the strides {steps} reaches outside the array")
    return as_class(ReadOnlyArray, array.viewed(layout))


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    """A read-only view of every window, whose axes come last."""
    array, window = as_viewable(x), as_shape(window_shape)
    axes = range(array.ndim) if axis is None else [as_axis(at, array.ndim) for at in as_integers(axis, "an axis")]
    if len(window) != len(axes):
        raise ShapeError(f"the window {window} needs a length for each of {len(axes)} axes")
    shape = list(array.shape)
    for at, length in zip(axes, window, strict=True):
        if not 0 < length <= shape[at]:
            raise ShapeError(f"the window {window} does not fit an array of shape {array.shape}")
        shape[at] -= length - 1
    return as_strided(array, (*shape, *window), (*array.strides, *(array.strides[at] for at in axes)))
