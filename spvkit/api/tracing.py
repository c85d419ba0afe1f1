"""Between arrays and tensor IR, for the bodies of array functions. These run only inside a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spvkit.api.arguments import array_dtype
from spvkit.api.array import Array, TracedNumber
from spvkit.base.dtypes import BY_NAME, OF_PYTHON, DType
from spvkit.base.errors import ArgumentError
from spvkit.ir.core import Value, constant
from spvkit.ir.opdef import OpDef
from spvkit.ir.types import tensor_type
from spvkit.runtime.storage import Storage, View
from spvkit.tensor.layout import Shape, contiguous
from spvkit.tensor.primitives import MAP, SPLAT, tensor_of
from spvkit.tensor.shapes import broadcast_shapes, checked_size
from spvkit.tensor.trace import Cell, Trace, active_trace, require_untraced


def current() -> Trace:
    trace = active_trace()
    assert trace, "array functions are traced, even when they run at once"
    return trace


def apply(definition: OpDef, *operands: Value, **attributes: Any) -> Value:
    return current().apply(definition, *operands, **attributes)


def wrap(value: Value) -> Array:
    """A new array that holds the tensor."""
    return Array(Cell(current(), value), value.dtype, contiguous(tensor_of(value).shape))


def wrap_number(value: Value, argument: tuple[str, int] | None = None) -> TracedNumber:
    number = TracedNumber(Cell(current(), value), value.dtype, contiguous(()))
    number.argument = argument
    return number


def as_python_number(value: Any) -> Any:
    """A subclass of int or float, or a NumPy scalar of a type that the device lacks, as a plain Python number."""
    if isinstance(value, np.generic):
        return value.item() if value.dtype.kind in "iuf" and value.dtype.name not in BY_NAME else value
    return int(value) if isinstance(value, int) and type(value) not in OF_PYTHON else value


def storage_cell(view: View, name: str, source: Any) -> Cell:
    """One parameter for the whole of the view's storage, so that all its views see each other's writes."""
    trace, storage = current(), view.storage
    type = tensor_type(view.dtype, (storage.nbytes // view.dtype.itemsize,))
    cell: Cell = trace.once(storage, lambda: trace.tensor_parameter(name, type, source))
    return cell


def traced(operand: Any) -> Array:
    """Any operand as an array of this trace. An array from outside becomes a parameter that each call reads."""
    trace, operand = current(), as_python_number(operand)
    name = f"captured{len(trace.cells)}"
    if isinstance(operand, Array):
        if isinstance(operand.storage, Storage):
            whole = View(
                operand.storage, operand.dtype, contiguous((operand.storage.nbytes // operand.dtype.itemsize,))
            )
            return Array(storage_cell(operand, name, whole), operand.dtype, operand.layout)
        if operand.storage.trace is not trace:
            require_untraced(operand.storage)
        return operand
    if type(operand) in OF_PYTHON:
        return wrap_number(tensor(operand, OF_PYTHON[type(operand)]))
    if isinstance(operand, np.generic):
        return wrap(tensor(operand.item(), array_dtype(operand, "a NumPy scalar")))
    if isinstance(operand, np.ndarray):
        type_ = tensor_type(array_dtype(operand, "a NumPy array"), checked_size(operand.shape))
        return wrap(trace.once(id(operand), lambda: trace.tensor_parameter(name, type_, operand)).value)
    raise ArgumentError(f"expected an array or a number, not {type(operand).__name__}")


def tensor(operand: Any, dtype: DType | None = None, shape: Shape | None = None) -> Value:
    """The operand's present value, cast and broadcast."""
    trace, operand = current(), as_python_number(operand)
    if dtype and type(operand) in OF_PYTHON:
        return apply(SPLAT, constant(operand, dtype), shape=shape or ())
    if dtype and isinstance(operand, TracedNumber) and operand.argument and operand.storage.trace is trace:
        # The host converts the number, so that it need not fit its default type on the way.
        return apply(SPLAT, trace.scalar_parameter(operand.argument[0], dtype, operand.argument[1]), shape=shape or ())
    array = traced(operand)
    value: Value = array.storage.read(array.layout if shape is None else array.layout.broadcast(shape))
    return value if dtype is None or dtype is value.dtype else apply(MAP, value, op="cast", dtype=dtype)


def operand_types(operands: Sequence[Any]) -> tuple[list[DType], list[DType]]:
    """The types of the arrays, and the default types of the Python numbers."""
    typed: list[DType] = []
    weak: list[DType] = []
    for operand in map(as_python_number, operands):
        if type(operand) in OF_PYTHON:
            weak.append(OF_PYTHON[type(operand)])
        else:
            (weak if isinstance(operand, TracedNumber) else typed).append(traced(operand).dtype)
    return typed, weak


def map_elements(definition: OpDef, operands: Sequence[Any], types: Sequence[DType], result: DType) -> Array:
    """Broadcasts the operands, casts each to its type, and applies a scalar op."""
    shape = broadcast_shapes(getattr(operand, "shape", ()) for operand in operands)
    values = [tensor(operand, dtype, shape) for operand, dtype in zip(operands, types, strict=True)]
    value = apply(MAP, *values, op=definition.name, dtype=result)
    return wrap(value) if operand_types(operands)[0] else wrap_number(value)
