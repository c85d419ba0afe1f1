"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from math import prod
from typing import Any, cast

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import value_of
from spvkit.api.array.trees import Node
from spvkit.api.numpy.creation import as_arrays, astype, is_sequence
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.elementwise import conj, multiply
from spvkit.api.numpy.manipulation import moveaxis, permute_dims
from spvkit.api.numpy.reductions import sum as total
from spvkit.base import dtypes
from spvkit.base.errors import ArgumentError, DTypeError, ShapeError
from spvkit.base.promotion import promote
from spvkit.ir.lengths import is_one
from spvkit.tensor.primitives import MATMUL
from spvkit.tensor.shapes import as_axes, as_integer, as_integers, broadcast_shapes, checked_size, index_type


@fused("x1", "x2")
def matmul(x1: Any, x2: Any, /) -> Array:
    """Leading axes broadcast, and an operand of rank 1 is a row on the left or a column on the right."""
    if any(isinstance(x, Node) and isinstance(x, sk.QuantizedArray) for x in (x1, x2)):
        return cast(Array, x1 @ x2)
    x1, x2 = tracing.traced(x1), tracing.traced(x2)
    problem = f"matmul cannot multiply the shapes {x1.shape} and {x2.shape}"
    if not x1.ndim or not x2.ndim:
        raise ShapeError(f"{problem}: use * for a scalar")
    a, b = x1[None] if x1.ndim == 1 else x1, x2[:, None] if x2.ndim == 1 else x2
    (m, k), (depth, n) = a.shape[-2:], b.shape[-2:]
    if k != depth:
        raise ShapeError(f"{problem}: the inner lengths {k} and {depth} differ")
    try:
        batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    except ShapeError:
        raise ShapeError(f"{problem}: their leading axes cannot be broadcast together") from None
    shape = checked_size((*batch, *[m] * (x1.ndim > 1), *[n] * (x2.ndim > 1)))
    dtype = promote(a.dtype, b.dtype, widens_signs=True)
    if dtype.category == "packed":
        raise DTypeError(f"matmul does not take {dtype}; unpack it first")
    counted = index_type(a.shape[-1]) if dtype.is_bool else dtype.accumulator
    factors = (
        tracing.tensor(x, counted if tracing.is_weak_operand(x) else None, (*batch, *x.shape[-2:])) for x in (a, b)
    )
    product = tracing.wrap(tracing.apply(MATMUL, *factors, dtype=counted))
    return tracing.wrap(tracing.tensor(product.reshape(shape), dtype))


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Array:
    """Sums over the last `axes` axes of x1 and the first of x2, or over a pair of lists of axes."""
    if not is_sequence(axes):
        if (count := as_integer(axes, "axes")) < 0:
            raise ShapeError(f"tensordot cannot sum over {count} axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"axes must be a number, or the axes of each of the two arrays, not {axes}")
    return _tensordot(x1, x2, *(as_integers(side, "an axis") for side in axes))


@fused("x1", "x2")
def _tensordot(x1: Any, x2: Any, axes1: tuple[int, ...], axes2: tuple[int, ...]) -> Array:
    a, b = as_arrays(x1, x2)
    summed_a, summed_b = as_axes(axes1, a.ndim), as_axes(axes2, b.ndim)
    lengths = [a.shape[at] for at in summed_a]
    if lengths != [b.shape[at] for at in summed_b]:
        raise ShapeError(f"the axes {axes1} of the shape {a.shape} do not match the axes {axes2} of {b.shape}")
    kept_a = [at for at in range(a.ndim) if at not in summed_a]
    kept_b = [at for at in range(b.ndim) if at not in summed_b]
    rows, columns = [a.shape[at] for at in kept_a], [b.shape[at] for at in kept_b]
    left = permute_dims(a, [*kept_a, *summed_a]).reshape(prod(rows), prod(lengths))
    right = permute_dims(b, [*summed_b, *kept_b]).reshape(prod(lengths), prod(columns))
    return stacked_product(left, right).reshape([*rows, *columns])


def stacked_product(a: Array, b: Array) -> Array:
    """`a @ b` for stacks of matrices, without matmul's tiles where there is nothing for them to reuse."""
    if is_one(a.shape[-1]):
        return multiply(a, b)
    if is_one(a.shape[-2]) and is_one(b.shape[-1]):
        return _sum_of_products(a, b.mT)[..., None]
    return matmul(a, b)


def _sum_of_products(a: Array, b: Array) -> Array:
    dtype = promote(a.dtype, b.dtype, widens_signs=True)
    products = multiply(*(astype(x, dtype.accumulator, copy=False) for x in (a, b)))
    return astype(total(products, -1, dtype.accumulator), dtype, copy=False)


@fused("x1", "x2")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The sum of conj(x1) * x2 along an axis of each. The other axes broadcast."""
    a, b = (moveaxis(tracing.traced(x), as_integer(axis, "the axis"), -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}")
    return _sum_of_products(conj(a), b)


@fused("a", "b")
def dot(a: Any, b: Any) -> Array:
    """NumPy's: sums over the last axis of `a` and the last but one of `b`. With a scalar it multiplies."""
    if not getattr(a, "ndim", 0) or not getattr(b, "ndim", 0):
        return multiply(_typed_if_integer(a), _typed_if_integer(b))
    return _tensordot(a, b, (-1,), (-min(b.ndim, 2),))


@fused("x1", "x2")
def outer(x1: Any, x2: Any, /) -> Array:
    """As in NumPy, each operand is flattened first."""
    a, b = as_arrays(_typed_if_integer(x1), _typed_if_integer(x2))
    return multiply(a.reshape(-1, 1), b.reshape(-1))


def _typed_if_integer(x: Any) -> Any:
    """NumPy's products take a Python integer as an array, so they do not wrap in the other operand's type."""
    return astype(x, dtypes.int64) if type(value_of(x)) is int else x


@fused("a", "b")
def inner(a: Any, b: Any, /) -> Array:
    return sk.tensordot(a, b, axes=((-1,), (-1,))) if sk.ndim(a) and sk.ndim(b) else sk.dot(a, b)


@fused("a", "b")
def vdot(a: Any, b: Any, /) -> Array:
    return sk.vecdot(*map(sk.ravel, as_arrays(a, b)))


@fused("a", "b")
def kron(a: Any, b: Any) -> Array:
    rank = max(sk.ndim(a), sk.ndim(b))
    a, b = (sk.expand_dims(x, tuple(range(rank - x.ndim))) for x in as_arrays(a, b))
    product = sk.expand_dims(a, tuple(range(1, 2 * rank, 2))) * sk.expand_dims(b, tuple(range(0, 2 * rank, 2)))
    return product.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@fused("x")
def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    """NumPy's, over the first two axes; that of `linalg` is over the last two."""
    return sk.sum(sk.diagonal(x, offset, axis1, axis2), -1, dtype)


@fused("x1", "x2")
def matvec(x1: Any, x2: Any, /) -> Array:
    return matmul(x1, sk.expand_dims(x2, -1))[..., 0]


@fused("x1", "x2")
def vecmat(x1: Any, x2: Any, /) -> Array:
    """The vectors are conjugated."""
    return matmul(sk.expand_dims(conj(x1), -2), x2)[..., 0, :]


@fused("a", "b")
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    """A vector of length 2 has a third element of 0. Two of those give only the third element of the product."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = moveaxis(tracing.traced(a), axisa, -1), moveaxis(tracing.traced(b), axisb, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return sk.subtract(a[..., 0] * b[..., 1], a[..., 1] * b[..., 0])
    a, b = (sk.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, int(x.shape[-1] == 2))]) for x in (a, b))
    return moveaxis(sk.linalg.cross(a, b), -1, axisc)
