"""The annotations of a shader's resources, and of the places that they take in an exported module."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, kernel_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError
from spvkit.base.images import as_dimension, as_format
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import WORD
from spvkit.ir.core import Value
from spvkit.ir.layouts import StructLayout
from spvkit.ir.memory_ops import MEMORY_AT
from spvkit.ir.types import ImageType, image_type
from spvkit.lang.arrays import DeviceArray, row_major_strides
from spvkit.lang.blocks import std140, uniform_layout
from spvkit.lang.element_types import ElementType, Record, element_type, split
from spvkit.lang.objects import Context, KernelObject, describe
from spvkit.lang.record_arrays import record_array
from spvkit.lang.scalars import apply, cast

_SAMPLED = (dtypes.float32, dtypes.int32, dtypes.uint32)
_GREATEST_PLACE = 2**16 - 1


@dataclass(frozen=True)
class Texture:
    """`Texture[dimension]` is a sampled image of any format that reads as floats; `Texture[2, sk.uint32]` of others."""

    type: ImageType

    def __class_getitem__(cls, item: Any) -> Texture:
        dimension, *rest = item if isinstance(item, tuple) and item else (item,)
        dtype = kernel_dtype(rest[0]) if rest else dtypes.float32
        if len(rest) > 1 or dtype not in _SAMPLED:
            raise ArgumentError("write Texture[dimension], or Texture[dimension, dtype] with float32, int32 or uint32")
        return cls(image_type(dtype, as_dimension(dimension).name))


@dataclass(frozen=True)
class Image:
    """`Image[format, dimension]` is a storage image, whose texels a kernel reads and writes."""

    type: ImageType

    def __class_getitem__(cls, item: Any) -> Image:
        if not isinstance(item, tuple) or len(item) != 2:
            raise ArgumentError('write Image[format, dimension], such as Image["rgba8_unorm", 2]')
        format = as_format(item[0])
        return cls(image_type(format.sampled, as_dimension(item[1]).name, format.name))


@dataclass(frozen=True)
class Sampler:
    """A parameter that takes an `sk.Sampler`."""


@dataclass(frozen=True)
class Uniform:
    """`Uniform[dtype]` is a uniform block with the fields of a structured dtype, laid out by std140."""

    dtype: Record

    def __class_getitem__(cls, item: Any) -> Uniform:
        if not isinstance(record := element_type(item), Record):
            raise DTypeError(f"a uniform block is a structured dtype, not {record}; make that a field of one")
        return cls(std140(record))

    @cached_property
    def layout(self) -> StructLayout:
        return uniform_layout(self.dtype, "", {})


@dataclass(frozen=True)
class Pointer(KernelObject):
    """`Pointer[dtype]` is a buffer address, which is indexed like an array. In a kernel, it converts a `uint64`."""

    dtype: ElementType
    has_length: bool = False
    """A launch knows where the array behind an address ends. Another host does not."""

    description = "a type of pointer"

    def __class_getitem__(cls, item: Any) -> Pointer:
        return cls(element_type(item))

    def call(self, context: Context, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        address = arguments[0] if len(arguments) == 1 and not keywords else None
        if not (isinstance(address, Value) and address.type in (dtypes.uint64, dtypes.int64)):
            raise context.error(f"a pointer is made from one device uint64, not from {describe(tuple(arguments))}")
        return self.window(context, address)

    def window(self, context: Context, address: Value, length: Value | None = None) -> DeviceArray:
        element, inner = split(self.dtype)
        stored = element if isinstance(element, DType) else dtypes.uint32
        low, high = (context.builder(WORD, address, index=index) for index in (0, 1))
        start: Any = 0
        if stored.itemsize < 4:
            # Narrow elements may be reached through words, so the memory must start at one.
            start = cast(context, apply(context, ops.AND, low, 3), dtypes.int32)
            start, low = (
                apply(context, ops.FLOOR_DIVIDE, start, stored.itemsize),
                apply(context, ops.AND, low, 2**32 - 4),
            )
        memory = context.builder(MEMORY_AT, low, high, dtype=stored)
        shape, policy = (length, *inner), "unchecked" if length is None else context.bounds
        if isinstance(element, Record):
            return record_array(context, memory, element, shape, policy, element_rank=len(inner))
        return DeviceArray(memory, shape, row_major_strides(context, shape), start, policy, element_rank=len(inner))


Resource = Texture | Image | Sampler | Uniform | Pointer


@dataclass(frozen=True)
class binding:
    """`Annotated[T, binding(3, set=1)]` fixes where a buffer, image, sampler or uniform is in the exported module."""

    number: int
    set: int = 0

    def __post_init__(self) -> None:
        _require_place(self.number, "a binding")
        _require_place(self.set, "a set")


@dataclass(frozen=True)
class offset:
    """`Annotated[float, offset(16)]` fixes the first byte of a push constant in the exported module."""

    bytes: int

    def __post_init__(self) -> None:
        _require_place(self.bytes, "an offset")
        if self.bytes % 4:
            raise BadValueError(f"the offset of a push constant is a multiple of 4, not {self.bytes}")


def _require_place(number: Any, what: str) -> None:
    if type(number) is not int or not 0 <= number <= _GREATEST_PLACE:
        raise BadValueError(f"{what} is an integer from 0 to {_GREATEST_PLACE}, not {number!r}")
