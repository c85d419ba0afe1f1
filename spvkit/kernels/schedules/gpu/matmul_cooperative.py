"""Matmul on a GPU's matrix units, for factors of 8 or 16 bits. Each subgroup has a few 32-bit accumulator blocks."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType, uint32
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.gpu.shared_tiles import Tile, over_tiles, store_results, tile_parameters
from spvkit.kernels.schedules.matmul import Product
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Matmul, largest_workgroup
from spvkit.lang.library import matrices

PADDING = 4
"""In words. It puts a tile's lines in different banks, and keeps the 16 bytes' alignment that matrix loads need."""
_ACROSS = 2
"""The subgroups along a row of the workgroup's tile."""
_LARGE, _SMALL, *_OTHERS = (4, 2, 4), (2, 2, 2), (2, 4, 4), (4, 2, 2), (2, 2, 4), (2, 4, 2)
"""The subgroups down the tile, and the blocks down and across each one's part."""


def _shared_shape(tile: Tile, factors: DType) -> tuple[int, int]:
    """Lines, and words in each. A line runs the way that the operand's memory does, so a vector stays whole."""
    lines, length = (tile.positions, tile.depth)[:: 1 if tile.along_k else -1]
    return lines, length * factors.itemsize // 4 + PADDING


@sl.func
def _shared_tile(tile: Tile, use: str, factors: DType, block: matrices.Block) -> tuple[Function, Function]:
    """The functions that put a vector in shared memory, and that load a block from there."""
    lines, words = _shared_shape(tile, factors)
    shared = sl.shared((2 * lines, words), uint32)

    def placed(half: Scalar, position: Scalar, depth: Scalar) -> Any:
        return (half * lines + position, depth) if tile.along_k else (half * lines + depth, position)

    def put(half: Scalar, position: Scalar, depth: Scalar, vector: Any) -> None:
        line, along = placed(half, position, depth)
        for part, word in enumerate(matrices.packed(vector, factors)):
            shared[line, along * factors.itemsize // 4 + part] = word

    def load(half: Scalar, position: Scalar, depth: int) -> Any:
        by_columns = tile.along_k != (use == "a")
        corner = placed(half, position, depth)[:: -1 if by_columns else 1]
        return matrices.load_factor(use, shared, corner, factors, block, by_columns)

    return put, load


@sl.func
def matmul_cooperative(
    product: Product, a: Tile, b: Tile, is_aligned: bool, factors: DType, block: matrices.Block, tiling: Any
) -> None:
    batch, top, left = corner = sl.group_id(2), sl.group_id(1) * a.positions, sl.group_id(0) * b.positions
    subgroups, subgroup = tiling[0] * _ACROSS, sl.subgroup_id()
    rows = [(subgroup // _ACROSS * tiling[1] + at) * block[0] for at in range(tiling[1])]
    columns = [(subgroup % _ACROSS * tiling[2] + at) * block[1] for at in range(tiling[2])]
    accs = [[matrices.zero_accumulator(factors, block) for _ in columns] for _ in rows]
    put_a, block_of_a = _shared_tile(a, "a", factors, block)
    put_b, block_of_b = _shared_tile(b, "b", factors, block)

    def multiply(half: Scalar, nothing: Any) -> Any:
        for depth in sl.static_range(0, a.depth, block[2]):
            rights = [block_of_b(half, column, depth) for column in columns]
            for row, line in zip(rows, accs, strict=True):
                factor = block_of_a(half, row, depth)
                for other, acc in zip(rights, line, strict=True):
                    matrices.multiply_add(acc, factor, other)
        return nothing

    over_tiles(product, corner, (a, b), (put_a, put_b), factors, multiply, ())

    # Which lane holds which element is up to the device, so each block reaches the epilogue through shared memory.
    staged = sl.shared((subgroups * block[0], block[1]), factors.accumulator)
    lanes, vectors = sl.workgroup_size(0) // subgroups, block[0] * block[1] // WIDE

    def write(acc: Any, row: Scalar, column: Scalar) -> None:
        matrices.store_accumulator(acc, staged, (subgroup * block[0], 0))
        sl.barrier()
        for item in range(sl.subgroup_lane(), vectors, lanes):
            down, vector = divmod(item, block[1] // WIDE)
            own = [product.dtype(staged[subgroup * block[0] + down, vector * WIDE + part]) for part in range(WIDE)]
            if row + down < product.m:
                store_results(product, batch, row + down, column // WIDE + vector, own, is_aligned)
        sl.barrier()

    for row, line in zip(rows, accs, strict=True):
        for column, acc in zip(columns, line, strict=True):
            write(acc, top + row, left + column)


def _dispatch(work: Matmul, tiling: tuple[int, int, int]) -> Dispatch | None:
    """None where the target lacks such matrices, or room for this tiling."""
    target, factors, subgroups = work.target, work.factors, tiling[0] * _ACROSS
    if not factors or not (block := target.matrix_block(factors.name)) or not target.subgroup_size:
        return None
    height, width = tiling[0] * tiling[1] * block[0], _ACROSS * tiling[2] * block[1]
    parameters = tile_parameters(work, height, width, 2 * block[2])
    words = sum(2 * prod(_shared_shape(parameters[side], factors)) for side in "ab") + subgroups * block[0] * block[1]
    parameters |= {"factors": factors, "block": block, "tiling": tiling}
    size = subgroups * target.subgroup_size
    fits = 4 * words <= target.max_shared_bytes and largest_workgroup(target, size) == size
    return Dispatch(matmul_cooperative, size, work.grid(height, width), parameters) if fits else None


def _settings(work: Matmul) -> Iterator[tuple[int, int, int]]:
    if large := _dispatch(work, _LARGE):
        height, width = (large.parameters[side].positions for side in "ab")
        if prod(large.groups) >= work.target.busy_groups and work.m > height // 2 and work.n > width // 2:
            yield _LARGE
    yield from (tiling for tiling in (_SMALL, _LARGE, *_OTHERS) if _dispatch(work, tiling))


def _matches(work: Matmul) -> bool:
    return _dispatch(work, _SMALL) is not None


register(Schedule("matmul_cooperative", "matmul", ("gpu",), _settings, _dispatch, _matches, priority=1))
