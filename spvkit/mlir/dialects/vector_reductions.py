"""Vector ops that combine elements, and the mask that may stand around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spvkit.base import dtypes
from spvkit.mlir.attributes import AffineMap, CombiningKind, IteratorType
from spvkit.mlir.dialects.registry import TRANSLATIONS, translates
from spvkit.mlir.dialects.scalars import combined, identity
from spvkit.mlir.dialects.structured import Structured
from spvkit.mlir.dialects.vectors import generated
from spvkit.mlir.ir import Op, Refusal, Type, scalar_type, split
from spvkit.mlir.levels.indices import Index
from spvkit.mlir.levels.kernel import is_scalar
from spvkit.mlir.levels.level import Level
from spvkit.mlir.levels.scalar_level import Values
from spvkit.mlir.levels.views import Formula, Shaped
from spvkit.mlir.named_ops import Body


def _combiner(op: Op, type: Type) -> str:
    kind = op.get("kind", CombiningKind.add).name
    return f"arith.{kind}{('f' if type.dtype.is_float else 'i') * (kind in ('add', 'mul'))}"


def _accumulated(level: Level, op: Op, inputs: Values, first: Any, maps: Sequence[AffineMap], mask: Any) -> Any:
    """Combines each input, or the product of two, into `first`. A mask has an axis for each loop."""
    types = [
        *(operand.type for operand in op.operands[: len(inputs)]),
        *[scalar_type(dtypes.bool)] * bool(mask),
        op.type,
    ]

    def update(body: Body, *values: Any) -> Any:
        factors = [body.cast(value, values[-1]) for value in values[: len(inputs)]]
        term = factors[0] if len(factors) == 1 else body.function("mul", *factors)
        new = body.op(_combiner(op, op.type), values[-1], term)
        return body.op("arith.select", values[-2], new, values[-1]) if mask else new

    if mask:
        maps = [*maps[:-1], AffineMap.picking(maps[0].inputs, range(maps[0].inputs)), maps[-1]]
    body, output = Body(types, op.location).finished(update), level.splat((), first) if is_scalar(first) else first
    (result,) = Structured(body, maps, [*inputs, *[mask] * bool(mask)], [output]).run(level)
    return level.load(result, ()) if is_scalar(first) else result


@translates("vector.contract", "indexing_maps iterator_types kind")
def _contract(level: Level, op: Op, a: Shaped, b: Shaped, first: Any, mask: Any = None) -> Any:
    kept = op["indexing_maps"][-1].positions
    if [kind is IteratorType.parallel for kind in op["iterator_types"]] != [
        axis in kept for axis in range(op["indexing_maps"][0].inputs)
    ]:
        raise Refusal("needs its parallel iterators to be the axes of its result")
    return _accumulated(level, op, [a, b], first, op["indexing_maps"], mask)


@translates("vector.outerproduct", "kind")
def _outer_product(level: Level, op: Op, a: Shaped, b: Any, first: Any = None, mask: Any = None) -> Any:
    rank = len(op.type.static_shape)
    maps = [AffineMap.picking(rank, axes) for axes in ([0], range(1, rank), range(rank))]
    if first is not None:
        return _accumulated(level, op, [a, b], first, maps, mask)
    name = "arith.mulf" if a.dtype.is_float else "arith.muli"
    return generated(
        level, op, lambda at, i: combined(at, name, at.load(a, i[:1]), b if rank == 1 else at.load(b, i[1:]))
    )


@translates("vector.multi_reduction", "kind reduction_dims")
def _reduce_axes(level: Level, op: Op, source: Shaped, first: Any, mask: Any = None) -> Any:
    axes = range(len(source.shape))
    kept = [axis for axis in axes if axis not in op.get("reduction_dims", axes)]
    return _accumulated(level, op, [source], first, [AffineMap.picking(len(axes), own) for own in (axes, kept)], mask)


@translates("vector.reduction", "kind fastmath")
def _reduce(level: Level, op: Op, source: Shaped, first: Any = None, mask: Any = None) -> Any:
    first = identity(_combiner(op, op.type), op.type) if first is None else first
    return _reduce_axes(level, op, source, first, mask)


@translates("vector.scan", "kind inclusive reduction_dim")
def _scan(level: Level, op: Op, source: Shaped, initial: Shaped) -> list[Any]:
    """An inclusive scan does not use the initial value. The second result is the last slice of the first."""
    axis, name = op["reduction_dim"], _combiner(op, op.type)
    result, lag = level.allocate(source.shape, source.dtype), int(not op["inclusive"])

    def row(at: Level, others: Sequence[Index], nothing: Values) -> Values:
        def place(index: Index) -> list[Index]:
            return [*others[:axis], index, *others[axis:]]

        def step(at: Level, turn: Index, total: Values) -> Values:
            at.write(
                result, place(turn + 1), new := combined(at, name, total[0], at.load(source, place(turn + 1 - lag)))
            )
            return [new]

        at.write(result, place(0), first := at.load(initial, others) if lag else at.load(source, place(0)))
        at.loop(source.shape[axis] - 1, [first], step)
        return nothing

    level.nest(initial.shape, [], row)
    last = source.shape[axis] - 1
    return [
        result,
        level.generate(initial.shape, source.dtype, lambda at, i: at.load(result, [*i[:axis], last, *i[axis:]])),
    ]


_MASKED = {
    "vector.contract": _contract,
    "vector.multi_reduction": _reduce_axes,
    "vector.reduction": _reduce,
    "vector.outerproduct": _outer_product,
}


@translates("vector.mask")
def _masked(level: Level, op: Op, mask: Shaped, otherwise: Shaped | None = None) -> Any:
    result: Any
    if not op.region.body:
        result = level.values(op.region.yields)
    elif (inner := op.region.body[0]).name in _MASKED:
        result = _MASKED[inner.name](level, inner, *level.values(inner.operands), mask=mask)  # type: ignore[operator]
    elif inner.name in ("vector.transfer_read", "vector.transfer_write"):
        *groups, masks = split(level.values(inner.operands), inner.segments)
        result = TRANSLATIONS[inner.name].run(level, inner, *groups, [*masks, mask])
    elif inner.name == "vector.gather":
        base, *start, offsets, own, rest = level.values(inner.operands)
        both = Formula(mask.shape, mask.dtype, lambda at, i: at.all([at.load(mask, i), at.load(own, i)]), level)
        result = level.results(inner, [base, *start, offsets, both, rest])
    else:
        raise Refusal(f"cannot mask {inner.name}")
    if otherwise is None:
        return result
    (value,) = result if isinstance(result, list) else [result]
    return generated(level, op, lambda at, i: at("select", at.load(mask, i), at.load(value, i), at.load(otherwise, i)))
