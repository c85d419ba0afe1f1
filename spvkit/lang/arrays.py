"""Buffers, shared arrays and local arrays, as kernel code indexes them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from math import prod
from typing import Any, Self

from spvkit.ir import memory_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Op, Value
from spvkit.ir.opdef import Effect
from spvkit.ir.report_ops import ASSERT, literal
from spvkit.lang.composites import Vector, as_parts, static_position, swizzle
from spvkit.lang.element_types import ElementType, Shaped
from spvkit.lang.objects import Bounds, Context, KernelObject
from spvkit.lang.scalars import apply, as_index, assignable, select

_MOST_OPS_OF_AN_INDEX = 100


@dataclass(frozen=True, eq=False)
class DeviceArray(KernelObject):
    """A strided window on flat memory. Extents, strides and the offset are Python ints or device values."""

    memory: Value
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0
    policy: Bounds = "raise"
    bounds: tuple[Value, ...] = ()
    """Of the indices already applied, as in the `a[i]` of `a[i][j]`."""
    element_rank: int = 0
    """This many axes at the end are those of a vector or a matrix, which is read and written as one value."""
    indices: tuple[Any, ...] = ()
    """Those already applied. One into a vector or a subarray stays a Python int if it is one."""

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"the array {self.memory.name}" if self.memory.name else "an array"

    @property
    def rank(self) -> int:
        return len(self.shape) - self.element_rank

    @property
    def base_type(self) -> Any:
        """The type of what is left once every axis has its index."""
        return self.memory.dtype

    @property
    def element_type(self) -> ElementType:
        return Shaped(self.base_type, self.shape[self.rank :]) if self.element_rank else self.base_type

    def take_name(self, name: str) -> None:
        self.memory.name = self.memory.name or name

    def attribute(self, context: Context, name: str) -> Any:
        shape = self.shape[: self.rank]
        if name in ("shape", "size"):
            self._require_length(context)
        if name == "size":
            return _product(context, shape)
        known = {"shape": shape, "ndim": self.rank, "dtype": self.element_type}
        return known[name] if name in known else super().attribute(context, name)

    def length(self, context: Context) -> Any:
        self._require_length(context)
        return self.shape[0] if self.rank else super().length(context)

    def _require_length(self, context: Context) -> None:
        if self.rank and memory_ops.is_at_address(self.memory):
            raise context.error("a pointer has no length and no end; pass the length too")

    def items(self, context: Context) -> Iterable[Any]:
        length = self.length(context)
        return (self.item(context, n) for n in range(length)) if type(length) is int else super().items(context)

    def item(self, context: Context, index: Any) -> Any:
        return self.indexed(context, index).read(context)

    def set_item(self, context: Context, index: Any, value: Any) -> None:
        self.indexed(context, index).write(context, value)

    def indexed(self, context: Context, index: Any, counts_from_end: bool = True) -> Self:
        """A narrower window. Nothing is read yet."""
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) > len(self.shape):
            raise context.error(f"{self.description} has rank {self.rank}, but there are {len(indices)} indices")
        offset, bounds, applied = self.offset, self.bounds, self.indices
        for axis, (given, extent, stride) in enumerate(zip(indices, self.shape, self.strides, strict=False)):
            if is_static := axis >= self.rank and type(given) is int:
                given = static_position(context, given, extent)
            elif counts_from_end and type(given) is int and given < 0:
                given = self._from_end(context, given, extent)
            position = as_index(context, given)
            step = position if stride == 1 else apply(context, ops.MULTIPLY, position, stride)
            offset = step if offset == 0 else apply(context, ops.ADD, offset, step)
            applied += (given if is_static else position,)
            if self.policy != "unchecked" and not is_static:
                bounds += position, as_index(context, extent)
        shape, strides = self.shape[len(indices) :], self.strides[len(indices) :]
        inner = min(self.element_rank, len(shape))
        return replace(
            self, shape=shape, strides=strides, offset=offset, bounds=bounds, element_rank=inner, indices=applied
        )

    def _from_end(self, context: Context, index: int, extent: Any) -> Value:
        self._require_length(context)
        position = apply(context, ops.ADD, extent, index)
        if self.policy == "raise":
            # The access would show the index as counted from the start.
            text = f"bad index {index} of {literal(self.memory.name) or 'an array'}, whose length is {{}}"
            holds = apply(context, ops.GREATER_EQUAL, position, 0)
            context.builder.do(ASSERT, holds, as_index(context, extent), text=text, error="index")
        return position

    @property
    def hints(self) -> dict[str, bool]:
        """Of an access."""
        return {"masked": True} if self.policy == "zero" else {}

    def member(self, context: Context, name: str) -> DeviceArray | None:
        """The window on a vector's component or a struct's field, if there is one of that name."""
        found = self.components(context, name)
        return found[0] if len(found) == 1 else None

    def components(self, context: Context, name: str) -> list[Self]:
        """The windows that a swizzle picks, if this one is on a vector."""
        is_vector = len(self.shape) == self.element_rank == 1
        return [self.indexed(context, position) for position in swizzle(name, self.shape[0])] if is_vector else []

    def read(self, context: Context) -> Any:
        """The element in the window; the window itself while it spans several."""
        if self.rank:
            return self
        if self.shape:
            return Vector(tuple(self.indexed(context, n).read(context) for n in range(self.shape[0])), origin="copy")
        return self.load(context)

    def write(self, context: Context, value: Any) -> None:
        if self.rank:
            raise context.error(f"this part of {self.description} is itself an array; give one index for each axis")
        if not self.shape:
            self.store(context, value)
            return
        for position, part in enumerate(as_parts(context, value, self.shape[0], f"an element of {self.description}")):
            self.indexed(context, position).write(context, part)

    def load(self, context: Context) -> Any:
        return context.builder(memory_ops.LOAD, self.memory, as_index(context, self.offset), *self.bounds, **self.hints)

    def store(self, context: Context, value: Any) -> None:
        context.builder.do(memory_ops.STORE, *self.operands(context, value, is_atomic=False), **self.hints)

    def operands(self, context: Context, *values: Any, is_atomic: bool = True) -> list[Value]:
        """Those of an atomic or a store, for a window on one scalar."""
        stored = [assignable(context, value, self.memory.dtype, self.description) for value in values]
        bounds = list(self.bounds)
        # An invocation that pads the grid reads 0 for x[i], which must not serve as an index, or join a minimum.
        for read in _reads_behind(bounds[::2] + stored * is_atomic) if self.policy == "raise" else ():
            bounds = bounds or [as_index(context, 0), as_index(context, 1)]
            for index, extent in zip(read.operands[2::2], read.operands[3::2], strict=True):
                tests = apply(context, ops.GREATER_EQUAL, index, 0), apply(context, ops.LESS, index, extent)
                bounds[0] = select(context, apply(context, ops.AND, *tests), bounds[0], -1)
        return [self.memory, as_index(context, self.offset), *stored, *bounds]


def _reads_behind(values: list[Value]) -> list[Op]:
    """The reads that may be bad, among the nearest ops that the values are computed from."""
    found = [value.op for value in values if value.op]
    for op in islice(found, _MOST_OPS_OF_AN_INDEX):
        if op.definition.effect is Effect.NONE:
            sources = op.operands[:1] if op.definition is ops.SELECT else op.operands
            found += (value.op for value in sources if value.op and value.op not in found)
    return [op for op in found if op.definition is memory_ops.LOAD and memory_ops.may_fault(op)]


def _product(context: Context, sizes: tuple[Any, ...]) -> Any:
    if all(isinstance(size, int) for size in sizes):
        return prod(sizes)
    return reduce(lambda a, b: apply(context, ops.MULTIPLY, a, b), sizes)


def row_major_strides(context: Context, shape: tuple[Any, ...], *step: int) -> tuple[Any, ...]:
    return tuple(_product(context, (*shape[axis + 1 :], *step)) for axis in range(len(shape)))


def row_major(context: Context, memory: Value, shape: tuple[Any, ...], offset: Any = 0) -> DeviceArray:
    return DeviceArray(memory, shape, row_major_strides(context, shape), offset, context.bounds)
