"""How a GPU's matmul brings tiles of its operands into shared memory, and stores its results.

The tiles are double-buffered. While the workgroup multiplies one pair, each invocation's share of the next is on its
way into registers, and then goes to the other half. So a tile costs one barrier, and arithmetic hides the latency.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.matmul import Product
from spvkit.kernels.schedules.work import Matmul


class Tile(NamedTuple):
    """Of an operand. A position is a row of A or a column of B."""

    positions: int
    depth: int
    along_k: bool
    """Whether a vector of WIDE neighbours lies along the depth, and not along the positions."""
    is_aligned: bool
    """Whether the operand's length that way is whole vectors, so that one test serves a vector and it is one load."""


def tile_parameters(work: Matmul, height: int, width: int, depth: int) -> dict[str, Any]:
    """The tiles `a` and `b`, and `is_aligned` for the result."""
    sides = (height, work.m, work.a_along_k), (width, work.n, work.b_along_k)
    a, b = (Tile(tile, depth, along, (work.k if along else size) % WIDE == 0) for tile, size, along in sides)
    return {"a": a, "b": b, "is_aligned": work.n % WIDE == 0}


@sl.func
def _vectors(tile: Tile) -> Any:
    """The position and depth at which each of this invocation's vectors starts, and whether the tile has it."""
    count, lanes = tile.positions * tile.depth // WIDE, sl.workgroup_size(0)
    in_line = (tile.depth if tile.along_k else tile.positions) // WIDE
    items = [i * lanes + sl.local_id(0) for i in range(-(-count // lanes))]
    places = [(item // in_line, item % in_line * WIDE)[:: 1 if tile.along_k else -1] for item in items]
    return [(*place, item < count) for place, item in zip(places, items, strict=True)]


@sl.func
def _load_vector(tile: Tile, load: Function, place: Any, limits: Any, dtype: DType) -> Any:
    """Zeros past the limits."""
    position, depth = place
    places = [(position, depth + part) if tile.along_k else (position + part, depth) for part in range(WIDE)]
    if not tile.is_aligned:
        return [dtype(load(p, d)) if (p < limits[0]) & (d < limits[1]) else dtype(0) for p, d in places]
    values = [dtype(0)] * WIDE
    if (position < limits[0]) & (depth < limits[1]):
        values = [dtype(load(p, d)) for p, d in places]
    return values


@sl.func
def over_tiles(product: Product, corner: Any, tiles: Any, puts: Any, dtype: DType, multiply: Function, acc: Any) -> Any:
    """Runs `acc = multiply(half, acc)` for each pair of tiles, when that half of shared memory holds them.

    `corner` is the workgroup's batch, first row and first column. Each of `puts` is put(half, position, depth, vector).
    """
    (batch, top, left), depth, k = corner, tiles[0].depth, product.k
    sides = (
        (tiles[0], lambda row, d: product.load_a(batch, row, d), top, product.m),
        (tiles[1], lambda column, d: product.load_b(batch, d, column), left, product.n),
    )

    def fetch(step: Scalar) -> Any:
        return [
            [_load_vector(tile, load, (first + p, step * depth + d), (end, k), dtype) for p, d, _ in _vectors(tile)]
            for tile, load, first, end in sides
        ]

    def deposit(half: Scalar, fetched: Any) -> None:
        for tile, put, vectors in zip(tiles, puts, fetched, strict=True):
            for (position, at, exists), vector in zip(_vectors(tile), vectors, strict=True):
                if exists:
                    put(half, position, at, vector)
        sl.barrier()

    deposit(0, fetch(0))
    for step in range((k + depth - 1) // depth):
        # After the last tile this reads nothing, since all of it is past the limit.
        ahead = fetch(step + 1)
        acc = multiply(step & 1, acc)
        deposit(1 - (step & 1), ahead)
    return acc


@sl.func
def store_results(product: Product, batch: Scalar, row: Scalar, vector: Scalar, accs: Any, is_aligned: bool) -> None:
    """Finishes and stores one vector of a row, leaving out columns past the edge."""
    columns = [vector * WIDE + part for part in range(WIDE)]
    if not is_aligned:
        for column, acc in zip(columns, accs, strict=True):
            if column < product.n:
                product.store(batch, row, column, product.finish(batch, row, column, acc))
    elif vector < product.n // WIDE:
        values = [product.finish(batch, row, column, acc) for column, acc in zip(columns, accs, strict=True)]
        for column, value in zip(columns, values, strict=True):
            product.store(batch, row, column, value)
