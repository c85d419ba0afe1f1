"""Reductions at the array level, where they get the tuned schedules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.ir.core import constant
from spvkit.mlir.dialects.scalars import signed
from spvkit.mlir.levels.arrays import as_array
from spvkit.mlir.levels.level import Level
from spvkit.tensor.primitives import SPLAT

SUMS = ("arith.addf", "arith.addi", "complex.add")
PRODUCTS = ("arith.mulf", "arith.muli", "complex.mul")
EXTREMES = tuple(f"arith.{end}{kind}" for end in ("max", "min") for kind in ("imumf", "numf", "si", "ui"))
COMMUTATIVE = (*SUMS, *PRODUCTS, *EXTREMES, "arith.andi", "arith.ori", "arith.xori")


def reduced(level: Level, name: str, combine: Callable[[Any, Any], Any], x: Array, axes: Sequence[int]) -> Array:
    """Keeps the axes, with a size of 1. `name` is that of the op which `combine` applies, if it is only one."""
    over: dict[str, Any] = {"axis": tuple(axes), "keepdims": True}
    if x.dtype.is_bool and name in ("arith.andi", "arith.ori"):
        return (sk.all if name == "arith.andi" else sk.any)(x, **over)
    if name in SUMS + PRODUCTS and not x.dtype.is_bool:
        return (sk.sum if name in SUMS else sk.prod)(x, dtype=x.dtype, **over)
    if name not in EXTREMES or x.dtype.is_bool:
        return _by_halves(combine, x, axes)
    extreme, never = (sk.max, -inf) if "max" in name else (sk.min, inf)
    if name.endswith("numf"):
        result = extreme(sk.where(sk.isnan(x), min(max(never, x.dtype.least), x.dtype.greatest), x), **over)
        return sk.where(sk.all(sk.isnan(x), **over), float("nan"), result)
    ordered = x if name.endswith("f") else signed(level, x, name.endswith("si"))
    return as_array(level.cast(extreme(ordered, **over), x.dtype))


def _by_halves(combine: Callable[[Any, Any], Any], x: Array, axes: Sequence[int]) -> Array:
    """Neighbours are combined, so the order of the elements is kept."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    rows = sk.moveaxis(x, tuple(axes), tuple(range(-len(axes), 0))).reshape(prod(shape), -1)
    tail = None
    while (length := rows.shape[1]) > 1:
        if length % 2:
            tail = rows[:, -1:] if tail is None else combine(rows[:, -1:], tail)
        rows = as_array(combine(rows[:, : length - 1 : 2], rows[:, 1::2]), (prod(shape), length // 2))
    return as_array(rows if tail is None else combine(rows, tail), rows.shape).reshape(shape)


def is_zeros(x: Any) -> bool:
    op = tracing.tensor(as_array(x)).op
    return bool(op and op.definition is SPLAT and op.operands[0] is constant(0, x.dtype))


def contracted(a: Array, b: Array, shape: Sequence[int], axes: Sequence[int]) -> Array | None:
    """The sum of a * b over the axes, as a matmul. None if it is no more than a reduction."""
    a, b = (x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in (a, b))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows, columns = ([axis for axis in kept if x.shape[axis] > y.shape[axis]] for x, y in ((a, b), (b, a)))
    if not (rows or columns) or any(not a.shape[axis] == b.shape[axis] == shape[axis] for axis in axes):
        return None
    if rows and columns and rows[-1] > columns[-1]:
        a, b, rows, columns = b, a, columns, rows
    batch = [axis for axis in kept if axis not in rows + columns]

    def stacked(x: Array, *groups: Sequence[int]) -> Array:
        order = [axis for group in groups for axis in group]
        return sk.permute_dims(x, order).reshape([prod(x.shape[axis] for axis in group) for group in groups[:3]])

    product = sk.matmul(stacked(a, batch, rows, axes, columns), stacked(b, batch, axes, columns, rows))
    order = [*batch, *rows, *columns, *axes]
    sizes = [1 if axis in axes else max(a.shape[axis], b.shape[axis]) for axis in order]
    return sk.permute_dims(product.reshape(sizes), [order.index(axis) for axis in range(len(shape))])
