"""Matmul for software drivers: a workgroup is one subgroup, with no barriers and a large tile of sums in registers.

These drivers run a subgroup as one SIMD thread, and a load whose address differs by lane costs as much as a dozen
multiply-adds. So each lane owns a few columns, all lanes own the same rows, and the rows of A are got cheaply:

- "uniform": every lane loads the same address, which recent lavapipe turns into one scalar load.
- "broadcast": each lane loads other rows, and they go round by subgroup broadcast.
- "quad": likewise, but by quad swaps, which are one instruction on SwiftShader. Each lane then meets the rows in an
  order of its own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.matmul_edges import clamped_pack, store_totals
from spvkit.kernels.schedules.matmul_plain import multiply_add_for


class _Tile(NamedTuple):
    least_work: int
    """The multiply-adds from which its speed repays its longer compile."""
    height: int
    packs: int
    """A lane's columns, in packs of WIDE."""
    unroll: int


_UNIFORM_LOADS = (26,)
"""The oldest Mesa on which they were measured to be fast. Broadcasts are a little slower there, and never much."""
_SMALL = _Tile(0, 4, 1, 1)
_TILES = {
    "quad": (_Tile(1 << 29, 32, 2, 8), _Tile(1 << 26, 32, 2, 4), _Tile(1 << 20, 16, 1, 4), _SMALL),
    "broadcast": (_Tile(1 << 24, 32, 1, 4), _Tile(1 << 20, 16, 1, 4), _SMALL),
    "uniform": (_Tile(1 << 20, 16, 1, 4), _SMALL),
}


@sl.func
def _from_teammate(value: Scalar, teammate: int, sharing: str) -> Scalar:
    if sharing == "quad":
        return sl.quad_swap(value, teammate)
    return sl.subgroup_broadcast(value, teammate) if sharing == "broadcast" else value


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
    sharing: str,
    team: int,
    is_whole: bool,
) -> None:
    """`team` lanes share each load of A. Rows and columns past the edge repeat the last, and are not stored."""
    height, packs, unroll = tile
    batch, top = sl.group_id(2), sl.group_id(1) * height
    own_packs = [(sl.group_id(0) * packs + block) * sl.workgroup_size(0) + sl.local_id(0) for block in range(packs)]
    columns = [column for pack in own_packs for column in clamped_pack(pack, n, is_whole)]
    seat = sl.subgroup_lane() % team
    own_rows = [min(top + first + seat, m - 1) for first in range(0, height, team)]
    multiply_add = multiply_add_for(dtype)

    def accumulate(totals: Any, start: Scalar, depth: int) -> Any:
        b = list(zip(*[[load_b(batch, start + d, column) for column in columns] for d in range(depth)], strict=True))
        updated = []
        for block, row in enumerate(own_rows):
            own = [load_a(batch, row, start + d) for d in range(depth)]
            for teammate in sl.static_range(team):
                a, line = [_from_teammate(value, teammate, sharing) for value in own], []
                for total, column in zip(totals[block * team + teammate], b, strict=True):
                    for x, y in zip(a, column, strict=True):
                        total = multiply_add(x, y, total)
                    line.append(total)
                updated.append(line)
        return updated

    totals = [[dtype(0)] * len(columns) for _ in range(height)]
    for turn in range(k // unroll):
        totals = accumulate(totals, turn * unroll, unroll)
    if k % unroll != 0:
        for leftover in range(k % unroll):
            totals = accumulate(totals, k // unroll * unroll + leftover, 1)

    # Going through memory lets the epilogue be a loop, and so be compiled once and not for each row.
    sums = sl.local((height, len(columns)), dtype)
    for i, line in enumerate(totals):
        for j, total in enumerate(line):
            sums[i, j] = total
    for at in range(height):
        row = top + (at ^ seat if sharing == "quad" else at)
        if row < m:
            for block, pack in enumerate(own_packs):
                values = [sums[at, block * WIDE + part] for part in range(WIDE)]
                store_totals((batch, row, pack), values, n, is_whole, finish, store)


def choose(shape: MatmulShape, target: Target) -> Choice:
    lanes = largest_workgroup(target, target.subgroup_size or 8)
    sharing, team = "uniform", 1
    if target.driver == "swiftshader" and "quad" in target.subgroup_operations:
        sharing, team = "quad", 4
    elif target.driver == "lavapipe" and target.driver_version < _UNIFORM_LOADS and target.subgroup_size:
        sharing, team = "broadcast", lanes
    work = shape.batches * shape.m * shape.n * shape.k
    tile = next(tile for tile in _TILES[sharing] if work >= tile.least_work)
    height = _even_share(shape.m, tile.height, max(team, 4))
    packs = _even_share(ceil_divide(shape.n, lanes * WIDE), tile.packs, 1)
    groups = ceil_divide(shape.n, lanes * packs * WIDE), ceil_divide(shape.m, height), shape.batches
    parameters = {"tile": (height, packs, tile.unroll), "sharing": sharing, "team": team}
    return Choice(matmul_registers, lanes, groups, parameters | {"is_whole": shape.n % WIDE == 0})


def _even_share(length: int, most: int, least: int) -> int:
    """`most`, halved while that saves computing more than a quarter again past the edge."""
    while most > least and ceil_divide(length, most) * most > 1.25 * ceil_divide(length, least) * least:
        most //= 2
    return max(most, least)
