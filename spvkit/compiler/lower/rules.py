"""How each logical primitive becomes strided ones. A rule takes the op's operands, and its attributes by keyword."""

from __future__ import annotations

import cmath
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from math import prod
from operator import add, mul
from typing import Any, TypeVar

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, int64
from spvkit.compiler.lower.strided import Strided, StridedBuilder
from spvkit.ir.core import Constant
from spvkit.ir.lengths import may_be_empty, nonempty, surely
from spvkit.ir.opdef import OpDef
from spvkit.ir.types import Shape
from spvkit.tensor import movement
from spvkit.tensor.indexed_ops import GATHER, SCATTER
from spvkit.tensor.layout import Layout, contiguous, strided
from spvkit.tensor.primitives import CONTRACT, GENERATED, MATMUL, SPLAT, UPDATE, VIEW, tensor_of
from spvkit.tensor.shapes import index_type, indexed
from spvkit.tensor.transform_ops import BARRIER, SCALE

_Rule = TypeVar("_Rule", bound=Callable[..., Strided])

RULES: dict[OpDef, Callable[..., Strided]] = {movement.RESHAPE: StridedBuilder.reshape}


def lowers(definition: OpDef) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES[definition] = rule
        return rule

    return register


@lowers(movement.PERMUTE)
def _permute(builder: StridedBuilder, x: Strided, axes: Sequence[int]) -> Strided:
    return Strided(x.base, x.layout.permuted(axes))


@lowers(movement.BROADCAST)
def _broadcast(builder: StridedBuilder, x: Strided, shape: Shape) -> Strided:
    return x.broadcast(shape)


@lowers(movement.FLIP)
def _flip(builder: StridedBuilder, x: Strided, axes: Sequence[int]) -> Strided:
    steps = [-1 if axis in axes else 1 for axis in range(len(x.shape))]
    return Strided(x.base, indexed(x.layout, tuple(slice(None, None, step) for step in steps)))


@lowers(movement.SLICE)
def _slice(builder: StridedBuilder, x: Strided, start: Shape, stop: Shape, step: Shape) -> Strided:
    """Its type rule has checked the bounds, which need not be clipped."""
    shape = [-((first - end) // apart) for first, end, apart in zip(start, stop, step, strict=True)]
    _, strides, offset = x.layout
    return Strided(x.base, strided(shape, list(map(mul, strides, step)), offset + sum(map(mul, strides, start))))


@lowers(VIEW)
def _view(builder: StridedBuilder, x: Strided, **layout: Any) -> Strided:
    composed = x.layout.composed(Layout(**layout))
    return Strided(x.base, composed) if composed else Strided(builder.value(x), Layout(**layout))


def _writable(builder: StridedBuilder, x: Strided) -> Strided:
    """A write goes through a reshape or a permutation to the base, where it can be in place."""
    return x if x.layout.is_permutation_of(tensor_of(x.base).size) else builder.dense(x)


@lowers(movement.UPDATE_SLICE)
def _update_slice(builder: StridedBuilder, x: Strided, value: Strided, **bounds: Shape) -> Strided:
    x = _writable(builder, x)
    part = _slice(builder, x, **bounds).layout
    if value.is_whole and (in_own_shape := part.reshaped(tensor_of(value.base).shape)):
        value, part = Strided.of(value.base), in_own_shape
    return Strided(builder(UPDATE, x.base, builder.value(value), **part._asdict()), x.layout)


@lowers(movement.CONCAT)
def _concat(builder: StridedBuilder, *parts: Strided, axis: int) -> Strided:
    parts = tuple(part for part in parts if part.shape[axis]) or parts
    if len(parts) == 1:
        return parts[0]
    edges = list(accumulate((part.shape[axis] for part in parts), initial=0))
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    result, layout = builder.empty(parts[0].dtype, (*before, edges[-1], *after))
    for part, bounds in zip(parts, pairwise(edges), strict=True):
        if part.layout.size:
            place = indexed(layout, (*[slice(None)] * axis, slice(*bounds)))
            result = builder(UPDATE, result, builder.value(part), **place._asdict())
    return Strided(result, layout)


def _along(builder: StridedBuilder, shape: Shape, starts: Sequence[Strided | int], within: Shape) -> list[Strided]:
    """For each axis, its start plus each position along it, with the length 1 in the other axes.

    The type also holds the length of that axis of `within`.
    """
    indices = []
    for axis, length in enumerate(shape):
        own = builder.positions(axis, tuple(length if at == axis else 1 for at in range(len(shape))))
        own = builder.cast(own, int64) if index_type(within[axis]) is int64 else own
        start = starts[axis] if axis < len(starts) else 0
        start = builder.cast(start, own.dtype) if isinstance(start, Strided) else start
        indices.append(builder.map("add", own.dtype, own, start) if start else own)
    return indices


def _gather(builder: StridedBuilder, x: Strided, indices: Sequence[Strided], shape: Shape) -> Strided:
    return Strided.of(builder(GATHER, builder.value(x), *(builder.value(index.broadcast(shape)) for index in indices)))


def _select(builder: StridedBuilder, tests: Sequence[Strided], x: Strided, otherwise: Strided | int) -> Strided:
    holds = reduce(partial(builder.map, "bitwise_and", dtypes.bool), tests[1:], tests[0].broadcast(x.shape))
    return builder.map("select", x.dtype, holds, x, otherwise)


@lowers(movement.PAD)
def _pad(builder: StridedBuilder, x: Strided, fill: Strided, before: Shape, after: Shape) -> Strided:
    """Nothing is stored: whoever reads the result tests its position."""
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    if not (x.layout.size and x.shape):
        return (fill if x.shape else x).broadcast(shape)
    with nonempty(shape):
        may_lack_elements = may_be_empty(x.shape)
    with nonempty(x.shape):
        crops = not all(surely(0, width) for width in (*before, *after))
    if may_lack_elements and not crops:
        # A gather would have nothing to read.
        bounds = {"start": before, "stop": tuple(map(add, before, x.shape)), "step": (1,) * len(shape)}
        return _update_slice(builder, Strided.of(builder.value(fill.broadcast(shape))), x, **bounds)
    indices, tests = _along(builder, shape, [-width for width in before], x.shape), []
    for index, first, length, last in zip(indices, before, x.shape, after, strict=True):
        tests += [builder.map("greater_equal", dtypes.bool, index, 0)] if first > 0 else []
        tests += [builder.map("less", dtypes.bool, index, length)] if last > 0 else []
    values = _gather(builder, x, indices, shape)
    return _select(builder, tests, values, fill) if tests else values


@lowers(movement.DYNAMIC_SLICE)
def _dynamic_slice(builder: StridedBuilder, x: Strided, *starts: Strided, shape: Shape) -> Strided:
    return _gather(builder, x, _along(builder, shape, starts, x.shape), shape)


@lowers(movement.DYNAMIC_UPDATE_SLICE)
def _dynamic_update_slice(builder: StridedBuilder, x: Strided, value: Strided, *starts: Strided) -> Strided:
    x, indices, tests = _writable(builder, x), _along(builder, value.shape, starts, x.shape), []
    for index, length in zip(indices[: len(starts)], x.shape, strict=False):
        tests += [builder.map("greater_equal", dtypes.bool, index, 0), builder.map("less", dtypes.bool, index, length)]
    kind = index_type(x.layout.size)
    indices = [builder.cast(index, kind) for index in indices]
    first, *terms = map(partial(builder.map, "multiply", kind), indices, x.layout.strides)
    addresses = reduce(partial(builder.map, "add", kind), (*terms, x.layout.offset), first.broadcast(value.shape))
    operands = map(builder.value, (value, _select(builder, tests, addresses, -1)))
    return Strided(builder(SCATTER, x.base, *operands, combine=""), x.layout)


@lowers(SCALE)
def _scale(builder: StridedBuilder, tangent: Strided, factor: Strided) -> Strided:
    zero = Strided.of(builder(SPLAT, Constant.zero(tangent.dtype), shape=()))
    product = builder.map("multiply", tangent.dtype, tangent, factor)
    source = factor.base.op.operands[0] if factor.base.op and factor.base.op.definition is SPLAT else None
    if isinstance(source, Constant) and cmath.isfinite(source.number):
        return product
    return builder.map("select", tangent.dtype, builder.map("equal", dtypes.bool, tangent, zero), zero, product)


@lowers(BARRIER)
def _barrier(builder: StridedBuilder, x: Strided) -> Strided:
    return x if x.base.op and x.base.op.definition in GENERATED else Strided(builder(BARRIER, x.base), x.layout)


@lowers(MATMUL)
def _matmul(builder: StridedBuilder, a: Strided, b: Strided, dtype: DType) -> Strided:
    *batch, m, k = a.shape
    n, count = b.shape[-1], prod(batch)
    if count and not any(b.layout.strides[:-2]):
        # One right-hand matrix serves the whole batch, which is then just more rows.
        a = builder.reshape(a, (1, count * m, k))
        b = Strided(b.base, strided((1, k, n), (0, *b.layout.strides[-2:]), b.layout.offset))
    else:
        a, b = builder.reshape(a, (count, m, k)), builder.reshape(b, (count, k, n))
    factors = (builder.value(builder.cast(x, dtype)) for x in (a, b))
    return Strided(builder(CONTRACT, *factors), contiguous((*batch, m, n)))
