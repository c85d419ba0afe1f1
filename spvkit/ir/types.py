"""IR types. They are interned, so two types are equal exactly when they are one object.

Each has an `element`: the scalar type that it is made of, through any number of levels.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from spvkit.base.dtypes import DType, uint32
from spvkit.ir.lengths import Length, as_extent

Dim: TypeAlias = int
"""The length of an axis. One that varies is a `Length`, which behaves as an int."""
Shape: TypeAlias = tuple[Dim, ...]

Space: TypeAlias = Literal["buffer", "shared", "local", "image", "sampler"]
SPACES: tuple[Space, ...] = ("buffer", "shared", "local")


@dataclass(frozen=True, eq=False)
class VectorType:
    """Several elements that move through memory in one access."""

    element: DType
    width: int

    def __str__(self) -> str:
        return f"vector<{self.element}, {self.width}>"


MATRIX_USES = ("a", "b", "accumulator")


@dataclass(frozen=True, eq=False)
class MatrixType:
    """A cooperative matrix. Its use in a product decides how its elements are spread over a subgroup's lanes."""

    element: DType
    rows: int
    columns: int
    use: str

    def __str__(self) -> str:
        return f"matrix<{self.element}, {self.rows}, {self.columns}, {self.use}>"


@dataclass(frozen=True, eq=False)
class AtomicType:
    """An element that is accessed atomically, which for some types needs more of a device than the type does."""

    element: DType

    def __str__(self) -> str:
        return f"atomic<{self.element}>"


@dataclass(frozen=True, eq=False)
class PointerType:
    space: Space
    pointee: Type

    @property
    def element(self) -> DType:
        return self.pointee.element

    def __str__(self) -> str:
        return f"pointer<{self.space}, {self.pointee}>"


@dataclass(frozen=True, eq=False)
class MemoryType:
    """A flat array in one address space. A buffer is a runtime array: its length is known only when it is bound."""

    space: Space
    element: DType
    length: int | None

    def __str__(self) -> str:
        return f"{self.space}<{self.element}{'' if self.length is None else f', {self.length}'}>"


@dataclass(frozen=True, eq=False)
class ImageType(MemoryType):
    """Memory that only the ops on images reach. Its element is the type that they read and write."""

    dimension: str
    format: str
    """That of a storage image. A texture has none."""

    def __str__(self) -> str:
        return f"image<{self.element}, {json.dumps(self.dimension)}, {json.dumps(self.format)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return image_type, (self.element, self.dimension, self.format)


class SamplerType(MemoryType):
    """It is bound as memory is. In a tensor function, its argument is a constant: an encoded SamplerState."""

    def __str__(self) -> str:
        return "sampler"


SAMPLER = SamplerType("sampler", uint32, None)


@dataclass(frozen=True, eq=False)
class TensorType:
    """An immutable array value, whose elements are numbered in row-major order."""

    element: DType
    shape: Shape
    format: str = ""
    """The levels of a sparse tensor, as text. Only `sparse.unpack` takes a tensor that has one."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __str__(self) -> str:
        format = [json.dumps(self.format)] if self.format else []
        return f"tensor<{', '.join(map(str, (self.element, *self.shape, *format)))}>"


Type: TypeAlias = DType | VectorType | MatrixType | AtomicType | PointerType | MemoryType | TensorType

_Compound = TypeVar("_Compound", bound=Type)
_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def _intern(kind: type[_Compound], *fields: Any) -> _Compound:
    interned: _Compound = _interned.get((kind, *fields)) or _interned.setdefault((kind, *fields), kind(*fields))
    return interned


def vector_type(element: DType, width: int) -> VectorType:
    return _intern(VectorType, element, width)


def matrix_type(element: DType, rows: int, columns: int, use: str) -> MatrixType:
    return _intern(MatrixType, element, rows, columns, use)


def atomic_type(element: DType) -> AtomicType:
    return _intern(AtomicType, element)


def pointer_type(space: Space, pointee: Type) -> PointerType:
    return _intern(PointerType, space, pointee)


def memory_type(space: Space, element: DType, length: int | None = None) -> MemoryType:
    return _intern(MemoryType, space, element, length)


def image_type(element: DType, dimension: str, format: str = "") -> ImageType:
    return _intern(ImageType, "image", element, None, dimension, format)


def tensor_type(element: DType, shape: Shape, format: str = "") -> TensorType:
    if Length in map(type, shape):
        shape = tuple(map(as_extent, shape))
    return _intern(TensorType, element, shape, format)
