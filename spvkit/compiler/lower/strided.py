"""Tensors as lowering holds them: movement gathers in a layout, and becomes one `view` where the elements are used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from spvkit.base.dtypes import DType, int64
from spvkit.base.target import Target
from spvkit.compiler.grid import Grid
from spvkit.ir.builder import Builder
from spvkit.ir.core import Region, Value, constant, integer
from spvkit.ir.lengths import Length, fixed
from spvkit.ir.memory_ops import written_memory
from spvkit.ir.types import Shape
from spvkit.kernels.schedules.work import ceil_divide
from spvkit.lang.kernel import KernelSource
from spvkit.lang.objects import Bounds
from spvkit.lang.parameters import Argument, BufferArgument, ConstArgument
from spvkit.tensor.layout import Layout, contiguous, strided
from spvkit.tensor.opaque_ops import LAUNCH, KernelCode
from spvkit.tensor.primitives import EMPTY, IOTA, MAP, SPLAT, tensor_of, view
from spvkit.tensor.shapes import index_type, require_int32


class Strided(NamedTuple):
    base: Value
    layout: Layout

    @classmethod
    def of(cls, value: Value) -> Strided:
        return cls(value, contiguous(tensor_of(value).shape))

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    @property
    def is_whole(self) -> bool:
        """Whether it has the base's elements in their order, so that what ignores shapes can take the base."""
        return self.layout.is_all_of(tensor_of(self.base).size)

    def broadcast(self, shape: Shape) -> Strided:
        return Strided(self.base, self.layout.broadcast(shape))


class HandKernel(NamedTuple):
    """One of spvkit's own, which a schedule launches."""

    source: Callable[..., None]
    workgroup_size: int = 64
    bounds: Bounds = "unchecked"
    by_address: bool = False
    """Whether the compiler may choose how it reaches its buffers, as for a fused kernel."""


class StridedBuilder(Builder):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self._views: dict[tuple[Region, Strided], Value] = {}

    def value(self, x: Strided) -> Value:
        return self._views.get(key := (self.region, x)) or self._views.setdefault(key, view(self, *x))

    def dense(self, x: Strided) -> Strided:
        return x if x.is_whole else Strided.of(self.value(x))

    def reshape(self, x: Strided, shape: Shape) -> Strided:
        layout = x.layout.reshaped(shape)
        return Strided(x.base, layout) if layout else Strided(self.value(x), contiguous(shape))

    def empty(self, dtype: DType, shape: Shape) -> Strided:
        return Strided.of(self(EMPTY, dtype=dtype, shape=shape))

    def positions(self, axis: int, shape: Shape) -> Strided:
        """Each element's index along the axis."""
        return Strided(self(IOTA, length=shape[axis]), strided(shape, [int(at == axis) for at in range(len(shape))]))

    def map(self, op: str, dtype: DType, first: Strided, *others: Strided | int) -> Strided:
        """The others are broadcast to the first. Numbers are int32, or int64 beside a tensor of those."""
        is_wide = any(isinstance(x, Strided) and x.dtype is int64 for x in (first, *others))
        number = partial(constant, dtype=int64) if is_wide else integer
        rest = (Strided.of(self(SPLAT, number(x), shape=())) if isinstance(x, int) else x for x in others)
        operands = (self.value(x.broadcast(first.shape)) for x in (first, *rest))
        return Strided.of(self(MAP, *operands, op=op, dtype=dtype))

    def cast(self, x: Strided, dtype: DType) -> Strided:
        return x if x.dtype is dtype else self.map("cast", dtype, x)

    def scalar(self, x: Strided) -> Value:
        """What a kernel takes for a tensor of one element."""
        value = self.value(x)
        return value.op.operands[0] if value.op and value.op.definition is SPLAT else value

    def launch(self, kernel: HandKernel, *arguments: Any, threads: Grid) -> list[Strided]:
        """Gives the buffers that it writes. A Value or an int is passed as a scalar, and the rest is compiled in."""
        kinds: list[Argument] = []
        operands: list[Value] = []
        layouts: dict[int, Layout] = {}
        for argument in arguments:
            if isinstance(argument, Strided):
                require_int32(argument.layout.size, location=self.location)
                if index_type(tensor_of(argument.base).size) is int64:
                    argument = self.dense(argument)
                (shape, strides, offset), is_strided = argument.layout, not argument.layout.is_contiguous
                kinds.append(BufferArgument(argument.dtype, len(shape), is_strided))
                layouts[len(operands)] = argument.layout
                operands += [argument.base, *map(integer, (offset, *shape, *strides * is_strided))]
            elif isinstance(argument, Value) or type(argument) in (int, Length):
                operands.append(argument if isinstance(argument, Value) else integer(argument))
                kinds.append(operands[-1].dtype)
            else:
                kinds.append(ConstArgument(argument := fixed(argument), repr(argument)))
        code, writes = _built(kernel, tuple(kinds), self.target)
        groups = ceil_divide(threads[0], kernel.workgroup_size), *threads[1:]
        attributes = {"kernel": code, "groups": groups, "arguments": tuple(range(len(operands))), "writes": writes}
        return list(map(Strided, self.create(LAUNCH, operands, attributes), map(layouts.__getitem__, writes)))


@lru_cache(maxsize=256)
def _built(kernel: HandKernel, kinds: Sequence[Argument], target: Target) -> tuple[KernelCode, tuple[int, ...]]:
    """With the positions of the parameters that it writes."""
    function = KernelSource(kernel.source).build(kinds, (kernel.workgroup_size, 1, 1), kernel.bounds, target).function
    if kernel.by_address:
        function.attributes = {**function.attributes, "is_scheduled": True, "by_address": True}
    written = written_memory(function)
    return KernelCode(function), tuple(at for at, own in enumerate(function.body.arguments) if own in written)
