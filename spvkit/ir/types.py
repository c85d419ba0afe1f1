"""IR types. They are interned, so two types are equal exactly when they are one object."""

from __future__ import annotations

import json
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from spvkit.base.dtypes import DType

Space: TypeAlias = Literal["buffer", "shared", "local"]
SPACES: tuple[Space, ...] = ("buffer", "shared", "local")


@dataclass(frozen=True, eq=False)
class VectorType:
    """Several elements that move through memory in one access."""

    element: DType
    width: int

    def __str__(self) -> str:
        return f"vector<{self.element}, {self.width}>"


@dataclass(frozen=True, eq=False)
class MemoryType:
    """A flat array in one address space. A buffer's length is known only when it is bound."""

    space: Space
    element: DType
    length: int | None

    def __str__(self) -> str:
        return f"{self.space}<{self.element}{'' if self.length is None else f', {self.length}'}>"


@dataclass(frozen=True, eq=False)
class TensorType:
    """An immutable array value, whose elements are numbered in row-major order."""

    element: DType
    shape: tuple[int, ...]
    format: str = ""
    """The levels of a sparse tensor, as text. Only `sparse.unpack` takes a tensor that has one."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __str__(self) -> str:
        format = [json.dumps(self.format)] if self.format else []
        return f"tensor<{', '.join(map(str, (self.element, *self.shape, *format)))}>"


Type: TypeAlias = DType | VectorType | MemoryType | TensorType

_Compound = TypeVar("_Compound", VectorType, MemoryType, TensorType)
_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def _intern(kind: type[_Compound], *fields: Any) -> _Compound:
    interned: _Compound = _interned.get((kind, *fields)) or _interned.setdefault((kind, *fields), kind(*fields))
    return interned


def vector_type(element: DType, width: int) -> VectorType:
    return _intern(VectorType, element, width)


def memory_type(space: Space, element: DType, length: int | None = None) -> MemoryType:
    return _intern(MemoryType, space, element, length)


def tensor_type(element: DType, shape: tuple[int, ...], format: str = "") -> TensorType:
    return _intern(TensorType, element, shape, format)
