"""An op's NumPy meaning on any element type."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from spvkit.base.dtypes import DType
from spvkit.ir import scalar_ops
from spvkit.ir.conversion_ops import cast_array
from spvkit.ir.opdef import OpDef

_ON_BITS = (scalar_ops.BIT_COUNT, scalar_ops.BIT_REVERSE, scalar_ops.MAKE_COMPLEX, scalar_ops.NEXTAFTER)

_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "minimum": min,
    "maximum": max,
    "abs": abs,
    "bitwise_invert": operator.invert,
    "bitwise_right_shift": operator.rshift,
    "bitwise_left_shift": lambda a, b: a << b if b <= 64 else None,
    "pow": lambda a, b: a**b if 0 <= b <= 64 else None,
}


@cache
def on_python_numbers(definition: OpDef) -> Callable[..., Any]:
    """The op on Python numbers of one type. As on a device, 1 / 0 is infinite and the root of -1 is NaN."""
    name, numpys = definition.name, definition.numpy
    assert numpys
    is_as_in_math = definition in scalar_ops.FLOAT_FUNCTIONS or definition is scalar_ops.POW
    on_floats = getattr(math, name, None) if is_as_in_math else operator.truediv if name == "divide" else None
    quick = {float: on_floats, int: _ON_INTEGERS.get(name)}

    def function(*numbers: Any) -> Any:
        try:
            if (python := quick.get(type(numbers[0]))) and (result := python(*numbers)) is not None:
                return result
        except (ArithmeticError, ValueError):
            pass
        with np.errstate(all="ignore"):
            return np.asarray(numpys(*(np.array(number, type(number)) for number in numbers))).item()

    return _EXACT.get(name, function)


def meaning(definition: OpDef, operand: DType, result: DType) -> Callable[..., Any]:
    """Arithmetic on a type that NumPy lacks is done in the type's accumulator, then rounded or wrapped."""
    function = definition.numpy
    assert function, f"{definition.name} has no NumPy meaning"
    if operand.in_numpy or definition not in scalar_ops.KINDS or definition in _ON_BITS:
        return function
    return lambda *arrays: cast_array(function(*(cast_array(a, operand.accumulator) for a in arrays)), result)
