"""Matmul on a GPU's matrix units, for factors of 8 or 16 bits. Each subgroup keeps a few blocks of 32-bit sums."""

from __future__ import annotations

from math import prod
from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType, uint32
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.matmul_edges import store_totals
from spvkit.kernels.schedules.slabs import Reading, over_slabs, readings
from spvkit.lang.library import matrices

PADDING = 4
"""In words. It spreads a slab's lines over the banks, and keeps the 16 bytes' alignment that matrix loads need."""
_ACROSS = 2
"""The subgroups along a row of the workgroup's tile."""
_TILINGS = ((4, 2, 4), (2, 2, 2))
"""The subgroups down the tile, and the blocks down and across each one's part. The largest is first."""


def _slab_shape(reading: Reading, factors: DType) -> tuple[int, int]:
    """Lines, and words in each. A line runs the way that the operand's memory does, so a pack stays whole."""
    lines, length = (reading.positions, reading.depth)[:: 1 if reading.along_k else -1]
    return lines, length * factors.itemsize // 4 + PADDING


@sl.func
def _slabs(reading: Reading, use: str, factors: DType, block: matrices.Block) -> tuple[Function, Function]:
    """The functions that put a pack in shared memory, and that load a block from there."""
    lines, words = _slab_shape(reading, factors)
    slabs = sl.shared((2 * lines, words), uint32)

    def placed(half: Scalar, position: Scalar, depth: Scalar) -> Any:
        return (half * lines + position, depth) if reading.along_k else (half * lines + depth, position)

    def put(half: Scalar, position: Scalar, depth: Scalar, pack: Any) -> None:
        line, along = placed(half, position, depth)
        for part, word in enumerate(matrices.packed(pack, factors)):
            slabs[line, along * factors.itemsize // 4 + part] = word

    def load(half: Scalar, position: Scalar, depth: int) -> Any:
        by_columns = reading.along_k != (use == "a")
        corner = placed(half, position, depth)[:: -1 if by_columns else 1]
        return matrices.load_factor(use, slabs, corner, factors, block, by_columns)

    return put, load


@sl.func
def matmul_cooperative(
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
    factors: DType,
    block: matrices.Block,
    tiling: tuple[int, int, int],
) -> None:
    a, b = Reading(*operands[0]), Reading(*operands[1])
    batch, top, left = sl.group_id(2), sl.group_id(1) * a.positions, sl.group_id(0) * b.positions
    subgroups, subgroup = tiling[0] * _ACROSS, sl.subgroup_id()
    rows = [(subgroup // _ACROSS * tiling[1] + at) * block[0] for at in range(tiling[1])]
    columns = [(subgroup % _ACROSS * tiling[2] + at) * block[1] for at in range(tiling[2])]
    sums = [[matrices.zero_accumulator(factors, block) for _ in columns] for _ in rows]
    (put_a, block_of_a), (put_b, block_of_b) = _slabs(a, "a", factors, block), _slabs(b, "b", factors, block)

    def multiply(half: Scalar, state: Any) -> Any:
        for depth in sl.static_range(0, a.depth, block[2]):
            rights = [block_of_b(half, column, depth) for column in columns]
            for row, line in zip(rows, sums, strict=True):
                factor = block_of_a(half, row, depth)
                for other, total in zip(rights, line, strict=True):
                    matrices.multiply_add(total, factor, other)
        return state

    sides = (
        (a, lambda row, depth: load_a(batch, row, depth), top, m, put_a),
        (b, lambda column, depth: load_b(batch, depth, column), left, n, put_b),
    )
    over_slabs(sides, k, factors, multiply, ())

    # Which lane holds which sum is the device's secret, so each block reaches the epilogue through shared memory.
    staged = sl.shared((subgroups * block[0], block[1]), factors.accumulator)
    lanes, packs = sl.workgroup_size(0) // subgroups, block[0] * block[1] // WIDE

    def write(total: Any, row: Scalar, column: Scalar) -> None:
        matrices.store_accumulator(total, staged, (subgroup * block[0], 0))
        sl.barrier()
        for item in range(sl.subgroup_lane(), packs, lanes):
            down, pack = divmod(item, block[1] // WIDE)
            totals = [dtype(staged[subgroup * block[0] + down, pack * WIDE + part]) for part in range(WIDE)]
            if row + down < m:
                store_totals((batch, row + down, column // WIDE + pack), totals, n, is_whole, finish, store)
        sl.barrier()

    for row, line in zip(rows, sums, strict=True):
        for column, total in zip(columns, line, strict=True):
            write(total, top + row, left + column)


def choose(shape: MatmulShape, target: Target, factors: DType) -> Choice | None:
    """None where the target lacks such matrices, or room for the smallest tiling."""
    if not (block := target.matrix_block(factors.name)) or not target.subgroup_size:
        return None
    for tiling in _TILINGS:
        subgroups = tiling[0] * _ACROSS
        height, width = tiling[0] * tiling[1] * block[0], _ACROSS * tiling[2] * block[1]
        operands = readings(shape, height, width, 2 * block[2])
        slabs = [_slab_shape(Reading(*operand), factors) for operand in operands]
        words = sum(2 * lines * length for lines, length in slabs) + subgroups * block[0] * block[1]
        size = subgroups * target.subgroup_size
        groups = ceil_divide(shape.n, width), ceil_divide(shape.m, height), shape.batches
        is_filled = prod(groups) >= target.busy_groups and shape.m > height // 2 and shape.n > width // 2
        fits = 4 * words <= target.max_shared_bytes and largest_workgroup(target, size) == size
        if fits and (is_filled or tiling is _TILINGS[-1]):
            parameters = {"factors": factors, "block": block, "tiling": tiling, "is_whole": shape.n % WIDE == 0}
            return Choice(matmul_cooperative, size, groups, {"operands": operands, **parameters})
    return None
