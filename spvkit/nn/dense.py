"""Layers whose weight is one matrix."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import from_start
from spvkit.base.errors import BadValueError, DTypeError, ShapeError
from spvkit.nn.operands import result_type, widened
from spvkit.quantization.array import QuantizedArray, product, take_rows
from spvkit.tensor.shapes import as_integer


@fused("x", "weight", "bias")
def linear(x: Any, /, weight: Any, bias: Any = None) -> Array:
    """`x @ weight.T + bias`."""
    if isinstance(weight, QuantizedArray):
        # Packed weights take the type of the other operands, as a Python float does.
        dtype = result_type(x, 1.0, bias)
        is_packed = weight.ndim == 2
    else:
        dtype, is_packed = result_type(x, weight, bias), False
        weight = widened(weight, dtype)
    x = sk.astype(tracing.traced(x), dtype, copy=False) if is_packed else widened(x, dtype)
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise ShapeError(f"linear takes (..., in) and a weight of (out, in), not {x.shape} and {weight.shape}")
    y = product(x, weight.T) if is_packed else x @ weight.T
    return sk.astype(y if bias is None else y + sk.broadcast_to(bias, y.shape), dtype, copy=False)


@fused("x", "weight")
def embedding(x: Any, /, weight: Any, padding_idx: int | None = None) -> Array:
    """The rows of `weight` that the integers of x name. The row `padding_idx` gets no gradient."""
    is_packed = isinstance(weight, QuantizedArray)
    x, weight = tracing.traced(x), weight if is_packed else tracing.traced(weight)
    if not x.dtype.is_integer:
        raise DTypeError(f"embedding takes integer indices, not {x.dtype}")
    if weight.ndim != 2:
        raise ShapeError(f"the weight of an embedding must be a matrix, but has the shape {weight.shape}")
    rows: Array = take_rows(weight, x) if is_packed else weight[x]
    if padding_idx is None:
        return rows
    if not -len(weight) <= as_integer(padding_idx, "padding_idx") < len(weight):
        raise BadValueError(f"padding_idx is {padding_idx}, but the weight has {len(weight)} rows")
    is_padding = from_start(x, len(weight)) == padding_idx % len(weight)
    return tracing.differentiated_as(rows, lambda: sk.where(is_padding[..., None], 0, rows))
