"""Matrix products and determinants."""

from __future__ import annotations

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import working_type
from spvkit.onnx.registry import op
from spvkit.onnx.values import Value, converted, rounds_once, widened


@op("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return a @ b


@op("Gemm")
@rounds_once
def gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    product = (a.mT if transA else a) @ widened(b.mT if transB else b)
    working = working_type(a.dtype)
    product = product if alpha == 1 else converted(product, working) * alpha
    return product if c is None or not beta else product + (c if beta == 1 else converted(c, working) * beta)


@op("Einsum")
def einsum(*operands: Array, equation: str) -> Value:
    return converted(sk.einsum(equation, *operands), operands[0].dtype)


@op("Det")
@rounds_once
def determinant(x: Array) -> Value:
    return sk.linalg.det(x)


@op("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, transposes: int, starts_with_rows: int) -> Array:
        x = sk.moveaxis(x, 0, -2) if starts_with_rows else x
        return x.mT if transposes and x.ndim > 1 else x

    return arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB) * alpha
