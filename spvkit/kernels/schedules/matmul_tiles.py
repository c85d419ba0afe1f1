"""Matmul for GPUs: a workgroup stages slabs of A and B in shared memory, and each invocation keeps a tile of sums."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.matmul_edges import store_totals
from spvkit.kernels.schedules.matmul_plain import multiply_add_for

_DEPTH = 8
_ACROSS = 16
"""The invocations along a row of the workgroup's tile."""
_LARGE_GRID = 256
"""With fewer large tiles than this, a GPU has idle units, and smaller tiles are faster."""


@sl.func
def _stage(slab: Memory, length: int, load: Function, limits: Any, along_k: bool) -> None:
    """Fills slab[depth, position] from load(depth, position), with zeros past the limits.

    Neighbouring invocations take neighbours in the operand's memory.
    """
    lanes = sl.workgroup_size(0)
    for turn in sl.static_range(length * _DEPTH // lanes):
        item = turn * lanes + sl.local_id(0)
        depth, position = (item % _DEPTH, item // _DEPTH) if along_k else (item // length, item % length)
        slab[depth, position] = load(depth, position) if depth < limits[0] and position < limits[1] else 0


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
    packs: int,
    along_k: Any,
    is_whole: bool,
) -> None:
    """An invocation's tile is `packs` by `packs` blocks of WIDE by WIDE, spread over the shared memory's banks."""
    down = sl.workgroup_size(0) // _ACROSS
    height, width = down * packs * WIDE, _ACROSS * packs * WIDE
    batch, top, left = sl.group_id(2), sl.group_id(1) * height, sl.group_id(0) * width
    # The padding puts the rows of a slab in different banks.
    a_slab = sl.shared((_DEPTH, height + WIDE), dtype)
    b_slab = sl.shared((_DEPTH, width + WIDE), dtype)
    y, x = divmod(sl.local_id(0), _ACROSS)
    rows = [(block * down + y) * WIDE + part for block in range(packs) for part in range(WIDE)]
    columns = [(block * _ACROSS + x) * WIDE + part for block in range(packs) for part in range(WIDE)]
    multiply_add = multiply_add_for(dtype)
    totals = [[dtype(0)] * len(columns) for _ in rows]
    for slab in range((k + _DEPTH - 1) // _DEPTH):
        start = slab * _DEPTH
        _stage(a_slab, height, lambda d, at: load_a(batch, top + at, start + d), (k - start, m - top), along_k[0])  # noqa: B023
        _stage(b_slab, width, lambda d, at: load_b(batch, start + d, left + at), (k - start, n - left), along_k[1])  # noqa: B023
        sl.barrier()
        for depth in sl.static_range(_DEPTH):
            b = [b_slab[depth, column] for column in columns]
            for i, row in enumerate(rows):
                a = a_slab[depth, row]
                totals[i] = [multiply_add(a, value, total) for value, total in zip(b, totals[i], strict=True)]
        sl.barrier()
    for i, row in enumerate(rows):
        if top + row < m:
            for block in sl.static_range(packs):
                place = batch, top + row, left // WIDE + block * _ACROSS + x
                store_totals(place, totals[i][block * WIDE : (block + 1) * WIDE], n, is_whole, finish, store)


def choose(shape: MatmulShape, target: Target) -> Choice:
    size = 256 if largest_workgroup(target, 256) == 256 else 128

    def groups(packs: int) -> tuple[int, int, int]:
        across = ceil_divide(shape.n, _ACROSS * packs * WIDE)
        return across, ceil_divide(shape.m, size // _ACROSS * packs * WIDE), shape.batches

    across, down, batches = groups(2)
    packs = 2 if across * down * batches >= _LARGE_GRID and min(shape.m, shape.n) > _ACROSS * WIDE else 1
    parameters = {"packs": packs, "along_k": (shape.a_along_k, shape.b_along_k), "is_whole": shape.n % WIDE == 0}
    return Choice(matmul_tiles, size, groups(packs), parameters)
