"""Arithmetic on device values and Python numbers, with promotion."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import OF_PYTHON, DType, as_dtype, scalar_dtype
from spvkit.base.promotion import common_type, promote, promote_weak
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import CAST, SATURATE
from spvkit.ir.core import Value, constant
from spvkit.ir.opdef import OpDef
from spvkit.ir.scalar_ops import operand_type
from spvkit.lang.objects import Context, HostArray, KernelObject, describe
from spvkit.lang.state import KernelList

_UNSIGNED = {dtypes.uint32, dtypes.uint64}


def is_number(value: Any) -> bool:
    return type(value) in OF_PYTHON


def is_scalar(value: Any) -> bool:
    return isinstance(value, Value) or type(value) in OF_PYTHON


def from_python(value: Any) -> Any:
    """A Python object as kernel code sees it: a NumPy scalar of a device type is typed, other numbers are plain."""
    if isinstance(value, np.generic) and value.dtype.name in dtypes.BY_NAME:
        number, dtype = as_dtype(value.dtype).python_type(value), scalar_dtype(value)
        return constant(number, dtype) if dtype and not dtype.is_bool else number
    if isinstance(value, int) and not is_number(value):
        return int(value)
    return value.in_kernel() if isinstance(value, HostArray) else value


def _types(context: Context, values: Sequence[Any], user: str) -> tuple[list[DType], list[DType]]:
    typed, weak = [], []
    for value in values:
        if isinstance(value, Value):
            typed.append(value.dtype)
        elif is_number(value):
            weak.append(OF_PYTHON[type(value)])
        else:
            raise context.error(f"{user} needs a number, not {describe(value)}")
    return typed, weak


def _holds(dtype: DType, integers: list[int]) -> bool:
    return all(dtype.least <= integer <= dtype.greatest for integer in integers)


def scalar_type(context: Context, values: Sequence[Any], user: str = "this") -> DType:
    """The type that holds any of the values. Python integers past int32 ask for the first type that holds them."""
    typed, weak = _types(context, values, user)
    integers = [value for value in values if type(value) is int]
    if not typed and not _holds(dtypes.int32, integers):
        fits_a_word = min(integers) >= -(2**31) and max(integers) < 2**32
        typed = [dtypes.uint32 if fits_a_word else dtypes.int64 if _holds(dtypes.int64, integers) else dtypes.uint64]
    return _inexact(context, common_type(typed, weak), values)


def _inexact(context: Context, dtype: DType, values: Sequence[Any]) -> DType:
    """A float that takes its type from no value has the kernel's default."""
    numbers = context.numbers
    if numbers.default_float is dtypes.float32 or dtype.part is not dtypes.float32:
        return dtype
    if any(isinstance(value, Value) and value not in numbers.of and value.dtype.part.is_float for value in values):
        return dtype
    return promote(dtype, numbers.default_float)


def cast(context: Context, value: Any, dtype: DType) -> Value:
    if isinstance(value, Value) and (number := context.numbers.of.get(value)):
        if value.type is not dtypes.int32 and (dtype.part.is_float or not value.dtype.is_integer):
            # The host rounds it, once. An integer is cut from all the digits of a float.
            rounded = dtype if dtype.part.is_float else dtypes.float64
            is_whole = rounded.is_complex or not value.dtype.is_complex
            value = context.numbers.as_type(number, rounded if is_whole else dtypes.complex128)
        return context.builder(CAST, value, to=dtype)  # A new value, which is no Python number.
    if isinstance(value, Value):
        return value if value.type is dtype else context.builder(CAST, value, to=dtype)
    if not is_number(value):
        raise context.error(f"{describe(value)} cannot be made a {dtype}")
    return constant(value, dtype)


def widened(context: Context, value: Any) -> Any:
    """A device value of a narrow type in its accumulator's type. Anything else stays as it is."""
    return cast(context, value, value.dtype.accumulator) if isinstance(value, Value) else value


def assignable(context: Context, value: Any, dtype: DType, destination: str) -> Value:
    """The value as `dtype`, unless that would silently drop a fraction or turn a number into a truth value."""
    source = scalar_type(context, [value], destination)
    exact = is_number(value) and value - value == 0 and dtype.python_type(value.real) == value
    if not exact and promote_weak(dtype, source) is not dtype:
        raise context.error(f"{destination} holds {dtype}, but this is a {source}; cast it with sk.{dtype}(...)")
    if isinstance(value, Value) and dtype.is_integer and (source.bits > dtype.bits or value in context.numbers.of):
        own = context.numbers.of.get(value)
        for number in [own] if own else context.numbers.widening:
            if not number.fits(dtype):
                raise context.error(f"{destination} holds {dtype}, but {number.name} brings {number.example}")
    return cast(context, value, dtype)


def as_index(context: Context, value: Any, user: str = "an index") -> Value:
    if not is_scalar(value) or not scalar_type(context, [value]).is_integer:
        raise context.error(f"{user} must be an integer, not {describe(value)}")
    if isinstance(value, Value) and value.dtype.bits > 32:
        # Wrapping could turn a bad index into a good one.
        return context.builder(SATURATE, value, to=dtypes.int32)
    return cast(context, value, dtypes.int32)


def compile_time_integer(context: Context, value: Any, user: str) -> int:
    if type(value) is not int:
        raise context.error(f"{user} must be an integer known at compile time, not {describe(value)}")
    return value


def apply(context: Context, definition: OpDef, *operands: Any) -> Value:
    """Builds a scalar op, after casting its operands to their common type."""
    numbers = context.numbers
    if not numbers.of:
        return _on_device(context, definition, *operands)
    if numbers.combines(definition, operands):
        kinds = [OF_PYTHON[x.dtype.python_type if isinstance(x, Value) else type(x)] for x in operands]
        kind = operand_type(definition, [], kinds).python_type
        return numbers.combined(definition, kind, operands, partial(_on_device, context, definition, *operands))
    for unsigned in {x.dtype for x in operands if isinstance(x, Value) and x not in numbers.of} & _UNSIGNED:
        operands = tuple(_as_unsigned(context, operand, unsigned) for operand in operands)
    integers = [x for x in operands if isinstance(x, Value) and x.dtype.is_integer]
    if definition not in ops.COMPARISONS and any(x.dtype.bits < 64 and x not in numbers.of for x in integers):
        numbers.widening.update(numbers.of[x] for x in integers if x.dtype.bits == 64 and x in numbers.of)
    return _on_device(context, definition, *operands)


def _as_unsigned(context: Context, value: Any, dtype: DType) -> Any:
    """A Python integer takes the type that it meets, if that holds it."""
    number = context.numbers.of.get(value) if isinstance(value, Value) and value.dtype.is_integer else None
    return cast(context, context.numbers.as_type(number, dtype), dtype) if number and number.fits(dtype) else value


def _on_device(context: Context, definition: OpDef, *operands: Any) -> Value:
    if definition in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT) and isinstance(operands[0], Value):
        value, distance = operands
        if value.dtype.is_integer and isinstance(distance, Value) and distance.dtype.is_integer:
            operands = value, _shift_distance(context, distance, value.dtype)
    if definition.name in ("real", "imag", "conj") and not (dtype := scalar_type(context, operands)).is_complex:
        return cast(context, 0 if definition.name == "imag" else operands[0], dtype)
    dtype = _inexact(context, operand_type(definition, *_types(context, operands, definition.name)), operands)
    if definition in ops.COMPARISONS and dtype.is_integer and dtype.bits < 32:
        # So that `byte < 256` has NumPy's answer, though no byte holds 256.
        dtype = dtypes.int32
    return context.builder(definition, *[cast(context, operand, dtype) for operand in operands])


def _shift_distance(context: Context, distance: Value, dtype: DType) -> Value:
    narrowed = cast(context, distance, dtype)
    if distance.dtype.bits <= dtype.bits:
        return narrowed
    # Wrapping could turn a long shift into a short one. A distance of all ones shifts every bit out.
    is_short = apply(context, ops.EQUAL, apply(context, ops.AND, distance, dtype.bits - 1), distance)
    return select(context, is_short, narrowed, -1 if dtype.category == "int" else dtype.greatest)


def truth(context: Context, value: Any) -> bool | Value:
    return cast(context, value, dtypes.bool) if isinstance(value, Value) else _python_truth(context, value)


def _python_truth(context: Context, value: Any) -> bool:
    if isinstance(value, KernelObject) and not callable(value):
        raise context.error(f"{describe(value)} is neither true nor false")
    return bool(value) if isinstance(value, int | tuple | KernelList) else context.outside.call(bool, value)


def negate(context: Context, condition: bool | Value) -> bool | Value:
    return context.builder(ops.INVERT, condition) if isinstance(condition, Value) else not condition


def select(context: Context, condition: Any, a: Any, b: Any) -> Value:
    dtype = scalar_type(context, [a, b], "select")
    holds = cast(context, condition, dtypes.bool)
    return context.builder(ops.SELECT, holds, cast(context, a, dtype), cast(context, b, dtype))
