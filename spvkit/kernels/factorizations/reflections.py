"""The steps of blocked Householder QR.

A panel's reflections are applied at once, as I - V T Vᴴ. T is never formed: its inverse is the triangle of Vᴴ V with
1 / tau on the diagonal, which is known as the UT transform.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.ir.types import Shape
from spvkit.kernels.factorizations.numbers import conjugated, exponent, minus_product, over, shifted, size, squared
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

_BLOCK_ROWS = 512
"""A taller matrix is factored in blocks, which bounds both the loops and the rounding error of their sums."""


def is_tall(shape: Shape) -> bool:
    return shape[1] >= 2 * block_rows(shape)


def block_rows(shape: Shape) -> int:
    return max(_BLOCK_ROWS, 4 * shape[2])


@sl.func
def reflection(first: Scalar, tail: Scalar, power: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """What a line's first entry becomes, tau, and the factor that makes v of the others.

    Those are scaled by 2**-power, and `tail` is the sum of their squares.
    """
    head, tau, inverse = shifted(first, -power), first.dtype(0), first.dtype(0)
    if tail != 0 or head.imag != 0:
        beta = -sl.copysign(sl.sqrt(squared(head) + tail), head.real)
        gap = head - beta
        first, tau, inverse = first.dtype(shifted(beta, power)), over(-gap, beta), over(sl.conj(gap), squared(gap))
    return first, tau, inverse


def project(
    shares: Memory,
    vectors: Memory,
    x: Memory,
    step: Scalar,
    first: Scalar,
    matmul: Constant,
    count: Scalar,
    high: Scalar,
    sizes: Constant,
) -> None:
    """shares[row, column] = vectors[row, step]ᴴ @ x[row, column]."""
    (block,), (panels, down) = sizes, divmod(sl.group_id(2), high - step)
    geometry, (across, m) = Geometry(count, high, block), divmod(panels, count)
    start = tile(geometry, m, step + down, first + across)
    adjoint = reader(vectors, tile(geometry, m, step + down, step), block, is_adjoint=True)
    multiply_tiles(matmul, block, adjoint, reader(x, start, block), shares, start, False)


def weigh(
    top: Memory,
    shares: Memory,
    grams: Memory,
    step: Scalar,
    first: Scalar,
    is_adjoint: Scalar,
    count: Scalar,
    high: Scalar,
    sizes: Constant,
) -> None:
    """Adds up a column's shares, and multiplies by T or its adjoint."""
    (block,), m, column, vector = sizes, sl.group_id(2), first + sl.group_id(0), vector_of(top.dtype)
    geometry = Geometry(count, high, block)
    start = row_tile(geometry, m, column)
    for at in range(sl.local_id(0), block**2 // vector, sl.workgroup_size(0)):
        totals = [top.dtype(0)] * vector
        for row in range(step, high):
            share = load_vector(shares, tile(geometry, m, row, column) + at * vector)
            totals = [total + value for total, value in zip(totals, share, strict=True)]
        store_vector(top, start + at * vector, totals)
    sl.barrier()

    def finish(row: Scalar, rests: Any, tau: Scalar) -> Any:
        return [rest * conjugated(tau, is_adjoint != 0) for rest in rests]

    if sl.local_id(0) < block // vector:
        own, gram = start + sl.local_id(0) * vector, reader(grams, row_tile(geometry, m, step), block)
        substitute(top, own, block, gram, is_adjoint == 0, lambda row: load_vector(top, own + row * block), finish)


def reflect_panel(
    a: Memory, vectors: Memory, grams: Memory, step: Scalar, count: Scalar, high: Scalar, sizes: Constant
) -> None:
    """QR by one workgroup. It leaves R with V below it, V alone in `vectors`, and Vᴴ V with tau on its diagonal."""
    (block,), m, own, vector = sizes, sl.group_id(0), sl.local_id(0), vector_of(a.dtype)
    geometry, first, rows, among = Geometry(count, high, block), step * block, high * block, sl.workgroup_size(0)
    start, gram, bands = tile(geometry, m, 0, step), row_tile(geometry, m, step), among * vector // block
    # For whole rows, neighbours take neighbouring columns.
    band, lane = divmod(own, block // vector)
    columns = [lane * vector + part for part in range(vector)]
    shares, products = sl.shared((bands, block), a.dtype), sl.shared(block, a.dtype)
    for j in range(block):
        top, largest, tail = first + j, a.dtype.part(0), a.dtype.part(0)
        for i in range(top + own, rows, among):
            largest = max(largest, size(a[start + i * block + j]))
        power, head = exponent(sl.workgroup_reduce(largest, "max")), a[start + top * block + j]
        for i in range(top + 1 + own, rows, among):
            tail += squared(shifted(a[start + i * block + j], -power))
        beta, tau, inverse = reflection(head, sl.workgroup_reduce(tail), power)
        for i in range(first + own, rows, among):
            entry = shifted(a[start + i * block + j], -power) * inverse
            vectors[start + i * block + j] = sl.select(i > top, entry, a.dtype(int(i == top)))
            if i >= top:
                a[start + i * block + j] = sl.select(i > top, entry, beta)
        sl.barrier()
        totals = [a.dtype(0)] * vector
        for i in range(top + band, rows, bands):
            factor = sl.conj(vectors[start + i * block + j])
            totals = [
                minus_product(total, -factor, a[start + i * block + c])
                for c, total in zip(columns, totals, strict=True)
            ]
        for column, total in zip(columns, totals, strict=True):
            shares[band, column] = total
        sl.barrier()
        for at in range(own, block, among):
            product = a.dtype(0)
            for other in range(bands):
                product += shares[other, at]
            products[at] = sl.conj(tau) * product
            if at <= j:
                grams[gram + at * block + j] = sl.conj(product)
                grams[gram + j * block + at] = sl.select(at == j, tau, product)
        sl.barrier()
        weights = [products[column] for column in columns]
        if columns[-1] > j:
            for i in range(top + band, rows, bands):
                factor, olds = vectors[start + i * block + j], [a[start + i * block + column] for column in columns]
                for column, old, weight in zip(columns, olds, weights, strict=True):
                    a[start + i * block + column] = sl.select(column > j, minus_product(old, factor, weight), old)
        sl.barrier()
