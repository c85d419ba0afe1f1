"""The steps of blocked Cholesky and LU factorizations, and of triangular solves."""

from __future__ import annotations

import math
from typing import Any

from spvkit import lang as sl
from spvkit.kernels.factorizations.numbers import exponent, format_of, minus_product, over, shifted, size, squared
from spvkit.kernels.factorizations.tiles import (
    Geometry,
    load_vector,
    multiply_tiles,
    reader,
    row_tile,
    store_vector,
    substitute,
    tile,
    vector_of,
)
from spvkit.kernels.notation import Constant, Memory, Scalar

PIVOT, SWAPS, SINGULAR, EXPONENT = range(4)
"""The integers that are recorded for each matrix."""


def solve_tiles(
    x: Memory,
    top: Memory,
    left: Memory,
    pivots: Any,
    panel: Scalar,
    step: Scalar,
    first: Scalar,
    stop: Scalar,
    form: Constant,
    count: Scalar,
    high: Scalar,
    sizes: Constant,
) -> None:
    """It first swaps the rows that the panel's pivots did."""
    (block,), m, vector = sizes, sl.group_id(2), vector_of(x.dtype)
    geometry, (across, lane) = Geometry(count, high, block), divmod(sl.global_id(0), block // vector)
    if first + across >= stop:
        return
    column = tile(geometry, m, 0, first + across) + lane * vector
    own, solved = column + step * block**2, row_tile(geometry, m, first + across) + lane * vector
    if pivots is not None:
        # Given a constant length, lavapipe unrolls this loop, and takes seconds to compile it.
        for row in range(pivots.shape[1]):
            here, there = own + row * block, column + pivots[m, row] * block
            upper, lower = load_vector(x, here), load_vector(x, there)
            store_vector(x, there, upper)
            store_vector(x, here, lower)

    def finish(row: Scalar, rests: Any, diagonal: Scalar) -> Any:
        values = rests if form == "unit lower" else [rest / diagonal for rest in rests]
        store_vector(x, own + row * block, values)
        return values

    triangle = reader(left, tile(geometry, m, step, panel), block)
    substitute(top, solved, block, triangle, form == "upper", lambda row: load_vector(x, own + row * block), finish)


def factor_diagonal(
    a: Memory, left: Memory, failed: Memory, step: Scalar, count: Scalar, high: Scalar, sizes: Constant
) -> None:
    """Overwrites the tile by U, and puts Uᴴ in `left`. Each invocation has a column, and works out each root itself."""
    (block,), m, column = sizes, sl.group_id(0), sl.local_id(0)
    geometry, upper = Geometry(count, high, block), sl.shared((block, block), a.dtype)
    start = tile(geometry, m, step, step)
    for row in range(block):
        if row <= column:
            rest, square = a[start + row * block + column], a[start + row * block + row].real
            for above in range(row):
                rest -= sl.conj(upper[above, row]) * upper[above, column]
                square -= squared(upper[above, row])
            root = sl.select(square > 0, sl.sqrt(square), math.nan)
            upper[row, column] = sl.select(row == column, a.dtype(root), over(rest, root))
            if row == column and square <= 0:
                failed[m] = 1
        sl.barrier()
    for row in range(column + 1):
        a[start + row * block + column] = upper[row, column]
        left[tile(geometry, m, step, 0) + column * block + row] = sl.conj(upper[row, column])


def subtract_gram(
    a: Memory, top: Memory, first: Scalar, matmul: Constant, count: Scalar, high: Scalar, sizes: Constant
) -> None:
    """a[row, column] -= top[row]ᴴ @ top[column], on and above the diagonal from `first` on."""
    (block,), (pair, m), order = sizes, divmod(sl.group_id(2), count), high - first
    # A short column of the triangle and a long one make a line of a rectangle.
    geometry, (line, at) = Geometry(count, high, block), divmod(pair, order + 1)
    row, column = first + sl.select(at <= line, at, order - at), first + sl.select(at <= line, line, order - 1 - line)
    adjoint = reader(top, row_tile(geometry, m, row), block, is_adjoint=True)
    other = reader(top, row_tile(geometry, m, column), block)
    multiply_tiles(matmul, block, adjoint, other, a, tile(geometry, m, row, column), True)


@sl.func
def _better(one: Any, other: Any) -> Any:
    """Of two candidates for the pivot, each a size and a row."""
    wins = (other[0] > one[0]) | ((other[0] == one[0]) & (other[1] < one[1]))
    return sl.select(wins, other[0], one[0]), sl.select(wins, other[1], one[1])


def factor_panel(
    a: Memory, left: Memory, pivots: Memory, record: Memory, step: Scalar, count: Scalar, high: Scalar, sizes: Constant
) -> None:
    """LU with partial pivoting, by one workgroup whose invocations share out the rows. `left` gets a copy."""
    (block,), m, own, vector = sizes, sl.group_id(0), sl.local_id(0), vector_of(a.dtype)
    geometry, first, rows, among = Geometry(count, high, block), step * block, high * block, sl.workgroup_size(0)
    start, pivot_row = tile(geometry, m, 0, step), sl.shared(block, a.dtype)
    for j in range(block):
        best = a.dtype.part(-1), first + j
        for i in range(first + own, rows, among):
            candidate = size(a[start + i * block + j])
            if i >= first + j:
                best = _better(best, (sl.select(sl.isnan(candidate), math.inf, candidate), i))
        largest, row = sl.workgroup_reduce(best, _better)
        for column in range(own, block, among):
            here, there = start + (first + j) * block + column, start + row * block + column
            pivot_row[column] = a[there]
            a[there] = a[here]
            a[here] = pivot_row[column]
        if own == 0:
            pivots[m, j] = row
            record[m, SWAPS] += int(row != first + j)
            record[m, SINGULAR] |= int(largest == 0)
        sl.barrier()
        for i in range(first + own, rows, among):
            if (i > first + j) & (largest != 0):
                factor = a[start + i * block + j] / pivot_row[j]
                for lane in range(j // vector, block // vector):
                    at = start + i * block + lane * vector
                    olds = [(lane * vector + part, old) for part, old in enumerate(load_vector(a, at))]
                    news = [
                        sl.select(c > j, minus_product(old, factor, pivot_row[c]), sl.select(c == j, factor, old))
                        for c, old in olds
                    ]
                    store_vector(a, at, news)
    sl.barrier()
    for at in range(first * (block // vector) + own, rows * (block // vector), among):
        store_vector(left, tile(geometry, m, 0, 0) + at * vector, load_vector(a, start + at * vector))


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
