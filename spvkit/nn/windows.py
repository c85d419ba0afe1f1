"""Sliding windows over the spatial axes of (N, C, ...), as a view whose padding is computed where it is read."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple, TypeAlias

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.rearranging import padded
from spvkit.base.errors import ShapeError
from spvkit.ir.lengths import varies
from spvkit.ir.types import Shape
from spvkit.tensor.layout import contiguous, strided

Padding: TypeAlias = Sequence[tuple[int, int]]
"""For each spatial axis, the elements added before and after it. A negative number crops."""


def along(axis: int, rank: int, length: int) -> Array:
    """The positions of one axis, shaped to broadcast against an array of that rank."""
    return iota(length).reshape([length if at == axis else 1 for at in range(rank)])


def regrouped(x: Array, shape: Shape) -> Array:
    """A reshape with no limit on size, for windows, which are never stored."""
    return tracing.wrap(tracing.tensor(x)).viewed(contiguous(shape))


def reach(size: int, dilation: int) -> int:
    """The elements from a window's first to its last."""
    return (size - 1) * dilation + 1


def taps_reaching(place: Array, axis: int, taps: int, count: int, step: int, gap: int) -> tuple[Any, Any, Any]:
    """The windows that may hold each place, along a new axis: the tap, the window's number, and whether it does.

    A tap is at window * step + tap * gap, so only one in each period can meet a place.
    """
    common = gcd(step, gap)
    period = step // common
    first = place // common % period * pow(gap // common, -1, period) % period if period > 1 else 0
    tap = first + along(axis, place.ndim, -(-taps // period)) * period
    window = (place - tap * gap) // step
    return tap, window, (place % common == 0) & (tap < taps) & (window >= 0) & (window < count)


class Window(NamedTuple):
    """The arguments of `windows`."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]

    @property
    def reach(self) -> list[int]:
        return list(map(reach, self.size, self.dilation))

    def rounded_up(self, lengths: Sequence[int]) -> Window:
        """With padding for one more window, if the last leaves elements over and the next starts inside the input."""
        padding = []
        for length, (before, after), extent, step in zip(lengths, self.padding, self.reach, self.stride, strict=True):
            steps = -(-(length + before + after - extent) // step)
            steps -= 1 if steps * step >= length + before else 0
            padding.append((before, max(steps * step + extent - length - before, 0)))
        return self._replace(padding=tuple(padding))


def windows(
    x: Any, size: Sequence[int], stride: Sequence[int], padding: Padding, dilation: Sequence[int], fill: Any = 0
) -> Array:
    """(N, C, *out, *size): every window that fits the padded input. It works only inside a trace."""
    x = tracing.traced(x)
    counts, needed = [], []
    for length, taps, step, (before, after), gap in zip(x.shape[2:], size, stride, padding, dilation, strict=True):
        room = before + length + after - reach(taps, gap)
        if room < 0:
            raise ShapeError(
                f"a window of {tuple(size)} with the dilation {tuple(dilation)} does not fit an input of "
                f"{x.shape[2:]} with the padding {tuple(padding)}"
            )
        counts.append(room // step + 1)
        # Padding that no window reaches needs no test.
        needed.append((before, after if varies(room) else max(after - room % step, min(after, 0))))
    source = padded(x, [(0, 0), (0, 0), *needed], fill)
    strides = source.layout.strides
    steps = [apart * step for steps in (stride, dilation) for apart, step in zip(strides[2:], steps, strict=True)]
    return source.viewed(strided((*x.shape[:2], *counts, *size), (*strides[:2], *steps), source.layout.offset))
