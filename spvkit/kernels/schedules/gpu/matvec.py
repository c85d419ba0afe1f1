"""A few vectors times a matrix, as in decoding. The matrix is read once, straight into registers, in either layout.

One vector alone is a reduction.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.ir.lengths import is_universal, typical, varies
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Scalar
from spvkit.kernels.schedules.collectives import Lanes, all_reduce, lanes_for, row_and_lane
from spvkit.kernels.schedules.gpu.reductions import lanes_across, lanes_along, workgroup_for
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.matmul import Product, multiply_add_for, transposed
from spvkit.kernels.schedules.plain.reduce_serial import over_row
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Matmul, ceil_divide, next_power_of_two, vector_width

_MOST_VECTORS = 8
_LEAST_COLUMNS, _LEAST_DEPTH = 16, 64


def is_few_vectors(m: int, n: int, k: int, dtype: DType) -> bool:
    return min(m, n) <= _MOST_VECTORS and max(m, n) >= _LEAST_COLUMNS and k >= _LEAST_DEPTH and dtype.is_basic


@sl.func
def matvec(product: Product, swaps: bool, lanes: Lanes, vectors: int, columns: int, width: int, unroll: int) -> None:
    """The lanes share the depth, and each has an accumulator for every vector and for each of its `columns`."""
    m, n, k, dtype, load_a, load_b, finish, store = transposed(product) if swaps else product
    batch, (number, lane), multiply_add = sl.group_id(1), row_and_lane(lanes), multiply_add_for(dtype)
    rows = [min(row, m - 1) for row in range(vectors)]
    if lanes.is_across:
        own = [min(number, n // columns - 1) * columns + at for at in range(columns)]
    else:
        own = [min(number * columns + at, n - 1) for at in range(columns)]

    def dot(acc: Scalar, lefts: Any, rights: Any) -> Scalar:
        for left, right in zip(lefts, rights, strict=True):
            acc = multiply_add(left, right, acc)
        return acc

    def step(accs: Any, depths: Any) -> Any:
        matrix = [[load_b(batch, depth, column) for depth in depths] for column in own]
        done: Any = []
        for at, row in enumerate(rows):
            vector = [load_a(batch, row, depth) for depth in depths]
            done = done + [dot(accs[at * columns + part], vector, line) for part, line in enumerate(matrix)]
        return done

    accs = over_row(k, (lane, lanes.size, width, unroll), step, [dtype(0)] * (vectors * columns))
    totals = all_reduce(accs, "add", lanes, [at % lanes.size for at in range(len(accs))])
    # Each lane finishes a result of its own, so the epilogue is not unrolled.
    for i in range(ceil_divide(len(totals), lanes.size)):
        result, total = i * lanes.size + lane, totals[0]
        for at in sl.static_range(1, len(totals)):
            total = sl.select(result == at, totals[at], total)
        row, column = result // columns, number * columns + result % columns
        if row < min(m, vectors) and column < n:
            store(batch, row, column, finish(batch, row, column, total))


def _upright(work: Matmul) -> Matmul:
    return work.transposed() if work.n < work.m else work


def _vectors(work: Matmul) -> int:
    if varies(work.m):
        return _MOST_VECTORS
    return work.m if work.is_static else next_power_of_two(work.m)


def _settings(work: Matmul) -> Iterator[tuple[int, int, int, int]]:
    """The workgroup's size, the lanes that share the depth, the columns of each, and the unroll factor."""
    work, target = _upright(work), work.target
    size, device = workgroup_for(target), heuristics_for(target).streaming
    most = min(max(device.resident // next_power_of_two(_vectors(work)), 1), WIDE)
    if work.is_general:
        yield size, min(target.subgroup_size or 32, size) if work.b_along_k else size // 16, 1, 1
    elif work.b_along_k:
        lanes = lanes_along(target, *typical((ceil_divide(work.batches * work.n, most), work.k)))
        yield size, lanes, most, 1
        others = product([size], {32, 64, size}, (1, 2, 4), (1, 2))
        yield from sorted(each for each in others if each[2] <= most and each[1] <= min(size, work.k // WIDE))
    else:
        columns = 1 if work.n % most else most
        across = work.n // columns
        yield size, lanes_across(target, *typical((across, work.batches * across, work.k))), columns, 1
        yield from product([size], (2, 8, 16, 32), [columns], (1, 2))


def _dispatch(work: Matmul, setting: tuple[int, int, int, int]) -> Dispatch:
    (size, count, columns, unroll), upright = setting, _upright(work)
    lanes = lanes_for(work.target, count) if upright.b_along_k else Lanes(count, is_across=True)
    groups = ceil_divide(upright.n, columns * size // count), work.batches, 1
    is_roomy = upright.b_along_k and work.is_static and work.target.registers > 128 and unroll == 1
    width = vector_width(max((work.factors or work.dtype).itemsize, 2), work.k, is_roomy)
    parameters = {"width": width, "lanes": lanes, "vectors": _vectors(upright), "columns": columns, "unroll": unroll}
    return Dispatch(matvec, size, groups, {"swaps": work.n < work.m} | parameters)


def _matches(work: Matmul) -> bool:
    return not is_universal(work.m * work.n * work.k) and is_few_vectors(work.m, work.n, work.k, work.dtype)


register(Schedule("matvec", "matmul", ("gpu",), _settings, _dispatch, _matches, priority=5))
