"""Matmul for software drivers: a workgroup is one subgroup, with no barriers and a large tile of sums in registers."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide
from spvkit.kernels.schedules.matmul_edges import clamped_pack, store_totals
from spvkit.kernels.schedules.matmul_plain import multiply_add


@sl.func
def matmul_registers(m, n, k, dtype, load_a, load_b, finish, store, height, packs, unroll, sharing, is_whole, spill):
    lanes, lane = sl.workgroup_size(0), sl.local_id(0)
    batch, top = sl.group_id(2), sl.group_id(1) * height
    own_packs = [(sl.group_id(0) * packs + block) * lanes + lane for block in range(packs)]
    columns = [column for pack in own_packs for column in clamped_pack(pack, n, is_whole)]
    team = 4 if sharing == "quad" else lanes if sharing == "broadcast" else 1
    seat = sl.subgroup_lane() % team
    rows = [min(top + first + seat, m - 1) for first in range(0, height, team)]
    totals = [[dtype(0)] * len(columns) for _ in range(height)]

    def accumulate(start, count):
        b = [[load_b(batch, start + d, column) for column in columns] for d in range(count)]
        for j, row in enumerate(rows):
            own = [load_a(batch, row, start + d) for d in range(count)]
            for s in sl.static_range(team):
                a = [
                    sl.quad_swap(v, s)
                    if sharing == "quad"
                    else sl.subgroup_broadcast(v, s)
                    if sharing == "broadcast"
                    else v
                    for v in own
                ]
                line = totals[j * team + s]
                for c in sl.static_range(len(columns)):
                    for d in sl.static_range(count):
                        line[c] = multiply_add(a[d], b[d][c], line[c])

    for turn in range(k // unroll):
        accumulate(turn * unroll, unroll)
    for leftover in range(k % unroll):
        accumulate(k // unroll * unroll + leftover, 1)

    def write(i, values):
        row = top + (i ^ seat if sharing == "quad" else i)
        if row < m:
            for block, pack in enumerate(own_packs):
                store_totals((batch, row, pack), values[block * WIDE : (block + 1) * WIDE], n, is_whole, finish, store)

    if spill:
        sums = sl.local((height, len(columns)), dtype)
        for i, line in enumerate(totals):
            for c, total in enumerate(line):
                sums[i, c] = total
        for i2 in range(height):
            write(i2, [sums[i2, c] for c in range(len(columns))])
    else:
        for i, line in enumerate(totals):
            write(i, line)


TRIAL: dict[str, Any] = dict(height=16, packs=1, unroll=4, sharing="none", spill=True)


def choose(shape: MatmulShape, target: Target) -> Choice:
    p = dict(TRIAL, is_whole=shape.n % WIDE == 0)
    lanes = target.subgroup_size
    groups = ceil_divide(shape.n, lanes * p["packs"] * WIDE), ceil_divide(shape.m, p["height"]), shape.batches
    return Choice(matmul_registers, lanes, groups, p)
