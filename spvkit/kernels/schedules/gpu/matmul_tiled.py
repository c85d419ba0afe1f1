"""Matmul, and so convolution, in tiles: in registers, or on the matrix units for factors of 8 or 16 bits."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.matmul import Product
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Matmul, ceil_divide, largest_workgroup


class Tiling(NamedTuple):
    height: int
    width: int
    depth: int
    invocations: int


_BAND = 8
"""The rows of tiles that neighbouring workgroups go down, so that they find each other's operands in the cache."""
_SMALL_TILE = 64
_PLAIN_PROLOGUE = 20
_LEAST_SLICE = 256
"""A shorter slice of the depth would spend more on storing and summing its products than on computing them."""
_IN_REGISTERS = (
    *((128, 256, 16, 256), (256, 128, 16, 256), (128, 128, 16, 128), (128, 128, 16, 256), (128, 128, 8, 256)),
    *(
        (64, 128, 16, 128),
        (128, 64, 16, 128),
        (64, 64, 16, 256),
        (64, 64, 16, 128),
        (32, 64, 16, 256),
        (32, 32, 16, 64),
    ),
)
_ON_MATRICES = (8, 16, 2, 8), (16, 8, 2, 8), (8, 8, 4, 4), (8, 8, 2, 4), (8, 8, 2, 8), (4, 8, 4, 4), (4, 4, 2, 4)
"""In blocks and subgroups."""


@sl.func
def matmul_tiled(product: Product, tiling: Tiling, along_k: tuple[bool, bool], factors: DType, peels: bool) -> None:
    """Each operand is loaded the way that its memory runs, an iteration before its product."""
    (height, width, depth, _), (m, n, k), batch = tiling, product[:3], sl.group_id(2)
    down, across, steps = (m + height - 1) // height, (n + width - 1) // width, (k + depth - 1) // depth
    band, within = sl.group_id(1) // _BAND * _BAND, sl.group_id(1) % _BAND * across + sl.group_id(0)
    column, row = divmod(within, sl.clip(down - band, 1, _BAND))
    # The bounds change nothing, but they let the simplifier drop the masks of whole tiles.
    rows = sl.clip(band + row, 0, down - 1) * height + sl.arange(height)
    columns = sl.clip(column, 0, across - 1) * width + sl.arange(width)

    def operand(load: Function, positions: Any, count: Scalar, is_along_k: bool, step: Scalar) -> Any:
        depths = step * depth + sl.arange(depth)
        at, deep = (positions[:, None], depths) if is_along_k else (positions, depths[:, None])
        return sl.map(lambda i, d: factors(load(i, d)), at, deep, mask=(at < count) & (deep < k))

    def operands(step: Scalar) -> Any:
        a = operand(lambda i, d: product.load_a(batch, i, d), rows, m, along_k[0], step)
        return a, operand(lambda j, d: product.load_b(batch, d, j), columns, n, along_k[1], step)

    def multiply(step: Scalar, state: Any) -> Any:
        acc, a, b = state
        ahead = operands(min(step + 1, steps - 1))
        return sl.dot(a if along_k[0] else a.T, b.T if along_k[1] else b, acc), *ahead

    state = sl.full((height, width), 0, factors.accumulator), *operands(0)
    if peels:
        state = multiply(0, state)
    for step in range(int(peels), steps):
        state = multiply(step, state)
    acc = state[0]
    place, inside = (batch, rows[:, None], columns), (rows < m)[:, None] & (columns < n)
    sl.map(product.store, *place, sl.map(product.finish, *place, product.dtype(acc), mask=inside), mask=inside)


def _ordered(work: Matmul, usual: list[Tiling], others: Iterable[Tiling], factors: DType) -> list[Tiling]:
    """Large tiles reuse more, but too few of them leave units idle. So the first of `usual` that has work for all."""
    target = work.target

    def fits(tiling: Tiling) -> bool:
        height, width, depth, invocations = tiling
        lines = (height + width) * (depth * factors.itemsize + 16)
        shared = max(lines * (factors.itemsize < 4), (height + width + 2 * WIDE) * depth * factors.itemsize)
        return shared <= target.max_shared_bytes and largest_workgroup(target, invocations) == invocations

    def fills(tiling: Tiling) -> bool:
        is_used = work.m > tiling.height // 2 and work.n > tiling.width // 2
        return is_used and prod(work.grid(tiling.height, tiling.width)) >= target.busy_groups

    usual = list(filter(fits, usual))
    first = [next(filter(fills, usual), usual[-1])] if usual else []
    return list(dict.fromkeys([*first, *usual, *filter(fits, others)]))


def _in_registers(work: Matmul) -> list[Tiling]:
    invocations, largest = largest_workgroup(work.target, 256), Tiling(*heuristics_for(work.target).tiles.in_registers)
    if not work.dtype.is_basic:
        return [Tiling(invocations // 16, _SMALL_TILE, 8, invocations)]
    most = largest.height * largest.width // largest.invocations
    # Windows take more registers for their addresses, above all if their sizes are push constants.
    if work.window > 1 or (not work.is_static and work.prologue > _PLAIN_PROLOGUE):
        most = min(most, 64 if work.target.registers > 128 or work.is_static else 16)
    if not work.dtype.is_float:
        most = min(most, 64)  # A product of integers takes a register of its own.
    # Masks for single elements, prologues and products of integers take more too, which half the depth makes room for.
    is_plain = work.dtype.is_float and work.is_static and work.prologue <= 1 and not (work.m | work.n | work.k) % WIDE
    if not is_plain and work.target.registers <= 128:
        largest = largest._replace(depth=8)
    small = Tiling(min(invocations // 4, largest.height), _SMALL_TILE, 16, invocations)
    sizes = largest, Tiling(128, 128, largest.depth, 256), Tiling(128, 128, 8, 256), small
    usual = [each for each in sizes if each.height * each.width <= most * each.invocations]
    usual += [Tiling(*_IN_REGISTERS[-1])] * (work.is_static and max(work.m, work.n) <= _SMALL_TILE // 2)
    return _ordered(work, usual, map(Tiling._make, _IN_REGISTERS), work.dtype)


def _on_matrices(work: Matmul) -> list[Tiling]:
    target, factors = work.target, work.factors
    if not factors or not (block := target.matrix_block(factors.name)):
        return []
    units = *block, target.subgroup_size or 0
    sizes = heuristics_for(target).tiles.on_matrices, (8, 8, 2, 8), (4, 4, 2, 4), *_ON_MATRICES
    tilings = [Tiling(*map(int.__mul__, size, units)) for size in sizes]
    usual = [each for each in tilings[:3] if each.height * each.width <= tilings[0].height * tilings[0].width]
    return _ordered(work, usual, tilings[3:], factors)


def _dispatch(work: Matmul, tiling: Tiling, factors: DType | None = None) -> Dispatch:
    parameters = {"tiling": tiling, "along_k": (work.a_along_k, work.b_along_k), "factors": factors or work.dtype}
    # NVK copies the accumulators in every iteration, unless a product before the loop has chosen their registers.
    parameters["peels"] = work.target.driver == "nvk"
    return Dispatch(matmul_tiled, tiling.invocations, work.grid(tiling.height, tiling.width), parameters)


def _narrow_dispatch(work: Matmul, tiling: Tiling) -> Dispatch:
    return _dispatch(work, tiling, work.factors)


register(Schedule("matmul_tiled", "matmul", ("gpu",), _in_registers, _dispatch, fits_any_size=True))
register(
    Schedule(
        "matmul_cooperative",
        "matmul",
        ("gpu",),
        _on_matrices,
        _narrow_dispatch,
        _on_matrices,
        priority=1,
        fits_any_size=True,
    )
)


def depth_slices(batches: int, m: int, n: int, k: int, busy_groups: int) -> int:
    """Split-K: into how many equal slices to cut the depth, so that a small result still gives every unit work.

    Each slice is one more batch, and a second kernel sums them, so the order of the sums is the same in every run.
    """
    tiles = batches * ceil_divide(m, _SMALL_TILE) * ceil_divide(n, _SMALL_TILE)
    most = min(busy_groups // max(tiles, 1), k // _LEAST_SLICE)
    # Slices of whole vectors keep their wide loads, and an even division leaves no rest for a third kernel.
    even = (count for count in range(most, most // 2, -1) if k % (count * WIDE) == 0)
    return next(even, max(most, 1))
