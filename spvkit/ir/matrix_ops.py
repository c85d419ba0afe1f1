"""Cooperative matrices, which the lanes of a subgroup hold between them.

Tiles are lowered to these only for a target that has their shape. Every lane of the subgroup runs each op, with the
same operands. In shared memory a matrix's rows, or its columns, are packed into words from the low bits up. Addresses
and strides count words.
"""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import Effect, IllFormed, OpDef, require
from spvkit.ir.scalar_ops import ADD, MULTIPLY, SUBTRACT
from spvkit.ir.types import MATRIX_USES, MatrixType, MemoryType, Type, matrix_type

MATRIX_ARITHMETIC = (ADD, SUBTRACT, MULTIPLY)


def _matrix(dtype: DType, use: str, attributes: Attributes) -> MatrixType:
    require(min(attributes["rows"], attributes["columns"]) > 0, "needs a positive shape")
    require(use in MATRIX_USES, f"has no use {use}")
    return matrix_type(dtype, attributes["rows"], attributes["columns"], use)


def _accumulator(type: Type) -> MatrixType:
    if not (isinstance(type, MatrixType) and type.use == "accumulator"):
        raise IllFormed("needs an accumulator matrix")
    return type


def _place(memory: Type, address: Type) -> None:
    is_shared = isinstance(memory, MemoryType) and memory.space == "shared"
    require(is_shared and memory.element is dtypes.uint32, "needs shared uint32 memory")
    require(address is dtypes.int32, "needs an int32 address")


def _fill_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(isinstance(types[0], DType), "needs a scalar")
    return (_matrix(types[0].element, "accumulator", attributes),)


def _load_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    _place(types[0], types[1])
    return (_matrix(attributes["dtype"], attributes["use"], attributes),)


def _multiply_add_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    a, b, accumulator = types[0], types[1], _accumulator(types[2])
    depth = a.columns if isinstance(a, MatrixType) else 0
    left = matrix_type(a.element, accumulator.rows, depth, "a")
    right = matrix_type(a.element, depth, accumulator.columns, "b")
    fits = (a, b) == (left, right) and a.element.accumulator is accumulator.element
    require(fits, f"cannot add {a} times {b} to {accumulator}")
    return (accumulator,)


def _combine_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(attributes["combine"] in [op.name for op in MATRIX_ARITHMETIC], f"has no op {attributes['combine']}")
    require(types[0] is types[1], "needs matrices of one type")
    return (_accumulator(types[0]),)


def _store_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    _place(types[0], types[1])
    _accumulator(types[2])
    return ()


def _function_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(all(type is _accumulator(types[0]) for type in types), "needs matrices of one type")
    require([value.type for value in regions[0].yields] == [types[0].element], "needs a function that gives an element")
    return types[:1]


def _factor_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    matrix = _accumulator(types[0])
    return (matrix_type(attributes["to"], matrix.rows, matrix.columns, "a"),)


_SHAPE = {"rows": int, "columns": int}
_LINES = {"dtype": DType, "use": str, "stride": int, "by_columns": bool}

MATRIX_FILL = OpDef("matrix_fill", ("value",), _fill_rule, _SHAPE, effect=Effect.READ)
MATRIX_LOAD = OpDef("matrix_load", ("memory", "address"), _load_rule, _SHAPE | _LINES, effect=Effect.READ)
"""A stride of 0 repeats one line."""
MATRIX_MULTIPLY_ADD = OpDef("matrix_multiply_add", ("a", "b", "accumulator"), _multiply_add_rule, effect=Effect.READ)
MATRIX_COMBINE = OpDef("matrix_combine", ("a", "b"), _combine_rule, {"combine": str}, effect=Effect.READ)
"""Element by element."""
MATRIX_STORE = OpDef(
    "matrix_store", ("memory", "address", "accumulator"), _store_rule, {"stride": int}, effect=Effect.WRITE
)

# Those of NV_cooperative_matrix2

MATRIX_MAP = OpDef("matrix_map", ("first", "*others"), _function_rule, regions=("function",), effect=Effect.READ)
"""The function takes a row, a column and that element of each matrix. It may read memory, but not write it."""
MATRIX_REDUCE_ROWS = OpDef("matrix_reduce_rows", ("matrix",), _function_rule, regions=("combine",), effect=Effect.READ)
"""Every element becomes its row's total."""
MATRIX_AS_FACTOR = OpDef("matrix_as_factor", ("matrix",), _factor_rule, {"to": DType}, effect=Effect.READ)

MATRIX_CALLS = (MATRIX_MAP, MATRIX_REDUCE_ROWS)
MATRIX_OPS = (MATRIX_FILL, MATRIX_LOAD, MATRIX_MULTIPLY_ADD, MATRIX_COMBINE, MATRIX_STORE, MATRIX_AS_FACTOR)
