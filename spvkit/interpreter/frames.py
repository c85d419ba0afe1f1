"""What the invocations that run one stretch of code together hold in their registers.

A value that is the same for all of them is stored once; any other has a leading axis with a lane for each. There are
no masks: a branch or a loop that only some take runs in a narrower frame, so its cost follows the work that it does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spvkit.base.dtypes import as_dtype
from spvkit.interpreter.invocations import Array
from spvkit.ir.core import Constant, Op, Value
from spvkit.ir.types import MatrixType, MemoryType, PointerType, Type, VectorType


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
    return held if isinstance(type, MemoryType | PointerType) or held.ndim == len(_shape(type)) else held[chosen]


def bits(held: Array) -> Array:
    return held.view(f"u{held.itemsize}" if held.itemsize <= 8 else f"V{held.itemsize}")


def junk(shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Stands for undefined contents. It is not zero, so that code which relies on them gives a wrong result."""
    return np.full(shape, np.float32(np.nan) if as_dtype(dtype).part.is_float else 0x5EADBEEF).astype(dtype)


def _shape(type: Type) -> tuple[int, ...]:
    if isinstance(type, MatrixType):
        return type.rows, type.columns
    return (type.width,) if isinstance(type, VectorType) else ()
