"""Matmul for GPUs: a workgroup stages slabs of A and B in shared memory, and each invocation keeps a tile of sums."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.schedules import matmul_cooperative
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.matmul_edges import store_totals
from spvkit.kernels.schedules.matmul_plain import multiply_add_for
from spvkit.kernels.schedules.slabs import Reading, over_slabs, readings

_ACROSS = 16
"""The invocations along a row of the workgroup's tile."""
_SMALL_TILE = 64
_REGISTERS_FOR_TILES, _REGISTERS_FOR_LARGE_TILES = 64, 128
"""For 16 sums and for 64, with their factors, the next slab's share and addresses."""
_PLAIN_PROLOGUE = 20
_LEAST_SLICE = 256
"""A shorter slice of the depth would spend more on storing and summing its products than on computing them."""


@sl.func
def _slabs(reading: Reading, dtype: DType) -> tuple[Memory, Function]:
    """Both halves, by depth and position, and the function that puts a pack there."""
    # The padding puts the rows of a slab in different banks.
    slabs = sl.shared((2, reading.depth, reading.positions + WIDE), dtype)

    def put(half: Scalar, position: Scalar, depth: Scalar, pack: Any) -> None:
        for part, value in enumerate(pack):
            slabs[half, depth + part * reading.along_k, position + part * (not reading.along_k)] = value

    return slabs, put


@sl.func
def _own(index: Scalar, among: int, length: int) -> Any:
    """An invocation's rows or columns: runs of up to WIDE, which neighbours take in turn so as to use every bank."""
    run = min(length // among, WIDE)
    return [(block * among + index) * run + part for block in range(length // among // run) for part in range(run)]


@sl.func
def matmul_tiles(
    m: Scalar,
    n: Scalar,
    k: Scalar,
    dtype: DType,
    load_a: Function,
    load_b: Function,
    finish: Function,
    store: Function,
    operands: Any,
    is_whole: bool,
) -> None:
    a, b = Reading(*operands[0]), Reading(*operands[1])
    batch, top, left = sl.group_id(2), sl.group_id(1) * a.positions, sl.group_id(0) * b.positions
    y, x = divmod(sl.local_id(0), _ACROSS)
    rows, columns = _own(y, sl.workgroup_size(0) // _ACROSS, a.positions), _own(x, _ACROSS, b.positions)
    (a_slabs, put_a), (b_slabs, put_b) = _slabs(a, dtype), _slabs(b, dtype)
    multiply_add = multiply_add_for(dtype)

    def multiply(half: Scalar, totals: Any) -> Any:
        # An op on a wide type is long, so its loop is not unrolled.
        for depth in sl.static_range(a.depth) if dtype.is_basic else range(a.depth):
            lefts, rights = [a_slabs[half, depth, at] for at in rows], [b_slabs[half, depth, at] for at in columns]
            totals = [
                [multiply_add(factor, other, total) for other, total in zip(rights, line, strict=True)]
                for factor, line in zip(lefts, totals, strict=True)
            ]
        return totals

    sides = (
        (a, lambda row, depth: load_a(batch, row, depth), top, m, put_a),
        (b, lambda column, depth: load_b(batch, depth, column), left, n, put_b),
    )
    totals = over_slabs(sides, k, dtype, multiply, [[dtype(0)] * len(columns) for _ in rows])
    for row, line in zip(rows, totals, strict=True):
        if top + row < m:
            for first in sl.static_range(0, len(columns), WIDE):
                place = batch, top + row, (left + columns[first]) // WIDE
                store_totals(place, line[first : first + WIDE], n, is_whole, finish, store)


def choose(shape: MatmulShape, target: Target, dtype: DType, factors: DType | None) -> Choice:
    """`dtype` is that of the sums. `factors` is a narrower type that holds every element of A and B, if any does."""
    if factors and (cooperative := matmul_cooperative.choose(shape, target, factors)):
        return cooperative
    size = 256 if largest_workgroup(target, 256) == 256 else 128

    def groups(height: int, width: int) -> tuple[int, int, int]:
        return ceil_divide(shape.n, width), ceil_divide(shape.m, height), shape.batches

    # The rows and columns of an invocation's sums. Large tiles reuse more, but too few of them leave units idle.
    across, down, batches = groups(2 * _SMALL_TILE, 2 * _SMALL_TILE)
    is_large = across * down * batches >= target.busy_groups and min(shape.m, shape.n) > _SMALL_TILE
    # Windows whose sizes are push constants take many more for their addresses.
    registers = target.registers - 32 * (not shape.is_static and shape.prologue > _PLAIN_PROLOGUE)
    side = 2 * WIDE if is_large and registers >= _REGISTERS_FOR_LARGE_TILES else WIDE
    rows, columns = side if target.registers >= _REGISTERS_FOR_TILES else 2, side
    if not dtype.is_basic:
        rows, columns = 1, WIDE
    height, width = size // _ACROSS * rows, _ACROSS * columns
    bytes_a_step = 2 * (height + width + 2 * WIDE) * dtype.itemsize
    depth = next(d for d in (16, 8, 4) if d * bytes_a_step <= target.max_shared_bytes and d * columns <= 64)
    parameters = {"operands": readings(shape, height, width, depth), "is_whole": shape.n % WIDE == 0}
    return Choice(matmul_tiles, size, groups(height, width), parameters)


def depth_slices(batches: int, m: int, n: int, k: int, busy_groups: int) -> int:
    """Split-K: into how many equal slices to cut the depth, so that a small result still gives every unit work.

    Each slice is one more batch, and a second kernel sums them, so the order of the sums is the same in every run.
    """
    tiles = batches * ceil_divide(m, _SMALL_TILE) * ceil_divide(n, _SMALL_TILE)
    most = min(busy_groups // max(tiles, 1), k // _LEAST_SLICE)
    # Slices of whole packs keep their wide loads, and an even division leaves no rest for a third kernel.
    even = (count for count in range(most, most // 2, -1) if k % (count * WIDE) == 0)
    return next(even, max(most, 1))
