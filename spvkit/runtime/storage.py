"""Device memory, and strided views of it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, cast

import numpy as np

from spvkit.base.dtypes import DType, as_dtype
from spvkit.ir.memory_ops import WIDE
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.shapes import checked_size
from spvkit.vulkan.memory import SplitAllocation

if TYPE_CHECKING:
    from spvkit.runtime.device import Device
    from spvkit.vulkan.context import Allocation
    from spvkit.vulkan.images import ImageMemory, ImageShape

Range: TypeAlias = tuple[Any, Any, int]
"""What one descriptor covers. For a buffer: an allocation, and an offset and a size in bytes. See `Buffers`."""

_GRANULE = 16
"""A wide access. Every range starts and ends on a multiple of it."""


class Storage:
    """Owns an allocation. Work in flight may outlive it: the queue runs whatever reuses the memory afterwards."""

    # The finalizer is a slot that holds a C callable, since Python drops a Ctrl-C that lands in a `def __del__`.
    __slots__ = ("__del__", "__weakref__", "allocation", "device", "nbytes")

    def __init__(self, device: Device, nbytes: int) -> None:
        self.allocation = allocation = device.context.allocate(nbytes)
        self.__del__ = allocation.free
        self.nbytes = nbytes
        self.device = device


class ImageStorage(Storage):
    """Owns an image. To a trace and a plan it is a tensor of one element, which only launches read and write."""

    __slots__ = ("image",)

    def __init__(self, device: Device, shape: ImageShape) -> None:
        self.image: ImageMemory = device.context.create_image(shape)
        self.__del__, self.allocation = self.image.free, cast("Allocation", self.image)
        self.nbytes, self.device = 4, device

    def copy(self, level: int, texels: View, to_image: bool) -> None:
        """The texels are dense, and start their binding."""
        allocation, offset, _ = texels.binding().range
        self.device.context.copy_texels(self.image, level, allocation, offset, to_image)


class Operand(NamedTuple):
    """All that a compiled program assumes about an array argument."""

    dtype: DType
    layout: Layout
    """Counted from the first element that the array reaches. For one across allocations, from that element's."""
    alignment: int = 0
    """0 when that element starts its descriptor; otherwise a number that divides the distance, which is passed."""


class Binding(NamedTuple):
    range: Range
    base_offset: int
    """The elements between the start of the range and the first one that the view reaches."""
    operand: Operand


def padded(nbytes: int) -> int:
    return max(-(-nbytes // _GRANULE), 1) * _GRANULE


def paged(ranges: Iterable[Range], pages: Iterable[int], page: int, starts: Iterable[int] = ()) -> tuple[Range, ...]:
    """Each range as that many bindings. A page that lies past the end is never accessed, and is bound to the start."""
    bound: list[Range] = []
    for (allocation, offset, size), count, first in zip(ranges, pages, chain(starts, repeat(0)), strict=False):
        for start in range(first, first + count * page, page):
            own = offset, min(page, size)
            if start:
                own = (offset + start, min(page, size - start)) if start < size else (offset, _GRANULE)
            if isinstance(allocation, SplitAllocation):
                bound.append(next(allocation.pieces(*own)))  # No step reaches from one part into the next.
            else:
                bound.append((allocation, *own))
    return tuple(bound)


class View:
    """Elements of one type, laid out in storage. None of the three ever changes."""

    __slots__ = ("__weakref__", "_binding", "as_argument", "dtype", "layout", "storage")

    def __init__(self, storage: Any, dtype: DType, layout: Layout, binding: Binding | None = None) -> None:
        self.storage = storage
        self.dtype = dtype
        self.layout = layout
        self._binding = binding
        self.as_argument: Any = None
        """What a kernel's launch worked out about it, for the next one."""

    @classmethod
    def allocate(cls, device: Device, dtype: DType, shape: tuple[int, ...]) -> Self:
        layout = contiguous(shape)
        return cls(Storage(device, layout.size * dtype.itemsize), dtype, layout)

    @classmethod
    def upload(cls, device: Device, host: np.ndarray[Any, Any], dtype: DType | None = None) -> Self:
        """`dtype` is for the types that the host holds in another."""
        view = cls.allocate(device, dtype or as_dtype(host.dtype), checked_size(host.shape))
        if host.size:
            device.context.upload(
                view.storage.allocation, 0, np.ascontiguousarray(host, view.dtype.dtype).reshape(-1).view(np.uint8)
            )
        return view

    def download(self) -> np.ndarray[Any, Any]:
        """A new contiguous array. It waits for the work that writes the storage."""
        layout, itemsize, storage = self.layout, self.dtype.itemsize, self.storage
        first, end = layout.span
        flat = np.empty(end - first, self.dtype.dtype)
        if flat.size:
            storage.device.context.download(storage.allocation, first * itemsize, flat.view(np.uint8))
        storage.device.collect_reports(storage.allocation)
        if layout.is_contiguous:
            return flat.reshape(layout.shape)
        strides = [stride * itemsize for stride in layout.strides]
        return np.ndarray(
            layout.shape, flat.dtype, flat.view(np.uint8).data, (layout.offset - first) * itemsize, strides
        ).copy()

    def binding(self) -> Binding:
        if self._binding is None:
            self._binding = self._bind()
        return self._binding

    @property
    def is_split(self) -> bool:
        """Whether it lies across allocations, so that only code that takes pages can bind it."""
        return isinstance(self.binding().range[0], SplitAllocation)

    def bound(self) -> tuple[Range, Layout]:
        """The range to bind, and the layout counted from its start."""
        range, base_offset, operand = self.binding()
        return range, operand.layout.shifted(base_offset) if base_offset else operand.layout

    def _bind(self) -> Binding:
        itemsize, device = self.dtype.itemsize, self.storage.device
        first, end = self.layout.span
        start = first * itemsize - first * itemsize % max(device.target.binding_alignment, _GRANULE)
        nbytes, base_offset = padded(end * itemsize - start), first - start // itemsize
        allocation = self.storage.allocation
        if isinstance(allocation, SplitAllocation):
            (part, within, _), *others = allocation.pieces(start, nbytes)
            if others:
                # No binding may lie across two parts, so a plan must know where they end.
                start -= within
                operand = Operand(self.dtype, self.layout.shifted(-(start // itemsize)))
                return Binding((allocation, start, padded(end * itemsize - start)), 0, operand)
            allocation, start = part, within
        operand = Operand(self.dtype, self.layout.shifted(-first), base_offset and (1 if base_offset % WIDE else WIDE))
        return Binding((allocation, start, nbytes), base_offset, operand)
