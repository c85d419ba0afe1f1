"""An op's NumPy meaning on any element type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spvkit.base.dtypes import DType
from spvkit.ir import scalar_ops
from spvkit.ir.conversion_ops import cast_array
from spvkit.ir.opdef import OpDef

_ON_BITS = (scalar_ops.BIT_COUNT, scalar_ops.BIT_REVERSE, scalar_ops.MAKE_COMPLEX, scalar_ops.NEXTAFTER)


def meaning(definition: OpDef, operand: DType, result: DType) -> Callable[..., Any]:
    """Arithmetic on a type that NumPy lacks is done in the type's accumulator, then rounded or wrapped."""
    function = definition.numpy
    assert function, f"{definition.name} has no NumPy meaning"
    if operand.in_numpy or definition not in scalar_ops.KINDS or definition in _ON_BITS:
        return function
    return lambda *arrays: cast_array(function(*(cast_array(a, operand.accumulator) for a in arrays)), result)
