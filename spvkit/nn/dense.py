"""Layers whose weight is one matrix."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.base.errors import DTypeError, ShapeError
from spvkit.nn.operands import result_type, widened


@fused("x", "weight", "bias")
def linear(x: Any, /, weight: Any, bias: Any = None) -> Array:
    """`x @ weight.T + bias`."""
    dtype = result_type(x, weight, bias)
    x, weight = widened(x, dtype), widened(weight, dtype)
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise ShapeError(f"linear takes (..., in) and a weight of (out, in), not {x.shape} and {weight.shape}")
    y = x @ weight.T
    return sk.astype(y if bias is None else y + sk.broadcast_to(bias, y.shape), dtype, copy=False)


@fused("x", "weight")
def embedding(x: Any, /, weight: Any, padding_idx: int | None = None) -> Array:
    """The rows of `weight` that the integers of x name. As in PyTorch, `padding_idx` does not change them."""
    x, weight = tracing.traced(x), tracing.traced(weight)
    if not x.dtype.is_integer:
        raise DTypeError(f"embedding takes integer indices, not {x.dtype}")
    if weight.ndim != 2:
        raise ShapeError(f"the weight of an embedding must be a matrix, but has the shape {weight.shape}")
    rows: Array = weight[x]
    return rows
