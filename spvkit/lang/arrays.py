"""Buffers, shared arrays and local arrays, as kernel code indexes them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Any

from spvkit.base.dtypes import as_dtype
from spvkit.ir import memory_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.lang.objects import Context, KernelObject
from spvkit.lang.scalars import apply, as_index, assignable, compile_time_integer


@dataclass(frozen=True, eq=False)
class DeviceArray(KernelObject):
    """A strided window on flat memory. Extents, strides and the offset are Python ints or device values."""

    memory: Value
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0
    checked: bool = True
    bounds: tuple[Value, ...] = ()
    """Of the indices already applied, as in the `a[i]` of `a[i][j]`."""

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"the array {self.memory.name}" if self.memory.name else "an array"

    def take_name(self, name: str) -> None:
        self.memory.name = self.memory.name or name

    def attribute(self, context: Context, name: str) -> Any:
        if name == "size":
            return _product(context, self.shape)
        known = {"shape": self.shape, "ndim": len(self.shape), "dtype": self.memory.dtype}
        return known[name] if name in known else super().attribute(context, name)

    def length(self, context: Context) -> Any:
        return self.shape[0] if self.shape else super().length(context)

    def item(self, context: Context, index: Any) -> Any:
        part = self._indexed(context, index)
        if part.shape:
            return part
        return context.builder(memory_ops.LOAD, self.memory, as_index(context, part.offset), *part.bounds)

    def set_item(self, context: Context, index: Any, value: Any) -> None:
        context.builder.do(memory_ops.STORE, *self.write_operands(context, index, value))

    def write_operands(self, context: Context, index: Any, value: Any) -> list[Value]:
        """Those of a store or an atomic."""
        part = self._indexed(context, index)
        if part.shape:
            raise context.error(f"{self.description} has rank {len(self.shape)}; give one index for each axis")
        stored = assignable(context, value, self.memory.dtype, self.description)
        return [self.memory, as_index(context, part.offset), stored, *part.bounds]

    def _indexed(self, context: Context, index: Any) -> DeviceArray:
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) > len(self.shape):
            raise context.error(f"{self.description} has rank {len(self.shape)}, but there are {len(indices)} indices")
        offset, bounds = self.offset, self.bounds
        for given, extent, stride in zip(indices, self.shape, self.strides, strict=False):
            position = as_index(context, given)
            step = position if stride == 1 else apply(context, ops.MULTIPLY, position, stride)
            offset = step if offset == 0 else apply(context, ops.ADD, offset, step)
            if self.checked:
                bounds += position, as_index(context, extent)
        rest = slice(len(indices), None)
        return replace(self, shape=self.shape[rest], strides=self.strides[rest], offset=offset, bounds=bounds)


def _product(context: Context, sizes: tuple[Any, ...]) -> Any:
    if all(isinstance(size, int) for size in sizes):
        return prod(sizes)
    return reduce(lambda a, b: apply(context, ops.MULTIPLY, a, b), sizes)


def row_major(context: Context, memory: Value, shape: tuple[Any, ...], offset: Any = 0) -> DeviceArray:
    strides = tuple(_product(context, shape[axis + 1 :]) for axis in range(len(shape)))
    return DeviceArray(memory, shape, strides, offset, context.checks_bounds)


def allocate(context: Context, space: str, shape: Any, dtype: Any) -> DeviceArray:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    for extent in extents:
        if compile_time_integer(context, extent, f"the size of a {space} array") < 1:
            raise context.error(f"the size of a {space} array must be at least 1, not {extent}")
    memory = context.builder(memory_ops.ALLOCATE, space=space, dtype=as_dtype(dtype), length=prod(extents))
    return row_major(context, memory, extents)
