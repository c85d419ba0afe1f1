"""Between arrays and tensor IR, for the bodies of array functions. These run only inside a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from spvkit.api.arguments import array_dtype, is_number, python_number
from spvkit.api.array import Array, TracedNumber
from spvkit.base import dtypes
from spvkit.base.dtypes import DEFAULTS, OF_PYTHON, DType, scalar_dtype
from spvkit.base.errors import ArgumentError, DTypeError
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value, constant
from spvkit.ir.opdef import OpDef
from spvkit.ir.types import tensor_type
from spvkit.runtime.storage import Storage, View
from spvkit.tensor.layout import Shape, contiguous
from spvkit.tensor.primitives import MAP, SPLAT, tensor_of
from spvkit.tensor.shapes import broadcast_shapes, checked_size
from spvkit.tensor.trace import Cell, Trace, active_trace, require_untraced

_WIDE = {dtypes.int32: dtypes.int64, dtypes.float32: dtypes.float64, dtypes.complex64: dtypes.complex128}
_RING = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEGATIVE)


class TracedScalar(Array):
    """A NumPy scalar that is an argument: an array of rank 0 to array functions, and a number to a kernel."""

    __slots__ = ()


def current() -> Trace:
    trace = active_trace()
    assert trace, "array functions are traced, even when they run at once"
    return trace


def apply(definition: OpDef, *operands: Value, **attributes: Any) -> Value:
    return current().apply(definition, *operands, **attributes)


def wrap(value: Value) -> Array:
    """A new array that holds the tensor."""
    return Array(Cell(current(), value), value.dtype, contiguous(tensor_of(value).shape))


def wrap_number(
    value: Value, argument: tuple[str, int] | None = None, in_64_bits: Callable[[], Array] | None = None
) -> TracedNumber:
    number = TracedNumber(Cell(current(), value), value.dtype, contiguous(()))
    number.argument, number.in_64_bits = argument, in_64_bits
    number.as_float = None
    return number


def as_python_number(value: Any) -> Any:
    """A subclass of a Python number, or a NumPy scalar of 64 bits, as a plain Python number."""
    is_plain = is_number(value) and not (isinstance(value, np.generic) and scalar_dtype(value))
    return python_number(value) if is_plain else value


def require_unmasked(value: Any) -> None:
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise ArgumentError("a masked array would lose its mask; pass its .filled(value)")


def storage_cell(view: View, name: str, source: Any) -> Cell:
    """One parameter for the whole of the view's storage, so that all its views see each other's writes."""
    trace, storage = current(), view.storage
    type = tensor_type(view.dtype, (storage.nbytes // view.dtype.itemsize,))
    cell: Cell = trace.once(storage, lambda: trace.tensor_parameter(name, type, source))
    if cell.value.dtype is not view.dtype:
        raise DTypeError(f"one array's memory is used as both {cell.value.dtype} and {view.dtype}; copy one of them")
    return cell


def host_cell(host: np.ndarray[Any, Any]) -> Cell:
    """The parameter for a captured NumPy array."""
    require_unmasked(host)
    return current().host_parameter(tensor_type(array_dtype(host, "a NumPy array"), checked_size(host.shape)), host)


def traced(operand: Any) -> Array:
    """Any operand as an array of this trace. An array from outside becomes a parameter that each call reads."""
    trace, operand = current(), as_python_number(operand)
    name = f"captured{len(trace.cells)}"
    if isinstance(operand, Array):
        if isinstance(operand.storage, Storage):
            trace.require_device(operand.storage.device)
            whole = View(
                operand.storage, operand.dtype, contiguous((operand.storage.nbytes // operand.dtype.itemsize,))
            )
            return Array(storage_cell(operand, name, whole), operand.dtype, operand.layout)
        if operand.storage.trace is not trace:
            require_untraced(operand.storage)
        return operand
    if type(operand) in OF_PYTHON:
        return wrap_number(tensor(operand, DEFAULTS[type(operand)]))
    if isinstance(operand, np.generic):
        return wrap(tensor(python_number(operand), array_dtype(operand, "a NumPy scalar")))
    if isinstance(operand, np.ndarray):
        return wrap(host_cell(operand).value)
    raise ArgumentError(f"expected an array or a number, not {type(operand).__name__}")


def writable(array: Any) -> Array:
    """`traced` for what is to be written. A write to a captured NumPy array must reach the parameter for it."""
    if isinstance(array, np.ndarray):
        cell = host_cell(array)
        return Array(cell, cell.value.dtype, contiguous(array.shape))
    return traced(Array(array.storage, array.dtype, array.layout))


def tensor(operand: Any, dtype: DType | None = None, shape: Shape | None = None) -> Value:
    """The operand's present value, cast and broadcast."""
    trace, operand = current(), as_python_number(operand)
    if dtype and type(operand) in OF_PYTHON:
        return apply(SPLAT, constant(operand, dtype), shape=shape or ())
    if dtype and isinstance(operand, TracedNumber) and operand.argument and operand.storage.trace is trace:
        # The host converts the number, so that it need not fit its default type on the way.
        return apply(SPLAT, trace.scalar_parameter(operand.argument[0], dtype, operand.argument[1]), shape=shape or ())
    array = traced(operand)
    if dtype and dtype.part.is_float and isinstance(array, TracedNumber) and array.as_float:
        array = array.as_float()
    if dtype and dtype.part.bits == 64 and isinstance(array, TracedNumber) and array.in_64_bits:
        array = array.in_64_bits()
    value: Value = array.storage.read(array.layout if shape is None else array.layout.broadcast(shape))
    if dtype is None or dtype is value.dtype:
        return value
    if "packed" in (dtype.category, value.dtype.category):
        raise DTypeError(f"{value.dtype} cannot be used as {dtype}: a packed type is only for storage")
    return apply(MAP, value, op="cast", dtype=dtype)


def operand_types(operands: Sequence[Any]) -> tuple[list[DType], list[DType]]:
    """The types of the arrays, and the default types of the Python numbers."""
    typed: list[DType] = []
    weak: list[DType] = []
    for operand in map(as_python_number, operands):
        if type(operand) in OF_PYTHON:
            weak.append(DEFAULTS[type(operand)])
        else:
            (weak if isinstance(operand, TracedNumber) else typed).append(traced(operand).dtype)
    return typed, weak


def _on_demand(make: Callable[[], Array]) -> Callable[[], Array]:
    """Made once for each region, since what one branch makes does not exist in another."""
    made = cache(lambda region: make())
    return lambda: made(current().regions[-1])


def map_elements(definition: OpDef, operands: Sequence[Any], types: Sequence[DType], result: DType) -> Array:
    """Broadcasts the operands, casts each to its type, and applies a scalar op."""
    shape = broadcast_shapes(getattr(operand, "shape", ()) for operand in operands)
    values = [tensor(operand, dtype, shape) for operand, dtype in zip(operands, types, strict=True)]
    value = apply(MAP, *values, op=definition.name, dtype=result)
    if operand_types(operands)[0]:
        return wrap(value)
    wide = [_WIDE.get(dtype, dtype) for dtype in (*types, result)]
    number = wrap_number(value, in_64_bits=_on_demand(lambda: map_elements(definition, operands, wide[:-1], wide[-1])))
    has_power = definition in _RING and any(getattr(operand, "as_float", None) for operand in operands)
    if result.is_integer and (definition is ops.POW or has_power):
        floats = [dtypes.float32] * len(operands)
        number.as_float = _on_demand(lambda: map_elements(definition, operands, floats, dtypes.float32))
    return number
