"""What follows from the singular values that are not negligible."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.base.errors import ArgumentError, ShapeError
from spvkit.kernels.factorizations.numbers import epsilon
from spvkit.linalg.decompositions import svd, svdvals
from spvkit.linalg.stacks import as_matrices, require_matrices
from spvkit.tensor.trace import active_trace


class LstsqResult(NamedTuple):
    x: Array
    residuals: Array
    rank: Array
    s: Array


def matrix_rank(x: Any, /, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    """How many singular values exceed `tol`, or `rtol` times the largest."""
    (a,) = as_inexact(x)
    if tol is not None and rtol is not None:
        raise ArgumentError("give either tol or rtol, not both")
    if a.ndim < 2:
        return sk.astype(sk.any(a != 0), sk.int32)
    return sk.sum(_are_kept(svdvals(a), _relative(a, rtol) if tol is None else tol, tol is None), axis=-1)


def pinv(x: Any, /, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    """Singular values up to `rtol` times the largest count as zero. `rcond` is NumPy's older name for it."""
    a = as_matrices(x, "pinv")
    if rcond is not None and rtol is not None:
        raise ArgumentError("give either rcond or rtol, not both")
    tolerance = _relative(a, rtol if rcond is None else rcond)
    return _pseudoinverse(a, sk.astype(tolerance, a.dtype.part) if active_trace() else tolerance)


@composite("linalg.pinv")
def _pseudoinverse(a: Array, tolerance: Array) -> Array:
    u, s, vh = svd(a, full_matrices=False)
    return _combined(vh, s, _are_kept(s, tolerance, True), sk.conj(u.mT))


def lstsq(a: Any, b: Any, rcond: Any = None) -> LstsqResult:
    """The shortest x that minimizes `norm(a @ x - b)`.

    As in NumPy, `residuals` is empty unless `a` is tall and of full rank. A traced function cannot choose a shape by
    the rank, so there it is given for every tall matrix.
    """
    a, b = as_inexact(a, b)
    require_matrices(a, "lstsq")
    rows, columns = a.shape[-2:]
    if not b.ndim or b.shape[-min(b.ndim, 2)] != rows:
        raise ShapeError(f"matrices of shape {a.shape} cannot be fitted to right-hand sides of shape {b.shape}")
    sides = b[:, None] if b.ndim == 1 else b
    u, s, vh = svd(a, full_matrices=False)
    tolerance = epsilon(a.dtype) if isinstance(rcond, int | float) and rcond < 0 else _relative(a, rcond)
    rank = sk.sum(kept := _are_kept(s, tolerance, True), axis=-1)
    x = tracing.differentiated_as(_combined(vh, s, kept, sk.conj(u.mT) @ sides), lambda: pinv(a, tolerance) @ sides)
    if rows > columns and (active_trace() or (np.asarray(rank) == columns).all()):
        residuals = sk.sum(sk.square(abs(a @ x - sides)), axis=-2)
    else:
        residuals = sk.empty((*x.shape[:-2], 0), s.dtype, device=a.device)
    return LstsqResult(x[..., 0] if b.ndim == 1 else x, residuals, rank, s)


def _relative(a: Array, given: Any) -> Any:
    return max(a.shape[-2:]) * epsilon(a.dtype) if given is None else given


@fused("s", "tolerance")
def _are_kept(s: Array, tolerance: Any, is_relative: bool) -> Array:
    """A NaN is kept, so that it reaches the result."""
    bound = sk.astype(tolerance, s.dtype)[..., None]
    return sk.logical_not(s <= (bound * s[..., :1] if is_relative else bound))


@fused("vh", "s", "kept", "coordinates")
def _combined(vh: Array, s: Array, kept: Array, coordinates: Array) -> Array:
    """V S⁺ coordinates."""
    return sk.conj(vh.mT) @ (sk.where(kept, 1 / s, 0)[..., None] * coordinates)
