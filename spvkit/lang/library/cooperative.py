"""A tile of a matrix product that a workgroup computes together.

Operands pass through shared memory, rounded on the way. The sums stay in registers: in the device's cooperative
matrices where it has them, and otherwise a few with each invocation.
"""

from __future__ import annotations

from math import prod
from typing import Any

from spvkit.base.dtypes import float32, uint32
from spvkit.ir import matrix_ops
from spvkit.ir.core import Value
from spvkit.lang.allocation import allocate, scratch
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import barrier, local_index, static_range, subgroup_id
from spvkit.lang.library.halves import half_bits, rounded_to_half
from spvkit.lang.objects import Context, Intrinsic, KernelObject, describe
from spvkit.lang.scalars import as_index, compile_time_integer

PRECISIONS = ("float16", "float32")


@Intrinsic
def _invocations(context: Context) -> int:
    return prod(context.workgroup_size)


@Func
def _holds(array: Any, row: Any, column: Any) -> Any:
    return (row >= 0) & (row < array.shape[0]) & (column >= 0) & (column < array.shape[1])


@Func
def _stage(tile: Any, array: Any, corner: Any, shape: Any, form: Any) -> None:
    """Copies the part of the array with this corner and shape. What lies outside either is zero."""

    def element(row: Any, column: Any) -> Any:
        i, j = corner[0] + row, corner[1] + column
        return array[i, j] if (row < shape[0]) & (column < shape[1]) & _holds(array, i, j) else 0.0

    for position in range(local_index(), tile.size, _invocations()):
        row, column = divmod(position, tile.shape[1])
        if form == "packed":
            tile[row, column] = half_bits(element(row, 2 * column)) | half_bits(element(row, 2 * column + 1)) << 16
        else:
            tile[row, column] = rounded_to_half(element(row, column)) if form == "float16" else element(row, column)


@Func
def _write(array: Any, corner: Any, shape: Any, element: Any) -> None:
    for turn in static_range(-(-prod(shape) // _invocations())):
        row, column = divmod(turn * _invocations() + local_index(), shape[1])
        if (row < shape[0]) & _holds(array, corner[0] + row, corner[1] + column):
            array[corner[0] + row, corner[1] + column] = element(turn, row, column)


@Func
def _clear(sums: Any) -> None:
    for turn in static_range(len(sums)):
        sums[turn] = 0.0


@Func
def _multiply_plainly(sums: Any, a: Any, b: Any) -> None:
    totals = list(sums)
    places = [divmod(turn * _invocations() + local_index(), b.shape[1]) for turn in static_range(len(sums))]
    barrier()
    for k in range(a.shape[1]):
        # Where the workgroup spans whole rows, all of an invocation's sums are in one column.
        first = b[k, places[0][1]]
        for turn, (row, column) in enumerate(places):
            factor = b[k, column] if _invocations() % b.shape[1] else first
            totals[turn] += a[min(row, a.shape[0] - 1), k] * factor
    barrier()
    for turn, total in enumerate(totals):
        sums[turn] = total


@Func
def _store_plainly(sums: Any, array: Any, corner: Any, shape: Any) -> None:
    _write(array, corner, shape, lambda turn, row, column: sums[turn])


@Func
def _for_own_blocks(sums: Any, padded: Any, block: Any, subgroups: int, action: Any) -> None:
    """The subgroups take the blocks of the tile in turn."""
    for turn in static_range(len(sums)):
        down, across = divmod(turn * subgroups + subgroup_id(), padded[1] // block[1])
        if down < padded[0] // block[0]:
            action(sums[turn], down * block[0], across * block[1])


@Intrinsic
def _multiply_add(context: Context, total: Value, a: DeviceArray, b: DeviceArray, depth: int, *addresses: Any) -> None:
    operands = total, a.memory, as_index(context, addresses[0]), b.memory, as_index(context, addresses[1])
    context.builder.do(matrix_ops.MATRIX_MULTIPLY_ADD, *operands, depth=depth, a_stride=a.shape[1], b_stride=b.shape[1])


@Intrinsic
def _store_block(context: Context, total: Value, tile: DeviceArray, address: Value) -> None:
    context.builder.do(matrix_ops.MATRIX_STORE, total, tile.memory, address, stride=tile.shape[1])


@Func
def _multiply_natively(sums: Any, padded: Any, block: Any, subgroups: int, a: Any, b: Any) -> None:
    def multiply(total: Any, row: Any, column: Any) -> None:
        for k in range(0, b.shape[0], block[2]):
            _multiply_add(total, a, b, block[2], row * a.shape[1] + k // 2, k * b.shape[1] + column // 2)

    barrier()
    _for_own_blocks(sums, padded, block, subgroups, multiply)
    barrier()


@Func
def _store_natively(
    sums: Any, padded: Any, block: Any, subgroups: int, tile: Any, array: Any, corner: Any, shape: Any
) -> None:
    _for_own_blocks(sums, padded, block, subgroups, lambda total, i, j: _store_block(total, tile, i * padded[1] + j))
    barrier()
    _write(array, corner, shape, lambda turn, row, column: tile[row, column])
    barrier()


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class CooperativeMatrix(KernelObject):
    description = "a cooperative matrix"

    def __init__(self, context: Context, shape: tuple[int, int], precision: str) -> None:
        self._shape, self._precision = shape, precision
        self._block = block = _native_block(context) if precision == "float16" else None
        invocations = prod(context.workgroup_size)
        self._state: list[Any]
        if block and context.target and context.target.subgroup_size:
            subgroups = invocations // context.target.subgroup_size
            padded = _round_up(shape[0], block[0]), _round_up(shape[1], block[1])
            each = -(-prod(padded) // (block[0] * block[1] * subgroups))
            sums = tuple(context.builder(matrix_ops.MATRIX_ZEROS, rows=block[0], columns=block[1]) for _ in range(each))
            self._state = [sums, padded, block, subgroups]
        else:
            self._state = [allocate(context, "local", -(-prod(shape) // invocations), float32)]
            _clear.call(context, self._state, {})

    def attribute(self, context: Context, name: str) -> Any:
        if name in ("add_product", "store"):
            return Intrinsic(getattr(self, name))
        return self._shape if name == "shape" else super().attribute(context, name)

    def add_product(self, context: Context, a: Any, a_corner: Any, b: Any, b_corner: Any, depth: Any) -> None:
        if compile_time_integer(context, depth, "the depth") < 1:
            raise context.error(f"the depth must be at least 1, not {depth}")
        (rows, columns), block = self._shape, self._block
        if block:
            (height, width), inner = self._state[1], _round_up(depth, block[2])
            tiles = [scratch(context, (height, inner // 2), uint32), scratch(context, (inner, width // 2), uint32, 1)]
        else:
            tiles = [scratch(context, (rows, depth), float32), scratch(context, (depth, columns), float32, 1)]
        form = "packed" if block else self._precision
        _stage.call(context, [tiles[0], *_part(context, a, a_corner), (rows, depth), form], {})
        _stage.call(context, [tiles[1], *_part(context, b, b_corner), (depth, columns), form], {})
        (_multiply_natively if block else _multiply_plainly).call(context, self._state + tiles, {})

    def store(self, context: Context, array: Any, corner: Any) -> None:
        destination = [*_part(context, array, corner), self._shape]
        if self._block:
            _store_natively.call(context, [*self._state, scratch(context, self._state[1], float32), *destination], {})
        else:
            _store_plainly.call(context, self._state + destination, {})


def _native_block(context: Context) -> tuple[int, int, int] | None:
    """Vulkan needs whole subgroups along the workgroup's first axis."""
    target = context.target
    if target and target.subgroup_size and context.workgroup_size[0] % target.subgroup_size == 0:
        return target.cooperative_matrix
    return None


def _part(context: Context, array: Any, corner: Any) -> tuple[DeviceArray, tuple[Value, ...]]:
    if not isinstance(array, DeviceArray) or array.rank != 2 or array.element_type is not float32:
        raise context.error(f"a cooperative matrix needs a float32 array of rank 2, which {describe(array)} is not")
    if not isinstance(corner, tuple) or len(corner) != 2:
        raise context.error(f"a corner is a tuple of a row and a column, not {describe(corner)}")
    return array, tuple(as_index(context, index) for index in corner)


@Intrinsic
def cooperative_matrix(context: Context, shape: Any, *, precision: Any) -> CooperativeMatrix:
    """A float32 tile of zeros that the workgroup holds together. `precision` is that of the factors added to it."""
    if not isinstance(shape, tuple) or len(shape) != 2 or not all(type(n) is int and n > 0 for n in shape):
        raise context.error("the shape must be a tuple of two positive integers known at compile time")
    if str(precision) not in PRECISIONS:
        raise context.error(f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
    return CooperativeMatrix(context, shape, str(precision))
