"""Stencils, pooling and depthwise convolution: an invocation has a block of results, and loads their overlap once."""

from __future__ import annotations

from math import prod

from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.software.blocked import dispatch_blocks
from spvkit.kernels.schedules.work import MAX_UNROLL, Blocks

_SIZES = (4, 4), (2, 4), (1, 4)
_LEAST_PER_GROUP = 64
"""The blocks for each of `Target.busy_groups`."""


def _settings(work: Blocks) -> list[tuple[int, int]]:
    count, target = work.planes * work.lines * work.line, work.target
    most = min(target.registers // max(work.length, 8), count // (_LEAST_PER_GROUP * target.busy_groups))
    return [size for size in _SIZES if prod(size) <= most]


def _matches(work: Blocks) -> bool:
    # Where sizes are push constants, simplification cannot see which loads are the same.
    overlaps = work.pattern == "overlapping" and (work.is_static or work.is_window)
    return overlaps and work.length <= MAX_UNROLL and bool(_settings(work))


register(Schedule("stencil", "blocks", ("gpu",), _settings, dispatch_blocks, _matches, fits_any_size=True))
