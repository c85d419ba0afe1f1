"""Buffer addresses in the interpreter: the arrays that they may lead into, as one memory of bytes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from spvkit.interpreter.frames import Memory, Pointer
from spvkit.interpreter.invocations import Array

_ALIGNMENT = 16


class AddressSpace:
    def __init__(self, arrays: Mapping[int, Array]) -> None:
        """Takes the bytes of each array, by its address."""
        parts = [(0, np.zeros(0, np.uint8)), *sorted(arrays.items(), key=lambda pair: pair[0])]
        self._addresses = np.array([address for address, _ in parts], np.uint64)
        self._sizes = np.array([len(part) for _, part in parts])
        padded = [np.pad(part, (0, _ALIGNMENT - len(part) % _ALIGNMENT)) for _, part in parts]
        self._starts = np.cumsum([0, *map(len, padded)])
        self.memory = Memory(np.concatenate(padded), int(self._starts[-1]))

    def pointer(self, dtype: Array, name: str) -> Pointer:
        return Pointer(self.memory, self.memory.elements, self.memory.length, name).as_type(dtype)

    def places(self, addresses: Array, indices: Array, itemsize: int) -> tuple[Array, Array]:
        """Where each element is in the memory, and whether it lies, aligned, in the array that its address is in."""
        array = np.searchsorted(self._addresses, addresses, "right") - 1
        offsets = (addresses - self._addresses[array]).astype(np.int64) + indices * itemsize
        # A narrow element, or the last field of a struct, may be reached through its word.
        is_inside = (offsets >= 0) & (offsets < self._sizes[array]) & (offsets % itemsize == 0)
        return (self._starts[array] + offsets) // itemsize, is_inside

    def bytes_from(self, address: int) -> Array:
        """Up to the end of its array."""
        array = int(np.searchsorted(self._addresses, np.uint64(address), "right")) - 1
        start = self._starts[array]
        return self.memory.elements[start + address - int(self._addresses[array]) : start + self._sizes[array]]
