"""Running totals along short rows, each from a start of its own. Long rows reach it in chunks."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.accumulators import Stage
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Scan, dispatch_1d


@sl.func
def scan(count: Scalar, longest: Scalar, stage: Stage, start: Function, store: Function) -> None:
    """A row for each invocation."""
    row, length, load, combine = sl.global_id(0), stage.length, stage.load, stage.combine

    def advance(total: Scalar, first: Scalar, width: int) -> Scalar:
        for part, value in enumerate([load(row, first + part) for part in range(width)]):
            total = combine(total, value)
            store(row, first + part, total)
        return total

    if row < count:
        total, vectors = start(row), length(row) // WIDE
        for vector in range(vectors):
            total = advance(total, vector * WIDE, WIDE)
        for leftover in range(length(row) % WIDE):
            total = advance(total, vectors * WIDE + leftover, 1)


def _dispatch(work: Scan, size: int) -> Dispatch:
    return dispatch_1d(scan, work.target, work.rows, size)


register(Schedule("scan", "scan", FAMILIES, lambda work: [heuristics_for(work.target).scan_workgroup], _dispatch))
