"""Strided layouts. Every view, on the device or in a trace, is one of these over flat row-major storage."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from spvkit.base.errors import ShapeError
from spvkit.ir.affine import Index
from spvkit.ir.lengths import Length, as_extent, equal, may_be_empty, nonempty, value_of, varies
from spvkit.ir.types import Shape


class Layout(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]
    """In elements, like the offset. An axis of length 1 has stride 0, so that equal views have equal layouts."""
    offset: int = 0

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.strides == contiguous(self.shape).strides

    @property
    def repeats_elements(self) -> bool:
        return any(length not in (0, 1) and not stride for length, stride in zip(self.shape, self.strides, strict=True))

    @property
    def span(self) -> tuple[int, int]:
        """The first element that it reaches, and one past the last."""
        if (size := self.size) in (0, 1):
            return (self.offset, self.offset + 1) if size else (0, 0)
        first = last = self.offset
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride >= 0:
                last += (length - 1) * stride
            else:
                first += (length - 1) * stride
        return first, last + 1

    def is_all_of(self, size: int) -> bool:
        """Whether it reaches each of so many elements once, in their order."""
        return self.is_contiguous and self.size == size

    def is_permutation_of(self, size: int) -> bool:
        """Whether it reaches each of so many elements once."""
        by_stride = sorted(range(len(self.shape)), key=lambda axis: value_of(self.strides[axis]), reverse=True)
        return self.permuted(by_stride).is_all_of(size)

    def without_repeats(self) -> Layout:
        """With the length 1 for each axis that is broadcast."""
        if not self.repeats_elements:
            return self
        return self._replace(shape=tuple(n if step else 1 for n, step in zip(self.shape, self.strides, strict=True)))

    def shifted(self, amount: int) -> Layout:
        return self._replace(offset=self.offset + amount) if amount and self.size else self

    def permuted(self, axes: Sequence[int]) -> Layout:
        return strided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes], self.offset)

    def broadcast(self, shape: Shape) -> Layout:
        added = len(shape) - len(self.shape)
        if added < 0 or any(
            old != 1 and not equal(old, new) for old, new in zip(self.shape, shape[added:], strict=True)
        ):
            raise ShapeError(f"an array of shape {self.shape} cannot be broadcast to {shape}")
        return strided(shape, (0,) * added + self.strides, self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same elements in the same order, or None if no strides can express that."""
        if not self.size:
            return contiguous(shape)
        if Length in map(type, self.shape) and may_be_empty(extents := (*self.shape, *shape)):
            with nonempty(extents):
                return self.reshaped(shape)
        runs, strides = self._runs(), []
        length, stride = 1, 0
        for wanted in reversed(shape):
            if length == 1 and runs:
                length, stride = runs.pop()
            if length % wanted:
                return None
            strides.append(stride)
            length, stride = length // wanted, stride * wanted
        return strided(shape, strides[::-1], self.offset)

    def merged(self) -> Layout:
        """The same elements in the same order, in the fewest axes."""
        lengths, strides = zip(*self._runs() or [(1, 0)], strict=True)
        return strided(lengths, strides, self.offset) if self.size else self

    def composed(self, part: Layout) -> Layout | None:
        """`part` counts these elements in row-major order. None if one of its axes would cross a row's end."""
        if self.is_contiguous or not part.size:
            return part.shifted(self.offset)
        if varies(self, part):
            return None
        whole = self.merged()
        first, *seconds = (np.array(np.unravel_index(part.offset + n, whole.shape)) for n in (0, *part.strides))
        steps = np.reshape([second - first for second in seconds], (-1, len(whole.shape)))
        reach = steps * (np.array(part.shape, int)[:, None] - 1)
        if (first + reach.clip(max=0).sum(0) < 0).any() or (first + reach.clip(min=0).sum(0) >= whole.shape).any():
            return None
        return strided(part.shape, (steps @ whole.strides).tolist(), whole.offset + int(first @ whole.strides))

    def address(self, position: Index) -> Index:
        """Where the element with this row-major number lies."""
        address, runs = Index((), self.offset), self._runs()
        while runs:
            length, stride = runs.pop()
            position, coordinate = position.divmod(length) if runs else (position, position)
            address = address.plus(coordinate.times(stride))
        return address

    def _runs(self) -> list[tuple[int, int]]:
        """Lengths and strides, after merging neighbouring axes that step evenly and dropping those of length 1."""
        runs: list[tuple[int, int]] = []
        for length, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == length * stride and length not in (0, 1):
                runs[-1] = runs[-1][0] * length, stride
            elif length not in (0, 1):
                runs.append((length, stride))
        return runs


def strided(shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Layout:
    """A layout in canonical form. An empty one is contiguous."""
    if Length in map(type, shape):
        shape = list(map(as_extent, shape))
    if 0 in shape:
        return Layout(tuple(shape), (1,) * len(shape))
    return Layout(
        tuple(shape), tuple(0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True)), offset
    )


def contiguous(shape: Shape) -> Layout:
    """The cache is asked from here, since a length that varies fixes its value when other modules hash it."""
    return _contiguous(shape)


@lru_cache(maxsize=4096)
def _contiguous(shape: Shape) -> Layout:
    return strided(shape, [prod(shape[axis + 1 :]) for axis in range(len(shape))])
