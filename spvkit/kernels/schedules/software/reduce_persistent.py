"""Reductions whose row stays in the registers of a subgroup cluster.

The code has no loop, so simplification shares the loads and the arithmetic that the stages have in common: a softmax
reads each element once, and takes its exponential once.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.schedules.accumulators import Rows, tree_reduce
from spvkit.kernels.schedules.clusters import Cluster, from_lane
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Reduction, ceil_divide, dispatch_1d


@sl.func
def reduce_persistent(rows: Rows, cluster: Cluster, width: int) -> None:
    """Every stage has the length `rows.columns`, which is a multiple of `width`."""
    vectors = rows.columns // width
    row, lane = divmod(sl.global_id(0), cluster.size)
    if row < rows.size:
        own = [first + lane for first in range(0, vectors, cluster.size)]
        places = [[min(vector, vectors - 1) * width + part for part in range(width)] for vector in own]
        totals: Any = ()
        for _, load, combine, dtype, identity, _ in rows.stages:
            partials = [tree_reduce([load(row, at, *totals) for at in vector], combine) for vector in places]
            partials[-1] = sl.select(own[-1] < vectors, partials[-1], dtype(identity))
            mine = tree_reduce(partials, combine)
            totals = (*totals, tree_reduce([from_lane(mine, other, cluster) for other in range(cluster.size)], combine))
        values = [[rows.compute(row, at, *totals) for at in vector] for vector in places]
        for vector, columns, results in zip(own, places, values, strict=True):
            if vector < vectors:
                for at, value in zip(columns, results, strict=True):
                    rows.store(row, at, value)


def _matches(work: Reduction) -> bool:
    device = heuristics_for(work.target)
    lanes, is_whole = device.cluster.size, not work.is_chunked and set(work.lengths) == {work.columns}
    return (
        work.is_contiguous and is_whole and lanes > 1 and WIDE * lanes <= work.lengths[0] <= device.max_resident * lanes
    )


def _priority(work: Reduction) -> int:
    """The other schedules read the row again for each stage, but compile sooner."""
    device, length = heuristics_for(work.target), work.lengths[0]
    return 2 if work.rows * length >= ceil_divide(length, device.cluster.size) * device.least_per_resident else -1


def _dispatch(work: Reduction, size: int) -> Dispatch:
    cluster, width = heuristics_for(work.target).cluster, 1 if work.lengths[0] % WIDE else WIDE
    return dispatch_1d(reduce_persistent, work.target, work.rows * cluster.size, size, cluster=cluster, width=width)


register(Schedule("reduce_persistent", "reduction", ("software",), lambda work: [64], _dispatch, _matches, _priority))
