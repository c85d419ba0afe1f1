"""The vector dialect. A vector is a small tensor here, so its size is free."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spvkit.base import dtypes
from spvkit.mlir.attributes import AffineMap, CombiningKind, IteratorType
from spvkit.mlir.dialects.linalg import Structured
from spvkit.mlir.dialects.memrefs import HINTS
from spvkit.mlir.dialects.registry import TRANSLATIONS, translates
from spvkit.mlir.dialects.scalars import combined, cut_to, identity, unsigned
from spvkit.mlir.dialects.shapes import mixed, reshaped
from spvkit.mlir.dialects.tensors import as_index
from spvkit.mlir.ir import Op, Refusal, Type, scalar_type, split
from spvkit.mlir.levels.indices import Index, Linear, flattened, highest, unflattened
from spvkit.mlir.levels.level import TRUE, Element, Level, Values
from spvkit.mlir.levels.views import Formula, Shaped, Sizes, View, is_memref, is_scalar, static
from spvkit.mlir.named_ops import Body


def generated(level: Level, op: Op, element: Element) -> Shaped:
    return level.generate(op.type.static_shape, op.type.dtype, element)


def _part(view: View, offsets: Sequence[Index], sizes: Sequence[Index], rank: int) -> View:
    """A slice along the first axes, of which only the last `rank` are kept."""
    full = len(view.shape)
    part = view.sliced((*offsets, *[0] * (full - len(offsets))), (*sizes, *view.shape[len(sizes) :]), (1,) * full)
    return part.picked(range(full - rank, full))


@translates("vector.broadcast vector.splat")
def _broadcast(level: Level, op: Op, source: Any) -> Shaped:
    if is_scalar(source):
        return level.splat(op.type.static_shape, source)

    def element(at: Level, indices: Sequence[Index]) -> Any:
        own = zip(indices[len(indices) - len(source.shape) :], source.shape, strict=True)
        return at.load(source, [0 if size == 1 else index for index, size in own])

    return generated(level, op, element)


@translates("vector.transpose", "permutation")
def _transpose(level: Level, op: Op, source: Shaped) -> Shaped:
    if sorted(op["permutation"]) != list(range(len(source.shape))):
        raise Refusal("needs a permutation of its axes")
    return level.stored(source).picked(op["permutation"])


@translates("vector.shape_cast")
def _shape_cast(level: Level, op: Op, source: Shaped) -> Shaped:
    return reshaped(level, source, op.type.static_shape)


def _position(level: Level, op: Op, vector: Shaped, dynamic: Sequence[Index]) -> Sequence[Index]:
    position = mixed(op["static_position"], dynamic)
    return level.inside(position, vector.shape[: len(position)]) if dynamic else position


@translates("vector.extract", "static_position")
def _extract(level: Level, op: Op, source: Shaped, *dynamic: Index) -> Any:
    position = _position(level, op, source, dynamic)
    if op.type.kind == "scalar":
        return level.load(source, position)
    return _part(level.stored(source), position, [1] * len(position), len(source.shape) - len(position))


@translates("vector.insert", "static_position")
def _insert(level: Level, op: Op, value: Any, vector: Shaped, *dynamic: Index) -> Shaped:
    position, part = _position(level, op, vector, dynamic), level.splat((), value) if is_scalar(value) else value
    return level.inserted(part, vector, lambda view: _part(view, position, [1] * len(position), len(part.shape)))


def _one_position(level: Level, vector: Shaped, given: Values) -> Sequence[Index]:
    return level.inside([own if isinstance(own, int | Linear) else as_index(level, own) for own in given], vector.shape)


@translates("vector.extractelement")
def _extract_element(level: Level, op: Op, source: Shaped, *position: Any) -> Any:
    return level.load(source, _one_position(level, source, position))


@translates("vector.insertelement")
def _insert_element(level: Level, op: Op, value: Any, vector: Shaped, *position: Any) -> Shaped:
    level.write(result := level.destination(vector), _one_position(level, vector, position), level.scalar(value))
    return result


def _unit_strides(op: Op) -> None:
    if set(op["strides"]) - {1}:
        raise Refusal("needs strides of 1")


@translates("vector.extract_strided_slice", "offsets sizes strides")
def _extract_slice(level: Level, op: Op, source: Shaped) -> Shaped:
    _unit_strides(op)
    return _part(level.stored(source), op["offsets"], op["sizes"], len(source.shape))


@translates("vector.insert_strided_slice", "offsets strides")
def _insert_slice(level: Level, op: Op, part: Shaped, vector: Shaped) -> Shaped:
    _unit_strides(op)
    sizes = [*[1] * (len(vector.shape) - len(part.shape)), *part.shape]
    return level.inserted(part, vector, lambda view: _part(view, op["offsets"], sizes, len(part.shape)))


@translates("vector.shuffle", "mask")
def _shuffle(level: Level, op: Op, a: Shaped, b: Shaped) -> Shaped:
    count = static(a.shape)[0] if a.shape else 1

    def element(at: Level, indices: Sequence[Index]) -> Any:
        result = at.load(at.undefined((), a.dtype), ())
        for position, row in enumerate(op["mask"]):
            source, row = (a, max(row, 0)) if row < count else (b, row - count)
            value = at.load(source, [row, *indices[1:]][: len(source.shape)])
            result = at("select", at.equal(indices[0], position), value, result)
        return result

    return generated(level, op, element)


@translates("vector.interleave")
def _interleave(level: Level, op: Op, a: Shaped, b: Shaped) -> Shaped:
    def element(at: Level, indices: Sequence[Index]) -> Any:
        place = [*indices[:-1], indices[-1] // 2][: len(a.shape)]
        return at("select", at.equal(indices[-1] % 2, 0), at.load(a, place), at.load(b, place))

    return generated(level, op, element)


@translates("vector.deinterleave")
def _deinterleave(level: Level, op: Op, source: Shaped) -> list[Any]:
    view, others = level.stored(source), len(source.shape) - 1
    return [view.sliced((*[0] * others, first), op.type.static_shape, (*[1] * others, 2)) for first in range(2)]


@translates("vector.to_elements")
def _to_elements(level: Level, op: Op, source: Shaped) -> list[Any]:
    return [level.load(source, unflattened(position, source.shape)) for position in range(len(op.results))]


@translates("vector.bitcast")
def _bitcast(level: Level, op: Op, source: Shaped) -> Shaped:
    """Little-endian, along the last axis."""
    old, new = (1 if dtype.is_bool else dtype.bits for dtype in (source.dtype, op.type.dtype))
    wide, narrow = (dtypes.BY_NAME.get(f"uint{bits}", dtypes.uint32) for bits in (max(old, new), new))

    def bits(at: Level, indices: Sequence[Index], last: Index) -> Any:
        value = at.load(source, [*indices[:-1], last][: len(indices)])
        as_integer = at("bitcast", value, to=dtypes.BY_NAME[f"uint{old}"]) if value.dtype.is_float else value
        return at.cast(unsigned(at, as_integer), wide)

    def element(at: Level, indices: Sequence[Index]) -> Any:
        first = (indices[-1] if indices else 0) * new
        value = at("bitwise_right_shift", bits(at, indices, first // old), at.cast(at.scalar(first % old), wide))
        for part in range(1, new // old):
            higher = bits(at, indices, first // old + part)
            value = at("bitwise_or", value, at("bitwise_left_shift", higher, part * old))
        to = op.type.dtype
        return at("bitcast", at.cast(value, narrow), to=to) if to.is_float else cut_to(at, value, to)

    return generated(level, op, element)


@translates("vector.step")
def _step(level: Level, op: Op) -> Shaped:
    return Formula(op.type.static_shape, op.type.dtype, lambda at, indices: at.scalar(indices[0]), level)


@translates("vector.constant_mask", "mask_dim_sizes")
@translates("vector.create_mask")
def _mask(level: Level, op: Op, *sizes: Index) -> Shaped:
    def element(at: Level, indices: Sequence[Index]) -> Any:
        pairs = zip(indices or [0], sizes or op["mask_dim_sizes"], strict=True)
        return at.all([at.less(index, size) for index, size in pairs])

    return Formula(op.type.static_shape, dtypes.bool, element, level)


Lane = Callable[[Level, Sequence[Index]], tuple[Sequence[Index], Any]]
"""From the indices of a vector's element to its indices in memory, and whether it takes part."""


def _read(level: Level, op: Op, source: Shaped, lane: Lane, otherwise: Any = None) -> Shaped:
    def element(at: Level, indices: Sequence[Index]) -> Any:
        place, is_active = lane(at, indices)
        value = at.load(source, place, is_active)
        if is_active is TRUE:
            return value
        fallback = at.scalar(otherwise) if is_scalar(otherwise) else at.load(otherwise, indices)
        return at("select", is_active, value, fallback)

    return level.generate(op.type.static_shape, op.type.dtype, element)


def _write(level: Level, vector: Shaped, target: Any, lane: Lane, in_order: bool = False) -> list[Any]:
    view = target if is_memref(target) else level.destination(target)

    def element(at: Level, indices: Sequence[Index]) -> None:
        if in_order:
            at.require_order()
        place, is_active = lane(at, indices)
        at.write(view, place, at.load(vector, indices), is_active)

    level.each(vector.shape, element)
    return [] if is_memref(target) else [view]


def _contiguous(start: Sequence[Index], mask: Shaped | None = None) -> Lane:
    def lane(at: Level, indices: Sequence[Index]) -> tuple[Sequence[Index], Any]:
        steps = [*[0] * (len(start) - len(indices)), *indices]
        return [a + b for a, b in zip(start, steps, strict=True)], at.load(mask, indices) if mask else TRUE

    return lane


def _transfer(op: Op, shape: Sizes, start: Sequence[Index], masks: Values) -> Lane:
    """A mask has an axis for each of the memory's that the vector moves along, in the memory's order."""
    axes, results = op["permutation_map"].positions, op["permutation_map"].results
    in_bounds = op.get("in_bounds") or [False] * len(axes)
    if any(axis is None and result != 0 for axis, result in zip(axes, results, strict=True)):
        raise Refusal("needs a permutation map of dimensions and zeros")

    def lane(at: Level, indices: Sequence[Index]) -> tuple[Sequence[Index], Any]:
        moves = {axis: index for axis, index in zip(axes, indices, strict=True) if axis is not None}
        place = [first + moves.get(axis, 0) for axis, first in enumerate(start)]
        checked = [axis for axis, is_sure in zip(axes, in_bounds, strict=True) if axis is not None and not is_sure]
        is_inside = at.is_inside([place[axis] for axis in checked], [shape[axis] for axis in checked])
        own = [moves[axis] for axis in sorted(moves)]
        return place, at.all([is_inside, *(at.load(mask, own or [0] * len(mask.shape)) for mask in masks)])

    return lane


@translates("vector.transfer_read", "permutation_map in_bounds", is_grouped=True)
def transfer_read(level: Level, op: Op, source: Values, start: Values, padding: Values, masks: Values) -> Shaped:
    return _read(level, op, source[0], _transfer(op, source[0].shape, start, masks), padding[0])


@translates("vector.transfer_write", "permutation_map in_bounds", is_grouped=True)
def transfer_write(level: Level, op: Op, vector: Values, target: Values, start: Values, masks: Values) -> list[Any]:
    return _write(level, vector[0], target[0], _transfer(op, target[0].shape, start, masks))


def _running_on(memref: View, start: Sequence[Index], shape: Sizes) -> View:
    """A vector that passes the end of a row goes on in memory, as it does in upstream's lowering."""
    if not (shape and start) or highest(start[-1] + shape[-1] - memref.shape[-1]) <= 0:
        return memref
    return memref.strided(memref.start, memref.shape, memref.strides)


@translates("vector.load", HINTS)
def load_vector(level: Level, op: Op, memref: View, *start: Index) -> Shaped:
    return _read(level, op, _running_on(memref, start, op.type.static_shape), _contiguous(start))


@translates("vector.store", HINTS)
def store_vector(level: Level, op: Op, vector: Shaped, memref: View, *start: Index) -> None:
    _write(level, vector, _running_on(memref, start, vector.shape), _contiguous(start))


@translates("vector.maskedload", "alignment")
def _masked_load(level: Level, op: Op, memref: View, *operands: Any) -> Shaped:
    *start, mask, otherwise = operands
    return _read(level, op, _running_on(memref, start, mask.shape), _contiguous(start, mask), otherwise)


@translates("vector.maskedstore", "alignment")
def _masked_store(level: Level, op: Op, memref: View, *operands: Any) -> None:
    *start, mask, vector = operands
    _write(level, vector, _running_on(memref, start, mask.shape), _contiguous(start, mask))


def _indexed(base: Shaped, start: Sequence[Index], offsets: Shaped, mask: Shaped) -> Lane:
    """An offset counts elements, and may go past the end of a row."""

    def lane(at: Level, indices: Sequence[Index]) -> tuple[Sequence[Index], Any]:
        position = flattened(start, base.shape) + as_index(at, at.load(offsets, indices))
        return unflattened(position, base.shape), at.load(mask, indices)

    return lane


@translates("vector.gather", "alignment")
def _gather(level: Level, op: Op, base: Shaped, *operands: Any) -> Shaped:
    *start, offsets, mask, otherwise = operands
    return _read(level, op, base, _indexed(base, start, offsets, mask), otherwise)


@translates("vector.scatter", "alignment")
def _scatter(level: Level, op: Op, base: Shaped, *operands: Any) -> list[Any]:
    *start, offsets, mask, vector = operands
    return _write(level, vector, base, _indexed(base, start, offsets, mask), in_order=True)


def _combiner(op: Op, type: Type) -> str:
    kind = op.get("kind", CombiningKind.add).name
    return f"arith.{kind}{('f' if type.dtype.is_float else 'i') * (kind in ('add', 'mul'))}"


def _accumulated(level: Level, op: Op, inputs: Values, first: Any, maps: Sequence[AffineMap], mask: Any) -> Any:
    """Combines each input, or the product of two, into `first`. A mask has an axis for each loop."""
    masks = [mask] if mask else []
    types = [*(operand.type for operand in op.operands[: len(inputs)]), *[scalar_type(dtypes.bool)] * len(masks)]

    def update(body: Body, *values: Any) -> Any:
        factors = [body.cast(value, values[-1]) for value in values[: len(inputs)]]
        term = factors[0] if len(factors) == 1 else body.function("mul", *factors)
        new = body.op(_combiner(op, op.type), values[-1], term)
        return body.op("arith.select", values[-2], new, values[-1]) if mask else new

    if mask:
        maps = [*maps[:-1], AffineMap.picking(maps[0].inputs, range(maps[0].inputs)), maps[-1]]
    body = Body([*types, op.type], op.location).finished(update)
    output = level.splat((), first) if is_scalar(first) else first
    (result,) = Structured(body, maps, [*inputs, *masks], [output]).run(level)
    return level.load(result, ()) if is_scalar(first) else result


@translates("vector.contract", "indexing_maps iterator_types kind")
def _contract(level: Level, op: Op, a: Shaped, b: Shaped, first: Any, mask: Any = None) -> Any:
    maps, is_parallel = op["indexing_maps"], [kind is IteratorType.parallel for kind in op["iterator_types"]]
    if is_parallel != [axis in maps[-1].positions for axis in range(maps[0].inputs)]:
        raise Refusal("needs its parallel iterators to be the axes of its result")
    return _accumulated(level, op, [a, b], first, maps, mask)


@translates("vector.outerproduct", "kind")
def _outer_product(level: Level, op: Op, a: Shaped, b: Any, first: Any = None, mask: Any = None) -> Any:
    rank = len(op.type.static_shape)
    maps = [AffineMap.picking(rank, axes) for axes in ([0], range(1, rank), range(rank))]
    if first is not None:
        return _accumulated(level, op, [a, b], first, maps, mask)
    name = "arith.mulf" if a.dtype.is_float else "arith.muli"
    return generated(
        level, op, lambda at, i: combined(at, at.load(a, i[:1]), b if rank == 1 else at.load(b, i[1:]), name)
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

        def step(at: Level, index: Index, total: Values) -> Values:
            new = combined(at, total[0], at.load(source, place(index + 1 - lag)), name)
            at.write(result, place(index + 1), new)
            return [new]

        at.write(result, place(0), first := at.load(initial, others) if lag else at.load(source, place(0)))
        at.loop(source.shape[axis] - 1, [first], step)
        return nothing

    level.nest(initial.shape, [], row)
    last = source.shape[axis] - 1
    totals = level.generate(initial.shape, source.dtype, lambda at, i: at.load(result, [*i[:axis], last, *i[axis:]]))
    return [result, totals]


_MASKED = ("vector.contract", "vector.multi_reduction", "vector.reduction", "vector.outerproduct")


@translates("vector.mask")
def _masked(level: Level, op: Op, mask: Shaped, otherwise: Shaped | None = None) -> Any:
    result: Any
    if not op.region.body:
        result = level.values(op.region.yields)
    elif (inner := op.region.body[0]).name in _MASKED:
        result = TRANSLATIONS[inner.name].run(level, inner, *level.values(inner.operands), mask=mask)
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
