"""Turns the arrays of one launch of a module into descriptor ranges."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from spvkit.api.array.arguments import HostArrays
from spvkit.api.array.staging import DenseCopies
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.modules.declared_arrays import DeclaredArray
from spvkit.api.modules.packing import pack_block
from spvkit.api.modules.slots import Slot
from spvkit.base.dtypes import BY_NAME
from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.runtime.device import Device
from spvkit.runtime.storage import Range, View, require_bindable
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.trace import require_untraced


class LaunchBuffers:
    """`members` has the names in the module's block of scalars, where spvkit's own kernels ask for layouts."""

    def __init__(self, device: Device, members: Collection[str | int], declared: Mapping[Any, DeclaredArray]) -> None:
        self.ranges: list[Range] = []
        self.layouts: dict[str, int] = {}
        """A value for each member that describes an array."""
        self._members = members
        self._declared = declared
        self._hosts = HostArrays(device)
        self._copies = DenseCopies()
        self._swapped: list[tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]] = []
        # The device may hand out an allocation again as soon as its view is gone.
        self._alive: list[View] = []

    def add(self, slot: Slot, value: Any, what: str) -> None:
        array = _as_array(slot, value, what)
        dtype, shape = np.dtype(array.dtype), array.layout.shape if isinstance(array, View) else array.shape
        layout = contiguous(shape)
        if declared := self._declared.get(slot.name):
            declared.require(dtype, shape, what)
        if slot.used:
            slot.require_dtype(dtype, what)
            slot.require_size(nbytes := layout.size * dtype.itemsize, what)
            if isinstance(array, View):
                view = self._stage(array, slot, what)
                layout = view.binding().operand.layout.shifted(view.binding().base_offset)
            else:
                view = array.words if isinstance(array, StructArray) else self._upload(array, slot, what)
            self._alive.append(view)
            allocation, start, reach = view.binding().range
            require_bindable(reach, view.storage.device)
            # An exact range is what the shader's own length and the driver's bounds checks go by. None can be empty.
            is_exact = not slot.own_dtype and slot.variables[0].descriptor == "storage_buffer"
            self.ranges.append((allocation, start, max(nbytes, 1) if is_exact else reach))
        self._describe(slot, layout)

    def copy_back(self) -> None:
        self._copies.copy_back()
        self._hosts.copy_back()
        for host, native in self._swapped:
            host[...] = native

    def _upload(self, host: np.ndarray[Any, Any], slot: Slot, what: str) -> View:
        if slot.written and not host.flags.writeable:
            raise BadValueError(f"{what} is written, but the NumPy array is read-only")
        if host.dtype.name not in BY_NAME:
            native = host.astype(host.dtype.newbyteorder("="), copy=False)
            if slot.written and native is not host:
                self._swapped.append((host, native))
            # Elements that no device array can have travel as words or single bytes, on one more axis.
            host = native[..., None].view(np.bool_ if native.itemsize % 4 else np.uint32)
        if slot.written:
            self._hosts.will_write(host, what)
        return self._hosts.upload(host)

    def _stage(self, view: View, slot: Slot, what: str) -> View:
        if slot.written:
            self._copies.will_write(view, what)
        strides = [] if view.layout.is_contiguous else [f"stride{axis}" for axis in range(len(view.layout.shape))]
        takes_layout = slot.own_dtype and all(f"{slot.name}.{part}" in self._members for part in ("offset", *strides))
        return view if takes_layout else self._copies.dense(view)

    def _describe(self, slot: Slot, layout: Layout) -> None:
        values = {f"{slot.name}.offset": layout.offset}
        for axis, (length, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
            values |= {f"{slot.name}.shape{axis}": length, f"{slot.name}.stride{axis}": stride}
        self.layouts |= {name: value for name, value in values.items() if name in self._members}


def _as_array(slot: Slot, value: Any, what: str) -> Any:
    if isinstance(value, View):
        require_untraced(value.storage)
        return value
    if isinstance(value, StructArray):
        return value
    block = slot.variables[0]
    if isinstance(value, Mapping) and not slot.written and not block.runtime_array:
        value = pack_block(block.members or (), slot.size, value, what)
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray | np.void):
        return np.asarray(value)
    raise ArgumentError(f"{what} must be an array, not {type(value).__name__}")
