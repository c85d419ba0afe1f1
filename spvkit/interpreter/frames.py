"""What the invocations that run one stretch of code together hold in their registers, and the memory behind it.

A value that is the same for all of them is stored once; any other has a leading axis with a lane for each. There are
no masks: a branch or a loop that only some take runs in a narrower frame, so its cost follows the work that it does.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from spvkit.base.dtypes import as_dtype
from spvkit.interpreter.invocations import Array
from spvkit.ir.core import Constant, Op, Value
from spvkit.ir.types import MatrixType, MemoryType, Type, VectorType

_WORD = 4


class Frame(dict[Value, Any]):
    def __init__(
        self, numbers: Array, parent: Frame | None = None, chosen: Array = None, cause: Op | None = None
    ) -> None:
        self.numbers = numbers
        """Those of its invocations, rising."""
        self.parent = parent
        self.chosen = chosen
        """Its lanes' positions in the parent."""
        self.cause = cause
        """The branch or loop that left the parent's other lanes behind."""

    def __missing__(self, value: Value) -> Any:
        if isinstance(value, Constant):
            found = np.frombuffer(value.bits, value.dtype.dtype)[0]
        else:
            assert self.parent is not None, f"{value!r} is used before it is defined"
            found = pick(self.parent[value], value.type, self.chosen)
        self[value] = found
        return found

    def part(self, chosen: Array, cause: Op) -> Frame:
        return Frame(self.numbers[chosen], self, chosen, cause)

    def lanes(self, value: Value) -> Array:
        """The value with a lane for each invocation, even if it is the same for all."""
        held, shape = self[value], _shape(value.type)
        return held if held.ndim > len(shape) else np.full((len(self.numbers), *shape), held)

    def blank(self, value: Value) -> Array:
        return np.zeros((len(self.numbers), *_shape(value.type)), value.dtype.dtype)


def pick(held: Any, type: Type, chosen: Array) -> Any:
    """What some of the lanes hold."""
    return held if isinstance(type, MemoryType) or held.ndim == len(_shape(type)) else held[chosen]


def bits(held: Array) -> Array:
    return held.view(f"u{held.itemsize}" if held.itemsize <= 8 else f"V{held.itemsize}")


def junk(shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Stands for undefined contents. It is not zero, so that code which relies on them gives a wrong result."""
    return np.full(shape, np.float32(np.nan) if as_dtype(dtype).part.is_float else 0x5EADBEEF).astype(dtype)


def _shape(type: Type) -> tuple[int, ...]:
    if isinstance(type, MatrixType):
        return type.rows, type.columns
    return (type.width,) if isinstance(type, VectorType) else ()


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
