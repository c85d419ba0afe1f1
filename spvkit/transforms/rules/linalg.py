"""The rules of solvers and factorizations, on stacks of matrices.

The derivatives are those collected by Giles in "An extended collection of matrix derivative results", and for complex
matrices by Boeddeker and others in "On the computation of complex-valued gradients".
"""

from __future__ import annotations

from functools import partial
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.ranges import iota
from spvkit.linalg.decompositions import mirrored
from spvkit.transforms.registry import (
    Arrays,
    Linear,
    Tangents,
    apply,
    batch_rule,
    is_shared,
    jvp_rule,
    merged,
    no_derivative,
    scaled,
    summed,
    transpose_rule,
)

_NOT_UNIQUE = "the columns that only complete a basis in {} are not unique, and have no derivative; pass {}"


def _adjoint(x: Array) -> Array:
    return sk.conj(x.mT)


def _diagonal(x: Array) -> Array:
    return sk.diagonal(x, 0, -2, -1)


def _is_diagonal(x: Array) -> Array:
    return iota(x.shape[-1])[:, None] == iota(x.shape[-1])


def _over_gaps(x: Array, values: Array) -> Array:
    """Each entry (i, j) over the j-th value less the i-th, and zero on the diagonal."""
    gaps = sk.where(_is_diagonal(x), 1, values[:, None] - values[:, :, None])
    return scaled(sk.where(_is_diagonal(x), 0, x), 1 / gaps)


def _solve(a: Array, b: Array) -> Array:
    solution: Array = apply("linalg.solve", a, b)[0]
    return solution


def _substitute(a: Array, b: Array, is_lower: bool) -> Array:
    solution: Array = apply("linalg.solve_triangular", a, b, is_lower=is_lower)
    return solution


@jvp_rule("linalg.solve", "linalg.solve_triangular")
def _solution(x: Arrays, t: Tangents, y: Arrays, is_lower: bool | None = None) -> Array:
    of_a = t[0] if t[0] is None or is_lower is None else (sk.tril if is_lower else sk.triu)(t[0])
    rest = summed(t[1], None if of_a is None else -(of_a @ y[0]))
    return _solve(x[0], rest) if is_lower is None else _substitute(x[0], rest, is_lower)


@transpose_rule("linalg.solve", "linalg.solve_triangular")
def _sides(cotangent: Array, a: Any, b: Any, is_lower: bool | None = None) -> Any:
    if isinstance(a, Linear):
        return NotImplemented
    return b.add(_solve(a.mT, cotangent) if is_lower is None else _substitute(a.mT, cotangent, not is_lower))


@jvp_rule("linalg.det")
def _determinant(x: Arrays, t: Tangents, y: Arrays) -> list[Array]:
    (a,), (_, fraction, _) = x, y
    one = sk.broadcast_to(sk.eye(a.shape[1], dtype=a.dtype), a.shape)
    factors = _adjugate(a, one, fraction == 0), fraction[:, None, None] * _solve(a, one)
    return [sk.sum(scaled(t[0], factor.mT), (1, 2)) for factor in factors]


def _adjugate(a: Array, one: Array, is_singular: Array) -> Array:
    """A matrix that lacks one rank has an inverse once u vᵀ is added, which the Sherman-Morrison formula undoes."""
    size = sk.stop_gradient(sk.max(abs(a), (1, 2), keepdims=True))
    # Any vectors will do that lie in none of the subspaces of the matrix.
    u, v = (sk.astype(sk.sin(iota(a.shape[1]) ** 2 * rate + 1), a.dtype) for rate in (0.7, 1.3))
    u, v = sk.where(is_singular[:, None, None], sk.where(size == 0, 1, size), 0) * u[:, None], v[None]
    determinant, fraction, _ = apply("linalg.det", b := a + u * v)
    solutions = _solve(sk.where(fraction[:, None, None] == 0, one, b), sk.concat([one, u], 2))
    inverse, x = solutions[..., :-1], solutions[..., -1:]
    adjugate: Array = determinant[:, None, None] * ((1 - v @ x) * inverse + x * (v @ inverse))
    return adjugate


@jvp_rule("linalg.cholesky")
def _cholesky(x: Arrays, t: Tangents, y: Arrays) -> Any:
    lower = y[0]
    inner = _substitute(lower, _adjoint(_substitute(lower, mirrored(t[0], True), True)), True)
    return lower @ sk.where(_is_diagonal(inner), 0.5 * inner, sk.tril(inner))


@jvp_rule("linalg.qr")
def _qr(x: Arrays, t: Tangents, y: Arrays, mode: str) -> list[Array]:
    (a,), (of_a,), rank = x, t, min(x[0].shape[1:])
    q, r = apply("linalg.qr", a, mode="reduced") if mode == "r" else (y[0][..., :rank], y[1][:, :rank])
    square = r[..., :rank]
    divided = _substitute(square.mT, of_a[..., :rank].mT, True).mT
    inner = _adjoint(q) @ divided
    lower = sk.tril(inner, -1)
    skew = sk.where(_is_diagonal(inner), inner - inner.real, lower - _adjoint(lower))
    of_q, of_r = q @ (skew - inner) + divided, (inner - skew) @ square
    if rank < a.shape[2]:
        of_r = sk.concat([of_r, _adjoint(of_q) @ a[..., rank:] + _adjoint(q) @ of_a[..., rank:]], 2)
    if mode == "complete" and rank < a.shape[1]:
        of_q = no_derivative(y[0], _NOT_UNIQUE.format("qr", 'mode="reduced"'), of_a)
        of_r = sk.pad(of_r, ((0, 0), (0, a.shape[1] - rank), (0, 0)))
    return [of_r] if mode == "r" else [of_q, of_r]


@jvp_rule("linalg.eigh")
def _eigh(x: Arrays, t: Tangents, y: Arrays, is_lower: bool, wants_vectors: bool) -> list[Array]:
    values, vectors = y if wants_vectors else apply("linalg.eigh", x[0], is_lower=is_lower, wants_vectors=True)
    inner = _adjoint(vectors) @ mirrored(t[0], is_lower) @ vectors
    return [_diagonal(inner).real, vectors @ _over_gaps(inner, values)]


@jvp_rule("linalg.eig")
def _eig(x: Arrays, t: Tangents, y: Arrays, wants_vectors: bool) -> list[Array]:
    values, vectors = y if wants_vectors else apply("linalg.eig", x[0], wants_vectors=True)
    inner = _solve(vectors, t[0] @ vectors)
    moved = vectors @ _over_gaps(inner, values)
    # Each vector keeps its length of 1, and its largest entry stays real.
    peak = sk.argmax(sk.where(vectors.imag == 0, abs(vectors), -1), 1, keepdims=True)
    turn = sk.take_along_axis(moved, peak, 1).imag / sk.take_along_axis(vectors, peak, 1).real
    growth = sk.sum((sk.conj(vectors) * moved).real, 1, keepdims=True)
    return [_diagonal(inner), moved - vectors * (growth + 1j * turn)]


@jvp_rule("linalg.svd")
def _svd(x: Arrays, t: Tangents, y: Arrays, wants_vectors: bool, is_full: bool) -> list[Array]:
    (a,), (of_a,), (rows, columns) = x, t, x[0].shape[1:]
    s, p, u = y if wants_vectors else apply("linalg.svd", a, wants_vectors=True, is_full=False)
    v, u = sk.conj(p[..., : s.shape[1]]), u[..., : s.shape[1]]
    inner, reciprocals = _adjoint(u) @ of_a @ v, 1 / sk.where(s == 0, sk.inf, s)[:, None]
    left, right = inner * s[:, None], inner * s[:, :, None]
    phases = sk.where(_is_diagonal(inner), (inner - inner.real) * reciprocals, 0)
    of_u = u @ (_over_gaps(left + _adjoint(left), s * s) + phases)
    of_v = v @ _over_gaps(right + _adjoint(right), s * s)
    if rows > columns:
        of_u = of_u + (of_a @ v - u @ inner) * reciprocals
    elif columns > rows:
        of_v = of_v + (_adjoint(of_a) @ u - v @ _adjoint(inner)) * reciprocals
    text, tangents = _NOT_UNIQUE.format("svd", "full_matrices=False"), [_diagonal(inner).real, sk.conj(of_v), of_u]
    if is_full and rows != columns and tracing.current().derivatives:
        # The next derivative of the values must not go through a factor that has none.
        tangents[0] = _svd(x, t, y[:1], wants_vectors=False, is_full=False)[0]
    return [
        own if own.shape == of.shape else no_derivative(of, text, of_a) for own, of in zip(tangents, y, strict=False)
    ]


@jvp_rule("linalg.pinv")
def _pinv(x: Arrays, t: Tangents, y: Arrays) -> Any:
    """Golub and Pereyra's, for a rank that stays. Unlike that of the SVD, it holds where singular values are equal."""
    if t[0] is None:
        return None
    a, of_a, p = x[0], t[0], y[0]
    left, right = p @ _adjoint(p) @ _adjoint(of_a), _adjoint(of_a) @ _adjoint(p) @ p
    return left - left @ a @ p + right - p @ a @ right - p @ of_a @ p


@batch_rule("linalg.pinv")
def _batched_pinv(a: Array, tolerance: Array) -> Any:
    return apply("linalg.pinv", a, tolerance[:, *[None] * (a.ndim - 2 - tolerance.ndim)])


def _as_one_stack(name: str, *stacks: Array, **attributes: Any) -> Any:
    size, count = stacks[0].shape[:2]
    if not size:
        return NotImplemented
    results = apply(name, *map(merged, stacks), **attributes)
    return [x.reshape(size, count, *x.shape[1:]) for x in (results if isinstance(results, list) else [results])]


def _batched_solve(name: str, a: Array, b: Array, **attributes: Any) -> Any:
    """A shared matrix is factored once, and the examples are more columns."""
    if not is_shared(a):
        return _as_one_stack(name, a, b, **attributes)
    size, count, rows, sides = b.shape
    results = apply(name, a[0], sk.moveaxis(b, 0, 2).reshape(count, rows, size * sides), **attributes)
    x, *flags = results if isinstance(results, list) else [results]
    return [sk.moveaxis(x.reshape(count, rows, size, sides), 2, 0), *(sk.broadcast_to(f, (size, count)) for f in flags)]


for _name in "det", "cholesky", "qr", "eigh", "eig", "svd":
    batch_rule(f"linalg.{_name}")(partial(_as_one_stack, f"linalg.{_name}"))
for _name in "linalg.solve", "linalg.solve_triangular":
    batch_rule(_name)(partial(_batched_solve, _name))
