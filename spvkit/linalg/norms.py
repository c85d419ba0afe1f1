"""Norms of vectors and matrices. Powers are taken of scaled entries, so only a norm out of range overflows."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array, as_result
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ir.lengths import is_zero
from spvkit.linalg.decompositions import svdvals
from spvkit.linalg.stacks import as_matrices, binary_scale
from spvkit.tensor.shapes import as_axes


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    (a,), ord = as_inexact(x), ord.item() if getattr(ord, "shape", None) == () else ord
    if not isinstance(ord, Real) or math.isnan(ord):
        raise BadValueError(f"the order of a vector norm must be a real number, not {ord!r}")
    axes = as_axes(axis, a.ndim)
    norms = _vector_norm(a, axes, float(ord))
    return norms if keepdims else as_result(sk.squeeze(norms, axes))


@fused("a")
def _vector_norm(a: Array, axes: tuple[int, ...], order: float) -> Array:
    if is_zero(a.size):
        shape = [1 if axis in axes else length for axis, length in enumerate(a.shape)]
        return sk.full(shape, math.inf if order < 0 else 0, a.dtype.part)
    if order in (0, 1):
        return sk.sum(abs(a) if order else a != 0, axes, a.dtype.part, keepdims=True)
    if order == 2:
        scale = binary_scale(a, axes)[1]
        parts = (a.real, a.imag) if a.dtype.is_complex else (a,)
        first, *rest = (sk.square(part / scale) for part in parts)
        return sk.sqrt(sk.sum(sum(rest, first), axes, keepdims=True)) * scale
    extreme = (sk.max if order > 0 else sk.min)(abs(a), axes, keepdims=True)
    if math.isinf(order):
        return extreme
    scale = sk.where(sk.isfinite(extreme) & (extreme > 0), extreme, 1)
    return sk.sum((abs(a) / scale) ** order, axes, keepdims=True) ** (1 / order) * scale


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    a = as_matrices(x, "matrix_norm")
    if not isinstance(ord, str | Real) or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise BadValueError(f'the order of a matrix norm must be "fro", "nuc", ±1, ±2 or ±inf, not {ord!r}')
    if isinstance(ord, str):
        norms = vector_norm(a, axis=(-2, -1)) if ord == "fro" else sk.sum(svdvals(a), axis=-1)
    else:
        sizes = svdvals(a) if abs(ord) == 2 else vector_norm(a, axis=-2 if abs(ord) == 1 else -1, ord=1)
        norms = vector_norm(sizes, axis=-1, ord=math.copysign(math.inf, ord))
    return norms[..., None, None] if keepdims else norms


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """NumPy's: a vector norm over one axis, a matrix norm over two, and with no arguments the length of everything."""
    (a,) = as_inexact(x)
    axes = as_axes(axis, a.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(a, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"a norm is over one axis or two, not {len(axes)}")
    norms = matrix_norm(sk.moveaxis(a, axes, (-2, -1)), ord="fro" if ord in (None, "f") else ord)
    return sk.expand_dims(norms, axes) if keepdims else norms
