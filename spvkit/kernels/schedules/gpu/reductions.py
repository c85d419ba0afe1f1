"""Reductions whose rows are shared by invocations, which combine their totals in shared memory or by subgroup ops."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Scalar
from spvkit.kernels.schedules.accumulators import Rows, Stage
from spvkit.kernels.schedules.plain.reduce_serial import SHORT_ROW, reduce_row
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Reduction, ceil_divide, largest_workgroup
from spvkit.lang.subgroups import COMBINERS

_LONG_ROW = 1024
"""From this length on, a row has a whole large workgroup."""
_CACHE_LINE = 16
"""In words."""
_NAMES = {op: name for name, op in COMBINERS.items()}


@sl.func
def reduce_workgroup(rows: Rows, height: int) -> None:
    """A workgroup has `height` rows. Neighbouring invocations take neighbouring ones, so strided rows coalesce."""
    own, lanes = sl.local_id(0), sl.workgroup_size(0) // height
    lane, place = divmod(own, height)
    row = sl.group_id(0) * height + place

    def in_a_tree(total: Scalar, stage: Stage) -> Scalar:
        tree = sl.shared(lanes * height, stage.dtype)
        tree[own] = total
        sl.barrier()
        for level in sl.static_range(1, lanes.bit_length()):
            if lane < lanes >> level:
                tree[own] = stage.combine(tree[own], tree[own + (lanes >> level) * height])
            sl.barrier()
        return tree[place]

    reduce_row(rows, row, height == 1 or row < rows.size, (lane, lanes, WIDE), in_a_tree)


def _reads_along_rows(work: Reduction) -> bool:
    """Whether neighbouring invocations should take neighbouring elements of one row."""
    return max(work.lengths) >= SHORT_ROW and (work.is_contiguous or work.rows < _CACHE_LINE)


def _matches(work: Reduction) -> bool:
    return _reads_along_rows(work) or (max(work.lengths) >= SHORT_ROW and work.rows < 128 * work.target.busy_groups)


def _settings(work: Reduction) -> Iterator[tuple[int, int]]:
    if _reads_along_rows(work):
        yield 256 if max(work.lengths) >= _LONG_ROW and not work.is_general else 32, 1
        yield from product((32, 128, 256, 1024), [1])
    else:
        # More rows make longer runs in memory, but fewer workgroups.
        yield from ((256, n) for n in (64, 32) if work.rows >= n * work.target.busy_groups and not work.is_general)
        yield from product((256, 1024), (_CACHE_LINE, 32, 64))


def _dispatch(work: Reduction, setting: tuple[int, int]) -> Dispatch:
    size, height = 1 << largest_workgroup(work.target, setting[0]).bit_length() - 1, setting[1]
    return Dispatch(reduce_workgroup, size, (ceil_divide(work.rows, height), 1, 1), {"height": height})


register(Schedule("reduce_workgroup", "reduction", ("gpu",), _settings, _dispatch, _matches, priority=1))


@sl.func
def reduce_subgroup(rows: Rows, size: int, per_row: int) -> None:
    """`per_row` subgroups of this size share a row: one, which needs no barrier, or all of the workgroup's."""
    subgroup, lanes = sl.subgroup_id(), per_row * size
    row = sl.group_id(0) * (sl.workgroup_size(0) // lanes) + (subgroup if per_row == 1 else 0)
    lane = subgroup % per_row * size + sl.subgroup_lane()

    def over_lanes(own: Scalar, stage: Stage) -> Scalar:
        total = sl.subgroup_reduce(own, _NAMES[stage.op])
        if per_row == 1:
            return total
        # Each subgroup combines the totals of all for itself, so one barrier is enough.
        totals, at = sl.shared(per_row, stage.dtype), sl.subgroup_lane()
        if at == 0:
            totals[sl.subgroup_id()] = total
        sl.barrier()
        return sl.subgroup_reduce(totals[at] if at < per_row else stage.dtype(stage.identity), _NAMES[stage.op])

    reduce_row(rows, row, per_row > 1 or row < rows.size, (lane, lanes, WIDE), over_lanes)


def _has_instructions(work: Reduction) -> bool:
    has_any = bool(work.target.subgroup_size) and "arithmetic" in work.target.subgroup_operations
    return has_any and work.is_basic and _reads_along_rows(work)


def _subgroup_settings(work: Reduction) -> list[tuple[int, bool]]:
    """A workgroup's size, and whether it has one row only."""
    return [(256, max(work.lengths) >= _LONG_ROW), *product((128, 256, 1024), (False, True))]


def _by_subgroups(work: Reduction, setting: tuple[int, bool]) -> Dispatch:
    (wanted, has_one_row), size = setting, work.target.subgroup_size
    assert size
    subgroups = min(largest_workgroup(work.target, wanted) // size, size)
    per_row = subgroups if has_one_row else 1
    groups = ceil_divide(work.rows, subgroups // per_row), 1, 1
    return Dispatch(reduce_subgroup, subgroups * size, groups, {"size": size, "per_row": per_row})


register(
    Schedule("reduce_subgroup", "reduction", ("gpu",), _subgroup_settings, _by_subgroups, _has_instructions, priority=2)
)
