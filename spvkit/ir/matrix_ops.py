"""Cooperative matrices: a float32 accumulator that the lanes of a subgroup hold between them.

The front end builds these only for a target that has their shape, and plain loops for any other and for the checker.
Every lane of the subgroup runs each op, with the same operands. Addresses and strides count elements of the memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import Effect, OpDef, require
from spvkit.ir.types import MemoryType, Type, memory_type


def _holds(type: Type, space: str, element: dtypes.DType) -> bool:
    return isinstance(type, MemoryType) and type.space == space and type.element is element


def _zeros_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(min(attributes.values()) > 0, "needs a positive shape")
    return (memory_type("local", dtypes.float32, attributes["rows"] * attributes["columns"]),)


def _rule(types: Sequence[Type], element: dtypes.DType) -> Sequence[Type]:
    require(_holds(types[0], "local", dtypes.float32), "needs an accumulator")
    require(all(_holds(type, "shared", element) for type in types[1::2]), f"needs shared {element} memory")
    require(all(type is dtypes.int32 for type in types[2::2]), "needs int32 addresses")
    return ()


MATRIX_ZEROS = OpDef("matrix_zeros", (), _zeros_rule, {"rows": int, "columns": int}, effect=Effect.READ)
"""A new accumulator. Only the ops below can use it."""
MATRIX_MULTIPLY_ADD = OpDef(
    "matrix_multiply_add",
    ("accumulator", "a", "a_address", "b", "b_address"),
    lambda types, attributes, regions: _rule(types, dtypes.uint32),
    {"depth": int, "a_stride": int, "b_stride": int},
    effect=Effect.WRITE,
)
"""Adds the product of two row-major float16 matrices, which are packed two elements to a word."""
MATRIX_STORE = OpDef(
    "matrix_store",
    ("accumulator", "memory", "address"),
    lambda types, attributes, regions: _rule(types, dtypes.float32),
    {"stride": int},
    effect=Effect.WRITE,
)
