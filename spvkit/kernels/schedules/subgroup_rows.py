"""Reductions along rows for GPUs, combined by subgroup operations in place of a tree in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.rows import finish_row, partial_total
from spvkit.lang.subgroups import COMBINERS

_NAMES = {op: name for name, op in COMBINERS.items()}
_LONG_ROW = 1024
"""From this length on, a row has a whole workgroup."""


@sl.func
def subgroup_rows(
    count: Scalar, columns: Scalar, stages: Any, compute: Function, store: Function, ops: Any, size: int, team: int
) -> None:
    """`team` subgroups of this size share a row: one, which needs no barrier, or all of the workgroup's."""
    subgroup, lanes = sl.subgroup_id(), team * size
    row = sl.group_id(0) * (sl.workgroup_size(0) // lanes) + (subgroup if team == 1 else 0)
    lane = subgroup % team * size + sl.subgroup_lane()
    is_there = team > 1 or row < count
    totals: Any = ()
    for stage, op in zip(stages, ops, strict=True):
        # Vulkan brings a subgroup's lanes together again only where the whole workgroup runs, so no branch holds this.
        share = partial_total(stage, row, totals, lane, lanes, WIDE) if is_there else stage[3](stage[4])
        total = sl.subgroup_reduce(share, op)
        totals = (*totals, _over_team(total, stage, op, team) if team > 1 else total)
    if is_there:
        finish_row(row, totals, columns, compute, store, (lane, lanes, WIDE))


@sl.func
def _over_team(total: Scalar, stage: Any, op: str, team: int) -> Scalar:
    """Each subgroup combines the totals of all for itself, so one barrier is enough."""
    dtype, start = stage[3:5]
    totals, lane = sl.shared(team, dtype), sl.subgroup_lane()
    if lane == 0:
        totals[sl.subgroup_id()] = total
    sl.barrier()
    return sl.subgroup_reduce(totals[lane] if lane < team else dtype(start), op)


def choose(count: int, length: int, reductions: Sequence[tuple[str, DType]], target: Target) -> Choice | None:
    """Each reduction is a scalar op and a type. None where the target has no instruction for one of them."""
    size = target.subgroup_size
    if not size or "arithmetic" not in target.subgroup_operations or not all(t.is_basic for _, t in reductions):
        return None
    subgroups = min(largest_workgroup(target, 256) // size, size)
    team = subgroups if length >= _LONG_ROW else 1
    parameters = {"ops": tuple(_NAMES[op] for op, _ in reductions), "size": size, "team": team}
    return Choice(subgroup_rows, subgroups * size, (ceil_divide(count, subgroups // team), 1, 1), parameters)
