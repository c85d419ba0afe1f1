"""Windows, where loads go by address: a subgroup sweeps along a band of lines, with its lanes side by side.

Each load is then a vector, provided that the compiler knows how the lanes' addresses differ. Padding clamps them, so
the strips at the ends of a line are apart from the loop: there positions are constants, and between them in range.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.software.blocked import block_values, steps_for, strip_size
from spvkit.kernels.schedules.software.strips import Strip, place_strip, store_strip, strip_for, strips_in
from spvkit.kernels.schedules.work import Blocks, Dispatch, ceil_divide, dispatch_1d

_WIDTH = 2
"""The neighbours that a lane takes, which it stores as one."""
_HEIGHTS = 4, 2, 8
_LEAST_BANDS = 16
_MOST_STRIPS = 1024


@sl.func
def sweep(shape: Any, stages: Any, compute: Function, store: Function, down: Strip, lanes: int, steps: Any) -> None:
    (planes, lines, line), (number, lane) = shape, divmod(sl.global_id(0), lanes)
    plane, band = divmod(number, strips_in(lines, down.size))
    size, (ys, own_lines) = lanes * _WIDTH, place_strip(band, lines, down)

    def strip(first: Scalar, is_own: Scalar) -> None:
        xs = [first + lane * _WIDTH + part for part in range(_WIDTH)]
        values = block_values(stages, compute, plane, ys, xs, *steps)

        def store_line(y: Scalar, own: Any) -> None:
            for x, value in zip(xs, own, strict=True):
                store(plane, y, x, value)

        if is_own:
            store_strip(ys, own_lines, values, store_line)

    if plane < planes:
        strip(0, True)
        for i in range(strips_in(line, size) - 2):
            strip((i + 1) * size, True)
        if line > size:
            strip(line - size, lane * _WIDTH >= -line % size)


def _matches(work: Blocks) -> bool:
    if not (work.by_address and work.is_static and work.is_window and work.is_sliding and work.target.subgroup_size):
        return False
    size, bands = _WIDTH * work.target.subgroup_size, work.planes * ceil_divide(work.lines, _HEIGHTS[0])
    return work.line % _WIDTH == 0 and size <= work.line <= _MOST_STRIPS * size and bands >= _LEAST_BANDS


def _dispatch(work: Blocks, height: int) -> Dispatch:
    down, lanes = strip_for(work.lines, strip_size(work.lines, height, is_static=True)), work.target.subgroup_size
    assert lanes
    count = work.planes * ceil_divide(work.lines, down.size) * lanes
    return dispatch_1d(sweep, work.target, count, 64, down=down, lanes=lanes, steps=steps_for(work))


register(Schedule("sweep", "blocks", ("software",), lambda work: _HEIGHTS, _dispatch, _matches, priority=1))
