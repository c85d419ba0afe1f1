"""Matmul for software drivers: each subgroup keeps a large tile of sums in registers.

These drivers run a subgroup as one SIMD thread, and a load whose address differs by lane costs as much as twenty
multiply-adds. So each lane owns a strip of columns, all lanes own the same rows, and the rows of A are got cheaply:

- "uniform": every lane loads the same address, which recent lavapipe turns into one scalar load and a bounds test.
- "slab": likewise, but from shared memory, where the test is cheaper. Several subgroups fill the slab and use it.
- "broadcast" and "quad": each lane loads other rows, and they go round the team.

In a convolution, a strip lies in one line of the image and a turn of the loop takes a line of the window. The loads of
B then overlap, and simplification shares them.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType, uint32
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.schedules.matmul_edges import flipped
from spvkit.kernels.schedules.matmul_plain import multiply_add_for
from spvkit.kernels.schedules.strips import place_strip, store_strip, strips_in
from spvkit.kernels.schedules.teams import from_teammate


@sl.func
def _accumulate(totals: Any, a: Any, b: Any, dtype: DType) -> Any:
    """`a` has a list for each row and `b` one for each depth."""
    multiply_add, updated = multiply_add_for(dtype), []
    for line, row in zip(totals, a, strict=True):
        sums = []
        for total, column in zip(line, zip(*b, strict=True), strict=True):
            for x, y in zip(row, column, strict=True):
                total = multiply_add(x, y, total)
            sums.append(total)
        updated.append(sums)
    return updated


@sl.func
def _fill(slab: Memory, length: Scalar, width: int, load: Function) -> None:
    """Sets slab[row, depth] to load(row, depth) up to a depth of `length`, which is a multiple of `width`."""
    height, lanes = len(slab), sl.workgroup_size(0)
    for turn in range((length // width * height + (lanes - 1)) // lanes):
        pack, row = divmod(turn * lanes + sl.local_id(0), height)
        if pack < length // width:
            values = [load(row, pack * width + part) for part in range(width)]
            for part, value in enumerate(values):
                slab[row, pack * width + part] = value


@sl.func
def _from_slab(slab: Memory, row: int, start: Scalar, depth: int) -> list[Scalar]:
    # The mask changes nothing, but shows the driver that no address wraps, so that all can share one base register.
    start = int(uint32(start) & 0xFFFF)
    return [slab[row, start + d] for d in range(depth)]


@sl.func
def _each_row(totals: Any, dtype: DType, finish_row: Function, loops: bool) -> None:
    if not loops:
        for i, values in enumerate(totals):
            finish_row(i, values)
        return
    # Going through memory costs a load for each sum, but the epilogue is compiled once and not for each row.
    sums = sl.local((len(totals), len(totals[0])), dtype)
    for i, values in enumerate(totals):
        for j, total in enumerate(values):
            sums[i, j] = total
    for at in range(len(totals)):
        finish_row(at, [sums[at, j] for j in range(len(totals[0]))])


@sl.func
def _tile(sizes: Any, dtype: DType, hooks: Any, tile: Any, line: Scalar, sharing: Any) -> None:
    """Rows and strips past the edge repeat the last, and are not stored."""
    (m, n, k), (load_a, load_b, finish, store) = sizes, hooks
    (height, strip, unroll, loops_at_end), (way, team, slab) = tile, sharing
    batch, top, span = sl.group_id(2), sl.group_id(1) * height, strip[0]
    across = strips_in(n if line is None else line, strip)
    count = across if line is None else n // line * across
    number = min(sl.global_id(0), count - 1)
    if line is None:
        columns, owned = place_strip(number, n, strip)
    else:
        columns, owned = place_strip(number % across, line, strip)
        columns = [number // across * line + column for column in columns]
    seat = sl.subgroup_lane() % team

    def rows_of_team(i: int, start: Scalar, depth: int) -> Any:
        own = [load_a(batch, min(top + i + seat, m - 1), start + d) for d in range(depth)]
        return [[from_teammate(value, teammate, way) for value in own] for teammate in range(team)]

    def walk(totals: Any, first: Scalar, length: Scalar, rows: Function) -> Any:
        """Through `length` of the depth from `first`. `rows` counts from there."""

        def step(totals: Any, start: Scalar, depth: int) -> Any:
            b = [[load_b(batch, first + start + d, column) for column in columns] for d in range(depth)]
            updated = []
            # Drivers keep this order, so a value of A that is loaded just before its use stays in a register.
            for i in sl.static_range(0, height, team):
                updated += _accumulate(totals[i : i + team], rows(i, start, depth), b, dtype)
            return updated

        for turn in range(length // unroll):
            totals = step(totals, turn * unroll, unroll)
        if unroll > 1 and k % unroll != 0:
            for leftover in range(length % unroll):
                totals = step(totals, length // unroll * unroll + leftover, 1)
        return totals

    totals = [[dtype(0)] * span for _ in range(height)]
    if way == "slab":
        deep, width = slab
        memory = sl.shared((height, deep), dtype)
        for part in range((k + (deep - 1)) // deep):
            first = part * deep
            length = min(k - first, deep)
            _fill(memory, length, width, lambda row, d: load_a(batch, min(top + row, m - 1), first + d))  # noqa: B023
            sl.barrier()
            totals = walk(totals, first, length, lambda i, start, depth: [_from_slab(memory, i, start, depth)])
            sl.barrier()
    else:
        totals = walk(totals, 0, k, rows_of_team)

    def finish_row(at: Scalar, values: Any) -> None:
        row = top + (at ^ seat if way == "quad" else at)
        if row < m:
            results = [finish(batch, row, column, value) for column, value in zip(columns, values, strict=True)]
            store_strip(columns, owned, results, lambda column, value: store(batch, row, column, value))

    if sl.global_id(0) < count:
        _each_row(totals, dtype, finish_row, loops_at_end)


@sl.func
def matmul_registers(
    m: Scalar,
    n: Scalar,
    k: Scalar,
    dtype: DType,
    load_a: Function,
    load_b: Function,
    finish: Function,
    store: Function,
    tile: Any,
    line: Scalar,
    sharing: Any,
    is_flipped: bool,
) -> None:
    """`tile` is a height, a strip, the depth of a turn, and whether the epilogue is a loop.

    No strip crosses a multiple of `line`, if that is given.
    `sharing` is a way to get A, the lanes of a team, and for a slab its depth and the width of the loads that fill it.
    `is_flipped` computes the transposed product, whose long side then spreads over the lanes.
    """
    hooks = load_a, load_b, finish, store
    _tile((n, m, k) if is_flipped else (m, n, k), dtype, flipped(*hooks) if is_flipped else hooks, tile, line, sharing)
