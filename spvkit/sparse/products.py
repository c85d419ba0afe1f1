"""Operations between a sparse tensor and dense arrays."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.base.dtypes import DType
from spvkit.base.errors import DTypeError, ShapeError
from spvkit.base.promotion import common_type
from spvkit.sparse.contraction import column_spans, contract, summed_in
from spvkit.sparse.steps import BEYOND, below, staged
from spvkit.sparse.stored import Stored
from spvkit.tensor.shapes import as_axes, int32_size


def result_type(name: str, *arrays: Array) -> DType:
    dtype = common_type([array.dtype for array in arrays], [], widens_signs=True)
    if dtype.category == "packed":
        raise DTypeError(f"{name} does not take {dtype}: a packed type is only for storage")
    return dtype


@staged("is_left")
def matmul(tensor: Stored, dense: Any, is_left: bool) -> Array:
    """`is_left` tells where the sparse vector or matrix stands. The dense array may also be a stack of matrices."""
    dense, shape = tracing.traced(dense), tensor.description.shape
    shapes = (shape, dense.shape) if is_left else (dense.shape, shape)
    problem = "matmul cannot multiply the shapes {} and {}".format(*shapes)
    if len(shape) > 2 or not dense.ndim:
        raise ShapeError(f"{problem}: it takes a sparse vector or matrix, and a dense array with at least one axis")
    inner, own = (max(dense.ndim - 2, 0), len(shape) - 1) if is_left else (dense.ndim - 1, 0)
    if dense.shape[inner] != shape[own]:
        raise ShapeError(f"{problem}: the inner lengths {shape[own]} and {dense.shape[inner]} differ")
    rows = sk.moveaxis(dense, inner, 0)
    factor = rows.reshape(shape[own], prod(rows.shape[1:]))
    kept = [axis for axis in range(len(shape)) if axis != own]
    product = contract(tensor.read(), {own: factor}, kept, result_type("matmul", tensor.values, dense))
    product = product.reshape((*(shape[axis] for axis in kept), *rows.shape[1:]))
    return sk.copy(sk.moveaxis(product, 0, inner) if kept else product)


@staged("mode")
def mttkrp(tensor: Stored, factors: Sequence[Any], mode: int) -> Array:
    """There is a factor for each axis but `mode`."""
    shape = tensor.description.shape
    others = [axis for axis in range(len(shape)) if axis != mode]
    matrices = dict(zip(others, map(tracing.traced, factors), strict=True))
    columns = matrices[others[0]].shape[1:2] or (1,)
    for axis, matrix in matrices.items():
        if matrix.shape != (shape[axis], *columns):
            raise ShapeError(
                f"mttkrp needs a factor of shape {(shape[axis], *columns)} for axis {axis}, not {matrix.shape}"
            )
    return contract(tensor.read(), matrices, [mode], result_type("mttkrp", tensor.values, *matrices.values()))


@staged("axis", "dtype", "keepdims")
def total(tensor: Stored, axis: Any, dtype: Any, keepdims: bool) -> Array:
    tree, shape = tensor.read(), tensor.description.shape
    summed = as_axes(axis, len(shape))
    kept = [at for at in range(len(shape)) if at not in summed]
    result = sk.sum(tree.values[:0], dtype=dtype).dtype
    if dtype is not None:
        # As in NumPy, each value is cast before it is added: 0.5 is true, and 1 and -1 do not cancel.
        tree.values = sk.astype(tree.values, result, copy=False)
    if kept:
        sums = contract(tree, {}, kept, result)
    else:
        wide = sk.astype(tree.values, summed_in(result))
        sums = sk.astype(sk.sum(sk.where(below(tree.counts[-1], len(wide)), wide, 0)), result)
    return sums.reshape([length if at in kept else 1 for at, length in enumerate(shape) if keepdims or at in kept])


@staged()
def to_dense(tensor: Stored) -> Array:
    tree, shape, dtype = tensor.read(), int32_size(tensor.description.shape), tensor.values.dtype
    if not tensor.description.is_canonical or not prod(shape):
        return contract(tree, {}, range(len(shape)), result_type("summing duplicates", tensor.values)).reshape(shape)
    entries = tree.entries()
    places = tuple(sk.where(entries.used, index, BEYOND) for index in entries.indices)
    return scatter(sk.zeros(shape, dtype), places, entries.values, unique=True)


@staged()
def sampled(tensor: Stored, dense: Any) -> Array:
    """For each value, the element of a dense array, which is broadcast, at its place."""
    dense, shape = tracing.traced(dense), tensor.description.shape
    lengths = (1,) * (len(shape) - dense.ndim) + dense.shape
    if len(lengths) != len(shape) or any(own not in (1, length) for own, length in zip(lengths, shape, strict=True)):
        raise ShapeError(f"an array of shape {dense.shape} cannot be broadcast to a sparse tensor's {shape}")
    if not dense.size:
        return sk.zeros(len(tensor.values), dense.dtype)
    return _as_long_as(gather(dense.reshape(lengths), *tensor.read().entries().indices), tensor.values)


@staged()
def sampled_product(tensor: Stored, a: Any, b: Any) -> Array:
    """Each value, times the element of `a @ b` at its place."""
    a, b, shape = tracing.traced(a), tracing.traced(b), tensor.description.shape
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or (a.shape[0], b.shape[1]) != shape:
        raise ShapeError(f"sddmm needs two matrices whose product has the shape {shape}, not {a.shape} and {b.shape}")
    dtype = result_type("sddmm", tensor.values, a, b)
    (rows, columns), values, _ = tensor.read().entries()
    a, b, values = (sk.astype(array, summed_in(dtype), copy=False) for array in (a, b, values))
    sums = sk.zeros_like(values)
    for span in column_spans(len(values), a.shape[1] if a.size and b.size else 0):
        sums = sums + sk.sum(gather(a, rows[:, None], span) * gather(b, span, columns[:, None]), axis=1)
    return _as_long_as(sk.astype(values * sums, dtype, copy=False), tensor.values)


def _as_long_as(x: Array, values: Array) -> Array:
    """The values may have spare room that the levels lack."""
    return x[: len(values)] if len(x) >= len(values) else gather(x, iota(len(values)))
