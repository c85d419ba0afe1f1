"""Running sums and products."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import along_last_axis
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.reductions import total_type
from spvkit.api.numpy.running_products import running_product
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, DTypeError
from spvkit.ir import scalar_ops as ops
from spvkit.ir.opdef import OpDef
from spvkit.ir.signatures import on_bools
from spvkit.tensor.indexed_ops import SCAN
from spvkit.tensor.shapes import as_axes, as_integer


def scan(combine: OpDef, x: Array, axis: int, dtype: DType, include_initial: bool = False) -> Array:
    """Inside a trace. Narrow types keep their totals in 32 bits."""
    combine = on_bools(combine) if dtype.is_bool else combine
    if dtype.category not in ops.KINDS[combine]:
        raise DTypeError(f"{combine.name} does not take {dtype}")
    x = x if x.ndim else x[None]
    (axis,) = as_axes(as_integer(axis, "the axis"), x.ndim)
    lines = sk.moveaxis(sk.astype(x, dtype), axis, -1)
    if include_initial:
        first, before = dtype.identity(combine.name), iota(lines.shape[-1] + 1) - 1
        shifted = along_last_axis(lines, before) if lines.size else sk.empty((*lines.shape[:-1], len(before)), dtype)
        lines = sk.where(before < 0, first, shifted)
    lines = sk.astype(lines, dtype.accumulator)
    if combine is ops.MULTIPLY and dtype.part.is_float:
        totals = running_product(lines)
    else:
        totals = tracing.wrap(tracing.apply(SCAN, tracing.tensor(lines), combine=combine.name, chunk=0))
    return sk.moveaxis(sk.astype(totals, dtype), -1, axis)


def _standard(combine: OpDef, x: Any, axis: int | None, dtype: Any, include_initial: bool) -> Array:
    array = tracing.traced(x)
    if axis is None and array.ndim > 1:
        raise BadValueError(f"an array of shape {array.shape} needs an axis to run along")
    return scan(combine, array, axis or 0, total_type(array, dtype), include_initial)


@fused("x")
def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    return _standard(ops.ADD, x, axis, dtype, include_initial)


@fused("x")
def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    return _standard(ops.MULTIPLY, x, axis, dtype, include_initial)


@fused("x")
def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    """With no axis, it runs over the flattened array."""
    return cumulative_sum(sk.ravel(x) if axis is None else x, axis=axis, dtype=dtype)


@fused("x")
def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return cumulative_prod(sk.ravel(x) if axis is None else x, axis=axis, dtype=dtype)
