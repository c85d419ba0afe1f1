"""Vector ops on values. A vector is a small tensor here, so its size is free."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spvkit.base import dtypes
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.scalars import cut_to, unsigned
from spvkit.mlir.dialects.shapes import mixed, reshaped
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels.indices import Index, unflattened
from spvkit.mlir.levels.kernel import is_scalar
from spvkit.mlir.levels.level import Element, Level
from spvkit.mlir.levels.views import Formula, Shaped, View, static


def generated(level: Level, op: Op, element: Element) -> Shaped:
    return level.generate(op.type.static_shape, op.type.dtype, element)


def _part(view: View, offsets: Sequence[Index], sizes: Sequence[Index], rank: int) -> View:
    """A slice along the first axes, of which only the last `rank` are kept."""
    full = len(view.shape)
    part = view.sliced((*offsets, *[0] * (full - len(offsets))), (*sizes, *view.shape[len(sizes) :]), (1,) * full)
    return part.picked(range(full - rank, full))


@translates("vector.broadcast")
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


@translates("vector.extract", "static_position")
def _extract(level: Level, op: Op, source: Shaped, *dynamic: Index) -> Any:
    position = mixed(op["static_position"], dynamic)
    if op.type.kind == "scalar":
        return level.load(source, position)
    return _part(level.stored(source), position, [1] * len(position), len(source.shape) - len(position))


@translates("vector.insert", "static_position")
def _insert(level: Level, op: Op, value: Any, vector: Shaped, *dynamic: Index) -> Shaped:
    position, part = mixed(op["static_position"], dynamic), level.splat((), value) if is_scalar(value) else value
    return level.inserted(part, vector, lambda view: _part(view, position, [1] * len(position), len(part.shape)))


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
            value = at(
                "bitwise_or", value, at("bitwise_left_shift", bits(at, indices, first // old + part), part * old)
            )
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
