"""Products and lengths of vectors and small matrices."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from spvkit.base.promotion import float_of
from spvkit.ir import scalar_ops as ops
from spvkit.ir.opdef import REGISTRY
from spvkit.lang.composites import Vector, broadcast, shape_of
from spvkit.lang.objects import Context, describe
from spvkit.lang.scalars import apply, cast, scalar_type, widened


def dot(context: Context, a: Any, b: Any) -> Any:
    """The sum of the products of two vectors' elements."""
    if len(shape_of(a)) != 1 or shape_of(a) != shape_of(b):
        raise context.error(f"dot needs two vectors of one length, not {describe(a)} and {describe(b)}")
    dtype = scalar_type(context, [*a.parts, *b.parts])
    left, right = ([widened(context, cast(context, part, dtype)) for part in v.parts] for v in (a, b))
    total = reduce(partial(apply, context, ops.ADD), map(partial(apply, context, ops.MULTIPLY), left, right))
    return total if dtype.is_bool else cast(context, total, dtype)


def matmul(context: Context, a: Any, b: Any) -> Any:
    left, right = shape_of(a), shape_of(b)
    if len(left) not in (1, 2) or len(right) not in (1, 2) or left[-1] != right[0]:
        raise context.error(f"@ cannot multiply {describe(a)} by {describe(b)}")
    if len(left) == 2:
        return Vector(tuple(matmul(context, row, b) for row in a.parts))
    if len(right) == 2:
        return Vector(tuple(dot(context, a, column) for column in b.attribute(context, "T").parts))
    return dot(context, a, b)


def cross(context: Context, a: Any, b: Any) -> Vector:
    """The cross product of two vectors of three."""
    if not shape_of(a) == shape_of(b) == (3,):
        raise context.error(f"cross needs two vectors of 3, not {describe(a)} and {describe(b)}")

    def minor(i: int, j: int) -> Any:
        products = (apply(context, ops.MULTIPLY, a.parts[m], b.parts[n]) for m, n in ((i, j), (j, i)))
        return apply(context, ops.SUBTRACT, *products)

    return Vector((minor(1, 2), minor(2, 0), minor(0, 1)))


def norm(context: Context, v: Any) -> Any:
    """The Euclidean length of a vector."""
    if len(shape_of(v)) != 1:
        raise context.error(f"norm needs a vector, not {describe(v)}")
    dtype = float_of(scalar_type(context, v.parts))
    parts = [cast(context, part, dtype.accumulator) for part in v.parts]
    sizes = Vector(tuple(apply(context, ops.ABS, part) if dtype.is_complex else part for part in parts))
    return cast(context, apply(context, REGISTRY["sqrt"], dot(context, sizes, sizes)), dtype.part)


def normalize(context: Context, v: Any) -> Any:
    """The vector divided by its length."""
    return broadcast(context, partial(apply, context, ops.DIVIDE), v, norm(context, v))
