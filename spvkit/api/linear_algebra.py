"""Matrix products."""

from __future__ import annotations

from math import prod
from typing import Any

from spvkit.api import tracing
from spvkit.api.array import Array
from spvkit.api.jit import fused
from spvkit.api.manipulation import broadcast_to
from spvkit.base import dtypes
from spvkit.base.errors import DTypeError, ShapeError
from spvkit.base.promotion import promote
from spvkit.tensor.primitives import CONTRACT
from spvkit.tensor.shapes import broadcast_shapes, checked_size


@fused("x1", "x2")
def matmul(x1: Any, x2: Any, /) -> Array:
    """Leading axes broadcast, and an operand of rank 1 is a row on the left or a column on the right."""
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
    if prod(b.shape[:-2]) == 1:
        # One right-hand matrix serves the whole batch, which is then just more rows.
        a, b = a.reshape(1, prod(batch) * m, k), b.reshape(1, k, n)
    else:
        a, b = (broadcast_to(x, (*batch, *x.shape[-2:])).reshape(prod(batch), *x.shape[-2:]) for x in (a, b))
    dtype = promote(a.dtype, b.dtype, widens_signs=True)
    if dtype.kind == "packed":
        raise DTypeError(f"matmul does not take {dtype}; unpack it first")
    counted = dtypes.int32 if dtype.is_bool else dtype.accumulator
    product = tracing.wrap(tracing.apply(CONTRACT, tracing.tensor(a, counted), tracing.tensor(b, counted)))
    return tracing.wrap(tracing.tensor(product.reshape(shape), dtype))
