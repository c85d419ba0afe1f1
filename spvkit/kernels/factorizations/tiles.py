"""Stacks of matrices as padded tiles, and the kernels that every blocked factorization uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.factorizations.numbers import minus_product
from spvkit.kernels.float64.hardware import may_flush
from spvkit.kernels.notation import Constant, Function, Memory, Scalar
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.matmul import Product
from spvkit.lang import native
from spvkit.lang.helpers import Func
from spvkit.lang.objects import Context, Intrinsic


class Geometry(NamedTuple):
    """Where tiles lie in a flat buffer: by column of tiles, then by matrix, then by row. A panel is contiguous."""

    count: Scalar
    high: Scalar
    """The tiles in a column."""
    block: int


@sl.func
def tile(geometry: Geometry, m: Scalar, row: Scalar, column: Scalar) -> Scalar:
    """The position of its first element."""
    return ((column * geometry.count + m) * geometry.high + row) * geometry.block**2


@sl.func
def row_tile(geometry: Geometry, m: Scalar, column: Scalar) -> Scalar:
    """The same in a buffer of one row of tiles."""
    return (column * geometry.count + m) * geometry.block**2


def vector_of(dtype: DType) -> int:
    """Other types are long code, and have no wide accesses."""
    return WIDE if dtype.is_basic else 1


@sl.func
def load_vector(buffer: Memory, start: Scalar) -> Any:
    return [buffer[start + part] for part in range(vector_of(buffer.dtype))]


@sl.func
def store_vector(buffer: Memory, start: Scalar, values: Any) -> None:
    for part, value in enumerate(values):
        buffer[start + part] = value


def load_tiles(
    tiles: Memory, source: Any, first: Scalar, diagonal: Scalar, count: Scalar, high: Scalar, sizes: Constant
) -> None:
    """Outside the source, the diagonal is `diagonal` and the rest is zero."""
    (block,), m = sizes, sl.group_id(2)
    start = tile(Geometry(count, high, block), m, sl.group_id(0), first + sl.group_id(1))
    for at in range(sl.local_id(0), block**2, sl.workgroup_size(0)):
        i, j = sl.group_id(0) * block + at // block, sl.group_id(1) * block + at % block
        value = tiles.dtype(sl.select(i == j, diagonal, 0))
        if source is not None and (i < source.shape[1]) & (j < source.shape[2]):
            value = source[m, i, j]
        tiles[start + at] = value


def store_tiles(
    out: Memory, tiles: Memory, first: Scalar, form: Constant, count: Scalar, high: Scalar, sizes: Constant
) -> None:
    (block,), m = sizes, sl.group_id(2)
    for at in range(sl.local_id(0), block**2, sl.workgroup_size(0)):
        i, j = sl.group_id(0) * block + at // block, sl.group_id(1) * block + at % block
        row, column = (j, i) if form == "lower" else (i, j)
        if (i < out.shape[1]) & (j < out.shape[2]):
            value = tiles[
                tile(Geometry(count, high, block), m, 0, first + column // block) + row * block + column % block
            ]
            out[m, i, j] = value if form == "full" else sl.select(row <= column, value, out.dtype(0))


@Intrinsic
def _run_schedule(context: Context, function: Func, parameters: Any, product: Product) -> None:
    function.call(context, [], {"product": product, **dict(parameters)})


@sl.func
def multiply_tiles(
    matmul: Any, block: int, a: Function, b: Function, out: Memory, start: Scalar, subtracts: bool
) -> None:
    """Runs a matmul schedule for the tile of `out` at `start`. `a` and `b` take a row and a column."""

    def finish(batch: Scalar, row: Scalar, column: Scalar, total: Scalar) -> Scalar:
        return out[start + row * block + column] - total if subtracts else total

    def store(batch: Scalar, row: Scalar, column: Scalar, value: Scalar) -> None:
        out[start + row * block + column] = value

    hooks = (lambda batch, row, depth: a(row, depth)), (lambda batch, depth, column: b(depth, column)), finish, store
    _run_schedule(*matmul, Product(block, block, block, out.dtype, *hooks))


@sl.func
def multiply_doubles(product: Product) -> None:
    """A matmul schedule for a tile of `float64` on a software driver, with one workgroup.

    To guard each multiply-add against flushed subnormals costs many times the arithmetic, so it tests the factors once.
    """
    block, _, _, dtype, a, b, finish, store = product
    lane, lanes, tiny = sl.local_id(0), sl.workgroup_size(0), 0
    for row in range(block):
        for group in range(block // lanes):
            tiny |= int(may_flush(a(0, row, group * lanes + lane), b(0, row, group * lanes + lane), dtype(0)))

    def multiply(multiply_add: Function, height: int, unroll: int) -> None:
        for band in range(block // height):
            for group in range(block // lanes):
                rows, column = [band * height + i for i in range(height)], group * lanes + lane
                totals = [dtype(0)] * height
                for step in range(block // unroll):
                    for depth in [step * unroll + d for d in range(unroll)]:
                        y = b(0, depth, column)
                        totals = [multiply_add(a(0, i, depth), y, acc) for i, acc in zip(rows, totals, strict=True)]
                for i, total in zip(rows, totals, strict=True):
                    store(0, i, column, finish(0, i, column, total))

    if sl.workgroup_reduce(tiny) != 0:
        multiply(sl.fma, 1, 1)
    else:
        multiply(native.fma, 4, 8)


@sl.func
def reader(buffer: Memory, start: Scalar, block: int, is_adjoint: bool = False) -> Function:
    """Gives the elements of the tile at `start`."""
    if is_adjoint:
        return lambda row, column: sl.conj(buffer[start + column * block + row])
    return lambda row, column: buffer[start + row * block + column]


def subtract_products(
    a: Memory,
    left: Memory,
    top: Memory,
    panel: Scalar,
    first_row: Scalar,
    rows: Scalar,
    first_column: Scalar,
    matmul: Constant,
    count: Scalar,
    high: Scalar,
    sizes: Constant,
) -> None:
    (block,), (panels, down) = sizes, divmod(sl.group_id(2), rows)
    geometry, (across, m) = Geometry(count, high, block), divmod(panels, count)
    row, column = first_row + down, first_column + across
    factors = reader(left, tile(geometry, m, row, panel), block), reader(top, row_tile(geometry, m, column), block)
    multiply_tiles(matmul, block, *factors, a, tile(geometry, m, row, column), True)


@sl.func
def substitute(
    x: Memory, start: Scalar, block: int, triangle: Function, is_upper: Scalar, given: Function, finish: Function
) -> None:
    """Solves with a triangular tile for a vector of neighbouring columns of the tile of x that they `start` in.

    `given` has a row's vector. `finish` takes the row, what is left of that, and the diagonal's entry.
    """
    for step in range(block):
        row = sl.select(is_upper, block - 1 - step, step)
        rests = given(row)
        for solved in range(sl.select(is_upper, row + 1, 0), sl.select(is_upper, block, row)):
            factor, known = triangle(row, solved), load_vector(x, start + solved * block)
            rests = [minus_product(rest, factor, value) for rest, value in zip(rests, known, strict=True)]
        store_vector(x, start + row * block, finish(row, rests, triangle(row, row)))


def is_worth_blocking(operands: Sequence[Any], target: Target) -> bool:
    """Takes the matrices and any right-hand sides."""
    device, (count, rows, columns) = heuristics_for(target).factoring, operands[0].shape
    order, width = min(rows, columns), sum(x.shape[2] for x in operands)
    least_order = device.least_order_for_64_bits if operands[0].dtype.part.bits == 64 else device.least_order
    return bool(order >= least_order and count * rows * width * order >= device.least_work)
