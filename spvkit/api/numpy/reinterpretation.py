"""Views of an array's memory as another type: `x.view(dtype)`, and the parts of complex numbers."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.aliases import reinterpreted
from spvkit.api.array.array import Array, ArrayScalar, Element, ReadOnlyArray, as_class
from spvkit.api.array.struct_arrays import StructArray, struct_type
from spvkit.api.array.traced_numbers import is_traced
from spvkit.api.array.weak_arrays import WeakArray
from spvkit.api.numpy import elementwise
from spvkit.api.numpy.creation import as_viewable
from spvkit.api.numpy.definition import takes_out
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import DTypeError, ShapeError
from spvkit.tensor.layout import Layout, strided
from spvkit.tensor.trace import active_trace


@takes_out
def real(x: Any, /) -> Array:
    """A view of the real parts."""
    x = as_viewable(x) if isinstance(x, np.ndarray) else x
    if not _has_views(x):
        return x if type(x) is WeakArray and x.dtype.is_float else elementwise.real(x)
    return _part(x, 0) if x.dtype.is_complex else cast(Array, x[...])


@takes_out
def imag(x: Any, /) -> Array:
    """A view of the imaginary parts. Those of a real array are read-only zeros."""
    x = as_viewable(x) if isinstance(x, np.ndarray) else x
    if not _has_views(x):
        return elementwise.imag(x)
    kind = Element if isinstance(x, ArrayScalar) else ReadOnlyArray
    return _part(x, 1) if x.dtype.is_complex else as_class(kind, elementwise.imag(x))


def _has_views(x: Any) -> bool:
    return isinstance(x, Array) and not is_traced(x) and bool(x.ndim or not tracing.is_weak_operand(x))


def _part(x: Array, index: int) -> Array:
    shape, strides, offset = x.layout
    return _retyped(x, x.dtype.part, strided(shape, [2 * stride for stride in strides], 2 * offset + index))


def _view_as(x: Array, spelling: Any) -> Array:
    """Another size of element changes the length of the last axis."""
    if (fields := struct_type(spelling)) is not None:
        return cast(Array, StructArray.on(x, fields))
    dtype = as_dtype(spelling)
    (shape, strides, offset), old, new = x.layout, x.dtype.itemsize, dtype.itemsize
    for own in (x.dtype, dtype) if dtype is not x.dtype else ():
        if own.bits % 8 or (own.format and own.format.padding):
            raise DTypeError(f"{own} does not use all of its bytes, so it has no view as another type; use sk.bitcast")
    if old == new:
        return _retyped(x, dtype, x.layout)
    if not shape or (shape[-1] > 1 and strides[-1] != 1) or shape[-1] * old % new:
        raise ShapeError(f"a view as {dtype} needs a last axis that is contiguous and holds a whole number of them")
    if x.size and any(distance * old % new for distance in (*strides[:-1], offset)):
        # Elements are addressed in their own size, so misaligned ones need a copy.
        return as_class(ReadOnlyArray, _view_as(sk.copy(x), dtype))
    *outer, start = (distance * old // new for distance in (*strides[:-1], offset))
    return _retyped(x, dtype, strided((*shape[:-1], shape[-1] * old // new), (*outer, 1), start))


def _retyped(x: Array, dtype: DType, layout: Layout) -> Array:
    storage = reinterpreted(tracing.traced(x).storage, dtype) if active_trace() else x.storage
    kind = Element if isinstance(x, ArrayScalar) else ReadOnlyArray if isinstance(x, ReadOnlyArray) else Array
    return kind(storage, dtype, layout)
