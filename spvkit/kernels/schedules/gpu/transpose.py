"""Elementwise work that reads across the way it writes.

A workgroup computes a tile down its columns, which is along the source's memory, and stores it from shared memory
along its lines.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Transpose, ceil_divide, largest_workgroup

_SETTINGS = (32, 256), (16, 256), (32, 128), (16, 128), (32, 512), (64, 256), (64, 512)
"""The side of a tile, and the workgroup's size."""


@sl.func
def transpose(shape: Any, compute: Function, store: Function, dtype: DType, side: int) -> None:
    # The padding puts a column's elements in different banks.
    (lines, columns), tile = shape, sl.shared((side, side + 1), dtype)
    rest, across = divmod(sl.group_id(0), (columns + side - 1) // side)
    plane, down = divmod(rest, (lines + side - 1) // side)
    slow, fast = divmod(sl.local_id(0), side)
    others = [first + slow for first in range(0, side, sl.workgroup_size(0) // side)]

    def place(line: Scalar, column: Scalar) -> Scalar:
        return (plane * lines + min(down * side + line, lines - 1)) * columns + min(across * side + column, columns - 1)

    # No branch stands between the loads, so all are in flight together.
    values = [compute(place(fast, column)) for column in others]
    for column, value in zip(others, values, strict=True):
        tile[fast, column] = value
    sl.barrier()
    for line in others:
        if (down * side + line < lines) & (across * side + fast < columns):
            store(place(line, fast), tile[line, fast])


def _settings(work: Transpose) -> list[tuple[int, int]]:
    def fits(side: int, size: int) -> bool:
        has_room = side * (side + 1) * 4 * work.dtype.words <= work.target.max_shared_bytes
        return size == largest_workgroup(work.target, size) and (side == 16 or (has_room and work.dtype.words <= 2))

    size = heuristics_for(work.target).streaming.workgroup
    # A line of a tile should be a whole cache line.
    side = 16 if size < 128 else 64 if work.dtype.itemsize < 4 and min(work.lines, work.columns) >= 256 else 32
    return [setting for setting in ((side, size), *_SETTINGS) if fits(*setting)]


def _dispatch(work: Transpose, setting: tuple[int, int]) -> Dispatch:
    side, size = setting
    tiles = work.planes * ceil_divide(work.lines, side) * ceil_divide(work.columns, side)
    return Dispatch(transpose, size, (tiles, 1, 1), {"side": side, "dtype": work.dtype})


register(Schedule("transpose", "transpose", ("gpu",), _settings, _dispatch, fits_any_size=True))
