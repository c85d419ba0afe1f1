"""Matmul in which each subgroup keeps a large tile of accumulators in registers.

A load whose address differs by lane costs as much as twenty multiply-adds. So each lane owns a strip of columns, all
lanes own the same rows, and the rows of A are got in one of three cheap ways:

- Every lane loads the same address, which recent lavapipe turns into one scalar load and a bounds test.
- Likewise, but from a tile in shared memory, where the test is cheaper. Several subgroups fill the tile and use it.
- Each lane of a subgroup cluster loads other rows, and they exchange them.

In a convolution, a strip lies in one line of the image and an iteration takes a line of the window. The loads of B then
overlap, and simplification shares them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from math import gcd, lcm, prod
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType, uint32
from spvkit.ir.lengths import varies
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.schedules.clusters import Cluster, from_lane
from spvkit.kernels.schedules.heuristics import Counts, heuristics_for
from spvkit.kernels.schedules.matmul import Product, multiply_add_for, transposed
from spvkit.kernels.schedules.software.matmul_costs import LOAD_CODE, Candidate, register_by_cost
from spvkit.kernels.schedules.software.strips import (
    ANY_LENGTH,
    Strip,
    place_strip,
    refitted,
    store_strip,
    strip_for,
    strips_in,
)
from spvkit.kernels.schedules.work import Dispatch, Matmul, ceil_divide, largest_workgroup

_SHARED_TILE = 4096
"""Its elements. Those of 64 bits then just fit lavapipe's shared memory."""
_MAX_ACCUMULATORS = 256
_MAX_UNROLL = 8


class Tile(NamedTuple):
    height: int
    columns: Strip
    line: int | None
    """If given, no strip crosses a multiple of it."""
    unroll: int
    loops_at_end: bool
    """Whether the epilogue is a loop. That costs a load for each accumulator, but it is compiled only once."""
    is_transposed: bool
    cluster: Cluster
    shared: tuple[int, int] | None = None
    """If A goes through shared memory, the depth of its tile and the width of the loads that fill it."""


@sl.func
def _accumulate(accs: Any, a: Any, b: Any, dtype: DType) -> Any:
    """`a` has a list for each row and `b` one for each depth."""
    multiply_add, updated = multiply_add_for(dtype), []
    for line, row in zip(accs, a, strict=True):
        own = []
        for acc, column in zip(line, zip(*b, strict=True), strict=True):
            for x, y in zip(row, column, strict=True):
                acc = multiply_add(x, y, acc)
            own.append(acc)
        updated.append(own)
    return updated


@sl.func
def _fill(shared: Memory, length: Scalar, width: int, load: Function) -> None:
    """Sets shared[row, depth] to load(row, depth) up to a depth of `length`, which is a multiple of `width`."""
    height, lanes = len(shared), sl.workgroup_size(0)
    for i in range(strips_in(length // width * height, lanes)):
        vector, row = divmod(i * lanes + sl.local_id(0), height)
        if vector < length // width:
            values = [load(row, vector * width + part) for part in range(width)]
            for part, value in enumerate(values):
                shared[row, vector * width + part] = value


@sl.func
def _from_shared(shared: Memory, row: int, start: Scalar, depth: int) -> list[Scalar]:
    # The mask changes nothing, but shows the driver that no address wraps, so that all can share one base register.
    start = int(uint32(start) & 0xFFFF)
    return [shared[row, start + d] for d in range(depth)]


@sl.func
def _each_row(accs: Any, dtype: DType, finish_row: Function, loops: bool) -> None:
    if not loops:
        for i, values in enumerate(accs):
            finish_row(i, values)
        return
    spilled = sl.local((len(accs), len(accs[0])), dtype)
    for i, values in enumerate(accs):
        for j, acc in enumerate(values):
            spilled[i, j] = acc
    for at in range(len(accs)):
        finish_row(at, [spilled[at, j] for j in range(len(accs[0]))])


@sl.func
def matmul_registers(product: Product, tile: Tile) -> None:
    """Rows and strips past the edge repeat the last, and are not stored."""
    m, n, k, dtype, load_a, load_b, finish, store = transposed(product) if tile.is_transposed else product
    height, line, unroll, cluster = tile.height, tile.line, tile.unroll, tile.cluster
    batch, top = sl.group_id(2), sl.group_id(1) * height
    across = strips_in(n if line is None else line, tile.columns.size)
    count = across if line is None else n // line * across
    number = min(sl.global_id(0), count - 1)
    if line is None:
        columns, owned = place_strip(number, n, tile.columns)
    else:
        columns, owned = place_strip(number % across, line, tile.columns)
        columns = [number // across * line + column for column in columns]
    lane = sl.subgroup_lane() % cluster.size

    def rows_of_cluster(i: int, start: Scalar, depth: int) -> Any:
        own = [load_a(batch, min(top + i + lane, m - 1), start + d) for d in range(depth)]
        return [[from_lane(value, other, cluster) for value in own] for other in range(cluster.size)]

    def walk(accs: Any, first: Scalar, length: Scalar, rows: Function) -> Any:
        """Through `length` of the depth from `first`. `rows` counts from there."""

        def step(accs: Any, start: Scalar, depth: int) -> Any:
            b = [[load_b(batch, first + start + d, column) for column in columns] for d in range(depth)]
            updated = []
            # Drivers keep this order, so a value of A that is loaded just before its use stays in a register.
            for i in sl.static_range(0, height, cluster.size):
                updated += _accumulate(accs[i : i + cluster.size], rows(i, start, depth), b, dtype)
            return updated

        for i in range(length // unroll):
            accs = step(accs, i * unroll, unroll)
        if unroll > 1 and k % unroll != 0:
            for leftover in range(length % unroll):
                accs = step(accs, length // unroll * unroll + leftover, 1)
        return accs

    accs = [[dtype(0)] * len(columns) for _ in range(height)]
    if tile.shared:
        deep, width = tile.shared
        shared = sl.shared((height, deep), dtype)
        for part in range(strips_in(k, deep)):
            first = part * deep
            length = min(k - first, deep)
            _fill(shared, length, width, lambda row, d: load_a(batch, min(top + row, m - 1), first + d))  # noqa: B023
            sl.barrier()
            accs = walk(accs, first, length, lambda i, start, depth: [_from_shared(shared, i, start, depth)])
            sl.barrier()
    else:
        accs = walk(accs, 0, k, rows_of_cluster)

    def finish_row(at: Scalar, values: Any) -> None:
        row = top + (at ^ lane if cluster.exchange == "quad" else at)
        if row < m:
            results = [finish(batch, row, column, value) for column, value in zip(columns, values, strict=True)]
            store_strip(columns, owned, results, lambda column, value: store(batch, row, column, value))

    if sl.global_id(0) < count:
        _each_row(accs, dtype, finish_row, tile.loops_at_end)


def _candidates(work: Matmul) -> Iterator[Candidate]:
    lanes = largest_workgroup(work.target, work.target.subgroup_size or 8)
    if work.is_general:
        tile = Tile(16, Strip(WIDE, ANY_LENGTH), None, 1, True, False, heuristics_for(work.target).cluster)
        yield _candidate(work, tile, lanes)
    elif not work.panel:
        work = work._replace(taps=1) if work.taps > _MAX_UNROLL else work
        yield from _tilings(work, lanes, is_transposed=False)
        if work.n < work.m:
            yield from _tilings(work.transposed()._replace(line=None, taps=1), lanes, is_transposed=True)
        if work.line and work.line < WIDE:
            yield from _tilings(work._replace(line=None, taps=1), lanes, is_transposed=False)


def _tilings(work: Matmul, lanes: int, is_transposed: bool) -> Iterator[Candidate]:
    device, line, taps = heuristics_for(work.target), work.line or work.n, work.taps
    # Unrolling by two is slower and only saves code, which an odd depth would spend again on its leftover.
    plain = [4, 8] if work.k % 2 else [2, 4, 8]
    unrolls = [unroll for unroll in range(3, _MAX_UNROLL + 1) if unroll % taps == 0] if taps > 1 else plain
    widths = range(1, 9) if work.line or taps > 1 else (1, 2, 4, 8) if work.is_static else (1, 4, 8)
    heights, endings = ((4, 8, 16, 32, 48, 64), (True, False)) if work.is_static else ((4, 8, 16, 32), (True,))
    for width, unroll, height, loops in itertools.product(widths, unrolls, heights, endings):
        if width > line or height * width * unroll > device.max_register_loop or height * width > _MAX_ACCUMULATORS:
            continue
        common = height, strip_for(line, width), work.line, unroll, loops, is_transposed
        yield _candidate(work, Tile(*common, Cluster() if height % device.cluster.size else device.cluster), lanes)
        if device.has_uniform_loads and (across := _subgroups_across(work, width, lanes)) > 1:
            counts = {ceil_divide(across, ceil_divide(across, most)) if work.is_static else most for most in (4, 16)}
            step = lcm(unroll, WIDE)
            shared = max(_SHARED_TILE // max(height, 32) // step, 1) * step, WIDE if _a_is_wide(work) else 1
            yield from (_candidate(work, Tile(*common, Cluster(), shared), lanes, count) for count in sorted(counts))


def _subgroups_across(work: Matmul, width: int, lanes: int) -> int:
    line = work.line or work.n
    return ceil_divide(work.n // line * ceil_divide(line, width), lanes)


def _a_is_wide(work: Matmul) -> bool:
    return work.a_along_k and work.k % WIDE == 0


def _candidate(work: Matmul, tile: Tile, lanes: int, subgroups: int = 1) -> Candidate:
    (height, (width, alignment), _, unroll, loops, is_transposed, cluster, _), is_shared = tile, bool(tile.shared)
    of_b, accs, iterations = unroll // work.taps * (width + work.taps - 1), height * width, work.k / unroll
    of_a = height * unroll / (lanes * subgroups if is_shared else max(cluster.size, 4))
    b_is_wide = work.taps == 1 and (gcd(work.k, unroll) if work.b_along_k else alignment) % WIDE == 0
    a_is_wide = _a_is_wide(work) and (is_shared or unroll % WIDE == 0)
    stores_are_wide = not is_transposed and alignment % WIDE == 0
    counts = Counts(
        multiply_adds=work.k * accs,
        broadcasts=work.k * height * (not is_shared),
        vector_loads=iterations * (of_a * a_is_wide + of_b * b_is_wide),
        loads=iterations * (of_a * (not a_is_wide) + of_b * (not b_is_wide) + of_a * is_shared) + accs * loops,
        addresses=work.k * height * is_shared,
        spills=iterations * accs,
        iterations=iterations,
        other_ops=iterations * of_b * work.prologue + accs * work.epilogue,
        vector_stores=accs * stores_are_wide,
        stores=accs * (not stores_are_wide),
    )
    loads = of_b + height * unroll / max(cluster.size, 4)
    code = (accs * (unroll + 2) + loads * LOAD_CODE) * (1.25 if work.k % unroll else 1)
    code += of_b * work.prologue + (1 if loops else height) * width * (LOAD_CODE + work.epilogue)
    groups = ceil_divide(_subgroups_across(work, width, lanes), subgroups), ceil_divide(work.m, height), work.batches
    dispatch = Dispatch(matmul_registers, lanes * subgroups, groups, {"tile": tile})
    return Candidate(dispatch, counts, prod(groups) * subgroups, code)


def _refit(work: Matmul, dispatch: Dispatch) -> Dispatch | None:
    tile, lanes = dispatch.parameters["tile"], dispatch.workgroup_size
    own = work.transposed() if tile.is_transposed else work
    tile = tile._replace(columns=refitted(tile.columns, tile.line or own.n))
    if tile.shared and varies(work.k):
        tile = tile._replace(shared=(tile.shared[0], WIDE if _a_is_wide(own) else 1))
    across = _subgroups_across(own._replace(line=tile.line), tile.columns.size, lanes)
    return dispatch._replace(groups=(across, ceil_divide(own.m, tile.height), work.batches), parameters={"tile": tile})


register_by_cost("matmul_registers", _candidates, _refit)
