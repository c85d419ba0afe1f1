"""Reductions along rows, in stages that may use the totals of earlier ones, then a result for each row or element."""

from __future__ import annotations

from typing import Any, TypeAlias

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.elementwise import store_pack

Stage: TypeAlias = Any
"""length(row), load(row, column, *totals), combine(a, b), the element type, and the value to start from."""

_MANY_ROWS = 8192
_SHORT_ROW = 64


@sl.func
def _share(total: Scalar, lane: Scalar, lanes: int) -> Scalar:
    """How many of the items lane, lane + lanes, ... are below `total`."""
    return (total - lane + (lanes - 1)) // lanes


@sl.func
def _partial_total(stage: Stage, row: Scalar, totals: Any, lane: Scalar, lanes: int, width: int) -> Scalar:
    """Reduces this lane's share of a row: packs of `width`, each into an accumulator of its own, then leftovers."""
    length_of, load, combine, dtype, start = stage
    length, partials = length_of(row), [dtype(start)] * width
    for turn in range(_share(length // width, lane, lanes)):
        values = [load(row, (turn * lanes + lane) * width + part, *totals) for part in range(width)]
        partials = [combine(partial, value) for partial, value in zip(partials, values, strict=True)]
    total = partials[0]
    for other in partials[1:]:
        total = combine(total, other)
    for leftover in range(_share(length % width, lane, lanes)):
        total = combine(total, load(row, length // width * width + leftover * lanes + lane, *totals))
    return total


@sl.func
def _finish(row: Scalar, totals: Any, columns: Scalar, compute: Function, store: Function, share: Any) -> None:
    lane, lanes, width = share

    def pack(first: Scalar, width: int) -> None:
        store_pack(first, width, lambda at: compute(row, at, *totals), lambda at, value: store(row, at, value))

    if columns is None:
        if lane == 0:
            pack(0, 1)
        return
    for turn in range(_share(columns // width, lane, lanes)):
        pack((turn * lanes + lane) * width, width)
    for leftover in range(_share(columns % width, lane, lanes)):
        pack(columns // width * width + leftover * lanes + lane, 1)


@sl.func
def rows(count: Scalar, columns: Scalar, stages: Any, compute: Function, store: Function, width: int) -> None:
    """A row for each invocation."""
    row = sl.global_id(0)
    if row < count:
        totals: Any = ()
        for stage in stages:
            totals = (*totals, _partial_total(stage, row, totals, 0, 1, width))
        _finish(row, totals, columns, compute, store, (0, 1, width))


@sl.func
def shared_rows(count: Scalar, columns: Scalar, stages: Any, compute: Function, store: Function, width: int) -> None:
    """A row for each workgroup, whose invocations combine their shares in a tree."""
    row, lane, lanes = sl.group_id(0), sl.local_id(0), sl.workgroup_size(0)
    totals: Any = ()
    for stage in stages:
        _, _, combine, dtype, _ = stage
        tree = sl.shared(lanes, dtype)
        tree[lane] = _partial_total(stage, row, totals, lane, lanes, width)
        sl.barrier()
        for level in sl.static_range(1, lanes.bit_length()):
            if lane < lanes >> level:
                tree[lane] = combine(tree[lane], tree[lane + (lanes >> level)])
            sl.barrier()
        totals = (*totals, tree[0])
    _finish(row, totals, columns, compute, store, (lane, lanes, width))


def choose(count: int, length: int, is_along_memory: bool, target: Target, family: str) -> Choice:
    parameters = {"width": 1 if family == "plain" else WIDE}
    if family == "gpu" and length >= _SHORT_ROW and (is_along_memory or count < _MANY_ROWS):
        wanted = largest_workgroup(target, 256 if length >= 1024 else 32)
        return Choice(shared_rows, 1 << (wanted.bit_length() - 1), (count, 1, 1), parameters)
    # A software driver gives each core whole workgroups, so a few long rows need small ones.
    size = largest_workgroup(target, 16 if family == "software" and length >= _SHORT_ROW else 128)
    return Choice(rows, size, (ceil_divide(count, size), 1, 1), parameters)
