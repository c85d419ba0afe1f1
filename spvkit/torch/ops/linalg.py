"""Products, factorizations, distances and Fourier transforms."""

from __future__ import annotations

import math
from typing import Any

import torch

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.linalg.solving import lower_factors, solutions, triangular_solutions
from spvkit.torch.ops.elementwise import scaled
from spvkit.torch.table import MissingOpError, decomposition, rule, typed, widened


def _product(a: Array, b: Array) -> Array:
    if a.dtype is not b.dtype:
        raise RuntimeError(f"expected both matrices to have the same dtype, but got {a.dtype} and {b.dtype}")
    return a @ b


def _added(x: Array, product: Array, beta: Any, alpha: Any) -> Array:
    """With a `beta` of 0, not even a NaN of `x` counts."""
    product = scaled(widened(product), alpha)
    return product if beta == 0 else product + scaled(widened(x), beta)


rule("mm.default bmm.default mv dot")(lambda x, y: _product(x, y))
rule("_int_mm")(lambda x, y: typed(x, sk.int32) @ typed(y, sk.int32))
rule("vdot")(lambda x, y: _product(sk.conj(x), y))
rule("addmm.default")(lambda x, mat1, mat2, beta, alpha: _added(x, _product(mat1, mat2), beta, alpha))
rule("addmv")(lambda x, mat, vec, beta, alpha: _added(x, _product(mat, vec), beta, alpha))
rule("baddbmm.default")(lambda x, batch1, batch2, beta, alpha: _added(x, _product(batch1, batch2), beta, alpha))
rule("addbmm")(lambda x, batch1, batch2, beta, alpha: _added(x, sk.sum(_product(batch1, batch2), 0), beta, alpha))


def _stack(x: Array, batch: tuple[int, ...] | None = None) -> Array:
    batch = x.shape[:-2] if batch is None else batch
    return sk.broadcast_to(x, (*batch, *x.shape[-2:])).reshape(math.prod(batch), *x.shape[-2:])


def _first(is_bad: Array) -> Array:
    """LAPACK's `info`: the first bad position along the last axis, from 1, or else 0."""
    return sk.argmax(sk.pad(is_bad, [(0, 0)] * (is_bad.ndim - 1) + [(1, 0)]), -1)


@rule("_linalg_check_errors")
def _check_errors(x: Array, api_name: str) -> None:
    require(x == 0, f"{api_name}: the factorization failed")


@rule("linalg_lu_factor_ex")
def _lu_factor(x: Array, pivot: bool = True, check_errors: bool = False) -> tuple[Array, Array, Array]:
    """Right-looking, with partial pivoting. Both factors are packed in one matrix, and the pivots count from 1."""
    a = _stack(x)
    rows, columns = sk.arange(a.shape[1], dtype=sk.int32)[:, None], sk.arange(a.shape[2], dtype=sk.int32)

    def eliminate(a: Array, k: Array) -> tuple[Array, Array]:
        sizes = abs(a[:, :, k].real) + abs(a[:, :, k].imag)
        chosen = sk.argmax(sk.where(rows[:, 0] >= k if pivot else rows[:, 0] == k, sizes, -1), -1)[:, None, None]
        top = sk.take_along_axis(a, chosen, 1)
        a = sk.where(rows == k, top, sk.where(rows == chosen, a[:, k][:, None], a))
        factors = (a[:, :, k] / sk.where(top[:, :, k] == 0, 1, top[:, :, k]))[..., None]
        updated = sk.where(columns == k, factors, a - factors * top)
        return sk.where((rows > k) & (columns >= k), updated, a), chosen[:, 0, 0] + 1

    steps = sk.arange(min(a.shape[1:]), dtype=sk.int32)
    a, pivots = sk.scan(eliminate, sk.copy(a), steps) if a.size else (a, sk.zeros((len(steps), len(a)), sk.int32))
    info = _first(sk.diagonal(a, 0, 1, 2) == 0)
    if check_errors:
        _check_errors(info, "torch.linalg.lu_factor_ex")
    return a, pivots.T, info


def _permutation(pivots: Array, order: int, dtype: Any) -> Array:
    """The stack of P for which A = P L U."""
    pivots, places = (
        pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1,
        sk.arange(order, dtype=sk.int32),
    )

    def swap(ends: Array, step: Any) -> tuple[Array, None]:
        k, other = step[0], step[1][:, None]
        return sk.where(ends == k, other, sk.where(ends == other, k, ends)), None

    ends = sk.copy(sk.broadcast_to(places, (len(pivots), order)))
    ends = sk.scan(swap, ends, (places[: pivots.shape[1]], pivots.T))[0] if pivots.size else ends
    return typed(ends[..., None] == places, dtype)


@rule("lu_unpack")
def _lu_unpack(x: Array, y: Array, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    rows, rank = x.shape[-2], min(x.shape[-2:])
    lower, upper = sk.tril(x[..., :rank], -1) + sk.eye(rows, rank, dtype=x.dtype), sk.triu(x[..., :rank, :])
    return _permutation(y, rows, x.dtype) if unpack_pivots else 0, *((lower, upper) if unpack_data else (0, 0))


rule("linalg_lu")(lambda x, pivot: _lu_unpack(*_lu_factor(x, pivot)[:2], unpack_pivots=pivot))


@rule("linalg_solve_triangular")
def _solve_triangular(x: Array, y: Array, upper: bool, left: bool = True, unitriangular: bool = False) -> Array:
    if not left:
        return _solve_triangular(x.mT, y.mT, not upper, True, unitriangular).mT
    batch = sk.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    a, b = _stack(sk.where(sk.eye(x.shape[-1], dtype=bool), 1, x) if unitriangular else x, batch), _stack(y, batch)
    return (triangular_solutions(a, b, is_lower=not upper) if b.size else b).reshape(*batch, *y.shape[-2:])


@rule("triangular_solve")
def _triangular_solve(x: Array, y: Array, upper: bool, transpose: bool, unitriangular: bool) -> tuple[Array, Array]:
    return _solve_triangular(y.mT if transpose else y, x, upper != transpose, True, unitriangular), y


@rule("linalg_lu_solve")
def _lu_solve(x: Array, pivots: Array, B: Array, left: bool, adjoint: bool) -> Array:
    if not left:
        return sk.conj(_lu_solve(x, pivots, sk.conj(B.mT), True, not adjoint).mT)
    p = _permutation(pivots, x.shape[-1], x.dtype).reshape(x.shape)
    if adjoint:
        return p @ _solve_triangular(sk.conj(x.mT), _solve_triangular(sk.conj(x.mT), B, False), True, True, True)
    return _solve_triangular(x, _solve_triangular(x, p.mT @ B, False, True, True), True)


def _solve(a: Array, b: Array) -> Array:
    batch = sk.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, sides = _stack(a, batch), _stack(b, batch)
    return (solutions(a, sides)[0] if sides.size else sides).reshape(*batch, *b.shape[-2:])


@rule("_linalg_solve_ex")
def _solve_ex(x: Array, y: Array, left: bool, check_errors: bool) -> Any:
    b = y[..., None] if y.ndim == 1 or y.shape == x.shape[:-1] else y
    return _solve(x, b) if left else _solve(x.mT, b.mT).mT, *_lu_factor(x, True, check_errors)


@rule("linalg_inv_ex")
def _inverse(x: Array, check_errors: bool) -> tuple[Array, Array]:
    return _solve(x, sk.eye(x.shape[-1], dtype=x.dtype)), _lu_factor(x, True, check_errors)[2]


def _saved_factors(x: Array) -> tuple[Array, Array]:
    """The derivative of a determinant expects those of the transpose, if the matrix is real and contiguous."""
    return _lu_factor(x.mT if x.layout.is_contiguous and not x.dtype.is_complex else x)[:2]


rule("_linalg_det")(lambda x: (sk.linalg.det(x), *_saved_factors(x)))
rule("_linalg_slogdet")(lambda x: (*sk.linalg.slogdet(x), *_saved_factors(x)))


@rule("linalg_cholesky_ex")
def _cholesky(x: Array, upper: bool, check_errors: bool) -> Any:
    if not x.size:
        return x, 0
    lower, failed = lower_factors(_stack(x.mT if upper else x))
    info = sk.where(failed != 0, sk.maximum(_first(~(sk.diagonal(lower, 0, 1, 2).real > 0)), 1), 0)
    if check_errors:
        _check_errors(info, "torch.linalg.cholesky_ex")
    return lower.mT if upper else lower, info


@rule("_cholesky_solve_helper")
def _cholesky_solve(x: Array, y: Array, upper: bool) -> Array:
    lower = sk.conj(y.mT) if upper else y
    return _solve_triangular(sk.conj(lower.mT), _solve_triangular(lower, x, False), True)


if hasattr(torch.ops.aten, "cholesky"):  # PyTorch 2.14 dropped it.
    rule("cholesky")(lambda x, upper: _cholesky(x, upper, True)[0])
rule("cholesky_inverse")(lambda x, upper: _cholesky_solve(sk.eye(x.shape[-1], dtype=x.dtype), x, upper))
rule("linalg_qr")(lambda x, mode: (0, sk.linalg.qr(x, "r")) if mode == "r" else sk.linalg.qr(x, mode))
rule("linalg_eig")(lambda x: sk.linalg.eig(x))
rule("_linalg_eigvals")(lambda x: sk.linalg.eigvals(x))


@rule("_linalg_eigh")
def _eigh(x: Array, UPLO: str, compute_v: bool) -> Any:
    return sk.linalg.eigh(x, UPLO.upper()) if compute_v else (sk.linalg.eigvalsh(x, UPLO.upper()), 0)


@rule("_linalg_svd")
def _svd(x: Array, full_matrices: bool, compute_uv: bool) -> Any:
    return sk.linalg.svd(x, full_matrices) if compute_uv else (0, sk.linalg.svdvals(x), 0)


@rule("linalg_householder_product")
def _householder_product(x: Array, tau: Array, columns: int | None = None) -> Array:
    """The first columns of the product of the reflections that are packed below the diagonal."""
    rows = x.shape[-2]
    q = sk.broadcast_to(
        sk.eye(rows, x.shape[-1] if columns is None else columns, dtype=x.dtype),
        (*x.shape[:-1], x.shape[-1] if columns is None else columns),
    )
    vectors = (sk.tril(x, -1) + sk.eye(rows, x.shape[-1], dtype=x.dtype))[..., : tau.shape[-1]]

    def reflect(q: Array, step: Any) -> tuple[Array, None]:
        v, scale = step
        return q - scale[..., None, None] * v[..., :, None] * (sk.conj(v[..., None, :]) @ q), None

    steps = sk.moveaxis(vectors, -1, 0), sk.moveaxis(tau, -1, 0)
    return sk.scan(reflect, sk.copy(q), steps, reverse=True)[0] if q.size and tau.size else q


@rule("ormqr")
def _reflected(x: Array, input2: Array, input3: Array, left: bool, transpose: bool) -> Array:
    q = _householder_product(x, input2, x.shape[-2])
    q = sk.conj(q.mT) if transpose else q
    return q @ input3 if left else input3 @ q


@decomposition("linalg_lstsq")
def _least_squares(a: torch.Tensor, b: torch.Tensor, rcond: Any = None, *, driver: Any = None) -> Any:
    """As on CUDA, only "gels", which gives no rank and no singular values."""
    if driver not in (None, "gels"):
        raise MissingOpError("aten.linalg_lstsq", f" with the driver {driver!r}")
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    sides = b[..., None] if is_vector else b
    x = torch.linalg.pinv(a, rtol=rcond) @ sides
    residuals = (a @ x - sides).abs().square().sum(-2) if a.shape[-2] > a.shape[-1] else a.real.new_empty(0)
    return x.squeeze(-1) if is_vector else x, residuals, a.new_empty(0, dtype=torch.int64), a.real.new_empty(0)


@rule("linalg_matrix_exp")
def _matrix_exponential(x: Array) -> Array:
    """Taylor's series of the matrix scaled to a norm below 1, which is then squared."""
    if not x.size:
        return x
    a, identity = _stack(widened(x)), sk.eye(x.shape[-1], dtype=widened(x).dtype)
    squarings = sk.maximum(sk.frexp(sk.max(sk.sum(abs(a), 1), 1))[1], 0)[:, None, None]
    a, series = a * sk.exp2(-typed(squarings, a.dtype.part)), identity
    for k in range(18 if a.dtype.part.bits == 64 else 11, 0, -1):
        series = identity + a @ series / k

    def square(state: Any) -> Any:
        return state[0] + 1, sk.where(state[0] < squarings, state[1] @ state[1], state[1])

    return sk.while_loop(lambda state: state[0] < sk.max(squarings), square, (sk.zeros((), sk.int32), series))[1]


@rule("_cdist_forward")
def _distances(x: Array, y: Array, p: float) -> Any:
    differences = widened(x)[..., :, None, :] - widened(y)[..., None, :, :]
    return sk.linalg.vector_norm(differences, axis=-1, ord=p) if differences.size else 0


@rule("_pdist_forward")
def _pairwise_distances(x: Array, p: float) -> Any:
    return _distances(x, x, p)[sk.triu_indices(len(x), 1)] if x.size else 0


@rule("_cdist_backward")
def _distances_backward(x: Array, x1: Array, x2: Array, p: float) -> Any:
    if not (x.size and x1.size):
        return 0
    _, pullback = sk.vjp(lambda own: _distances(own, x2, p), sk.broadcast_to(x1, (*x.shape[:-1], x1.shape[-1])))
    return pullback(x)[0]


rule("_pdist_backward")(lambda x, y, p: sk.vjp(lambda own: _pairwise_distances(own, p), y)[1](x)[0])


def _norm(normalization: int, is_forward: bool) -> str:
    """ATen's 0, 1 and 2 divide by 1, by the root of the length and by the length."""
    return ("backward", "ortho", "forward")[normalization if is_forward else 2 - normalization]


@rule("_fft_c2c")
def _complex_transform(x: Array, dim: list[int], normalization: int, forward: bool) -> Array:
    transform = sk.fft.fftn if forward else sk.fft.ifftn
    return transform(x, None, tuple(dim), _norm(normalization, forward)) if dim else x


@rule("_fft_r2c")
def _real_transform(x: Array, dim: list[int], normalization: int, onesided: bool) -> Array:
    return (sk.fft.rfftn if onesided else sk.fft.fftn)(x, None, tuple(dim), _norm(normalization, True))


@rule("_fft_c2r")
def _inverse_real_transform(x: Array, dim: list[int], normalization: int, out: Any) -> Array:
    return sk.fft.irfftn(x, tuple(out.shape[axis] for axis in dim), tuple(dim), _norm(normalization, False))
