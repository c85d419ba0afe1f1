"""Householder reflections, and the triangular and banded forms that they reduce a matrix to."""

from __future__ import annotations

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.kernel.kernel import kernel
from spvkit.kernels.factorizations.numbers import conjugated, exponent, shifted, size, squared
from spvkit.kernels.factorizations.reflections import reflection
from spvkit.kernels.notation import Memory, Scalar
from spvkit.linalg.stacks import blank, identities


class Reflections:
    """H[k] = I - tau v vᴴ, for each matrix, with LAPACK's signs. v starts at k + offset, and tau is stored after it."""

    def __init__(self, like: Array, count: int, length: int, offset: int = 0) -> None:
        self.vectors = blank(like, count, length + 1)
        self.count, self.length, self.offset = count, length, offset

    def clear(self, a: Array, k: int, in_rows: bool = False) -> None:
        """Chooses H[k] so that H[k]ᴴ leaves one real number in column k, and applies that to the later columns."""
        make_reflection(a, self.vectors, k, k + self.offset, in_rows, threads=len(a))
        self.apply(a, k, k + 1, in_rows, conjugates_tau=True)

    def apply(
        self, a: Array, k: int, first: int, in_rows: bool, conjugates_tau: bool = False, conjugates_v: bool = False
    ) -> None:
        """To each column, or each row, from `first` on."""
        if lines := a.shape[1 if in_rows else 2] - first:
            start = k + self.offset
            reflect(a, self.vectors, k, start, first, in_rows, conjugates_tau, conjugates_v, threads=len(a) * lines)

    def product(self, columns: int) -> Array:
        """The first columns of H[0] H[1] ..."""
        q = identities(self.vectors, self.length, columns)
        for k in reversed(range(self.count)):
            self.apply(q, k, k + self.offset, in_rows=False)
        return q


def triangular(a: Array, wants_q: bool, is_complete: bool) -> list[Array]:
    """Q if it is wanted, and R, of matrices that are not empty."""
    _, rows, columns = a.shape
    r, rank = sk.copy(a), min(rows, columns)
    reflections, kept = Reflections(a, rank, rows), rows if is_complete else rank
    for k in range(rank):
        reflections.clear(r, k)
    r = r if kept == rows else sk.copy(r[:, :kept])
    return [reflections.product(kept), r] if wants_q else [r]


def bidiagonalize(a: Array) -> tuple[Reflections, Reflections]:
    """Overwrites A, which is not wide, by a real upper bidiagonal B. With the two products, A = Q B Pᵀ."""
    _, rows, columns = a.shape
    left, right = Reflections(a, columns, rows), Reflections(a, columns - 1, columns, offset=1)
    for k in range(columns):
        left.clear(a, k)
        if k < right.count:
            right.clear(a, k, in_rows=True)
    return left, right


def make_hessenberg(a: Array, is_hermitian: bool = False) -> Reflections:
    """Overwrites A by Qᴴ A Q, whose subdiagonal is real. Rows below the square part are multiplied by Q.

    Of a Hermitian matrix, only the diagonal and the subdiagonal come out right.
    """
    order = a.shape[2]
    reflections = Reflections(a, order - 1, order, offset=1)
    for k in range(order - 1):
        reflections.clear(a, k)
        reflections.apply(a, k, k + 1 if is_hermitian else 0, in_rows=True, conjugates_v=True)
    return reflections


@sl.func
def place(line: Scalar, at: Scalar, in_rows: Scalar) -> tuple[Scalar, Scalar]:
    """The row and column of an entry of a line, which is a row or a column."""
    return sl.select(in_rows, line, at), sl.select(in_rows, at, line)


@kernel(check_bounds=False)
def make_reflection(a: Memory, vectors: Memory, k: int, start: int, in_rows: bool) -> None:
    m, length = sl.global_id(0), vectors.shape[2] - 1
    if m < len(a):
        largest, tail = a.dtype.part(0), a.dtype.part(0)
        for at in range(start, length):
            i, j = place(k, at, in_rows)
            largest = max(largest, size(a[m, i, j]))
        power = exponent(largest)
        for at in range(start + 1, length):
            i, j = place(k, at, in_rows)
            vectors[m, k, at] = shifted(a[m, i, j], -power)
            tail += squared(vectors[m, k, at])
            a[m, i, j] = 0
        i, j = place(k, start, in_rows)
        a[m, i, j], tau, inverse = reflection(a[m, i, j], tail, power)
        vectors[m, k, start], vectors[m, k, length] = 1, tau
        for at in range(start + 1, length):
            vectors[m, k, at] *= inverse


@kernel(check_bounds=False)
def reflect(
    a: Memory, vectors: Memory, k: int, start: int, first: int, in_rows: bool, conjugates_tau: bool, conjugates_v: bool
) -> None:
    m, after = divmod(sl.global_id(0), sl.select(in_rows, a.shape[1], a.shape[2]) - first)
    length = vectors.shape[2] - 1
    if m < len(a) and vectors[m, k, length] != 0:
        along = a.dtype(0)
        for at in range(start, length):
            i, j = place(first + after, at, in_rows)
            along += conjugated(vectors[m, k, at], not conjugates_v) * a[m, i, j]
        along *= conjugated(vectors[m, k, length], conjugates_tau)
        for at in range(start, length):
            i, j = place(first + after, at, in_rows)
            a[m, i, j] -= conjugated(vectors[m, k, at], conjugates_v) * along
