"""A subgroup's own matrix instructions, for the library and for schedules. `Target.matrix_block` says where they exist.

Factors lie in shared arrays of words, with each row, or each column, packed along the array's last axis.
"""

from __future__ import annotations

from typing import Any

from spvkit.base.dtypes import DType, int32
from spvkit.ir import matrix_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value, constant
from spvkit.lang import native
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.helpers import Func
from spvkit.lang.objects import Context, Intrinsic
from spvkit.lang.scalars import as_index

Block = tuple[int, int, int]
"""The rows, columns and depth of one product."""


@Func
def packed(values: Any, dtype: DType) -> Any:
    """The words that hold them, as `dtype`."""
    count = 32 // dtype.bits
    bits = [native.word(dtype(value)) << at % count * dtype.bits for at, value in enumerate(values)]
    return [sum(bits[at + 1 : at + count], bits[at]) for at in range(0, len(bits), count)]


def _address(context: Context, array: DeviceArray, line: Any, along: Value) -> Value:
    start = context.builder(ops.MULTIPLY, as_index(context, line), constant(array.shape[1], int32))
    return context.builder(ops.ADD, start, along)


@Intrinsic
def zero_accumulator(context: Context, factors: DType, block: Block) -> Value:
    return context.builder(matrix_ops.MATRIX_ZEROS, dtype=factors.accumulator, rows=block[0], columns=block[1])


@Intrinsic
def load_factor(
    context: Context, use: str, words: DeviceArray, corner: Any, dtype: DType, block: Block, by_columns: bool = False
) -> Value:
    """The block of factor "a" or "b" whose first element is at this row and column."""
    line, along = corner[::-1] if by_columns else corner
    word = context.builder(ops.FLOOR_DIVIDE, as_index(context, along), constant(32 // dtype.bits, int32))
    shape = {"rows": block[0], "columns": block[2]} if use == "a" else {"rows": block[2], "columns": block[1]}
    layout = {"use": use, "stride": words.shape[1], "by_columns": by_columns}
    address = _address(context, words, line, word)
    return context.builder(matrix_ops.MATRIX_LOAD, words.memory, address, dtype=dtype, **shape, **layout)


@Intrinsic
def multiply_add(context: Context, accumulator: Value, a: Value, b: Value) -> None:
    context.builder.do(matrix_ops.MATRIX_MULTIPLY_ADD, accumulator, a, b)


@Intrinsic
def store_accumulator(context: Context, accumulator: Value, tile: DeviceArray, corner: Any) -> None:
    address = _address(context, tile, corner[0], as_index(context, corner[1]))
    context.builder.do(matrix_ops.MATRIX_STORE, tile.memory, address, accumulator, stride=tile.shape[1])
