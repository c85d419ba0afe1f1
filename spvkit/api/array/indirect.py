"""Indirect dispatch: a grid that is in a device array, which the host never reads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import TracedNumber
from spvkit.base.dtypes import int32
from spvkit.base.errors import ArgumentError, DTypeError, ShapeError
from spvkit.base.target import Target
from spvkit.lang.objects import Context, Intrinsic
from spvkit.tensor.trace import active_trace

if TYPE_CHECKING:
    Const = Any
else:
    Const = sl.Const


def is_on_device(count: Any) -> bool:
    """Outside a trace, the host reads the elements of a tuple."""
    if isinstance(count, tuple | list):
        return active_trace() is not None and any(map(is_on_device, count))
    return type(count) is not TracedNumber and isinstance(count, Array)


def device_grid(groups: Any, threads: Any, workgroup_size: Sequence[int], kernel: str) -> Array:
    """Six int32, as `layouts.GRID` has them. A count that the device cannot run is a fault, and gives no workgroups."""
    if groups is not None and threads is not None:
        raise ArgumentError("a launch needs either groups= or threads=")
    name, counts = ("threads", threads) if groups is None else ("groups", groups)
    if isinstance(counts, tuple | list):
        counts = sk.asarray(counts)
    if not counts.dtype.is_integer:
        raise DTypeError(f"{name} must be integers, not {counts.dtype}")
    if counts.ndim > 1 or not 1 <= counts.size <= 3:
        raise ShapeError(f"{name} takes one to three integers, not an array of the shape {counts.shape}")
    grid = Array.allocate(counts.device, int32, (6,)) if counts.device and not active_trace() else sk.empty(6, int32)
    constants = counts.size, tuple(workgroup_size), name, kernel
    _prepare()(counts if counts.ndim else counts[None], grid, *constants, groups=1)
    return grid


@Intrinsic
def _most_groups(context: Context, axis: int) -> int:
    return (context.target or Target("")).max_groups[axis]


def indirect_grid(counts: Any, grid: Any, axes: Const, size: Const, name: Const, kernel: Const) -> None:
    for axis in sl.static_range(3):
        unit = size[axis] if name == "threads" else 1
        most = min(_most_groups(axis), (2**31 - 1) // size[axis]) * unit
        count = sl.saturating_cast(counts[axis], int32) if axis < axes else 1
        fits = 0 <= count <= most
        assert fits, f"an indirect dispatch of {kernel} takes 0 to {most} {name} along axis {axis}, not {count}"
        groups = (count + (unit - 1)) // unit if fits else 0
        grid[axis], grid[3 + axis] = groups, count * (size[axis] // unit)


@cache
def _prepare() -> Any:
    return sk.kernel(workgroup_size=1)(indirect_grid)
