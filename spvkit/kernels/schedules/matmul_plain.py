"""Matmul with one output for each invocation: the reference for the tiled schedules."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide


@sl.func
def _integer_multiply_add(a: Scalar, b: Scalar, total: Scalar) -> Scalar:
    return a * b + total


def multiply_add_for(dtype: DType) -> Function:
    return sl.fma if dtype.is_float else _integer_multiply_add


@sl.func
def matmul_plain(
    m: Scalar, n: Scalar, k: Scalar, dtype: DType, load_a: Function, load_b: Function, finish: Function, store: Function
) -> None:
    column, row, batch = sl.global_id(0), sl.group_id(1), sl.group_id(2)
    if column < n:
        total = dtype(0)
        for depth in range(k):
            total = multiply_add_for(dtype)(load_a(batch, row, depth), load_b(batch, depth, column), total)
        store(batch, row, column, finish(batch, row, column, total))


def choose(shape: MatmulShape, target: Target) -> Choice:
    return Choice(matmul_plain, 32, (ceil_divide(shape.n, 32), shape.m, shape.batches), {})
