"""Between a caller's arrays and numbers, and the values of a function."""

from __future__ import annotations

import keyword
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import ArraySpec, array_dtype, is_number, scalar_argument
from spvkit.api.array.array import Array, ReadOnlyArray
from spvkit.api.array.traced_numbers import is_traced, is_weak
from spvkit.api.numpy.creation import host_array
from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, DTypeError, ShapeError
from spvkit.mlir.ir import Refusal, Type, Value
from spvkit.mlir.levels.arrays import as_array, as_tensor
from spvkit.mlir.levels.level import wrapped
from spvkit.mlir.levels.views import Store, require_same, whole
from spvkit.tensor.layout import contiguous
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.trace import Cell


class Parameter(NamedTuple):
    name: str
    kind: str
    """One of scalar, tensor, vector and memref."""
    shape: tuple[int | None, ...] | None
    dtype: DType

    def __str__(self) -> str:
        return f"the argument {self.name}"

    @property
    def is_integer(self) -> bool:
        return self.kind == "scalar" and self.dtype.is_integer

    def example(self) -> Any:
        """What to compile for, when the caller does not say."""
        if self.kind == "scalar":
            return self.dtype.zero
        if self.shape is None or None in self.shape:
            raise ArgumentError(f"{self} has a dynamic shape, so compiling needs an array or an ArraySpec for each")
        return ArraySpec(self.shape, self.dtype)

    def prepared(self, given: Any) -> Any:
        """Before the trace: a number of the right kind, or an array."""
        if is_number(given) and (self.kind == "scalar" or self.shape == ()):
            number = scalar_argument(given, self.dtype, str(self))
            return number if self.kind == "scalar" else np.array(number, self.dtype.dtype)
        if isinstance(given, list | tuple):
            return host_array(given, self.dtype)
        if not isinstance(given, Array | np.ndarray | ArraySpec):
            raise ArgumentError(
                f"{self} must be {'a number' if self.kind == 'scalar' else 'an array'}, not {given!r:.40}"
            )
        return given

    def value(self, given: Any, type: Type, stores: dict[Cell, Store]) -> Any:
        """In the trace. `stores` lets memrefs that share memory see each other's writes."""
        if type.kind == "scalar" and isinstance(given, int):
            return wrapped(given, type.dtype)
        if (is_traced(given) and is_weak(given)) or is_number(given):
            given = tracing.wrap(tracing.tensor(given, type.dtype))
        array = self._typed(given, type)
        try:
            require_same(array.shape, array.shape if type.shape is None else type.shape)
        except Refusal:
            raise ShapeError(f"{self} is a {type}, but this array has the shape {array.shape}") from None
        if type.kind != "memref":
            return as_array(array) if type.kind == "scalar" else as_tensor(array, self.name)
        cell, (shape, strides, offset) = array.storage, array.layout
        everything = contiguous(tensor_of(cell.value).shape)
        own = Store(array.dtype, array.viewed(everything), self.name, is_memref=True)
        store = stores.setdefault(cell, own)
        is_dense = array.layout.is_contiguous and array.size == everything.size
        store.is_constant |= isinstance(given, ReadOnlyArray)
        store.has_layout |= type.has_layout or not (is_dense or type.is_strided)
        return whole(store, shape) if is_dense else whole(store, everything.shape).strided(offset, shape, strides)

    def _typed(self, given: Any, type: Type) -> Array:
        array = in_trace(given)
        found, wanted = array_dtype(array, str(self)), type.dtype
        if found is wanted:
            return array
        fits = found.bits == wanted.bits or (found, type.element) == (dtypes.int32, dtypes.index)
        if type.kind != "memref" and found.is_integer and wanted.is_integer and fits:
            return sk.astype(array, wanted)
        raise DTypeError(f"{self} is a {type}, which needs an array of {wanted}, not {found}")


def in_trace(array: Any) -> Array:
    """So that a write to it reaches the caller."""
    if isinstance(array, np.ndarray):
        return Array(cell := tracing.host_cell(array), cell.value.dtype, contiguous(array.shape))
    return tracing.traced(array)


def parameters_of(arguments: Sequence[Value]) -> tuple[Parameter, ...]:
    names = [argument.name for argument in arguments]
    if len(set(names)) < len(names) or not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
        names = [f"arg{position}" for position in range(len(names))]
    return tuple(
        Parameter(name, v.type.kind, v.type.shape, v.type.dtype) for name, v in zip(names, arguments, strict=True)
    )
