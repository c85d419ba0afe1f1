"""The memory of a launch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spvkit.interpreter.frames import Frame
from spvkit.interpreter.invocations import Array

_WORD = 4


class Memory:
    """One buffer, or all the copies of a shared or local array that a batch of workgroups has, end to end."""

    def __init__(self, elements: Array, length: int, owners: int = 0) -> None:
        self.elements = elements
        self.length = length
        """Of one copy."""
        self.owners = owners
        """How many invocations use each copy; 0 for a buffer."""


class Pointer(NamedTuple):
    """What a value of a memory type holds. Several may lead to one memory."""

    memory: Memory
    elements: Array
    """The memory's, seen as this pointer's element type."""
    length: int
    name: str

    def as_type(self, dtype: Array) -> Pointer:
        length = -(-self.length * self.elements.itemsize // dtype.itemsize)
        return self._replace(elements=self.elements.view(dtype), length=length)


class Access(NamedTuple):
    """The lanes of a memory op whose indices are good."""

    pointer: Pointer
    frame: Frame
    places: Array
    """In the pointer's elements; with more axes for a wide access or a matrix."""


def buffer_memory(contents: Array) -> Memory:
    """A copy, padded as a device's binding is: to whole words, and with an element 0 even when it is empty."""
    per_word = max(_WORD // contents.itemsize, 1)
    elements = np.zeros(max(-(-contents.size // per_word), 1) * per_word, contents.dtype)
    elements[: contents.size] = contents.reshape(-1)
    return Memory(elements, max(contents.size, 1))
