"""The array level's scalars and memory. A body runs once for all its indices, on arrays that broadcast together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import in_bounds
from spvkit.api.numpy.gathering import as_int32, gather
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.base.dtypes import DType
from spvkit.ir.core import Constant
from spvkit.ir.opdef import OpDef
from spvkit.mlir.attributes import Space
from spvkit.mlir.ir import Op
from spvkit.mlir.levels.indices import Index, Symbol, flattened, offset, span, terms
from spvkit.mlir.levels.level import Element, Level, Session
from spvkit.mlir.levels.scalar_level import FALSE, TRUE, Values, index_type
from spvkit.mlir.levels.views import Formula, Shaped, Sizes, Store, View, is_static, room_for, static, whole
from spvkit.tensor.layout import Layout, contiguous, strided
from spvkit.tensor.primitives import MAP, SPLAT, tensor_of
from spvkit.tensor.shapes import broadcast_shapes


class NeedsKernel(Exception):
    """A body does something that cannot be done for all its indices at once."""


def as_array(scalar: Any, shape: tuple[int, ...] | None = None) -> Array:
    """A new array, which later writes do not change."""
    if isinstance(scalar, Constant):
        return tracing.wrap(tracing.apply(SPLAT, scalar, shape=shape or ()))
    return tracing.wrap(tracing.tensor(scalar, shape=shape))


def as_tensor(array: Array, name: str = "temporary") -> View:
    return whole(Store(array.dtype, as_array(array), name), array.shape)


class ArrayMemory(Level):
    def __init__(self, session: Session, op: Op) -> None:
        super().__init__(session, op)
        self._shape: tuple[int, ...] | None = None
        """That of the body that is running."""
        self._axes: dict[Symbol, int] = {}
        self._reads_ahead = False

    @contextmanager
    def spread(self, shape: Sizes) -> Iterator[list[Index]]:
        """Gives indices that stand for all of a shape, which must not be empty."""
        self.require_order()
        if not is_static(shape):
            raise NeedsKernel
        self._shape, indices = static(shape), list[Index]()
        for axis, length in enumerate(self._shape):
            symbol = Symbol(iota(length).reshape(length, *[1] * (len(shape) - 1 - axis)), 0, length - 1)
            self._axes[symbol] = axis
            indices.append(symbol.index if length > 1 else 0)
        try:
            yield indices
        finally:
            self._shape, self._axes = None, {}

    def require_order(self) -> None:
        if self._shape is not None:
            raise NeedsKernel

    def each(self, shape: Sizes, body: Element) -> None:
        self.require_order()
        if 0 not in shape:
            try:
                with self.spread(shape) as indices:
                    body(self, indices)
            except NeedsKernel:
                super().each(shape, body)

    def emit(self, definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any:
        shape = broadcast_shapes(getattr(operand, "shape", ()) for operand in operands)
        values = [tracing.tensor(as_array(operand, shape)) for operand in operands]
        return tracing.wrap(tracing.apply(MAP, *values, op=definition.name, dtype=result))

    def allocate(self, shape: Sizes, dtype: DType, space: Space | None = None) -> View:
        self.require_order()
        return whole(Store(dtype, sk.empty(room_for(shape), dtype), is_memref=space is not None), shape)

    def copy(self, source: Shaped, keeps: bool = True) -> View:
        """A source with sizes that only the device knows is read as far as they can go, which is safe."""
        is_read = keeps and not (isinstance(source, Formula) and source.is_undefined)
        if not is_read or is_static(source.shape):
            return super().copy(source, keeps)
        outer, self._reads_ahead = self._reads_ahead, True
        try:
            return replace(super().copy(replace(source, shape=room_for(source.shape))), shape=source.shape)
        finally:
            self._reads_ahead = outer

    def checked(self, index: Index, size: Index, axis: int, mask: Any) -> Index:
        """The check joins the kernel that uses the index."""
        if not isinstance(size, int) or not size:
            return super().checked(index, size, axis, mask)
        position = as_array(self("select", mask, self.computed(index, index_type(index)), 0))
        return Symbol(as_int32(in_bounds(position, size, axis, f"{self.op.name}: ", 0)), 0, size - 1).index

    def array_of(self, value: Any) -> Array:
        if not isinstance(value, View | Formula):
            return as_array(self.scalar(value))
        static(value.shape)
        return as_array(self.copy(value).store.array)

    def _layout(self, view: View, coordinates: Sequence[Index]) -> Layout | None:
        """Of the elements that the body reaches, if strides can describe them."""
        for coordinate, size in zip(coordinates, view.frame, strict=True):
            low, high = span(coordinate)
            if low < 0 or high >= size or not terms(coordinate).keys() <= self._axes.keys():
                return None
        address, shape = flattened(coordinates, view.frame), self._shape or ()
        steps = {self._axes[symbol]: step for symbol, step in terms(address).items()}
        lengths = [length if axis in steps else 1 for axis, length in enumerate(shape)]
        return strided(lengths, [steps.get(axis, 0) for axis in range(len(shape))], offset(address))

    def _positions(self, view: View, coordinates: Sequence[Index], mask: Any) -> tuple[Array, list[Array]]:
        coordinates = coordinates if self._reads_ahead else self.inside(coordinates, view.frame, mask)
        positions = [as_array(self.computed(coordinate)) for coordinate in coordinates or [0]]
        return view.store.array.reshape(view.frame or (1,)), positions

    def read(self, source: View, indices: Sequence[Index], mask: Any) -> Any:
        if layout := self._layout(source, coordinates := source.place(indices)):
            return as_array(source.store.array.viewed(layout))
        if 0 in source.frame:
            return self.load(self.undefined((), source.dtype), ())
        array, positions = self._positions(source, coordinates, mask)
        return gather(array, *positions)

    def put(self, target: View, indices: Sequence[Index], value: Any, mask: Any) -> None:
        if mask is FALSE or 0 in target.frame:
            return
        cell, values = target.store.array.storage, as_array(self.scalar(value))
        layout = self._layout(target, coordinates := target.place(indices))
        if layout is None or mask is not TRUE:
            array, (first, *rest) = self._positions(target, coordinates, mask)
            first = as_array(self("select", mask, first, -1))
            layout, values = contiguous(array.shape), scatter(array, [first, *rest], values, unique=True)
        # In the order of memory, a write of every element is a new value, and no update of the old.
        order = sorted(range(len(layout.shape)), key=layout.strides.__getitem__, reverse=True)
        values, layout = sk.permute_dims(as_array(values, layout.shape), order), layout.permuted(order)
        if layout.is_contiguous and layout.size == (type := tensor_of(cell.value)).size:
            values, layout = values.reshape(type.shape), contiguous(type.shape)
        cell.write(layout, tracing.tensor(values))
