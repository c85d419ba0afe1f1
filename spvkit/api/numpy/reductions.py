"""Reductions over any axes."""

from __future__ import annotations

import builtins
import math
from numbers import Real
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import value_of
from spvkit.api.numpy.creation import astype, cast_target
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import statistic_type, total_type, working_type
from spvkit.api.numpy.elementwise import isnan, sqrt, square
from spvkit.api.numpy.manipulation import permute_dims
from spvkit.api.numpy.ranges import positions_among
from spvkit.api.numpy.scans import running_product
from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.base.promotion import promote
from spvkit.ir import scalar_ops as ops
from spvkit.ir.lengths import has_elements, may_be_empty, may_exceed
from spvkit.ir.opdef import OpDef
from spvkit.ir.scalar_ops import on_bools
from spvkit.tensor.primitives import REDUCE
from spvkit.tensor.shapes import as_axes, as_integer, index_type


def _count(x: Array, axis: Any) -> int:
    return math.prod(x.shape[at] for at in as_axes(axis, x.ndim))


def is_everywhere(where: Any) -> bool:
    """Whether NumPy's `where=` is its default. Outside jit, a True that is passed arrives as a traced number."""
    return type(value_of(where)) is bool and bool(where)


def as_mask(where: Any, shape: tuple[int, ...]) -> Array | None:
    """NumPy's `where=`, inside a trace. None stands for everywhere."""
    if is_everywhere(where):
        return None
    if (mask := tracing.traced(where)).dtype is not dtypes.bool:
        raise DTypeError(f"where must hold truth values, not {mask.dtype}")
    return sk.broadcast_to(mask, shape)


def reduce(
    combine: OpDef,
    x: Any,
    axis: Any,
    keepdims: bool,
    dtype: DType | None = None,
    initial: Any = None,
    where: Any = True,
) -> Array:
    x = tracing.traced(x)
    dtype = dtype or x.dtype
    if dtype.category not in ops.KINDS[on_bools(combine) if dtype.is_bool else combine]:
        raise DTypeError(f"{combine.name} does not take {dtype}")
    combine = on_bools(combine) if dtype.is_bool else combine
    if (mask := as_mask(where, x.shape)) is not None:
        x = sk.where(mask, astype(x, dtype.accumulator), dtype.identity(combine.name))
    # The order of the reduced axes is free, so they are walked as memory has them.
    reduced = sorted(as_axes(axis, x.ndim), key=lambda at: (-abs(value_of(x.layout.strides[at])), at))
    kept = [at for at in range(x.ndim) if at not in reduced]
    rows = permute_dims(x, kept + reduced).reshape([x.shape[at] for at in kept] + [_count(x, axis)])
    rows = astype(rows, dtype.accumulator)
    result = plain = tracing.wrap(tracing.apply(REDUCE, tracing.tensor(rows), combine=combine.name, chunk=0))
    if combine is ops.MULTIPLY and dtype.part.is_float and may_exceed(rows.shape[-1], 2):
        # Out of order, a part might overflow and then meet a zero.
        if may_be_empty(rows.shape[-1:]):
            rows = sk.concat([sk.ones((*rows.shape[:-1], 1), rows.dtype), rows], -1)
        result = tracing.differentiated_as(running_product(rows)[..., -1], lambda: plain)
    if initial is not None:
        first = astype(sk.full((), initial, dtype), result.dtype)
        result = tracing.map_elements(combine, [first, result], [result.dtype] * 2, result.dtype)
    result = astype(result, dtype, copy=False)
    return result.reshape([1 if at in reduced else length for at, length in enumerate(x.shape)]) if keepdims else result


def _variance_types(x: Any, dtype: Any) -> tuple[DType, DType]:
    """Those of the steps and of the result. A real type that is asked for does not drop the imaginary parts."""
    own = tracing.traced(x).dtype
    result = statistic_type(own if dtype is None else cast_target(x, dtype)).part
    return promote(working_type(own), result), result


def _extreme(combine: OpDef, x: Any, axis: Any, keepdims: bool, initial: Any = None, where: Any = True) -> Array:
    x = tracing.traced(x)
    if initial is None and not is_everywhere(where):
        raise BadValueError(f"the {combine.name} of no elements is undefined, so where= needs initial=")
    problem = f"the {combine.name} of no elements is undefined"
    if initial is None and not has_elements((x.shape[at] for at in as_axes(axis, x.ndim)), problem):
        raise ShapeError(f"{problem}: the array has the shape {x.shape}")
    return reduce(combine, x, axis, keepdims, None, initial, where)


def _taken(x: Array, axis: Any, keepdims: bool, where: Any, dtype: DType) -> Any:
    """How many elements each result has, as a Python integer or an array of this type."""
    mask, count = as_mask(where, x.shape), _count(x, axis)
    return count if mask is None else astype(sum(mask, axis, index_type(count), keepdims=keepdims), dtype.part)


def _position(combine: OpDef, x: Any, axis: int | None, keepdims: bool) -> Array:
    """The first position of the extreme, or of a NaN."""
    x = tracing.traced(x)
    axis = None if axis is None else as_integer(axis, "the axis")
    matches = x == _extreme(combine, x, axis, keepdims=True)
    axes, count = as_axes(axis, x.ndim), _count(x, axis)
    positions = positions_among(count).reshape([length if at in axes else 1 for at, length in enumerate(x.shape)])
    return min(sk.where(matches | isnan(x) if x.dtype.is_float else matches, positions, count), axis, keepdims=keepdims)


@fused("x", "initial", "where")
def sum(
    x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return reduce(ops.ADD, x, axis, keepdims, total_type(x, dtype), initial, where)


@fused("x", "initial", "where")
def prod(
    x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return reduce(ops.MULTIPLY, x, axis, keepdims, total_type(x, dtype), initial, where)


@fused("x", "initial", "where")
def max(x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Array:
    return _extreme(ops.MAXIMUM, x, axis, keepdims, initial, where)


@fused("x", "initial", "where")
def min(x: Any, /, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Array:
    return _extreme(ops.MINIMUM, x, axis, keepdims, initial, where)


amax, amin = max, min


@fused("x")
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(ops.MAXIMUM, x, axis, keepdims)


@fused("x")
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(ops.MINIMUM, x, axis, keepdims)


@fused("x", "where")
def any(x: Any, /, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return reduce(ops.OR, x, axis, keepdims, dtypes.bool, where=where)


@fused("x", "where")
def all(x: Any, /, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return reduce(ops.AND, x, axis, keepdims, dtypes.bool, where=where)


@fused("x", "where")
def mean(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    x = tracing.traced(x)
    dtype = statistic_type(x.dtype) if dtype is None else cast_target(x, dtype)
    # No sum of narrower integers overflows 64 bits, so it is exact.
    is_exact = not x.dtype.part.is_float and x.dtype.bits < 64
    total = reduce(ops.ADD, x, axis, keepdims, dtypes.int64 if is_exact else dtype.accumulator, where=where)
    working = working_type(dtype)
    return astype(astype(total, working) / _taken(x, axis, keepdims, where, working), dtype, copy=False)


_mean = mean


@fused("x", "where", "mean")
def var(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
) -> Array:
    """`ddof` is NumPy's name for `correction`."""
    if not (isinstance(correction, Array | Real) and isinstance(ddof, Array | Real)) or (correction and ddof):
        raise ArgumentError("give one real number, as either correction or ddof")
    working, dtype = _variance_types(x, dtype)
    wide = astype(x, working, copy=False)
    if (mask := as_mask(where, wide.shape)) is not None:
        # A NaN that is left out must not reach a derivative.
        wide = sk.where(mask, wide, 0)
    gaps = wide - (_mean(wide, axis, keepdims=True, where=where) if mean is None else mean)
    squares = square(gaps.real) + square(gaps.imag) if working.is_complex else square(gaps)
    freedom = _taken(wide, axis, keepdims, where, working) - (correction or ddof)
    freedom = builtins.max(freedom, 0) if is_everywhere(where) else sk.maximum(freedom, 0)
    return astype(sum(squares, axis, keepdims=keepdims, where=where) / freedom, dtype, copy=False)


@fused("x", "where", "mean")
def std(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
) -> Array:
    working, dtype = _variance_types(x, dtype)
    # A narrow type may hold the deviation and not its square.
    wide = astype(x, working, copy=False)
    variance = var(wide, axis, correction=correction, ddof=ddof, keepdims=keepdims, where=where, mean=mean)
    return astype(sqrt(variance), dtype, copy=False)
