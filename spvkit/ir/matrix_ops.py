"""Cooperative matrices, which the lanes of a subgroup hold between them.

The front end builds these only for a target that has their shape, and plain loops for any other and for the checker.
Every lane of the subgroup runs each op, with the same operands. Addresses and strides count elements of the memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import Effect, IllFormed, OpDef, require
from spvkit.ir.types import MatrixType, MemoryType, PointerType, Type, matrix_type, pointer_type


def _matrix(use: str, attributes: Attributes) -> MatrixType:
    require(min(attributes["rows"], attributes["columns"]) > 0, "needs a positive shape")
    return matrix_type(attributes["dtype"], attributes["rows"], attributes["columns"], use)


def _accumulator(type: Type) -> MatrixType:
    matrix = type.pointee if isinstance(type, PointerType) else None
    if not (isinstance(matrix, MatrixType) and matrix.use == "accumulator"):
        raise IllFormed("needs a pointer to an accumulator matrix")
    return matrix


def _place(memory: Type, address: Type, element: DType) -> None:
    is_shared = isinstance(memory, MemoryType) and memory.space == "shared"
    require(is_shared and memory.element is element, f"needs shared {element} memory")
    require(address is dtypes.int32, "needs an int32 address")


def _zeros_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return (pointer_type("local", _matrix("accumulator", attributes)),)


def _load_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    _place(types[0], types[1], dtypes.uint32)
    require(attributes["use"] in ("a", "b"), "loads the factor a or b")
    return (_matrix(attributes["use"], attributes),)


def _multiply_add_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    accumulator, a, b = _accumulator(types[0]), types[1], types[2]
    depth = a.columns if isinstance(a, MatrixType) else 0
    left = matrix_type(a.element, accumulator.rows, depth, "a")
    right = matrix_type(a.element, depth, accumulator.columns, "b")
    fits = (a, b) == (left, right) and a.element.accumulator is accumulator.element
    require(fits, f"cannot add {a} times {b} to {accumulator}")
    return ()


def _store_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    _place(types[0], types[1], _accumulator(types[2]).element)
    return ()


_SHAPE = {"dtype": DType, "rows": int, "columns": int}

MATRIX_ZEROS = OpDef("matrix_zeros", (), _zeros_rule, _SHAPE, effect=Effect.READ)
"""A new accumulator."""
MATRIX_LOAD = OpDef(
    "matrix_load",
    ("memory", "address"),
    _load_rule,
    {**_SHAPE, "use": str, "stride": int, "by_columns": bool},
    effect=Effect.READ,
)
"""A factor whose rows, or columns, are packed into words, from the low bits up."""
MATRIX_MULTIPLY_ADD = OpDef("matrix_multiply_add", ("accumulator", "a", "b"), _multiply_add_rule, effect=Effect.WRITE)
MATRIX_STORE = OpDef(
    "matrix_store", ("memory", "address", "accumulator"), _store_rule, {"stride": int}, effect=Effect.WRITE
)

MATRIX_OPS = (MATRIX_ZEROS, MATRIX_LOAD, MATRIX_MULTIPLY_ADD, MATRIX_STORE)
