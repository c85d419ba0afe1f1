"""The functions of the extension that are only views and arithmetic."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused
from spvkit.base.errors import ShapeError
from spvkit.tensor.shapes import as_integer


@fused("x1", "x2")
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    a, b = (sk.moveaxis(tracing.traced(x), as_integer(axis, "the axis"), -1) for x in (x1, x2))
    if not a.shape[-1] == b.shape[-1] == 3:
        raise ShapeError(f"cross takes vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}")
    return sk.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=axis)


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """Of the last two axes, as a view."""
    return sk.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return sk.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def outer(x1: Any, x2: Any, /) -> Array:
    a, b = as_arrays(x1, x2)
    if not a.ndim == b.ndim == 1:
        raise ShapeError(f"linalg.outer takes two vectors, not arrays of shapes {a.shape} and {b.shape}")
    return sk.outer(a, b)
