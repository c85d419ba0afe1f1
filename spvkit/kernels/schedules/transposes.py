"""Elementwise work that reads across the way it writes, for GPUs, where neighbours must touch neighbouring memory.

The result is seen as stacks of `lines` by `columns`. A workgroup computes a tile down its columns, which is along the
source's memory, and stores it from shared memory along its lines.
"""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup

LEAST_SIDE = 16
"""With a shorter axis, most of a tile would be empty."""


@sl.func
def transposed(lines: Scalar, columns: Scalar, dtype: DType, compute: Function, store: Function, side: int) -> None:
    # The padding puts a column's elements in different banks.
    tile = sl.shared((side, side + 1), dtype)
    rest, across = divmod(sl.group_id(0), (columns + side - 1) // side)
    stack, down = divmod(rest, (lines + side - 1) // side)
    slow, fast = divmod(sl.local_id(0), side)
    others = [first + slow for first in range(0, side, sl.workgroup_size(0) // side)]

    def visit(line: Scalar, column: Scalar, action: Function) -> None:
        y, x = down * side + line, across * side + column
        if (y < lines) & (x < columns):
            action((stack * lines + y) * columns + x, line, column)

    def fill(i: Scalar, line: Scalar, column: Scalar) -> None:
        tile[line, column] = compute(i)

    for column in others:
        visit(fast, column, fill)
    sl.barrier()
    for line in others:
        visit(line, fast, lambda i, line, column: store(i, tile[line, column]))


def choose(count: int, lines: int, columns: int, dtype: DType, target: Target) -> Choice:
    side = 32 if dtype.words <= 2 else LEAST_SIDE
    tiles = count // (lines * columns) * ceil_divide(lines, side) * ceil_divide(columns, side)
    size = 256 if largest_workgroup(target, 256) == 256 else 128
    return Choice(transposed, size, (tiles, 1, 1), {"side": side, "dtype": dtype})
