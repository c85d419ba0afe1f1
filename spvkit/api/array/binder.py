"""Turns the arguments of one call into resources on its device, for kernels, modules, jitted functions and programs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

import spvkit as sk
from spvkit.api.array.arguments import common_device, require_writable
from spvkit.api.array.array import Array, ReadOnlyArray, as_class
from spvkit.api.array.images import Image
from spvkit.api.array.struct_arrays import StructArray, as_words, structs_in, words_of
from spvkit.api.array.trees import flatten, unflatten
from spvkit.base.cache import BoundedCache
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.base.images import ImageView
from spvkit.runtime.addresses import bytes_from
from spvkit.runtime.device import Device
from spvkit.runtime.storage import Range, View
from spvkit.tensor import shapes
from spvkit.tensor.layout import Layout
from spvkit.tensor.trace import require_untraced

_uniforms: BoundedCache[tuple[Device, bytes], View] = BoundedCache(64)
"""A block that comes again is not uploaded again, so its launch keeps its descriptors."""


def is_dense(view: View) -> bool:
    """Whether it is row-major and starts where a descriptor can."""
    return view.layout.is_contiguous and not view.bound()[1].offset


def overlap(a: Any, b: Any) -> bool:
    """Whether two arrays, each on the host or the device, share an element."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return bool(np.shares_memory(a, b))
    if not (isinstance(a, View) and isinstance(b, View) and a.storage is b.storage):
        return False
    (a_first, a_end), (b_first, b_end) = ([end * x.dtype.itemsize for end in x.layout.span] for x in (a, b))
    if a_end <= b_first or b_end <= a_first:
        return False
    # NumPy solves this exactly for strided arrays. It touches none of the bytes, so they need not exist.
    origin = np.empty(1, np.complex128).view(np.uint8)

    def on_host(x: View) -> np.ndarray[Any, Any]:
        (shape, strides, offset), size = x.layout, x.dtype.itemsize
        first = as_strided(origin.view(f"V{size}"), (2,), (offset * size,))[1:]
        return as_strided(first, shape, [stride * size for stride in strides])

    return overlap(on_host(a), on_host(b))


def identity(array: Any) -> Hashable:
    """Equal for two arrays that are the same elements in the same order."""
    if isinstance(array, np.ndarray):
        return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    return array.storage, array.dtype, array.layout


def device_of(values: Iterable[Any], wanted: Any = None) -> Device:
    """`common_device`, for arguments of any kind."""
    handles = (x.data if isinstance(x, StructArray) else x.handle if isinstance(x, Image) else x for x in values)
    return common_device(handles, wanted)


class Binder:
    """It has a method for each kind of resource.

    An array that cannot be bound where it lies is copied: once, however often it is passed.

    The copies live as long as the binder, since the device may hand out memory again as soon as its view is gone.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._copies: dict[Hashable, tuple[Any, View]] = {}
        """Each with its original, which keeps a NumPy array's address from being another's."""
        self._written: dict[Hashable, Any] = {}

    def buffer(self, array: Any, what: str, needs_dense: bool = False) -> View:
        """Takes a device array, a NumPy array or a StructArray. `needs_dense` is for code that takes no layout."""
        if isinstance(array, StructArray):
            return as_words(self.buffer(array.data, what, needs_dense=True))
        if not isinstance(array, View | np.ndarray):
            raise ArgumentError(f"{what} needs an array to run on, not {type(array).__name__}")
        if isinstance(array, View) and (not needs_dense or is_dense(array)):
            return array
        if (key := identity(array)) not in self._copies:
            if isinstance(array, View):
                self._copies[key] = array, sk.copy(Array(array.storage, array.dtype, array.layout))
            else:
                self._copies[key] = array, View.upload(self._device, words_of(array) if _has_structs(array) else array)
        return self._copies[key][1]

    def array(self, array: Any, what: str) -> tuple[Range, Layout]:
        """For code that takes a layout, which is counted from the start of the range."""
        range, layout = self.buffer(array, what).bound()
        if range[2] > shapes.MAX_INDEX or layout.size > shapes.MAX_INDEX:
            shapes.require_int32(max(layout.size, layout.span[1]), what)
        return range, layout

    def uniform(self, words: Any, what: str) -> Range:
        if isinstance(words, np.ndarray):
            key = self._device, words.tobytes()
            words = _uniforms.get(key) or _uniforms.keep(key, View.upload(self._device, words))
        common_device([words], self._device)
        return self.buffer(words, what, needs_dense=True).binding().range

    def image(self, image: Image, view: ImageView, what: str, sampler: int = 0) -> Range:
        require_untraced(image.handle.storage)
        return image.handle.storage.image, view, sampler

    def sampler(self, word: int) -> Range:
        return word, 0, 0

    def address(self, value: Any, what: str) -> tuple[int, int]:
        """From an address or a device array: the address, and the bytes from there that may be used."""
        if isinstance(value, Array | StructArray):
            device_of([value], self._device)
            return value.address, value.nbytes
        if not isinstance(value, int | np.integer) or isinstance(value, bool):
            raise ArgumentError(f"{what} must be a device array or its address, not {type(value).__name__}")
        return int(value), bytes_from(self._device, int(value), what)

    number = staticmethod(DType.passed)

    def will_write(self, array: Any, what: str) -> None:
        """For an array that `buffer` has taken. A copy would not see the writes to another array that overlaps it."""
        if isinstance(array, Image):
            return
        if isinstance(array, StructArray):
            array = array.data
        if isinstance(array, View):
            require_writable(array, what)
        elif not array.flags.writeable:
            raise BadValueError(f"{what} is written, but the NumPy array is read-only")
        key = identity(array)
        for other_key, other in self._written.items():
            if other_key != key and (key in self._copies or other_key in self._copies) and overlap(array, other):
                if isinstance(array, View):
                    raise BadValueError(f"{what} overlaps another array that is written; pass a copy of one")
                raise BadValueError(
                    f"{what} overlaps another NumPy array that is written; pass views of one spvkit array"
                )
        self._written[key] = array

    def copy_back(self) -> None:
        """It waits only if a NumPy array was written."""
        for key, array in self._written.items():
            if key not in self._copies:
                continue
            copy = self._copies[key][1]
            if isinstance(array, View):
                Array(array.storage, array.dtype, array.layout)[...] = copy
            else:
                elements = copy.download()
                array[...] = structs_in(elements, array.shape, array.dtype) if _has_structs(array) else elements

    def with_views_of_originals(self, results: Any) -> Any:
        """A write to a view of a copy would be lost. One that no strides can move to the original is read-only."""
        if not self._copies:
            return results
        originals = {copy.storage: array for array, copy in self._copies.values() if isinstance(array, View)}

        def moved(leaf: Any) -> Any:
            if not (isinstance(leaf, Array) and leaf.storage in originals):
                return leaf
            original = originals[leaf.storage]
            layout = original.layout.composed(leaf.layout) if original.dtype.itemsize == leaf.itemsize else None
            return type(leaf)(original.storage, leaf.dtype, layout) if layout else as_class(ReadOnlyArray, leaf)

        leaves: list[Any] = []
        return unflatten(flatten(results, leaves), map(moved, leaves))


def _has_structs(host: np.ndarray[Any, Any]) -> bool:
    return host.dtype.type is np.void
