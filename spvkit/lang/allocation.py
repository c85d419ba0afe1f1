"""Makes shared and local arrays."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.memory_ops import ALLOCATE
from spvkit.lang.arrays import DeviceArray, row_major
from spvkit.lang.element_types import WORD, Record, element_type, in_whole_words, split
from spvkit.lang.objects import Context
from spvkit.lang.record_arrays import record_array
from spvkit.lang.scalars import compile_time_integer


def allocate(context: Context, space: str, shape: Any, dtype: Any) -> DeviceArray:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    for extent in extents:
        if compile_time_integer(context, extent, f"the size of a {space} array") < 1:
            raise context.error(f"the size of a {space} array must be at least 1, not {extent}")
    element, inner = split(element_type(dtype))
    extents += inner
    array: DeviceArray
    if isinstance(element, Record):
        element = in_whole_words(element)
        words = prod(extents) * element.itemsize // WORD
        memory = context.builder(ALLOCATE, space=space, dtype=dtypes.uint32, length=words)
        array = record_array(context, memory, element, extents, 0)
    else:
        array = row_major(context, context.builder(ALLOCATE, space=space, dtype=element, length=prod(extents)), extents)
    return replace(array, element_rank=len(inner)) if inner else array


def scratch(context: Context, shape: tuple[int, ...], dtype: DType, number: int = 0) -> DeviceArray:
    """A shared array that all the library's calls in a kernel take turns at. Each must end with a barrier."""
    key = prod(shape), dtype, number
    if key not in context.scratch:
        op = context.builder.make(ALLOCATE, (), {"space": "shared", "dtype": dtype, "length": prod(shape)})
        context.body.ops.insert(0, op)
        context.scratch[key] = op.results[0]
        op.results[0].name = "scratch"
    return replace(row_major(context, context.scratch[key], shape), policy="unchecked")
