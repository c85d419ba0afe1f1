"""Matmul in which a workgroup stages tiles of A and B in shared memory, and each invocation has a register tile."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.schedules.gpu.shared_tiles import Tile, over_tiles, store_results, tile_parameters
from spvkit.kernels.schedules.matmul import Product, multiply_add_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Matmul, ceil_divide, largest_workgroup

_ACROSS = 16
"""The invocations along a row of the workgroup's tile."""
_SMALL_TILE = 64
_REGISTERS_FOR_TILES, _REGISTERS_FOR_LARGE_TILES = 64, 128
"""For 16 accumulators and for 64, with their factors, the share of the next tiles, and addresses."""
_PLAIN_PROLOGUE = 20
_LEAST_SLICE = 256
"""A shorter slice of the depth would spend more on storing and summing its products than on computing them."""
_SETTINGS = (16, 8, 8, 8), (16, 8, 8, 16), (8, 8, 8, 8), (16, 8, 4, 16), (16, 4, 8, 8), (16, 4, 4, 16), (8, 4, 4, 16)
"""The invocations down the workgroup's tile, the rows and columns of each one's accumulators, and the depth."""


@sl.func
def _shared_tile(tile: Tile, dtype: DType) -> tuple[Memory, Function]:
    """Both halves, by depth and position, and the function that puts a vector there."""
    # The padding puts the rows of a tile in different banks.
    shared = sl.shared((2, tile.depth, tile.positions + WIDE), dtype)

    def put(half: Scalar, position: Scalar, depth: Scalar, vector: Any) -> None:
        for part, value in enumerate(vector):
            shared[half, depth + part * tile.along_k, position + part * (not tile.along_k)] = value

    return shared, put


@sl.func
def _own(index: Scalar, among: int, length: int) -> Any:
    """An invocation's rows or columns: runs of up to WIDE, interleaved with its neighbours' so as to use every bank."""
    run = min(length // among, WIDE)
    return [(block * among + index) * run + part for block in range(length // among // run) for part in range(run)]


@sl.func
def matmul_tiled(product: Product, a: Tile, b: Tile, is_aligned: bool) -> None:
    dtype = product.dtype
    batch, top, left = corner = sl.group_id(2), sl.group_id(1) * a.positions, sl.group_id(0) * b.positions
    y, x = divmod(sl.local_id(0), _ACROSS)
    rows, columns = _own(y, sl.workgroup_size(0) // _ACROSS, a.positions), _own(x, _ACROSS, b.positions)
    (shared_a, put_a), (shared_b, put_b) = _shared_tile(a, dtype), _shared_tile(b, dtype)
    multiply_add = multiply_add_for(dtype)

    def multiply(half: Scalar, accs: Any) -> Any:
        # An op on a wide type is long, so its loop is not unrolled.
        for depth in sl.static_range(a.depth) if dtype.is_basic else range(a.depth):
            lefts, rights = [shared_a[half, depth, at] for at in rows], [shared_b[half, depth, at] for at in columns]
            accs = [
                [multiply_add(factor, other, acc) for other, acc in zip(rights, line, strict=True)]
                for factor, line in zip(lefts, accs, strict=True)
            ]
        return accs

    accs = over_tiles(
        product, corner, (a, b), (put_a, put_b), dtype, multiply, [[dtype(0)] * len(columns) for _ in rows]
    )
    for row, line in zip(rows, accs, strict=True):
        if top + row < product.m:
            for at in sl.static_range(0, len(columns), WIDE):
                store_results(product, batch, top + row, (left + columns[at]) // WIDE, line[at : at + WIDE], is_aligned)


def _settings(work: Matmul) -> Iterator[tuple[int, int, int, int]]:
    target = work.target

    def fits(down: int, rows: int, columns: int, depth: int) -> bool:
        shared = 2 * depth * (down * rows + _ACROSS * columns + 2 * WIDE) * work.dtype.itemsize
        return shared <= target.max_shared_bytes and largest_workgroup(target, down * _ACROSS) == down * _ACROSS

    # Large tiles reuse more, but too few of them leave units idle.
    count = prod(work.grid(2 * _SMALL_TILE, 2 * _SMALL_TILE))
    is_large = count >= target.busy_groups and min(work.m, work.n) > _SMALL_TILE
    # Windows whose sizes are push constants take many more registers for their addresses.
    registers = target.registers - 32 * (not work.is_static and work.prologue > _PLAIN_PROLOGUE)
    side = 2 * WIDE if is_large and registers >= _REGISTERS_FOR_LARGE_TILES else WIDE
    rows, columns = side if target.registers >= _REGISTERS_FOR_TILES else 2, side
    if not work.dtype.is_basic:
        rows, columns = 1, WIDE
    down = 16 if largest_workgroup(target, 256) == 256 else 8
    usual = [(down, rows, columns, depth) for depth in (16, 8, 4) if depth * columns <= 64]
    return (setting for setting in (*usual, *_SETTINGS * work.dtype.is_basic) if fits(*setting))


def _dispatch(work: Matmul, setting: tuple[int, int, int, int]) -> Dispatch:
    down, rows, columns, depth = setting
    height, width = down * rows, _ACROSS * columns
    return Dispatch(matmul_tiled, down * _ACROSS, work.grid(height, width), tile_parameters(work, height, width, depth))


register(Schedule("matmul_tiled", "matmul", ("gpu",), _settings, _dispatch))


def depth_slices(batches: int, m: int, n: int, k: int, busy_groups: int) -> int:
    """Split-K: into how many equal slices to cut the depth, so that a small result still gives every unit work.

    Each slice is one more batch, and a second kernel sums them, so the order of the sums is the same in every run.
    """
    tiles = batches * ceil_divide(m, _SMALL_TILE) * ceil_divide(n, _SMALL_TILE)
    most = min(busy_groups // max(tiles, 1), k // _LEAST_SLICE)
    # Slices of whole vectors keep their wide loads, and an even division leaves no rest for a third kernel.
    even = (count for count in range(most, most // 2, -1) if k % (count * WIDE) == 0)
    return next(even, max(most, 1))
