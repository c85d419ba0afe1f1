"""The hooks of a matmul, and the arithmetic that its schedules share."""

from __future__ import annotations

from typing import NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.kernels.notation import Function, Scalar


class Product(NamedTuple):
    """Each function takes a batch, a row and a column. `finish` also takes the accumulator, and `store` its result."""

    m: Scalar
    n: Scalar
    k: Scalar
    dtype: DType
    load_a: Function
    load_b: Function
    finish: Function
    store: Function


@sl.func
def transposed(product: Product) -> Product:
    return Product(
        product.n,
        product.m,
        product.k,
        product.dtype,
        lambda batch, row, depth: product.load_b(batch, depth, row),
        lambda batch, depth, column: product.load_a(batch, column, depth),
        lambda batch, row, column, acc: product.finish(batch, column, row, acc),
        lambda batch, row, column, value: product.store(batch, column, row, value),
    )


@sl.func
def _integer_multiply_add(a: Scalar, b: Scalar, acc: Scalar) -> Scalar:
    return a * b + acc


def multiply_add_for(dtype: DType) -> Function:
    return sl.fma if dtype.is_float else _integer_multiply_add
