"""The types of vectors, matrices and structs: annotations, constructors, and layouts in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from spvkit.base.dtypes import DType, as_dtype, kernel_dtype
from spvkit.base.errors import ArgumentError, DTypeError
from spvkit.ir.core import constant
from spvkit.lang import composites
from spvkit.lang.composites import Struct, describe_fields, describe_shape, field_position, leaves, like, map_leaves
from spvkit.lang.objects import Context, HostArray, KernelObject
from spvkit.lang.scalars import cast

WORD = 4
_MAX_HOST_ELEMENTS = 256


@dataclass(frozen=True, repr=False)
class Shaped(KernelObject):
    """The type of a vector or a matrix, or of a struct's subarray."""

    element: DType | Record
    shape: tuple[int, ...]

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"the type {self!r}"

    def call(self, context: Context, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if keywords:
            raise context.error(f"{describe_shape(self.shape)} takes its elements by position")
        remaining = iter(self._elements(arguments))
        return map_leaves(context, lambda dtype: cast(context, next(remaining), dtype), model(self))

    def __call__(self, *arguments: Any) -> Any:
        """Outside a kernel it gives a NumPy array, which kernels read as a constant of this type."""
        if not isinstance(self.element, DType):
            raise ArgumentError(f"{self!r} can only be called in a kernel")
        elements = np.array(self._elements([np.asarray(argument) for argument in arguments]))
        return elements.astype(self.element.dtype).reshape(self.shape).view(_HostVector)

    def _elements(self, arguments: Sequence[Any]) -> list[Any]:
        """In row-major order, by the rules of GLSL's constructors."""
        arguments = [argument.tolist() if isinstance(argument, np.ndarray) else argument for argument in arguments]
        given, size = leaves(tuple(arguments)), prod(self.shape)
        if len(self.shape) == 2 and len(arguments) == 1:
            cells = list(np.ndindex(self.shape))
            if (rows := _rows(arguments[0])) and len(given) != size:
                return [rows[i][j] if i < len(rows) and j < len(rows[i]) else int(i == j) for i, j in cells]
            if len(given) == 1:
                return [given[0] if i == j else 0 for i, j in cells]
        if len(given) <= 1:
            return (given or [0]) * size
        # The last argument may have elements to spare, but none may be left unused.
        starts = list(accumulate((len(leaves(argument)) for argument in arguments), initial=0))
        if len(given) < size or starts[-2] >= size:
            raise ArgumentError(f"{describe_shape(self.shape)} takes {size} numbers or one, not {len(given)}")
        return given[:size]

    def __repr__(self) -> str:
        return f"{'Vector' if len(self.shape) == 1 else 'Matrix'}[{', '.join(map(str, (self.element, *self.shape)))}]"


def _rows(value: Any) -> list[list[Any]]:
    """Those of a matrix; none for anything else."""
    parts = composites.parts_of(value) if composites.structure(value) else ()
    return [leaves(part) for part in parts] if all(map(composites.structure, parts)) else []


class _HostVector(HostArray):
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Only a result of the same type is a vector too; a picture times a colour is not."""
        is_alike = (array.shape, array.dtype) == (self.shape, self.dtype)
        return array.view(_HostVector) if is_alike else np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def in_kernel(self) -> Any:
        # NumPy also hands the class on to views and to functions such as `tile`.
        if self.ndim not in (1, 2) or not 0 < self.size <= _MAX_HOST_ELEMENTS:
            return np.asarray(self)
        dtype = as_dtype(self.dtype)
        return composites.Vector(
            tuple(row.in_kernel() for row in self)
            if self.ndim == 2
            else tuple(constant(number, dtype) for number in self.tolist())
        )


class Field(NamedTuple):
    name: str
    type: ElementType
    offset: int
    size: int
    """In bytes, like the offset."""
    strides: tuple[int, ...] = ()
    """Those of a subarray whose elements do not follow one another."""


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
