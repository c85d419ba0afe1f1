"""Matmul with one result for each invocation."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.schedules.matmul import Product, multiply_add_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, Matmul


@sl.func
def matmul_plain(product: Product) -> None:
    _, n, k, dtype, load_a, load_b, finish, store = product
    column, row, batch = sl.global_id(0), sl.group_id(1), sl.group_id(2)
    if column < n:
        acc = dtype(0)
        for depth in range(k):
            acc = multiply_add_for(dtype)(load_a(batch, row, depth), load_b(batch, depth, column), acc)
        store(batch, row, column, finish(batch, row, column, acc))


def _dispatch(work: Matmul, size: int) -> Dispatch:
    return Dispatch(matmul_plain, size, work.grid(1, size), {})


register(Schedule("matmul_plain", "matmul", ("plain",), lambda work: [32], _dispatch))
