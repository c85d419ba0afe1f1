"""NumPy's functions that make arrays of indices, or that choose elements by them."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import common_device
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_array, as_arrays
from spvkit.api.numpy.definition import as_operands, fused
from spvkit.api.numpy.manipulation import as_axis
from spvkit.api.numpy.sorting import keys_of, order_of
from spvkit.base import dtypes
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.tensor.shapes import as_integers, as_shape
from spvkit.tensor.trace import active_trace


def flatnonzero(x: Any, /) -> Array:
    return sk.nonzero(sk.ravel(x))[0]


def argwhere(x: Any, /) -> Array:
    return sk.stack(sk.nonzero(sk.atleast_1d(x)), axis=1)[:, : sk.ndim(x)]


def indices(dimensions: Any, dtype: Any = int, *, device: Any = None) -> Array:
    lines = [sk.arange(length, dtype=dtype, device=device) for length in as_shape(dimensions)]
    return sk.stack(sk.meshgrid(*lines, indexing="ij", copy=False)) if lines else sk.empty(0, dtype, device=device)


def ix_(*lines: Any) -> tuple[Array, ...]:
    """Indices that select every combination of these positions or masks."""
    given = as_arrays(*lines)
    if any(line.ndim != 1 for line in given):
        raise ShapeError("ix_ takes vectors")
    positions = (flatnonzero(line) if line.dtype.is_bool or not line.size else line for line in given)
    return sk.meshgrid(*positions, indexing="ij", sparse=True, copy=False)


def tril_indices(n: int, k: int = 0, m: int | None = None, *, device: Any = None) -> tuple[Array, ...]:
    return sk.nonzero(sk.tril(sk.ones((n, n if m is None else m), dtypes.bool, device=device), k))


def triu_indices(n: int, k: int = 0, m: int | None = None, *, device: Any = None) -> tuple[Array, ...]:
    return sk.nonzero(sk.triu(sk.ones((n, n if m is None else m), dtypes.bool, device=device), k))


def unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    flat, shape = as_array(indices), as_shape(shape)
    if not flat.dtype.is_integer:
        raise DTypeError(f"an index must be an integer, not {flat.dtype}")
    require((flat >= 0) & (flat < math.prod(shape)), f"an index is out of bounds for the shape {shape}")
    flat = sk.astype(flat, dtypes.int32, copy=False)
    return tuple(flat // math.prod(shape[axis + 1 :]) % length for axis, length in enumerate(shape))


def delete(x: Any, /, obj: Any, axis: int | None = None) -> Array:
    """A copy without the positions, the slice or the mask."""
    array = as_array(x).ravel() if axis is None else as_array(x)
    axis = as_axis(0 if axis is None else axis, array.ndim)
    is_kept = sk.ones(array.shape[axis], dtypes.bool, device=array.device)
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return sk.take(array, flatnonzero(is_kept), axis=axis)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    """The choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise BadValueError("select needs at least one condition, and a choice for each")
    *choicelist, default = as_operands(*choicelist, default)
    dtype = sk.result_type(*map(tracing.as_python_number, (*choicelist, default)))
    result = sk.asarray(default, dtype, device=None if active_trace() else common_device((*condlist, *choicelist)))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = sk.where(condition, choice, result)
    return result


def fill_diagonal(x: Array, /, val: Any) -> None:
    if not isinstance(x, Array):
        raise ArgumentError(f"fill_diagonal writes a device array, not a {type(x).__name__}")
    if x.ndim != 2:
        raise ShapeError(f"fill_diagonal takes a matrix, not the shape {x.shape}")
    sk.diagonal(x)[...] = val


def lexsort(keys: Any, /) -> Array:
    """The stable order along the last axis, by the last key first."""
    return _lexsort(*sk.broadcast_arrays(*keys))


@fused()
def _lexsort(*keys: Array) -> Array:
    if not keys or not keys[0].ndim:
        raise ShapeError("lexsort needs at least one key, with an axis to sort along")
    return order_of([word for key in reversed(keys) for word in keys_of(tracing.traced(key))])


def _require_places(x: Any, kth: Any, axis: int | None) -> None:
    length = sk.size(x, axis)
    if any(not -length <= place < length for place in as_integers(kth, "kth")):
        raise BadValueError(f"kth is {kth}, out of bounds for an axis of length {length}")


def partition(x: Any, /, kth: Any, axis: int | None = -1) -> Array:
    """It sorts the whole axis."""
    _require_places(x, kth, axis)
    return sk.sort(x, axis=axis)


def argpartition(x: Any, /, kth: Any, axis: int | None = -1) -> Array:
    _require_places(x, kth, axis)
    return sk.argsort(x, axis=axis)
