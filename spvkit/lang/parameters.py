"""The kinds of argument that a kernel is compiled for, and the IR parameters that each becomes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.images import DIMENSIONS
from spvkit.base.promotion import complex_of
from spvkit.ir import scalar_ops as ops
from spvkit.ir.builder import Builder
from spvkit.ir.core import Value
from spvkit.ir.memory_ops import WIDE
from spvkit.ir.types import SAMPLER, Type, memory_type
from spvkit.lang.arrays import DeviceArray, row_major_strides
from spvkit.lang.composites import Struct, Vector, map_leaves
from spvkit.lang.element_types import ElementType, Record, model
from spvkit.lang.helpers import Func
from spvkit.lang.images import DeviceImage, DeviceSampler
from spvkit.lang.objects import Context
from spvkit.lang.record_arrays import record_array
from spvkit.lang.resources import Image, Pointer, Resource, Sampler, Texture, Uniform
from spvkit.lang.scalars import apply, from_python


class BufferArgument(NamedTuple):
    dtype: DType
    rank: int
    strided: bool = False


class RecordArgument(NamedTuple):
    """A contiguous array of structs. It is passed as a buffer of words, and then its extents."""

    dtype: Record
    rank: int


class ConstArgument(NamedTuple):
    value: Any
    identity: str
    """Tells apart values that Python finds equal, such as 1, 1.0 and True."""


class NumberArgument(NamedTuple):
    """A Python number, for a parameter with no annotation. See `host_numbers`."""

    type: type
    is_wide: bool = False
    """Whether it is an integer outside int32."""


Argument: TypeAlias = BufferArgument | RecordArgument | ConstArgument | NumberArgument | ElementType | Resource


def offset_alignment(dtype: DType, element_shape: tuple[int, ...]) -> int:
    """What the offset of a contiguous array of such vectors is a multiple of, so that an RGBA8 pixel is one word.

    An array that starts elsewhere is passed as a strided one.
    """
    return WIDE if dtype.itemsize < 4 and element_shape and element_shape[-1] % WIDE == 0 else 1


def add_parameter(builder: Builder, name: str, type: Type) -> Value:
    builder.region.arguments.append(Value(type, name=name))
    return builder.region.arguments[-1]


def scalar_members(name: str, value: Any) -> Iterator[tuple[str, DType]]:
    """The name and type of each scalar in the model of a type, such as `v[0]` and `p[mass]`."""
    if isinstance(value, Struct | Vector):
        keys = value.names if isinstance(value, Struct) else range(len(value.parts))
        for key, part in zip(keys, value.parts, strict=True):
            yield from scalar_members(f"{name}[{key}]", part)
    else:
        yield name, value


def array_note(name: str, array: DeviceArray) -> str:
    """What a module cannot show by its types: the rank, a vector's extents, and a struct's size."""
    shape = [extent if type(extent) is int else None for extent in array.shape]
    element = array.base_type
    fields = {"name": name, "shape": shape, "itemsize": element.itemsize, "struct": isinstance(element, Record)}
    return f"spvkit.array {json.dumps(fields)}"


def scalar_note(parameter: Value) -> str:
    """The type of a scalar that the module takes as words."""
    return f"spvkit.scalar {json.dumps([parameter.name, parameter.dtype.name])}"


def parameter(context: Context, name: str, argument: Argument, element_shape: tuple[int, ...] = ()) -> Any:
    """What the kernel's code sees. `element_shape` is that of an array's vectors or matrices: its last axes."""
    builder = context.builder

    def members(kind: str, count: int) -> tuple[Value, ...]:
        return tuple(add_parameter(builder, f"{name}.{kind}{axis}", dtypes.int32) for axis in range(count))

    if isinstance(argument, ConstArgument):
        return Func(argument.value) if isinstance(argument.value, FunctionType) else from_python(argument.value)

    def member(kind: str) -> Value:
        return add_parameter(builder, f"{name}.{kind}", dtypes.int32)

    if isinstance(argument, Texture | Image):
        image, _, levels = add_parameter(builder, name, argument.type), member("first_level"), member("levels")
        return DeviceImage(image, levels, members("size", DIMENSIONS[argument.type.dimension].sizes), context.bounds)
    if isinstance(argument, Sampler):
        return DeviceSampler(add_parameter(builder, name, SAMPLER))
    if isinstance(argument, Pointer):
        address = add_parameter(builder, name, dtypes.uint64)
        pointer = argument.window(context, address, member("length") if argument.has_length else None)
        pointer.take_name(name)
        return pointer
    if isinstance(argument, Uniform | RecordArgument):
        words = add_parameter(builder, name, memory_type("buffer", dtypes.uint32))
        shape = members("shape", argument.rank) if isinstance(argument, RecordArgument) else ()
        return record_array(context, words, argument.dtype, shape, context.bounds)
    if isinstance(argument, NumberArgument):
        # An exported module has no host to compute for it.
        real = context.numbers.default_float
        types = {int: dtypes.int64 if argument.is_wide else dtypes.int32, float: real, complex: complex_of(real)}
        argument = types[argument.type]
    if not isinstance(argument, BufferArgument):
        scalars = iter([add_parameter(builder, *member) for member in scalar_members(name, model(argument))])
        return map_leaves(context, lambda _: next(scalars), model(argument))
    memory, offset = add_parameter(builder, name, memory_type("buffer", argument.dtype)), member("offset")
    extents = members("shape", argument.rank)[: argument.rank - len(element_shape)] + element_shape
    if not argument.strided and (step := offset_alignment(argument.dtype, element_shape)) > 1:
        offset = apply(context, ops.MULTIPLY, apply(context, ops.FLOOR_DIVIDE, offset, step), step)
    strides = members("stride", argument.rank) if argument.strided else row_major_strides(context, extents)
    return DeviceArray(memory, extents, strides, offset, context.bounds, element_rank=len(element_shape))
