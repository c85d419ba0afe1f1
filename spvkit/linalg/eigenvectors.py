"""The eigenvalues and eigenvectors of general matrices: what comes before the QR iteration, and what comes after."""

from __future__ import annotations

import math

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import kernel
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import int32
from spvkit.base.promotion import complex_of
from spvkit.kernels.notation import Memory, Scalar
from spvkit.linalg import numbers
from spvkit.linalg.householder import make_hessenberg
from spvkit.linalg.numbers import conjugated, epsilon, exponent, over, shifted, size, squared, times
from spvkit.linalg.rotations import givens, has_failed
from spvkit.linalg.schur import make_block_triangular
from spvkit.linalg.stacks import blank, identities, normalized, zeros

_BALANCING_ROUNDS = 12
"""A round about halves the gap between the exponents of a row and its column."""
_NO_EXPONENT = -(1 << 20)


@composite("linalg.eig")
def eigensystems(a: Array, *, wants_vectors: bool) -> list[Array]:
    """Of matrices that are not empty. One that is not finite, or does not converge, gives NaN."""
    count, order, _ = a.shape
    dtype = complex_of(a.dtype.part)
    permuted, chosen = _permuted(a)
    balanced, powers = _balanced(permuted)
    h, scales = normalized(balanced)
    if wants_vectors:
        h = sk.concat([h, identities(h, order, order)], axis=1)
    make_hessenberg(h)
    state, h = make_block_triangular(h)
    unscaled, splitting = blank(a, order, dtype=dtype), zeros(a, order, order, dtype=dtype)
    split_blocks(h, state, unscaled, splitting, threads=count * order)
    values = unscaled * scales[:, None]
    if not wants_vectors:
        return [values]
    h = sk.astype(h, dtype, copy=False) @ splitting
    triangle, solutions = sk.conj(splitting.mT) @ h[:, :order], identities(h, order, order)
    for k in reversed(range(order - 1)):
        solve_shifted_row(triangle, unscaled, solutions, k, threads=count * (order - k - 1))
    vectors = blank(h, order, order)
    finish_vectors(h[:, order:] @ solutions, values, powers, vectors, not a.dtype.is_complex, threads=count * order)
    return [values, sk.take_along_axis(vectors, sk.argsort(chosen)[..., None], axis=1)]


@fused("a")
def _permuted(a: Array) -> tuple[Array, Array]:
    """Pᵀ A P in block upper triangular form, and the rows that it takes. A triangular matrix then comes out exact.

    In the graph of the entries that are not zero, a row reaches more rows than any that it leads to in a later block.
    """
    rows = iota(order := a.shape[1])
    reaches = (a != 0) | (rows[:, None] == rows)
    for _ in range((order - 1).bit_length()):
        reaches = reaches @ reaches
    blocks = sk.min(sk.where(reaches & reaches.mT, rows, order), axis=2)
    chosen = sk.argsort(blocks - order * sk.sum(reaches, axis=2, dtype=sk.int32), stable=True)
    return gather(a, iota(len(a))[:, None, None], chosen[:, :, None], chosen[:, None, :]), chosen


def _balanced(a: Array) -> tuple[Array, Array]:
    """D⁻¹ A D, in which each row is about as large as its column, and the exponents of the diagonal D."""
    powers, improved = zeros(a, a.shape[1], dtype=int32), blank(a, a.shape[1], dtype=int32)
    for _ in range(_BALANCING_ROUNDS):
        improve_balance(a, powers, improved, threads=powers.size)
        powers, improved = improved, powers
    balanced = blank(a, *a.shape[1:])
    apply_balance(a, powers, balanced, threads=a.size)
    return balanced, powers


@kernel(check_bounds=False)
def improve_balance(a: Memory, powers: Memory, improved: Memory) -> None:
    """All rows move at once, so each goes only half of the way. The diagonal counts, which stops needless scaling."""
    m, i = divmod(sl.global_id(0), a.shape[1])
    if m < len(a):
        row, column = _NO_EXPONENT, _NO_EXPONENT
        for j in range(a.shape[1]):
            gap = powers[m, j] - powers[m, i]
            row = sl.select(a[m, i, j] == 0, row, max(row, exponent(size(a[m, i, j])) + gap))
            column = sl.select(a[m, j, i] == 0, column, max(column, exponent(size(a[m, j, i])) - gap))
        step = sl.select(min(row, column) == _NO_EXPONENT, 0, sl.sign(row - column) * (abs(row - column) >> 2))
        reach = numbers.format_of(a.dtype).bias // 2 - 1
        improved[m, i] = sl.clip(powers[m, i] + step, -reach, reach)


@kernel(check_bounds=False)
def apply_balance(a: Memory, powers: Memory, balanced: Memory) -> None:
    line, j = divmod(sl.global_id(0), a.shape[1])
    m, i = divmod(line, a.shape[1])
    if m < len(a):
        balanced[m, i, j] = shifted(a[m, i, j], powers[m, j] - powers[m, i])


@kernel(check_bounds=False)
def split_blocks(h: Memory, state: Memory, values: Memory, splitting: Memory) -> None:
    """The eigenvalues of the diagonal blocks, and the unitary matrix that makes each block triangular."""
    order = h.shape[2]
    m, i = divmod(sl.global_id(0), order)
    if m < len(h):
        if has_failed(state, m, order):
            values[m, i] = math.nan
        elif i + 1 < order and h[m, i + 1, i] != 0:
            step, other = _block_eigenvalues(h[m, i, i], h[m, i, i + 1], h[m, i + 1, i], h[m, i + 1, i + 1])
            values[m, i], values[m, i + 1] = h[m, i + 1, i + 1] + step, other
            c, s, _ = givens(step, values.dtype(h[m, i + 1, i]))
            splitting[m, i, i], splitting[m, i, i + 1] = c, -sl.conj(s)
            splitting[m, i + 1, i], splitting[m, i + 1, i + 1] = s, sl.conj(c)
        elif i == 0 or h[m, i, i - 1] == 0:
            values[m, i], splitting[m, i, i] = h[m, i, i], 1


@sl.func
def _block_eigenvalues(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> tuple[Scalar, Scalar]:
    """Of [[a, b], [c, d]]: how far the one further from d lies from it, and the other."""
    half_gap = times(a.dtype.part(0.5), a - d)
    square = half_gap * half_gap + b * c
    if a.dtype.is_complex:
        root = sl.sqrt(square)
        step = half_gap + sl.select(half_gap.real * root.real + half_gap.imag * root.imag < 0, -root, root)
        return step, sl.select(step == 0, d, d - b * c / step)
    root = sl.sqrt(abs(square))
    step = half_gap + sl.copysign(root, half_gap)
    real = complex(step, 0.0), complex(sl.select(step == 0, d, d - b * c / step), 0.0)
    return (complex(half_gap, root), complex(d + half_gap, -root)) if square < 0 else real


@kernel(check_bounds=False)
def solve_shifted_row(triangle: Memory, values: Memory, x: Memory, k: int) -> None:
    """Back substitution for column j of x, in (T - λ[j]) x = 0."""
    m, after = divmod(sl.global_id(0), x.shape[1] - k - 1)
    if m < len(x):
        j, total = k + 1 + after, x.dtype(0)
        for i in range(k + 1, j + 1):
            total += triangle[m, k, i] * x[m, i, j]
        # Equal eigenvalues are moved apart by a rounding error. The column then grows, and is scaled back.
        gap = values[m, j] - values[m, k]
        least = max(epsilon(x.dtype) * size(values[m, j]), numbers.underflow_floor(x.dtype) ** 2)
        x[m, k, j] = total / sl.select(size(gap) < least, x.dtype(least), gap)
        growth = exponent(size(x[m, k, j]))
        for i in range(k, sl.select(growth > 4, j + 1, k)):
            x[m, i, j] = shifted(x[m, i, j], -growth)


@kernel(check_bounds=False)
def finish_vectors(raw: Memory, values: Memory, powers: Memory, vectors: Memory, is_real: bool) -> None:
    """Undoes the balancing, and gives each vector length 1 and a real largest entry.

    A real matrix gets real vectors for its real eigenvalues, and conjugate ones for a conjugate pair.
    """
    order = raw.shape[1]
    m, j = divmod(sl.global_id(0), order)
    if m < len(raw):
        is_second, drops_imaginary = is_real & (values[m, j].imag < 0), is_real & (values[m, j].imag == 0)
        peak, peak_row = raw.dtype(0), 0
        for i in range(order):
            entry = conjugated(shifted(raw[m, i, max(j - int(is_second), 0)], powers[m, i]), is_second)
            entry = sl.select(drops_imaginary, raw.dtype(entry.real), entry)
            vectors[m, i, j] = entry
            if size(entry) > size(peak):
                peak, peak_row = entry, i
        power, total = exponent(size(peak)), raw.dtype.part(0)
        phase = sl.conj(shifted(peak, -power))
        for i in range(order):
            entry = shifted(vectors[m, i, j], -power) * phase
            vectors[m, i, j] = sl.select(i == peak_row, raw.dtype(entry.real), entry)
            total += squared(entry)
        length = sl.select(sl.isnan(values[m, j]), math.nan, sl.sqrt(total))
        for i in range(order):
            vectors[m, i, j] = over(vectors[m, i, j], length)
