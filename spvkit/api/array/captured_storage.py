"""The storage of the device arrays that a function captures. Only the elements of those arrays are ever saved."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from spvkit.base.dtypes import DType
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.storage import Storage, View
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.shapes import require_int32

_Host: TypeAlias = np.ndarray[Any, Any]


class CapturedStorage(View):
    """A view of all of it, since compiled code addresses every array in it from its start."""

    __slots__ = ("layouts", "runs")

    def __init__(self, storage: Storage, dtype: DType, layout: Layout | None = None) -> None:
        super().__init__(storage, dtype, layout or contiguous((storage.nbytes // dtype.itemsize,)))
        self.layouts: set[tuple[Layout, int]] = set()
        """Those of the arrays that the function used, each with the size of its elements."""
        self.runs: _Host | None = None
        """What a loaded one has in place of the layouts."""

    def used(self) -> tuple[_Host, _Host | None]:
        """The elements in use and, unless that is all of them, the start and the end of each run of them."""
        size, runs = self.layout.size, self.runs
        own = self.dtype.itemsize
        if self.layouts and not any(
            layout.is_contiguous and layout.size * n == size * own for layout, n in self.layouts
        ):
            require_int32(size, "the array behind a captured view")
            unit = min(own, *(itemsize for _, itemsize in self.layouts))
            units = np.zeros(self.storage.nbytes // unit, bool)
            for (shape, strides, offset), n in ((layout, n // unit) for layout, n in self.layouts if layout.size):
                np.ndarray((*shape, n), bool, units.data, offset * n, [*(n * s for s in strides), 1])[...] = True
            mask = units[: size * own // unit].reshape(size, -1).any(1)
            runs = None if mask.all() else np.flatnonzero(np.diff(mask, prepend=False, append=False)).astype("<u4")
        return (self.download(), None) if runs is None else (self.download()[_mask(runs, size)], runs)

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (*self.used(), self.layout.size, self.dtype)


def restored(elements: _Host, runs: _Host | None, size: int, dtype: DType, device: Device | None = None) -> View:
    """From what `used` gave, with zeros around the runs."""
    whole = elements
    if runs is not None:
        whole = np.zeros(size, elements.dtype)
        whole[_mask(runs, size)] = elements
    captured = CapturedStorage.upload(as_device(device), whole, dtype)
    captured.runs = runs
    return captured


def _mask(runs: _Host, size: int) -> _Host:
    lengths: _Host = np.diff(runs.astype(np.int64), prepend=0, append=size)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
