"""NumPy's rules for applying a scalar op to operands of mixed types, shared by kernels and tensor code."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import DTypeError
from spvkit.base.promotion import common_type
from spvkit.ir import scalar_ops as ops
from spvkit.ir.opdef import OpDef

_ON_BOOLS = {ops.ADD: ops.OR, ops.MAXIMUM: ops.OR, ops.MULTIPLY: ops.AND, ops.MINIMUM: ops.AND}


def on_bools(definition: OpDef) -> OpDef:
    """The logical op that NumPy means by this one on booleans, or the op itself."""
    return _ON_BOOLS.get(definition, definition)


def operand_type(definition: OpDef, typed: list[DType], weak: list[DType], widens_signs: bool = False) -> DType:
    """The type to which all operands are cast. `weak` has the default types of the Python numbers among them."""
    kinds = ops.KINDS[definition]
    only_inexact = kinds in (ops.FLOATS, ops.INEXACT)
    dtype = common_type(typed, [*weak, dtypes.float32] if only_inexact else weak, widens_signs)
    if dtype.is_bool and "bool" not in kinds:
        return dtypes.int32
    if dtype.category not in kinds:
        raise DTypeError(f"{definition.name} does not take {dtype}")
    return dtype
