"""Gaussian elimination with partial pivoting, and Cholesky's. A step is a dispatch, so no kernel has a barrier."""

from __future__ import annotations

import math

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import kernel
from spvkit.base.dtypes import int32
from spvkit.kernels.notation import Memory
from spvkit.linalg.numbers import exponent, format_of, over, shifted, size, squared
from spvkit.linalg.stacks import blank, zeros

PIVOT, SWAPS, SINGULAR, EXPONENT = range(4)
"""The integers that are recorded for each matrix."""


def eliminate(a: Array) -> Array:
    """Makes the square part on the left upper triangular, in place, and gives the record."""
    count, rows, columns = a.shape
    record = zeros(a, 4, dtype=int32)
    for k in range(rows):
        choose_pivot(a, record, k, threads=count)
        if k + 1 < rows:
            subtract_pivot_row(a, record, k, threads=count * (columns - k - 1))
    return record


@composite("linalg.solve")
def solutions(a: Array, b: Array) -> tuple[Array, Array]:
    """With a flag for each matrix that is singular."""
    count, rows, sides = b.shape
    record = eliminate(joined := sk.concat([a, b], axis=2))
    for k in reversed(range(rows)):
        solve_row(joined, k, threads=count * sides)
    return sk.copy(joined[..., rows:]), record[:, SINGULAR]


@composite("linalg.det")
def determinants(a: Array) -> tuple[Array, Array, Array]:
    """Each whole, and as a fraction and a power of two."""
    record, results = eliminate(a := sk.copy(a)), blank(a, 2)
    multiply_pivots(a, record, results, threads=len(a))
    return results[:, 0], results[:, 1], record[:, EXPONENT]


@composite("linalg.cholesky")
def lower_factors(a: Array) -> tuple[Array, Array]:
    """Cholesky's, and a flag for each matrix that is not positive definite."""
    count, rows, _ = a.shape
    a, lower, failed = sk.copy(a), zeros(a, rows, rows), zeros(a, dtype=int32)
    for k in range(rows):
        factor_column(a, lower, failed, k, threads=count * (rows - k))
    return lower, failed


@kernel(check_bounds=False)
def choose_pivot(a: Memory, record: Memory, k: int) -> None:
    """Swaps it into place within column k, and leaves the multipliers below it."""
    m = sl.global_id(0)
    if m < len(a):
        row, largest = k, size(a[m, k, k])
        for i in range(k + 1, a.shape[1]):
            candidate = size(a[m, i, k])
            if (candidate > largest) | sl.isnan(candidate):
                row, largest = i, candidate
        pivot = a[m, row, k]
        a[m, row, k] = a[m, k, k]
        a[m, k, k] = pivot
        record[m, PIVOT] = row
        record[m, SWAPS] += int(row != k)
        if largest == 0:
            record[m, SINGULAR] = 1
        else:
            for i in range(k + 1, a.shape[1]):
                a[m, i, k] /= pivot


@kernel(check_bounds=False)
def subtract_pivot_row(a: Memory, record: Memory, k: int) -> None:
    m, after = divmod(sl.global_id(0), a.shape[2] - k - 1)
    if m < len(a):
        j, row = k + 1 + after, record[m, PIVOT]
        top = a[m, row, j]
        a[m, row, j] = a[m, k, j]
        a[m, k, j] = top
        for i in range(k + 1, a.shape[1]):
            a[m, i, j] -= a[m, i, k] * top


@kernel(check_bounds=False)
def solve_row(a: Memory, k: int) -> None:
    rows = a.shape[1]
    m, side = divmod(sl.global_id(0), a.shape[2] - rows)
    if m < len(a):
        rest = a[m, k, rows + side]
        for i in range(k + 1, rows):
            rest -= a[m, k, i] * a[m, i, rows + side]
        a[m, k, rows + side] = rest / a[m, k, k]


@kernel(check_bounds=False)
def multiply_pivots(a: Memory, record: Memory, results: Memory) -> None:
    """The exponent is kept apart, so that only a determinant that is itself out of range overflows."""
    m = sl.global_id(0)
    if m < len(a):
        fraction, power = a.dtype(1 - 2 * (record[m, SWAPS] & 1)), 0
        for k in range(a.shape[1]):
            own = exponent(size(a[m, k, k]))
            fraction *= shifted(a[m, k, k], -own)
            carried = exponent(size(fraction))
            fraction, power = shifted(fraction, -carried), power + own + carried
        reach = format_of(a.dtype).bias - 1
        first = sl.clip(power, -reach, reach)
        whole = shifted(shifted(fraction, first), sl.clip(power - first, -reach, reach))
        results[m, 0] = sl.select(fraction == 0, a.dtype(0), whole)
        results[m, 1], record[m, EXPONENT] = fraction, power


@kernel(check_bounds=False)
def factor_column(a: Memory, lower: Memory, failed: Memory, k: int) -> None:
    """Each row works out the diagonal entry for itself, which saves a dispatch."""
    m, below = divmod(sl.global_id(0), a.shape[1] - k)
    if m < len(a):
        rest, square = a[m, k + below, k], a[m, k, k].real
        for j in range(k):
            rest -= lower[m, k + below, j] * sl.conj(lower[m, k, j])
            square -= squared(lower[m, k, j])
        root = sl.select(square > 0, sl.sqrt(square), math.nan)
        lower[m, k + below, k] = sl.select(below == 0, a.dtype(root), over(rest, root))
        if below == 0 and square <= 0:
            failed[m] = 1
