"""Ops on integers whose result is a float with fewer digits, such as `t - 1.7e9` in float32.

Rounding the operands first could cancel all that was left, so the op is done in a wider type and rounded once. Integers
that are known to be small need no float64.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import compute, is_scalar, value_of
from spvkit.base.dtypes import OF_PYTHON, DType, as_dtype, float32, float64
from spvkit.base.promotion import promote
from spvkit.compiler.tensor.narrowing import Intervals
from spvkit.ir import scalar_ops as ops
from spvkit.ir.opdef import OpDef

_EXACT_IN_FLOAT32 = 2**24
_ILL_CONDITIONED = ("add", "subtract", "remainder", "floor_divide", "pow", "sin", "cos", "tan")


def integer_type(x: Any) -> DType | None:
    """That of an array of integers which does not take the type of what it meets."""
    dtype = as_dtype(x.dtype) if isinstance(x, Array | np.ndarray | np.integer) else None
    return dtype if dtype and dtype.is_integer and not tracing.is_weak_operand(x) else None


def map_mixed(definition: OpDef, operands: Sequence[Any], dtype: DType) -> Array:
    """`dtype` is that of the result."""
    working = dtype.accumulator
    if definition.name in _ILL_CONDITIONED and not all(map(_is_float32, operands)):
        if definition in (ops.ADD, ops.SUBTRACT) and dtype is float32 and _can_split(operands):
            return _sum_in_two_steps(definition, operands)
        working = promote(working, float64)
    elif definition is ops.DIVIDE and not any(own.part.is_float for own in tracing.operand_types(operands)[0]):
        # A whole quotient must come out whole, for its floor.
        working = working if all(map(_is_float32, filter(integer_type, operands))) else promote(working, float64)
    result = tracing.map_elements(definition, operands, [working] * len(operands), working)
    return tracing.wrap(tracing.tensor(result, dtype))


def _is_float32(x: Any) -> bool:
    """Whether float32, or complex64, is known to hold it."""
    if isinstance(value_of(x), np.integer) and tracing.current().conditions is not None:
        return bool(-_EXACT_IN_FLOAT32 <= x <= _EXACT_IN_FLOAT32)
    if integer_type(x):
        low, high = tracing.current().once(Intervals, Intervals).of(tracing.tensor(x))
        return bool(max(-low, high) <= _EXACT_IN_FLOAT32)
    if type(number := tracing.as_python_number(x)) in OF_PYTHON:
        return all(abs(part) < 2.0**127 and float(np.float32(part)) == part for part in (number.real, number.imag))
    return not tracing.is_weak_operand(x)


def _can_split(operands: Sequence[Any]) -> bool:
    return all(_is_float32(x) or (is_scalar(x) and isinstance(value_of(x), float)) for x in operands)


def _sum_in_two_steps(definition: OpDef, operands: Sequence[Any]) -> Array:
    """Of small integers and a Python float. The nearest whole number cancels exactly, and the rest cannot."""
    first, second = operands
    is_first = tracing.is_weak_operand(first)
    number = tracing.as_python_number(first if is_first else second)
    bounded = compute("builtins.max", compute("builtins.min", number, 2.0**24), -(2.0**24))
    whole = (bounded + 0.5) // 1
    part = tracing.map_elements(definition, (whole, second) if is_first else (first, whole), [float32] * 2, float32)
    return tracing.map_elements(ops.ADD if is_first else definition, (part, number - whole), [float32] * 2, float32)
