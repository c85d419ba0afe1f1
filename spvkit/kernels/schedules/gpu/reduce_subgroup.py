"""Reductions that are combined by subgroup operations."""

from __future__ import annotations

from itertools import product
from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Scalar
from spvkit.kernels.schedules.accumulators import Rows, Stage
from spvkit.kernels.schedules.gpu.reduce_workgroup import LONG_ROW, reads_along_rows
from spvkit.kernels.schedules.plain.reduce_serial import finish_row, partial_total
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Reduction, ceil_divide, largest_workgroup
from spvkit.lang.subgroups import COMBINERS

_NAMES = {op: name for name, op in COMBINERS.items()}


@sl.func
def reduce_subgroup(rows: Rows, ops: Any, size: int, per_row: int) -> None:
    """`per_row` subgroups of this size share a row: one, which needs no barrier, or all of the workgroup's."""
    subgroup, lanes = sl.subgroup_id(), per_row * size
    row = sl.group_id(0) * (sl.workgroup_size(0) // lanes) + (subgroup if per_row == 1 else 0)
    lane = subgroup % per_row * size + sl.subgroup_lane()
    is_there = per_row > 1 or row < rows.size
    totals: Any = ()
    for stage, op in zip(rows.stages, ops, strict=True):
        # Vulkan brings a subgroup's lanes together again only where the whole workgroup runs, so no branch holds this.
        share = partial_total(stage, row, totals, lane, lanes, WIDE) if is_there else stage.dtype(stage.identity)
        total = sl.subgroup_reduce(share, op)
        totals = (*totals, _over_subgroups(total, stage, op, per_row) if per_row > 1 else total)
    if is_there:
        finish_row(rows, row, totals, lane, lanes, WIDE)


@sl.func
def _over_subgroups(total: Scalar, stage: Stage, op: str, subgroups: int) -> Scalar:
    """Each subgroup combines the totals of all for itself, so one barrier is enough."""
    totals, lane = sl.shared(subgroups, stage.dtype), sl.subgroup_lane()
    if lane == 0:
        totals[sl.subgroup_id()] = total
    sl.barrier()
    return sl.subgroup_reduce(totals[lane] if lane < subgroups else stage.dtype(stage.identity), op)


def _matches(work: Reduction) -> bool:
    has_instructions = bool(work.target.subgroup_size) and "arithmetic" in work.target.subgroup_operations
    return has_instructions and all(dtype.is_basic for _, dtype in work.combiners) and reads_along_rows(work)


def _settings(work: Reduction) -> list[tuple[int, bool]]:
    """A workgroup's size, and whether it has one row only."""
    return [(256, max(work.lengths) >= LONG_ROW), *product((128, 256, 1024), (False, True))]


def _dispatch(work: Reduction, setting: tuple[int, bool]) -> Dispatch:
    (wanted, has_one_row), size = setting, work.target.subgroup_size
    assert size
    subgroups = min(largest_workgroup(work.target, wanted) // size, size)
    per_row = subgroups if has_one_row else 1
    parameters = {"ops": tuple(_NAMES[op] for op, _ in work.combiners), "size": size, "per_row": per_row}
    return Dispatch(reduce_subgroup, subgroups * size, (ceil_divide(work.rows, subgroups // per_row), 1, 1), parameters)


register(Schedule("reduce_subgroup", "reduction", ("gpu",), _settings, _dispatch, _matches, priority=2))
