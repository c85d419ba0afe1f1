"""The rules of reductions, running totals and matrix products."""

from __future__ import annotations

from math import prod
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import along_last_axis
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType
from spvkit.tensor.indexed_ops import SCAN
from spvkit.tensor.primitives import CONTRACT, MATMUL, REDUCE
from spvkit.transforms.registry import (
    Arrays,
    Linear,
    Tangents,
    apply,
    batch_rule,
    is_shared,
    jvp_rule,
    merged,
    scaled,
    summed,
    transpose_rule,
)


@jvp_rule(REDUCE)
def _reduce(x: Arrays, t: Tangents, y: Arrays, combine: str, chunk: int) -> Any:
    if combine == "add":
        return sk.sum(t[0], -1)
    if combine == "multiply":
        before, after = (_products_before(x[0][..., ::step])[..., ::step] for step in (1, -1))
        return sk.sum(scaled(t[0], before * after), -1)
    # Ties share equally.
    is_chosen = x[0] == y[0][..., None]
    return scaled(sk.sum(sk.where(is_chosen, t[0], 0), -1), 1 / sk.sum(is_chosen, -1, y[0].dtype))


def _products_before(x: Array) -> Any:
    return apply(SCAN, sk.concat([sk.ones_like(x[..., :1]), x[..., :-1]], -1), combine="multiply", chunk=0)


@transpose_rule(REDUCE)
def _sum(cotangent: Array, x: Linear, combine: str, chunk: int) -> Any:
    return x.add(cotangent[..., None]) if combine == "add" else NotImplemented


@jvp_rule(SCAN)
def _scan(x: Arrays, t: Tangents, y: Arrays, combine: str, chunk: int) -> Any:
    if combine == "add":
        return apply(SCAN, t[0], combine=combine, chunk=0)
    if combine != "multiply":
        return along_last_axis(
            t[0], apply(SCAN, sk.where(x[0] == y[0], iota(x[0].shape[-1]), 0), combine="maximum", chunk=0)
        )
    # Each pass doubles the factors of a product. Nothing is divided, so zeros are no special case.
    products, tangents = x[0], t[0]
    for distance in (1 << bit for bit in range(max(products.shape[-1] - 1, 0).bit_length())):
        first, early, late = ((..., part) for part in (slice(distance), slice(-distance), slice(distance, None)))
        terms = scaled(tangents[early], products[late]) + scaled(tangents[late], products[early])
        tangents = sk.concat([tangents[first], terms], -1)
        products = sk.concat([products[first], products[early] * products[late]], -1)
    return tangents


@transpose_rule(SCAN)
def _running_sum(cotangent: Array, x: Linear, combine: str, chunk: int) -> Any:
    if combine != "add":
        return NotImplemented
    return x.add(apply(SCAN, cotangent[..., ::-1], combine=combine, chunk=0)[..., ::-1])


batch_rule(REDUCE)(lambda x, **attributes: apply(REDUCE, x, **attributes))
batch_rule(SCAN)(lambda x, **attributes: apply(SCAN, x, **attributes))


def bilinear(op: Any) -> None:
    """Registers the derivative of an op that is linear in each of its two operands."""

    @jvp_rule(op)
    def _product(x: Arrays, t: Tangents, y: Arrays, **attributes: Any) -> Any:
        pairs = (t[0], x[1]), (x[0], t[1])
        return summed(*(apply(op, a, b, **attributes) for a, b in pairs if a is not None and b is not None))


bilinear(MATMUL)
bilinear(CONTRACT)


@transpose_rule(MATMUL, CONTRACT)
def _matmul(cotangent: Array, a: Any, b: Any, **_: Any) -> Any:
    if isinstance(a, Linear) and isinstance(b, Linear):
        return NotImplemented
    linear = (a if isinstance(a, Linear) else b).before_broadcast()
    own = (1,) * (cotangent.ndim - len(linear.shape)) + linear.shape
    if own[-2:] != (a if isinstance(a, Linear) else b).shape[-2:]:
        linear = a if isinstance(a, Linear) else b
        own = linear.shape
    # A stack along which the operand is repeated joins the depth, so that no product is stored for each matrix.
    shared = [axis for axis in range(len(own) - 2) if own[axis] != cotangent.shape[axis]]
    factors = (cotangent.mT, b.mT) if isinstance(a, Linear) else (a, cotangent)
    left, right = (_into_rows(factor, shared) for factor in factors)
    return linear.add(apply(MATMUL, left.mT, right, dtype=cotangent.dtype).reshape(linear.shape))


def _into_rows(x: Array, axes: list[int]) -> Array:
    x = sk.moveaxis(x, axes, range(-2 - len(axes), -2))
    return x.reshape(*x.shape[: -2 - len(axes)], prod(x.shape[-2 - len(axes) : -1]), x.shape[-1])


@batch_rule(MATMUL)
def _batched_matmul(a: Array, b: Array, dtype: DType) -> Any:
    """Beside a shared matrix, the examples are more rows or columns of one product."""
    if is_shared(b):
        rows = apply(MATMUL, _into_rows(a, [0]), b[0], dtype=dtype)
        return sk.moveaxis(rows.reshape(*rows.shape[:-2], a.shape[0], a.shape[-2], b.shape[-1]), -3, 0)
    return _batched_matmul(b.mT, a.mT, dtype).mT if is_shared(a) else apply(MATMUL, a, b, dtype=dtype)


@batch_rule(CONTRACT)
def _batched_contract(a: Array, b: Array) -> Any:
    return apply(CONTRACT, merged(a), merged(b)).reshape(*a.shape[:-1], b.shape[-1])
