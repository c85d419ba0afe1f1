"""Dense copies of arrays, for code that was compiled without their layout."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.arguments import require_writable
from spvkit.api.array.array import Array, ReadOnlyArray, as_class
from spvkit.api.array.trees import flatten, unflatten
from spvkit.base.errors import BadValueError
from spvkit.runtime.storage import View
from spvkit.tensor.layout import Layout, strided


def is_dense(view: View) -> bool:
    """Whether it is row-major and starts where a descriptor can."""
    return view.layout.is_contiguous and not view.binding().base_offset


def overlap(a: Any, b: Any) -> bool:
    """Whether two arrays, each on the host or the device, share an element."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return bool(np.shares_memory(a, b))
    if not (isinstance(a, View) and isinstance(b, View) and a.storage is b.storage):
        return False
    (a_first, a_end), (b_first, b_end) = ([end * x.dtype.itemsize for end in x.layout.span] for x in (a, b))
    if a_end <= b_first or b_end <= a_first:
        return False
    # NumPy solves this exactly for strided arrays. It touches none of the bytes, so they are never committed.
    memory = np.empty(max(a_end, b_end), np.uint8).data

    def on_host(x: View) -> np.ndarray[Any, Any]:
        (shape, strides, offset), size = x.layout, x.dtype.itemsize
        return np.ndarray(shape, f"V{size}", memory, offset * size, [stride * size for stride in strides])

    return overlap(on_host(a), on_host(b))


def _composed(whole: Layout, part: Layout) -> Layout | None:
    """`part` counts the elements of `whole` in row-major order. None if one of its axes would cross a row's end."""
    if not part.size:
        return part
    whole = whole.merged()
    first, *seconds = (np.array(np.unravel_index(part.offset + n, whole.shape)) for n in (0, *part.strides))
    steps = np.reshape([second - first for second in seconds], (-1, len(whole.shape)))
    reach = steps * (np.array(part.shape, int)[:, None] - 1)
    if (first + reach.clip(max=0).sum(0) < 0).any() or (first + reach.clip(min=0).sum(0) >= whole.shape).any():
        return None
    return strided(part.shape, (steps @ whole.strides).tolist(), whole.offset + int(first @ whole.strides))


class DenseCopies:
    """Those of one call. They are made and copied back on the device, without waiting."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Any, ...], View] = {}
        self._written: dict[tuple[Any, ...], View] = {}

    def will_write(self, view: View, what: str) -> None:
        """Only these are copied back. Two that overlap are refused, unless neither needs a copy."""
        require_writable(view, what)
        key = view.storage, view.dtype, view.layout
        for other_key, other in self._written.items():
            if other_key != key and not (is_dense(view) and is_dense(other)) and overlap(view, other):
                raise BadValueError(f"{what} overlaps another array that is written; pass a copy of one")
        self._written[key] = view

    def dense(self, view: View) -> View:
        """A view that is passed twice has one copy."""
        if is_dense(view):
            return view
        key = view.storage, view.dtype, view.layout
        if key not in self._copies:
            self._copies[key] = sk.copy(Array(view.storage, view.dtype, view.layout))
        return self._copies[key]

    def with_views_of_originals(self, results: Any) -> Any:
        """A write to a view of a copy would be lost. One that no strides can move to the original is read-only."""
        if not self._copies:
            return results
        originals = {copy.storage: key for key, copy in self._copies.items()}

        def moved(leaf: Any) -> Any:
            if not (isinstance(leaf, Array) and leaf.storage in originals):
                return leaf
            storage, dtype, original = originals[leaf.storage]
            layout = _composed(original, leaf.layout) if dtype.itemsize == leaf.itemsize else None
            return type(leaf)(storage, leaf.dtype, layout) if layout else as_class(ReadOnlyArray, leaf)

        leaves: list[Any] = []
        return unflatten(flatten(results, leaves), map(moved, leaves))

    def copy_back(self) -> None:
        for key, view in self._written.items():
            if key in self._copies:
                Array(view.storage, view.dtype, view.layout)[...] = self._copies[key]
