"""Between arrays and tensor IR, for the bodies of array functions. These run only inside a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from spvkit.api.array import traced_numbers
from spvkit.api.array.arguments import array_dtype, is_number, python_number
from spvkit.api.array.array import Array, ReadOnlyArray, as_class
from spvkit.api.array.captured_storage import CapturedStorage
from spvkit.api.array.traced_numbers import TracedNumber, compute, dtype_of, is_scalar, is_traced, is_weak
from spvkit.api.array.weak_arrays import MAX_CASES, Case, WeakArray
from spvkit.base import dtypes
from spvkit.base.dtypes import OF_PYTHON, DType
from spvkit.base.errors import ArgumentError, DTypeError
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value, constant, integer
from spvkit.ir.lengths import Length, varies
from spvkit.ir.opdef import OpDef
from spvkit.ir.types import Shape, tensor_type
from spvkit.runtime.storage import Storage, View
from spvkit.tensor.layout import contiguous
from spvkit.tensor.primitives import MAP, SPLAT, tensor_of
from spvkit.tensor.shapes import broadcast_shapes, checked_size
from spvkit.tensor.trace import Cell, Trace, active_trace, require_untraced
from spvkit.tensor.transform_ops import REQUIRE_CONSTANT, SURROGATE

_WIDE = {dtypes.float32: dtypes.float64, dtypes.complex64: dtypes.complex128}


def current() -> Trace:
    trace = active_trace()
    assert trace, "array functions are traced, even when they run at once"
    return trace


def apply(definition: OpDef, *operands: Value, **attributes: Any) -> Value:
    return current().apply(definition, *operands, **attributes)


def wrap(value: Value) -> Array:
    """A new array that holds the tensor."""
    return Array(Cell(current(), value), value.dtype, contiguous(tensor_of(value).shape))


def differentiated_as(value: Array, surrogate: Callable[[], Array]) -> Array:
    """The value. A derivative takes that of the surrogate, which is the same function in another form."""
    if not ((trace := active_trace()) and trace.derivatives and value.dtype.part.is_float):
        return value
    return wrap(apply(SURROGATE, tensor(value), tensor(surrogate(), value.dtype, value.shape)))


def require_constant(x: Array, where: str) -> None:
    """For floats that travel on as bits, and may come back as floats."""
    if (trace := active_trace()) and trace.derivatives and x.dtype.part.is_float:
        text = f"a derivative cannot pass through {where}; use plain arrays, or sk.stop_gradient if none is wanted"
        trace.create(REQUIRE_CONSTANT, [tensor(x)], {"text": text})


def as_python_number(value: Any) -> Any:
    """A subclass of a Python number, or NumPy's float64 or complex128, as a plain Python number."""
    value = value.as_number() if type(value) is Length else value
    if type(value) is TracedNumber:
        return value if is_traced(value) else as_python_number(value.value)
    return python_number(value) if is_number(value) and is_weak(value) else value


def is_weak_operand(operand: Any) -> bool:
    """Whether it takes the type of the array that it meets."""
    return type(operand) is WeakArray or (is_scalar(operand) and is_weak(operand))


def require_unmasked(value: Any) -> None:
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise ArgumentError("a masked array would lose its mask; pass its .filled(value)")


def storage_cell(view: View, name: str, source: Any) -> Cell:
    """One parameter for the whole of the view's storage, so that all its views see each other's writes."""
    from spvkit.api.array.aliases import reinterpreted

    trace, storage = current(), view.storage
    size = storage.nbytes // view.dtype.itemsize
    type = tensor_type(view.dtype, view.layout.shape if view.layout.is_all_of(size) else (size,))
    cell: Cell = trace.once(storage, lambda: trace.tensor_parameter(name, type, source))
    return reinterpreted(cell, view.dtype)


def host_cell(host: np.ndarray[Any, Any], may_write: bool = True) -> Cell:
    """The parameter for a captured NumPy array."""
    require_unmasked(host)
    type = tensor_type(array_dtype(host, "a NumPy array"), checked_size(host.shape))
    return current().host_parameter(type, host, may_write)


def traced(operand: Any) -> Array:
    """Any operand as an array of this trace. An array from outside becomes a parameter that each call reads."""
    trace, operand = current(), as_python_number(operand)
    name = f"captured{len(trace.cells)}"
    if type(operand) in OF_PYTHON or is_traced(operand):
        dtype = dtype_of(operand)
        return _chosen([(None, operand)], dtype, ()) if is_weak(operand) else wrap(tensor(operand, dtype))
    if isinstance(operand, Array):
        if isinstance(operand.storage, Storage):
            trace.require_device(operand.storage.device)
            whole = trace.once(("whole", operand.storage), lambda: CapturedStorage(operand.storage, operand.dtype))
            used = (
                (whole.layout, whole.dtype.itemsize) if varies(operand.layout) else (operand.layout, operand.itemsize)
            )
            whole.layouts.add(used)
            array = Array(storage_cell(operand, name, whole), operand.dtype, operand.layout)
            return WeakArray.of(array, operand.cases) if type(operand) is WeakArray else array
        if operand.storage.trace is not trace:
            require_untraced(operand.storage)
        return operand
    if isinstance(operand, np.generic):
        return wrap(tensor(python_number(operand), array_dtype(operand, "a NumPy scalar")))
    if isinstance(operand, np.ndarray):
        return wrap(host_cell(operand, may_write=False).value)
    raise ArgumentError(f"expected an array or a number, not {type(operand).__name__}")


def writable(array: Any) -> Array:
    """`traced` for what is to be written. A write to a captured NumPy array must reach the parameter for it."""
    if isinstance(array, np.ndarray):
        cell = host_cell(array)
        return Array(cell, cell.value.dtype, contiguous(array.shape))
    own = traced(as_class(Array, array))
    return as_class(type(array), own) if isinstance(array, ReadOnlyArray) else own


def tensor(operand: Any, dtype: DType | None = None, shape: Shape | None = None) -> Value:
    """The operand's present value, cast and broadcast."""
    if type(operand) is Length and dtype and _passes_as_int32(operand, dtype):
        value = apply(SPLAT, integer(operand), shape=shape or ())
        return value if dtype is value.dtype else apply(MAP, value, op="cast", dtype=dtype)
    operand = as_python_number(operand)
    if dtype and type(operand) in OF_PYTHON:
        return apply(SPLAT, constant(operand, dtype), shape=shape or ())
    if is_traced(operand) and (is_weak(operand) or dtype in (None, dtype_of(operand))):
        return apply(SPLAT, _scalar(operand, dtype or dtype_of(operand)), shape=shape or ())
    array = traced(operand)
    if type(array) is WeakArray and dtype and array.dtype in _WIDE and (dtype.is_integer or dtype.part.bits == 64):
        value = _with_all_digits(array, _WIDE[array.dtype], array.shape if shape is None else shape)
    else:
        value = array.storage.read(array.layout if shape is None else array.layout.broadcast(shape))
    if dtype is None or dtype is value.dtype:
        return value
    if "packed" in (dtype.category, value.dtype.category):
        raise DTypeError(f"{value.dtype} cannot be used as {dtype}: a packed type is only for storage")
    return apply(MAP, value, op="cast", dtype=dtype)


def _passes_as_int32(length: Any, dtype: DType) -> bool:
    kinds = (dtypes.int32, dtype) if dtype.is_integer else (dtypes.int32,)
    is_exact = dtype.is_integer or dtype in (dtypes.float32, dtypes.float64)
    return is_exact and all(kind.least <= length <= kind.greatest for kind in kinds)


def _scalar(number: TracedNumber, dtype: DType) -> Value:
    """The host converts the number, so that it need not fit its default type on the way."""
    trace = number.trace
    if trace.conditions is None and number.operands and dtype.is_integer and type(number.value) is int:
        # In a program, a power may turn out to be a fraction.
        number = trace.once(("index", number.position), lambda: compute("operator.index", number))
    return trace.scalar_parameter(number.name, dtype, number.position)


def operand_types(operands: Sequence[Any]) -> tuple[list[DType], list[DType]]:
    """The types of the arrays, and the default types of the Python numbers."""
    typed: list[DType] = []
    weak: list[DType] = []
    for operand in operands:
        dtype = dtype_of(operand) if is_scalar(operand) else traced(operand).dtype
        (weak if is_weak_operand(operand) else typed).append(dtype)
    return typed, weak


def map_elements(definition: OpDef, operands: Sequence[Any], types: Sequence[DType], result: DType) -> Array:
    """Broadcasts the operands, casts each to its type, and applies a scalar op."""
    shape = broadcast_shapes(() if is_scalar(operand) else getattr(operand, "shape", ()) for operand in operands)
    cases = _cases(definition, operands, types, shape) if result in dtypes.DEFAULTS.values() else None
    written = [x for x in operands if type(x) is WeakArray and not _is_unwritten(x)]
    if cases and not written:
        return _chosen(cases, result, shape)
    values = [_operand(operand, dtype, shape) for operand, dtype in zip(operands, types, strict=True)]
    value = apply(MAP, *values, op=definition.name, dtype=result)
    if not cases:
        return wrap(value)
    holds = reduce(_both, (_matches_cases(array, shape) for array in written))
    return _chosen(cases, result, shape, _select(holds, _tensor_of_cases(cases, result, shape), value))


def _operand(operand: Any, dtype: DType, shape: Shape) -> Value:
    """Like a Python integer, a weak one is refused by a type that cannot hold it."""
    if type(operand) is WeakArray and operand.dtype.is_integer and dtype.is_integer and dtype is not operand.dtype:
        return _with_all_digits(operand, dtype, shape)
    return tensor(operand, dtype, shape)


def _cases(definition: OpDef, operands: Sequence[Any], types: Sequence[DType], shape: Shape) -> list[Case] | None:
    """Those of the result, if it is made of Python numbers alone. The host computes them."""
    selects = definition is ops.SELECT
    if not (selects or definition in ops.KINDS) or not all(map(is_weak_operand, operands[selects:])):
        return None
    given = [_with_conditions(x) if type(x) is WeakArray else [(None, as_python_number(x))] for x in operands[selects:]]
    if (sum if selects else prod)(map(len, given)) > MAX_CASES:
        return None
    given = [[(where, traced_numbers.converted(n, types[-1].python_type)) for where, n in cases] for cases in given]

    def case(conditions: Sequence[Any], number: Any) -> Case:
        values = [tensor(condition, dtypes.bool, shape) for condition in conditions if condition is not None]
        return wrap(reduce(_both, values)) if values else None, number

    if selects:
        return [*(case([operands[0], where], n) for where, n in given[0]), *(case([where], n) for where, n in given[1])]
    return [
        case([where for where, _ in cases], compute(f"spvkit.{definition.name}", *(number for _, number in cases)))
        for cases in product(*given)
    ]


def _with_conditions(array: WeakArray) -> list[Case]:
    def holds(number: Any) -> Array:
        operands = tensor(array.rounded()), tensor(number, array.dtype, array.shape)
        return wrap(apply(MAP, *operands, op=ops.EQUAL.name, dtype=dtypes.bool))

    return [*((holds(n) if where is None else where, n) for where, n in array.cases[:-1]), array.cases[-1]]


def _chosen(cases: Sequence[Case], dtype: DType, shape: Shape, written: Value | None = None) -> Array:
    value = written or _tensor_of_cases(cases, dtype, shape)
    return wrap(value) if dtype.is_bool else WeakArray.of(wrap(value), cases, None if written else value)


def _tensor_of_cases(cases: Sequence[Case], dtype: DType, shape: Shape) -> Value:
    value = tensor(cases[-1][1], dtype, shape)
    for where, number in reversed(cases[:-1]):
        value = _select(tensor(where, dtypes.bool, shape), tensor(number, dtype, shape), value)
    return value


def _with_all_digits(array: WeakArray, dtype: DType, shape: Shape) -> Value:
    exact = _tensor_of_cases(_with_conditions(array), dtype, shape)
    if _is_unwritten(array):
        return exact
    return _select(_matches_cases(array, shape), exact, tensor(array.rounded(), dtype, shape))


def _is_unwritten(array: WeakArray) -> bool:
    return array.unwritten is not None and array.storage.value is array.unwritten


def _matches_cases(array: WeakArray, shape: Shape) -> Value:
    held, expected = tensor(array.rounded(), None, shape), _tensor_of_cases(_with_conditions(array), array.dtype, shape)
    return apply(MAP, held, expected, op=ops.EQUAL.name, dtype=dtypes.bool)


def _both(a: Value, b: Value) -> Value:
    return apply(MAP, a, b, op=ops.AND.name, dtype=dtypes.bool)


def _select(condition: Value, a: Value, b: Value) -> Value:
    return apply(MAP, condition, a, b, op=ops.SELECT.name, dtype=a.dtype)
