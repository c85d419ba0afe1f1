"""Turns the arrays of one launch of a module into descriptor ranges."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from spvkit.api.array.binder import Binder
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.modules.declared_arrays import DeclaredArray
from spvkit.api.modules.packing import pack_block
from spvkit.api.modules.slots import Slot
from spvkit.base.errors import ArgumentError, DeviceError
from spvkit.runtime.device import Device
from spvkit.runtime.storage import Range, View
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
        self.binder = Binder(device)

    def add(self, slot: Slot, value: Any, what: str) -> None:
        array = _as_array(slot, value, what)
        dtype, shape = np.dtype(array.dtype), array.layout.shape if isinstance(array, View) else array.shape
        layout = contiguous(shape)
        if declared := self._declared.get(slot.name):
            declared.require(dtype, shape, what)
        if slot.used:
            slot.require_dtype(dtype, what)
            slot.require_size(nbytes := layout.size * dtype.itemsize, what)
            view = self.binder.buffer(array, what, isinstance(array, View) and not self._takes_layout(slot, array))
            if slot.written:
                self.binder.will_write(array, what)
            (allocation, start, reach), in_binding = view.bound()
            layout = in_binding if isinstance(array, View) else layout
            if reach > (limit := (device := view.storage.device).target.max_binding_bytes):
                raise DeviceError(
                    f"{what} spans {reach:,} bytes, but {device.name} can bind at most {limit:,}; pass parts of it"
                )
            # An exact range is what the shader's own length and the driver's bounds checks go by. None can be empty.
            is_exact = not slot.own_dtype and slot.variables[0].descriptor == "storage_buffer"
            self.ranges.append((allocation, start, max(nbytes, 1) if is_exact else reach))
        self._describe(slot, layout)

    def _takes_layout(self, slot: Slot, view: View) -> bool:
        strides = [] if view.layout.is_contiguous else [f"stride{axis}" for axis in range(len(view.layout.shape))]
        return bool(slot.own_dtype) and all(f"{slot.name}.{part}" in self._members for part in ("offset", *strides))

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
