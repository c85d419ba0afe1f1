"""Views in a trace that no strides describe: a row at a traced index, or memory that is read as another type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array, ReadOnlyArray, as_class
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.ir.core import Value
from spvkit.tensor.layout import Layout, contiguous, strided
from spvkit.tensor.primitives import MAP, tensor_of
from spvkit.tensor.trace import Cell


class Alias(Cell):
    """It holds nothing. Each read computes its value from another cell's, and each write goes back there."""

    __slots__ = ("_get", "_put", "base")

    def __init__(self, base: Cell, get: Callable[[], Value], put: Callable[[Value], None]) -> None:
        self.trace, self.region, self.parameter = base.trace, base.region, None
        self.base, self._get, self._put = base, get, put

    @property
    def value(self) -> Value:
        return self._get()

    @value.setter
    def value(self, value: Value) -> None:
        self._put(value)

    @property
    def root(self) -> Cell:
        return self.base.root if isinstance(self.base, Alias) else self.base


def reinterpreted(cell: Cell, dtype: DType) -> Cell:
    base = cell.base if isinstance(cell, Reinterpreted) else cell
    if base.value.dtype is dtype:
        return base
    alias: Cell = base.trace.once((base, dtype), lambda: Reinterpreted(base, dtype))
    return alias


class Reinterpreted(Alias):
    """As many whole elements of another type as a cell's bytes hold."""

    __slots__ = ("_dtype",)

    def __init__(self, base: Cell, dtype: DType) -> None:
        def require_constant(value: Value) -> None:
            if base.value.dtype.part is not dtype.part:
                tracing.require_constant(tracing.wrap(value), "a struct, or a view of memory as another type")

        def get() -> Value:
            if dtype.part.is_float:
                require_constant(base.value)
            return tracing.tensor(_converted(tracing.wrap(base.value), dtype))

        def put(value: Value) -> None:
            require_constant(base.value)
            require_constant(value)
            elements = tracing.wrap(value)
            if dtype.is_bool:
                # A byte that was not written may be neither 0 nor 1.
                old = _converted(tracing.wrap(base.value), sk.uint8)
                elements = sk.where(elements == (old != 0), old, elements)
            elements = _converted(elements, base.value.dtype)
            shape = tensor_of(base.value).shape if elements.size == tensor_of(base.value).size else elements.shape
            base.write(contiguous(shape), tracing.tensor(elements.reshape(shape)))

        super().__init__(base, get, put)
        self._dtype = dtype

    def read(self, layout: Layout) -> Value:
        """One part of complex numbers is an op on them, with no arithmetic on positions."""
        shape, strides, offset = layout
        if self.base.value.dtype.part is not self._dtype or any(stride % 2 for stride in strides):
            return super().read(layout)
        numbers = self.base.read(strided(shape, [stride // 2 for stride in strides], offset // 2))
        return tracing.apply(MAP, numbers, op="imag" if offset % 2 else "real", dtype=self._dtype)


class Words(Alias):
    """Structs, as a kernel sees them."""

    __slots__ = ()


def words_of(data: Array) -> Array:
    """A vector of words that stands for the bytes of any view, padded at its end."""
    own = tracing.writable(data)

    def get() -> Value:
        return tracing.tensor(_converted(sk.pad(own.reshape(-1), (0, -own.nbytes % 4)), sk.uint32))

    def put(value: Value) -> None:
        elements = _converted(tracing.wrap(value), own.dtype)[: own.size].reshape(own.shape)
        own.storage.write(own.layout, tracing.tensor(elements))

    alias = tracing.current().once((own.storage, own.layout), lambda: Words(own.storage, get, put))
    return (Array if own.flags.writeable else ReadOnlyArray)(alias, sk.uint32, contiguous((-(-own.nbytes // 4),)))


def _converted(x: Array, dtype: DType) -> Array:
    """A vector with the same bytes, in little-endian order."""
    if x.dtype.is_complex:
        real, imaginary = (_mapped(part, x.dtype.part, x.reshape(-1, 1)) for part in ("real", "imag"))
        x = sk.where(sk.arange(2) == 0, real, imaginary)
    if dtype.is_complex:
        parts = _rows(_converted(x, dtype.part), 2)
        return _mapped("complex", dtype, parts[:, 0], parts[:, 1])
    if x.dtype is dtype:
        return x.reshape(-1)
    old, new = (BY_NAME[f"uint{8 * own.itemsize}"] for own in (x.dtype, dtype))
    bits = (sk.astype if x.dtype.is_bool else sk.bitcast)(x, old).reshape(-1)
    if old.bits > new.bits:
        bits = sk.astype(bits[:, None] >> sk.arange(0, old.bits, new.bits, dtype=old), new).reshape(-1)
    elif old.bits < new.bits:
        pieces = sk.unstack(sk.astype(_rows(bits, new.bits // old.bits), new), axis=1)
        bits = sum((piece << at * old.bits for at, piece in enumerate(pieces[1:], 1)), pieces[0])
    return (sk.astype if dtype.is_bool else sk.bitcast)(bits, dtype)


def _rows(vector: Array, length: int) -> Array:
    return vector[: vector.size - vector.size % length].reshape(vector.size // length, length)


def _mapped(name: str, dtype: DType, *operands: Array) -> Array:
    return tracing.wrap(tracing.apply(MAP, *map(tracing.tensor, operands), op=name, dtype=dtype))


def returned(array: Any, is_kept: Callable[[Cell], bool]) -> Any:
    """What a traced function gives for it. Of a cell that outlives the call, that is a view or else is read-only."""
    if not isinstance(alias := getattr(array, "storage", None), Alias):
        return array
    if not is_kept(root := alias.root):
        return sk.copy(array)
    # A wider element might not be aligned in the caller's array.
    if isinstance(alias, Reinterpreted) and alias.base is root and array.itemsize <= root.value.dtype.itemsize:
        return type(array)(root, array.dtype, array.layout)
    return as_class(ReadOnlyArray, sk.copy(array))
