"""QR, eigenvalues and singular values."""

from __future__ import annotations

from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError
from spvkit.base.promotion import complex_of
from spvkit.ir.opdef import require
from spvkit.ir.types import TensorType, tensor_type
from spvkit.kernels.factorizations.reflections import block_rows, is_tall
from spvkit.linalg.bands import diagonalize
from spvkit.linalg.householder import bidiagonalize, make_hessenberg, triangular
from spvkit.linalg.schur import eigensystems
from spvkit.linalg.stacks import (
    as_matrices,
    identities,
    may_be_blocked,
    normalized,
    raise_where,
    require_stack,
    stacked,
    unstacked,
)

_MODES = "reduced", "complete", "r"
_LEAST_COLUMNS_FOR_QR = 64


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def qr(x: Any, /, mode: str = "reduced") -> Any:
    """`mode` is "reduced" or "complete", or "r" for R alone."""
    a = as_matrices(x, "qr")
    if mode not in _MODES:
        raise BadValueError(f'mode must be "reduced", "complete" or "r", not {mode!r}')
    if not a.size:
        kept = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
        r = sk.copy(a[..., :kept, :])
        return r if mode == "r" else QRResult(identities(a, a.shape[-2], kept), r)
    factors = [unstacked(part, a.shape[:-2]) for part in _qr(stacked(a), mode=mode)]
    return factors[0] if mode == "r" else QRResult(*factors)


def _qr_types(a: TensorType, mode: str) -> list[TensorType]:
    require_stack(a, square=False)
    require(mode in _MODES, "has no such mode")
    count, rows, columns = a.shape
    kept = rows if mode == "complete" else min(rows, columns)
    return [tensor_type(a.element, (count, *sides)) for sides in ((rows, kept), (kept, columns))][mode == "r" :]


@may_be_blocked
@composite("linalg.qr", _qr_types)
def _qr(a: Array, *, mode: str) -> list[Array]:
    """Very tall matrices are cut into blocks, factored as one stack. Then so are the triangles, one above another."""
    if mode == "complete" or not is_tall(a.shape):
        return triangular(a, mode != "r", mode == "complete")
    count, rows, columns = a.shape
    blocks = rows // block_rows(a.shape)
    height = -(-rows // blocks)
    # Rows are dealt out in turn, so padding is at most a block's last row, where its Q is zero.
    padded = sk.pad(a, ((0, 0), (0, blocks * height - rows), (0, 0)))
    dealt = padded.reshape(count, height, blocks, columns).swapaxes(1, 2).reshape(-1, height, columns)
    *inner, triangles = _qr(dealt, mode=mode)
    *outer, r = _qr(triangles.reshape(count, -1, columns), mode=mode)
    if mode == "r":
        return [r]
    q = (inner[0] @ outer[0].reshape(-1, columns, columns)).reshape(count, blocks, height, columns)
    return [sk.copy(q.swapaxes(1, 2).reshape(count, -1, columns)[:, :rows]), r]


def eigh(x: Any, /, UPLO: str = "L") -> EigResult:
    """Of a Hermitian matrix, of which only the lower triangle is read, or the upper. The eigenvalues rise."""
    return EigResult(*_hermitian(x, UPLO, "eigh", wants_vectors=True))


def eigvalsh(x: Any, /, UPLO: str = "L") -> Array:
    return _hermitian(x, UPLO, "eigvalsh", wants_vectors=False)[0]


def _hermitian(x: Any, triangle: str, name: str, wants_vectors: bool) -> list[Array]:
    a = as_matrices(x, name, square=True)
    if triangle not in ("L", "U", "l", "u"):
        raise BadValueError(f'UPLO must be "L" or "U", not {triangle!r}')
    if not a.size:
        return [_no_values(a, a.dtype.part), sk.copy(a)]
    return _finished(a, "Eigenvalues", _eigh(stacked(a), is_lower=triangle in "Ll", wants_vectors=wants_vectors))


@composite("linalg.eigh")
def _eigh(a: Array, *, is_lower: bool, wants_vectors: bool) -> list[Array]:
    require_stack(a)
    h, scales = normalized(mirrored(a, is_lower))
    reflections = make_hessenberg(h, is_hermitian=True)
    bases = [reflections.product(a.shape[-1])] if wants_vectors else []
    return diagonalize(h, scales, False, *bases)


@fused("a")
def mirrored(a: Array, is_lower: bool) -> Array:
    columns = iota(a.shape[-1])
    rows = columns[:, None]
    return sk.where(rows == columns, a.real, sk.where((rows > columns) == is_lower, a, sk.conj(a.mT)))


def eig(x: Any, /) -> EigResult:
    """Of any square matrix. The results are always complex, and in no particular order."""
    return EigResult(*_general(x, "eig", wants_vectors=True))


def eigvals(x: Any, /) -> Array:
    return _general(x, "eigvals", wants_vectors=False)[0]


def _general(x: Any, name: str, wants_vectors: bool) -> list[Array]:
    a = as_matrices(x, name, square=True)
    if not a.size:
        dtype = complex_of(a.dtype.part)
        return [_no_values(a, dtype), sk.empty_like(a, dtype=dtype)]
    return _finished(a, "Eigenvalues", eigensystems(stacked(a), wants_vectors=wants_vectors))


def svd(x: Any, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """x = U diag(S) Vh, with S falling. `hermitian` is NumPy's hint, and changes nothing."""
    a = as_matrices(x, "svd")
    if not compute_uv:
        return svdvals(a)
    rows, columns = a.shape[-2:]
    if not a.size:
        left, right = (rows, columns) if full_matrices else (min(rows, columns),) * 2
        return SVDResult(identities(a, rows, left), _no_values(a, a.dtype.part), identities(a, right, columns))
    s, conjugate_v, u = _finished(a, "SVD", _svd(stacked(a), wants_vectors=True, is_full=bool(full_matrices)))
    return SVDResult(u, s, conjugate_v.mT)


def svdvals(x: Any, /) -> Array:
    a = as_matrices(x, "svdvals")
    if not a.size:
        return _no_values(a, a.dtype.part)
    return _finished(a, "SVD", _svd(stacked(a), wants_vectors=False, is_full=False))[0]


@composite("linalg.svd")
def _svd(a: Array, *, wants_vectors: bool, is_full: bool) -> list[Array]:
    """S, and then P and U such that A = U S Pᵀ."""
    require_stack(a, square=False)
    if a.shape[1] < a.shape[2]:
        values, *bases = _svd(a.mT, wants_vectors=wants_vectors, is_full=is_full)
        return [values, *bases[::-1]]
    (b, scales), q, (_, rows, columns) = normalized(a), list[Array](), a.shape
    # QR is blocked and the bidiagonal form is not, so it pays as soon as it takes away a third of the rows.
    if not is_full and (is_tall(a.shape) or 2 * rows >= 3 * columns >= 3 * _LEAST_COLUMNS_FOR_QR):
        *q, b = _qr(b, mode="reduced" if wants_vectors else "r")
    left, right = bidiagonalize(b)
    bases = [right.product(b.shape[2]), left.product(b.shape[1 if is_full else 2])] if wants_vectors else []
    parts = diagonalize(b, scales, True, *bases)
    return [*parts[:2], q[0] @ parts[2]] if q else parts


def _no_values(a: Array, dtype: DType) -> Array:
    return sk.empty((*a.shape[:-2], min(a.shape[-2:])), dtype, device=a.device)


def _finished(a: Array, what: str, parts: list[Array]) -> list[Array]:
    """The first part is the values."""
    problem = f"{what} did not converge; the usual cause is a matrix that holds NaN or infinity"
    raise_where(sk.isnan(parts[0][:, 0]), a.shape[:-2], problem)
    return [unstacked(part, a.shape[:-2]) for part in parts]
