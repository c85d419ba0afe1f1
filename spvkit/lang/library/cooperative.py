"""A tile of a matrix product that a workgroup computes together.

Operands pass through shared memory, rounded on the way. The accumulators stay in registers: in the device's cooperative
matrices where it has them, and otherwise a few with each invocation.
"""

from __future__ import annotations

from math import prod
from typing import Any

from spvkit.base.dtypes import DType, bfloat16, float16, float32, int8, int32, uint8, uint32
from spvkit.ir.core import Value
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import allocate, barrier, local_index, scratch, static_range, subgroup_id
from spvkit.lang.library import matrices
from spvkit.lang.library.workgroups import workgroup_reduce
from spvkit.lang.objects import Context, Intrinsic, KernelObject, describe
from spvkit.lang.scalars import as_index, compile_time_integer

PRECISIONS = {dtype.name: dtype for dtype in (float16, bfloat16, float32, int8, uint8)}


@Intrinsic
def _invocations(context: Context) -> int:
    return prod(context.workgroup_size)


@Func
def _holds(array: Any, row: Any, column: Any) -> Any:
    return (row >= 0) & (row < array.shape[0]) & (column >= 0) & (column < array.shape[1])


@Func
def _stage(tile: Any, array: Any, corner: Any, shape: Any, precision: DType, per_word: int) -> None:
    """Copies the part of the array with this corner and shape. What lies outside either is zero."""

    def element(row: Any, column: Any) -> Any:
        i, j = corner[0] + row, corner[1] + column
        return precision(array[i, j]) if (row < shape[0]) & (column < shape[1]) & _holds(array, i, j) else precision(0)

    for position in range(local_index(), tile.size, _invocations()):
        row, column = divmod(position, tile.shape[1])
        values = [element(row, column * per_word + part) for part in range(per_word)]
        tile[row, column] = matrices.packed(values, precision)[0] if per_word > 1 else tile.dtype(values[0])


@Func
def _write(array: Any, corner: Any, shape: Any, element: Any) -> None:
    for at in static_range(-(-prod(shape) // _invocations())):
        row, column = divmod(at * _invocations() + local_index(), shape[1])
        if (row < shape[0]) & _holds(array, corner[0] + row, corner[1] + column):
            total = element(at, row, column)
            array[corner[0] + row, corner[1] + column] = array.dtype(total if total.dtype.is_float else int32(total))


@Func
def _clear(accumulators: Any) -> None:
    for at in static_range(len(accumulators)):
        accumulators[at] = 0


@Func
def _multiply_plainly(accumulators: Any, a: Any, b: Any) -> None:
    totals = list(accumulators)
    places = [divmod(at * _invocations() + local_index(), b.shape[1]) for at in static_range(len(accumulators))]
    barrier()
    for k in range(a.shape[1]):
        # Where the workgroup spans whole rows, all of an invocation's accumulators are in one column.
        first = b[k, places[0][1]]
        for at, (row, column) in enumerate(places):
            factor = b[k, column] if _invocations() % b.shape[1] else first
            totals[at] += a[min(row, a.shape[0] - 1), k] * factor
    barrier()
    for at, total in enumerate(totals):
        accumulators[at] = total


@Func
def _store_plainly(accumulators: Any, array: Any, corner: Any, shape: Any) -> None:
    _write(array, corner, shape, lambda at, row, column: accumulators[at])


@Func
def _for_own_blocks(accumulators: Any, padded: Any, block: Any, subgroups: int, action: Any) -> None:
    """The subgroups take the blocks of the tile round-robin."""
    for at in static_range(len(accumulators)):
        down, across = divmod(at * subgroups + subgroup_id(), padded[1] // block[1])
        if down < padded[0] // block[0]:
            action(accumulators[at], down * block[0], across * block[1])


@Func
def _multiply_natively(
    accumulators: Any, padded: Any, block: Any, subgroups: int, a: Any, b: Any, precision: DType
) -> None:
    def multiply(total: Any, row: Any, column: Any) -> None:
        for k in range(0, b.shape[0], block[2]):
            matrices.multiply_add(
                total,
                matrices.load_factor("a", a, (row, k), precision, block),
                matrices.load_factor("b", b, (k, column), precision, block),
            )

    barrier()
    _for_own_blocks(accumulators, padded, block, subgroups, multiply)
    barrier()


@Func
def _store_natively(
    accumulators: Any, padded: Any, block: Any, subgroups: int, tile: Any, array: Any, corner: Any, shape: Any
) -> None:
    _for_own_blocks(
        accumulators, padded, block, subgroups, lambda total, i, j: matrices.store_accumulator(total, tile, (i, j))
    )
    barrier()
    _write(array, corner, shape, lambda at, row, column: tile[row, column])
    barrier()


@Func
def _require_everyone() -> None:
    present = workgroup_reduce(1)
    assert present == _invocations(), f"a cooperative matrix needs the whole workgroup, but only {present} reach it"


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class CooperativeMatrix(KernelObject):
    description = "a cooperative matrix"

    def __init__(self, context: Context, shape: tuple[int, int], precision: DType) -> None:
        self._shape, self._precision = shape, precision
        self._block = block = _native_block(context, precision)
        invocations = prod(context.workgroup_size)
        self._state: list[Any]
        if block and context.target and context.target.subgroup_size:
            subgroups = invocations // context.target.subgroup_size
            padded = _round_up(shape[0], block[0]), _round_up(shape[1], block[1])
            each = -(-prod(padded) // (block[0] * block[1] * subgroups))
            accumulators = tuple(matrices.zero_accumulator.call(context, [precision, block], {}) for _ in range(each))
            self._state = [accumulators, padded, block, subgroups]
        else:
            self._state = [allocate(context, "local", -(-prod(shape) // invocations), precision.accumulator)]
            _clear.call(context, self._state, {})

    def attribute(self, context: Context, name: str) -> Any:
        if name in ("add_product", "store"):
            if context.diverges:
                _require_everyone.call(context, [], {})
            return Intrinsic(getattr(self, name))
        return self._shape if name == "shape" else super().attribute(context, name)

    def add_product(self, context: Context, a: Any, a_corner: Any, b: Any, b_corner: Any, depth: Any) -> None:
        if compile_time_integer(context, depth, "the depth") < 1:
            raise context.error(f"the depth must be at least 1, not {depth}")
        (rows, columns), block, precision = self._shape, self._block, self._precision
        per_word = 32 // precision.bits if block else 1
        if block:
            (height, width), inner = self._state[1], _round_up(depth, block[2])
            shapes, held = [(height, inner // per_word), (inner, width // per_word)], uint32
        else:
            shapes, held = [(rows, depth), (depth, columns)], precision.accumulator
        tiles = [scratch(context, shape, held, number) for number, shape in enumerate(shapes)]
        for tile, place, shape in zip(
            tiles, ((a, a_corner), (b, b_corner)), ((rows, depth), (depth, columns)), strict=True
        ):
            array, corner = _part(context, *place)
            if not _is_factor(array.memory.dtype, precision):
                wanted = "floats" if precision.is_float else f"integers that {precision} holds"
                raise context.error(f"factors of precision {precision} must be {wanted}, not {array.memory.dtype}")
            _stage.call(context, [tile, array, corner, shape, precision, per_word], {})
        if block:
            _multiply_natively.call(context, [*self._state, *tiles, precision], {})
        else:
            _multiply_plainly.call(context, self._state + tiles, {})

    def store(self, context: Context, array: Any, corner: Any) -> None:
        array, corner = _part(context, array, corner)
        if self._precision.is_float and not array.memory.dtype.is_float:
            raise context.error(f"a float32 accumulator needs an array of floats, not of {array.memory.dtype}")
        if self._block:
            tile = scratch(context, self._state[1], self._precision.accumulator)
            _store_natively.call(context, [*self._state, tile, array, corner, self._shape], {})
        else:
            _store_plainly.call(context, [*self._state, array, corner, self._shape], {})


def _is_factor(dtype: DType, precision: DType) -> bool:
    """Floats are rounded to the precision, but integers are never wrapped."""
    if precision.is_float:
        return dtype.is_float
    return dtype.is_integer and precision.least <= dtype.least and dtype.greatest <= precision.greatest


def _native_block(context: Context, precision: DType) -> matrices.Block | None:
    """Vulkan needs whole subgroups along the workgroup's first axis."""
    target = context.target
    if target and target.has_whole_subgroups(context.workgroup_size[0]):
        return target.matrix_block(precision.name)
    return None


def _part(context: Context, array: Any, corner: Any) -> tuple[DeviceArray, tuple[Value, ...]]:
    element = array.element_type if isinstance(array, DeviceArray) and array.rank == 2 else None
    if not isinstance(element, DType) or not (element.is_float or element.is_integer):
        raise context.error(
            f"a cooperative matrix needs an array of real numbers of rank 2, which {describe(array)} is not"
        )
    if not isinstance(corner, tuple) or len(corner) != 2:
        raise context.error(f"a corner is a tuple of a row and a column, not {describe(corner)}")
    return array, tuple(as_index(context, index) for index in corner)


@Intrinsic
def cooperative_matrix(context: Context, shape: Any, *, precision: Any) -> CooperativeMatrix:
    """A tile of 32-bit zeros that the workgroup holds together. `precision` is the type of the factors added to it."""
    if not isinstance(shape, tuple) or len(shape) != 2 or not all(type(n) is int and n > 0 for n in shape):
        raise context.error("the shape must be a tuple of two positive integers known at compile time")
    if str(precision) not in PRECISIONS:
        raise context.error(f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
    return CooperativeMatrix(context, shape, PRECISIONS[str(precision)])
