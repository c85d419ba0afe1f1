"""Running totals along short rows, each from a start of its own. Long rows reach it in chunks."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup


@sl.func
def scan(count: Scalar, length: Function, start: Function, load: Function, combine: Function, store: Function) -> None:
    """A row for each invocation."""
    row = sl.global_id(0)

    def advance(total: Scalar, first: Scalar, width: int) -> Scalar:
        for part, value in enumerate([load(row, first + part) for part in range(width)]):
            total = combine(total, value)
            store(row, first + part, total)
        return total

    if row < count:
        total, packs = start(row), length(row) // WIDE
        for pack in range(packs):
            total = advance(total, pack * WIDE, WIDE)
        for leftover in range(length(row) % WIDE):
            total = advance(total, packs * WIDE + leftover, 1)


def choose(count: int, target: Target) -> Choice:
    size = largest_workgroup(target, 16 if target.kind == "software" else 64)
    return Choice(scan, size, (ceil_divide(count, size), 1, 1), {})
