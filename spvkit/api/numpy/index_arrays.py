"""Arrays of positions: grids, diagonals and triangles, and flat indices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_array, as_arrays, is_column_major
from spvkit.api.numpy.indexing import in_mode
from spvkit.api.numpy.ranges import iota
from spvkit.base import dtypes
from spvkit.base.errors import ArgumentError, DTypeError, ShapeError
from spvkit.tensor.shapes import as_integer, as_shape, index_type, require_int32


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False, *, device: Any = None) -> Any:
    lines = [sk.arange(length, dtype=dtype, device=device) for length in as_shape(dimensions)]
    grids = sk.meshgrid(*lines, indexing="ij", sparse=sparse, copy=False)
    return grids if sparse else sk.stack(grids) if lines else sk.empty(0, dtype, device=device)


def steps_of(key: Any) -> Array:
    """A slice's numbers. An imaginary step is how many there are, with both ends."""
    if not isinstance(key, slice) or key.stop is None:
        raise ArgumentError(f"a grid is made of slices that have an end, not {key!r}")
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if sk.iscomplexobj(step):
        return sk.linspace(start, key.stop, int(abs(step)))  # type: ignore[no-any-return]
    return sk.arange(start, key.stop, step)


class _Grid:
    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return steps_of(key)
        lines = list(map(steps_of, key))
        lines = [sk.astype(line, sk.result_type(*lines), copy=False) for line in lines]
        grids = sk.meshgrid(*lines, indexing="ij", sparse=self._sparse, copy=False)
        return grids if self._sparse else sk.stack(grids)

    def __repr__(self) -> str:
        return "spvkit.ogrid" if self._sparse else "spvkit.mgrid"


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)


def ix_(*lines: Any) -> tuple[Array, ...]:
    """Indices that select every combination of these positions or masks."""
    given = as_arrays(*lines)
    if any(line.ndim != 1 for line in given):
        raise ShapeError("ix_ takes vectors")
    positions = (sk.flatnonzero(line) if line.dtype.is_bool or not line.size else line for line in given)
    return sk.meshgrid(*positions, indexing="ij", sparse=True, copy=False)


def _triangle(n: int, k: int, m: int | None, device: Any, is_lower: bool) -> tuple[Array, ...]:
    """The host knows the length of each row, so jit knows the shape."""
    height, width = as_shape((n, n if m is None else m))
    require_int32(max(height, width))
    edges = np.clip(np.arange(height) + max(min(as_integer(k, "k"), width), -height - 1) + is_lower, 0, width)
    counts = edges if is_lower else width - edges
    rows = sk.repeat(iota(height, device), counts)
    shifts = (np.cumsum(counts) - counts - (0 if is_lower else edges)).astype(np.int32)
    return rows, iota(rows.size, device) - sk.repeat(sk.asarray(shifts, device=device), counts)


def tril_indices(n: int, k: int = 0, m: int | None = None, *, device: Any = None) -> tuple[Array, ...]:
    return _triangle(n, k, m, device, is_lower=True)


def triu_indices(n: int, k: int = 0, m: int | None = None, *, device: Any = None) -> tuple[Array, ...]:
    return _triangle(n, k, m, device, is_lower=False)


def _triangle_of(x: Any, k: int, is_lower: bool) -> tuple[Array, ...]:
    if (array := as_array(x)).ndim != 2:
        raise ShapeError(f"only a matrix has a triangle, not the shape {array.shape}")
    return _triangle(len(array), k, array.shape[1], array.device, is_lower)


def tril_indices_from(x: Any, /, k: int = 0) -> tuple[Array, ...]:
    return _triangle_of(x, k, is_lower=True)


def triu_indices_from(x: Any, /, k: int = 0) -> tuple[Array, ...]:
    return _triangle_of(x, k, is_lower=False)


def mask_indices(n: int, mask_func: Callable[..., Any], k: int = 0) -> tuple[Array, ...]:
    return sk.nonzero(mask_func(sk.ones((n, n), dtypes.int32), k))


def diag_indices(n: int, ndim: int = 2, *, device: Any = None) -> tuple[Array, ...]:
    return (iota(n, device),) * as_integer(ndim, "ndim")


def diag_indices_from(x: Any, /) -> tuple[Array, ...]:
    if (array := as_array(x)).ndim < 2 or len(set(array.shape)) > 1:
        raise ShapeError(f"a main diagonal needs two or more axes of one length, not the shape {array.shape}")
    return diag_indices(len(array), array.ndim, device=array.device)


def _strides(shape: tuple[int, ...], order: str) -> list[int]:
    return [math.prod(shape[:axis] if is_column_major(order) else shape[axis + 1 :]) for axis in range(len(shape))]


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    flat, shape = as_array(indices), as_shape(shape)
    if not flat.dtype.is_integer:
        raise DTypeError(f"an index must be an integer, not {flat.dtype}")
    require((flat >= 0) & (flat < math.prod(shape)), f"an index is out of bounds for the shape {shape}")
    flat = sk.astype(flat, index_type(math.prod(shape)), copy=False)
    return tuple(flat // stride % length for stride, length in zip(_strides(shape, order), shape, strict=True))


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    parts, shape = as_arrays(*multi_index), as_shape(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else list(mode)
    if not 0 < len(shape) == len(parts) == len(modes):
        raise ShapeError(f"the shape {shape} needs an index and a mode for each axis")
    inside = (sk.astype(part, index_type(math.prod(shape))) for part in map(in_mode, parts, shape, modes))
    first, *rest = map(sk.multiply, inside, _strides(shape, order))
    return sum(rest, first)
