"""The tensor and bufferization dialects, and linalg's pack and unpack."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from spvkit.base import dtypes
from spvkit.base.errors import ShapeError
from spvkit.mlir.attributes import Space
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.scalars import signed
from spvkit.mlir.dialects.shapes import SLICE, mixed, slice_of, sliced
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels.indices import Index, ceiling_divide, flattened
from spvkit.mlir.levels.level import Level
from spvkit.mlir.levels.views import Shaped, Sizes, View, is_static, require_same, static

_PACKING = "inner_dims_pos outer_dims_perm static_inner_tiles"


def shape_of(op: Op, sizes: Sequence[Index]) -> Sizes:
    return mixed(op.type.shape or (), sizes)


def as_index(level: Level, value: Any) -> Index:
    return level.index(level.cast(signed(level, value), dtypes.int32))


def _placed(view: View, offsets: Sequence[Index], shape: Sizes) -> View:
    return view.sliced(tuple(offsets), shape, (1,) * len(shape))


@translates("tensor.empty")
def _empty(level: Level, op: Op, *sizes: Index) -> Shaped:
    return level.undefined(shape_of(op, sizes), op.type.dtype)


@translates("tensor.splat")
def _splat(level: Level, op: Op, value: Any, *sizes: Index) -> Shaped:
    return level.splat(shape_of(op, sizes), value)


@translates("tensor.from_elements vector.from_elements")
def _from_elements(level: Level, op: Op, *values: Any) -> Shaped:
    shape = op.type.static_shape

    def element(at: Level, indices: Sequence[Index]) -> Any:
        position, scalars = flattened(indices, shape), enumerate(map(at.scalar, values))
        return reduce(
            lambda rest, pair: at("select", at.equal(position, pair[0]), pair[1], rest), scalars, next(scalars)[1]
        )

    result = level.generate(shape, op.type.dtype, element)
    result.store.known = values
    return result


@translates("tensor.generate")
def _generate(level: Level, op: Op, *sizes: Index) -> Shaped:
    return level.generate(shape_of(op, sizes), op.type.dtype, lambda at, indices: at.run(op.region, indices)[0])


@translates("tensor.extract")
def _extract(level: Level, op: Op, source: Shaped, *indices: Index) -> Any:
    return level.load(source, level.inside(indices, source.shape))


@translates("tensor.insert")
def _insert(level: Level, op: Op, value: Any, tensor: Shaped, *indices: Index) -> Shaped:
    level.write(result := level.destination(tensor), level.inside(indices, tensor.shape), value)
    return result


@translates("tensor.insert_slice", SLICE, is_grouped=True)
def insert_slice(level: Level, op: Op, source: list[Shaped], tensor: list[Shaped], *operands: Sequence[Index]) -> View:
    place = slice_of(op, *operands)
    return level.inserted(source[0], tensor[0], lambda view: sliced(level, view, op, op.operands[0].type, *place))


@translates("tensor.concat", "dim")
def _concatenate(level: Level, op: Op, *parts: Shaped) -> Shaped:
    axis, shape = op["dim"], list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    result, offsets = level.allocate(tuple(shape), op.type.dtype), list[Index]([0] * len(shape))
    for part in parts:
        require_same(part.shape, [*shape[:axis], None, *shape[axis + 1 :]])
        level.assign(_placed(result, offsets, part.shape), part)
        offsets[axis] += part.shape[axis]
    return result


@translates("tensor.pad", "static_low static_high nofold", is_grouped=True)
def _pad(level: Level, op: Op, sources: list[Shaped], lows: list[Index], highs: list[Index]) -> Shaped:
    (source,), low, high = sources, mixed(op["static_low"], lows), mixed(op["static_high"], highs)
    sizes = [before + size + after for before, size, after in zip(low, source.shape, high, strict=True)]
    pairs = zip(sizes, op.type.shape or (), strict=True)
    shape = tuple(size if known is None or isinstance(size, int) else known for size, known in pairs)
    result = level.generate(shape, source.dtype, lambda at, indices: at.run(op.region, indices)[0])
    if any(isinstance(amount, int) and amount < 0 for amount in (*low, *high)):
        raise Refusal("cannot pad by a negative amount")
    level.assign(_placed(result, low, source.shape), source)
    return result


def _coordinates(level: Level, indices: Shaped, axes: Sequence[int], rank: int, at: Sequence[Index]) -> list[Index]:
    """Where an element of a gather's result comes from. The result may or may not keep the axes, with a size of 1."""
    batch, rest = at[: len(indices.shape) - 1], at[len(indices.shape) - 1 :]
    others = iter(index for axis, index in enumerate(rest) if len(rest) < rank or axis not in axes)
    picked = {axis: as_index(level, level.load(indices, [*batch, column])) for column, axis in enumerate(axes)}
    return [picked[axis] if axis in picked else next(others) for axis in range(rank)]


@translates("tensor.gather", "gather_dims unique")
def _gather(level: Level, op: Op, source: Shaped, indices: Shaped) -> Shaped:
    axes, rank, batch = op["gather_dims"], len(source.shape), indices.shape[:-1]
    keeps = len(op.type.shape or ()) == len(batch) + rank
    rest = [1 if axis in axes else size for axis, size in enumerate(source.shape) if keeps or axis not in axes]
    shape = *batch, *rest
    return level.generate(shape, source.dtype, lambda at, i: at.load(source, _coordinates(at, indices, axes, rank, i)))


@translates("tensor.scatter", "scatter_dims unique")
def _scatter(level: Level, op: Op, source: Shaped, tensor: Shaped, indices: Shaped) -> Shaped:
    if not op.get("unique"):
        raise Refusal("needs the attribute unique")
    result = level.destination(tensor)

    def element(at: Level, own: Sequence[Index]) -> None:
        at.write(result, _coordinates(at, indices, op["scatter_dims"], len(result.shape), own), at.load(source, own))

    level.each(source.shape, element)
    return result


def _tiles(op: Op, plain: Sizes, packed: Sizes, operands: Sequence[Index]) -> tuple[dict[int, Index], Sequence[int]]:
    """The tile along each tiled axis, and the axis that each outer one stands for."""
    tiles = dict(zip(op["inner_dims_pos"], mixed(op["static_inner_tiles"], operands), strict=True))
    order = op.get("outer_dims_perm") or range(len(plain))
    require_same(packed, [*(ceiling_divide(plain[axis], tiles.get(axis, 1)) for axis in order), *tiles.values()])
    return tiles, order


@translates("linalg.pack tensor.pack", _PACKING)
def _pack(level: Level, op: Op, source: Shaped, packed: Shaped, *rest: Any) -> Shaped:
    pads = len(rest) - op["static_inner_tiles"].count(None)
    tiles, order = _tiles(op, source.shape, packed.shape, rest[pads:])
    left = [source.shape[axis] % tile for axis, tile in tiles.items()]
    if not pads and is_static(left) and any(static(left)):
        raise Refusal(f"needs a padding value, since its tiles do not divide the shape {source.shape}", ShapeError)

    def element(at: Level, indices: Sequence[Index]) -> Any:
        inner = dict(zip(tiles, indices[len(order) :], strict=True))
        place = [indices[order.index(a)] * tiles.get(a, 1) + inner.get(a, 0) for a in range(len(order))]
        if not pads:
            return at.load(source, place)
        is_inside = at.is_inside(place, source.shape)
        return at("select", is_inside, at.load(source, place, is_inside), at.scalar(rest[0]))

    return level.fill(level.destination(packed, keeps=False), element)


@translates("linalg.unpack tensor.unpack", _PACKING)
def _unpack(level: Level, op: Op, packed: Shaped, plain: Shaped, *rest: Index) -> Shaped:
    tiles, order = _tiles(op, plain.shape, packed.shape, rest)

    def element(at: Level, indices: Sequence[Index]) -> Any:
        outer = [indices[axis] // tiles.get(axis, 1) for axis in order]
        return at.load(packed, [*outer, *(indices[axis] % tile for axis, tile in tiles.items())])

    return level.fill(level.destination(plain, keeps=False), element)


@translates("bufferization.alloc_tensor", is_grouped=True)
def _allocate(level: Level, op: Op, sizes: list[Index], copied: list[Shaped], hint: list[Index]) -> Shaped:
    return copied[0] if copied else _empty(level, op, *sizes)


@translates("bufferization.to_tensor", "restrict writable")
def _to_tensor(level: Level, op: Op, memref: View) -> Shaped:
    return level.copy(memref)


@translates("bufferization.clone")
@translates("bufferization.to_memref bufferization.to_buffer", "read_only")
def _to_buffer(level: Level, op: Op, source: Shaped) -> Shaped:
    memref = level.assign(level.allocate(source.shape, source.dtype, Space.DEFAULT), source)
    memref.store.has_layout = op.type.has_layout
    return memref


@translates("bufferization.materialize_in_destination", "restrict writable")
def _materialize(level: Level, op: Op, source: Shaped, target: View) -> Shaped:
    return source if op.results else level.assign(target, source)
