"""Reductions along contiguous rows, with the lanes of a subgroup cluster side by side in each.

A cluster then reads few streams, which the processor can prefetch, and by address each load is one vector.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Scalar
from spvkit.kernels.schedules.accumulators import Rows, Stage, accumulate, new_accumulator, total_of, tree_reduce
from spvkit.kernels.schedules.clusters import Cluster, from_lane
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.plain.reduce_serial import finish_row, resident_row
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Reduction, ceil_divide, dispatch_1d

_LEAST_PER_LANE = 8
"""The elements of a row that repay exchanging the totals."""


@sl.func
def _totals(stage: Stage, rows: Any, earlier: Any, lane: Scalar, cluster: Cluster, width: int, unroll: int) -> Any:
    """The rows have one length. Unrolled iterations come first, then one element for each lane, then what is left."""
    (_, load, combine, _, dtype, identity, *_), lanes, length = stage, cluster.size, stage.length(rows[0])
    accs, stride = [new_accumulator(stage)] * len(rows), width * unroll * lanes

    def step(columns: Any, counts: Scalar) -> Any:
        return [
            accumulate(stage, acc, [sl.select(counts, load(row, at, *known), dtype(identity)) for at in columns])
            for acc, row, known in zip(accs, rows, earlier, strict=True)
        ]

    for i in range(length // stride):
        first = i * stride + lane * width
        accs = step([first + vector * lanes * width + at for vector in range(unroll) for at in range(width)], True)
    for i in range(length % stride // lanes):
        accs = step([length // stride * stride + i * lanes + lane], True)
    if length % lanes != 0:
        accs = step([min(length // lanes * lanes + lane, length - 1)], lane < length % lanes)
    return [tree_reduce([from_lane(total_of(acc), other, cluster) for other in range(lanes)], combine) for acc in accs]


@sl.func
def reduce_cluster(rows: Rows, cluster: Cluster, width: int, unroll: int, height: int) -> None:
    """In an iteration a lane reads `unroll` vectors of `width` from each of its cluster's `height` rows.

    Several rows share an operand, such as a matrix's vector.
    """
    number, lane = divmod(sl.global_id(0), cluster.size)
    if number * height >= rows.size:
        return
    own_rows = [min(number * height + at, rows.size - 1) if at else number * height for at in range(height)]
    known: Any = [()] * height
    for stage in rows.stages:
        totals = _totals(stage, own_rows, known, lane, cluster, width, unroll)
        known = [(*old, new) for old, new in zip(known, totals, strict=True)]
    if rows.columns is None:
        row, own = number * height + lane, known[0]
        for at in sl.static_range(1, height):
            own = [sl.select(lane == at, new, old) for new, old in zip(known[at], own, strict=True)]
        if (lane < height) & (row < rows.size):
            rows.store(row, 0, rows.compute(row, 0, *own))
    else:
        finish_row(rows, own_rows[0], known[0], lane, cluster.size, WIDE)


def prefers_clusters(target: Target, by_address: bool, shares_operand: bool) -> bool:
    return by_address or (shares_operand and heuristics_for(target).cluster.exchange == "quad")


def _matches(work: Reduction) -> bool:
    is_long = min(work.lengths) >= _LEAST_PER_LANE * heuristics_for(work.target).cluster.size
    return work.is_contiguous and is_long and prefers_clusters(work.target, work.by_address, work.shares_operand)


def _unrolls(work: Reduction) -> list[int]:
    device, length = heuristics_for(work.target), min(work.lengths)
    is_long = length >= 128 * device.cluster.size and work.rows * length >= device.least_for_unrolling
    return [1 if device.cluster.exchange == "quad" else 16 if is_long else 4, 1, 2, 4, 8, 16]


def _dispatch(work: Reduction, unroll: int) -> Dispatch:
    cluster, width, height = heuristics_for(work.target).cluster, 1, 1
    if cluster.exchange == "quad":
        width, height = WIDE, cluster.size if work.shares_operand and not work.is_chunked else 1
    parameters = {"cluster": cluster, "width": width, "unroll": unroll, "height": height}
    return dispatch_1d(reduce_cluster, work.target, ceil_divide(work.rows, height) * cluster.size, 32, **parameters)


register(
    Schedule(
        "reduce_cluster", "reduction", ("software",), _unrolls, _dispatch, _matches, priority=1, fits_any_size=True
    )
)


@sl.func
def reduce_persistent(rows: Rows, cluster: Cluster, width: int) -> None:
    def over_lanes(totals: Any, stage: Stage) -> Any:
        return [tree_reduce([from_lane(totals[0], other, cluster) for other in range(cluster.size)], stage.combine)]

    row, lane = divmod(sl.global_id(0), cluster.size)
    if row < rows.size:
        share = lane, cluster.size, width, ceil_divide(rows.columns // width, cluster.size)
        resident_row(rows, row, True, share, over_lanes)


def _fits_registers(work: Reduction) -> bool:
    device = heuristics_for(work.target)
    lanes, is_whole = (
        device.cluster.size,
        work.is_static and not work.is_chunked and set(work.lengths) == {work.columns},
    )
    return (
        work.is_contiguous and is_whole and lanes > 1 and WIDE * lanes <= work.lengths[0] <= device.max_resident * lanes
    )


def _priority(work: Reduction) -> int:
    """The other schedules read the row again for each stage, but compile sooner."""
    device, length = heuristics_for(work.target), work.lengths[0]
    return 2 if work.rows * length >= ceil_divide(length, device.cluster.size) * device.least_per_resident else -1


def _resident(work: Reduction, size: int) -> Dispatch:
    cluster, width = heuristics_for(work.target).cluster, 1 if work.lengths[0] % WIDE else WIDE
    return dispatch_1d(reduce_persistent, work.target, work.rows * cluster.size, size, cluster=cluster, width=width)


register(
    Schedule("reduce_persistent", "reduction", ("software",), lambda work: [64], _resident, _fits_registers, _priority)
)
