"""The types of vectors, matrices and structs: annotations, constructors, and layouts in memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from spvkit.base.dtypes import DType, as_dtype, kernel_dtype
from spvkit.base.errors import ArgumentError, CompileError, DTypeError
from spvkit.lang import composites
from spvkit.lang.composites import Struct, describe_fields, describe_shape, field_position, leaves, like, map_leaves
from spvkit.lang.objects import Context, KernelObject
from spvkit.lang.scalars import cast

WORD = 4


@dataclass(frozen=True, repr=False)
class Shaped(KernelObject):
    """The type of a vector or a matrix, or of a struct's subarray."""

    element: DType | Record
    shape: tuple[int, ...]

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"the type {self!r}"

    def call(self, context: Context, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Takes all the elements in row-major order, grouped in any way, or one for all. It casts them."""
        given, size = leaves(tuple(arguments)), prod(self.shape)
        if keywords or len(given) not in (0, 1, size):
            raise context.error(f"{describe_shape(self.shape)} takes {size} numbers or one for all, not {len(given)}")
        remaining = iter(given if len(given) == size else (given or [0]) * size)
        return map_leaves(context, lambda dtype: cast(context, next(remaining), dtype), model(self))

    def __call__(self, *arguments: Any) -> Any:
        raise CompileError(f"{self!r} can only be called in a kernel; on the host, use a NumPy array or a tuple")

    def __repr__(self) -> str:
        return f"{'Vector' if len(self.shape) == 1 else 'Matrix'}[{', '.join(map(str, (self.element, *self.shape)))}]"


class Field(NamedTuple):
    name: str
    type: ElementType
    offset: int
    size: int
    """In bytes, like the offset."""


@dataclass(frozen=True, repr=False)
class Record(KernelObject):
    """The type of a struct."""

    fields: tuple[Field, ...]
    itemsize: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"the type {self!r}"

    def call(self, context: Context, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Takes fields by position or by name. The others are zero."""
        given = dict(zip(self.names, arguments, strict=False))
        if len(arguments) > len(self.fields) or given.keys() & keywords.keys():
            raise context.error(f"{describe_fields(self.names)} takes each field at most once")
        for name in keywords:
            field_position(context, self.names, name)
        given |= keywords
        parts = [like(context, given.get(f.name, 0), model(f.type), f"the field {f.name}") for f in self.fields]
        return Struct(tuple(parts), self.names)

    def __repr__(self) -> str:
        return f"{{{', '.join(f'{field.name}: {field.type}' for field in self.fields)}}}"


ElementType: TypeAlias = DType | Shaped | Record


class Vector:
    """`Vector[dtype, length]` is a type: an annotation, an array's element and, in a kernel, a constructor."""

    def __class_getitem__(cls, item: Any) -> Shaped:
        return _shaped(item, 1, "Vector[dtype, length]")


class Matrix:
    """`Matrix[dtype, rows, columns]` is a type, like `Vector`. In memory its rows follow one another."""

    def __class_getitem__(cls, item: Any) -> Shaped:
        return _shaped(item, 2, "Matrix[dtype, rows, columns]")


def _shaped(item: Any, rank: int, usage: str) -> Shaped:
    if not isinstance(item, tuple) or len(item) != rank + 1 or not all(type(n) is int and n > 0 for n in item[1:]):
        raise ArgumentError(f"write {usage}")
    return Shaped(kernel_dtype(item[0]), item[1:])


def element_type(spelling: Any) -> ElementType:
    """Like `as_dtype`, but it also takes vector types, and NumPy's structured and subarray dtypes."""
    if isinstance(spelling, Shaped | Record):
        return spelling
    return _from_numpy(spelling) if isinstance(spelling, np.dtype) else kernel_dtype(spelling)


@lru_cache(maxsize=256)
def _from_numpy(dtype: np.dtype[Any]) -> ElementType:
    if dtype.subdtype:
        inner, shape = split(_from_numpy(dtype.base))
        if not dtype.itemsize:
            raise DTypeError("a subarray cannot be empty")
        return Shaped(inner, dtype.shape + shape)
    if not dtype.names or not dtype.fields:
        return as_dtype(dtype)
    fields = []
    for name in dtype.names:
        part, offset = dtype.fields[name][:2]
        try:
            fields.append(Field(name, _from_numpy(part), offset, part.itemsize))
        except DTypeError as problem:
            raise DTypeError(f"in the field {name}, {problem.message}") from None
    return Record(tuple(fields), dtype.itemsize)


def split(type: ElementType) -> tuple[DType | Record, tuple[int, ...]]:
    return (type.element, type.shape) if isinstance(type, Shaped) else (type, ())


def model(type: ElementType) -> Any:
    """A value of the type, with a DType in place of each scalar."""
    element, shape = split(type)
    value: Any = (
        Struct(tuple(model(f.type) for f in element.fields), element.names) if isinstance(element, Record) else element
    )
    for length in reversed(shape):
        value = composites.Vector((value,) * length)
    return value


def in_whole_words(record: Record) -> Record:
    """The same fields with whole words for each scalar: the layout in memory that the host never sees."""
    fields, offset = [], 0
    for field in record.fields:
        element, shape = split(field.type)
        element = in_whole_words(element) if isinstance(element, Record) else element
        size = prod(shape) * (element.itemsize if isinstance(element, Record) else element.words * WORD)
        fields.append(Field(field.name, Shaped(element, shape) if shape else element, offset, size))
        offset += size
    return Record(tuple(fields), offset)
